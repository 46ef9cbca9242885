"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import sys
import types
from pathlib import Path

import cyclopts
import numpy as np
import pytest
from scipy import ndimage
from support import write_zarr
from test_brain import scan, write

import volseg
from volseg.apps.demo.phantom import rock

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("name", ["README.md", "docs/segment.md", "docs/papers.md"])
def test_the_examples_run(cli, tmp_path, name):
    truth, image = rock((12, 40, 48), 0.4)
    write_zarr(tmp_path / "scan.zarr", image)
    write(tmp_path / "t1.nii.gz", scan())
    strokes = truth * (np.arange(48) % 8 == 0) * (np.arange(12) == 5)[:, None, None]
    write_zarr(tmp_path / "strokes.zarr", strokes)
    names, ran = {}, 0
    for language, text in blocks(ROOT / name):
        if language == "python":
            exec(text, names)
            ran += 1
        for line in text.splitlines():
            if line.startswith("volseg ") and language != "python":
                cli(*shlex.split(line, comments=True)[1:])
                ran += 1
    assert ran >= 4


def test_the_example_application_runs(tmp_path, monkeypatch):
    modules = {}
    texts = [text for language, text in blocks(ROOT / "docs/architecture.md") if language]
    for name, text in zip(["apps.bright.recipe", "api", "command"], texts, strict=True):
        modules[name] = types.ModuleType(f"volseg.{name}")
        monkeypatch.setitem(sys.modules, f"volseg.{name}", modules[name])
        exec(text, vars(modules[name]))
    image = rock((12, 40, 48), 0.4)[1]
    expected = 1 + (ndimage.uniform_filter(image - image.mean(), 5, mode="constant") > 0)
    assert np.array_equal(modules["api"].bright(image, 2).label, expected)

    write_zarr(tmp_path / "scan.zarr", image)
    arguments = [f"{tmp_path}/scan.zarr", f"-o={tmp_path}/b.zarr", "--radius=2", "--block=16"]
    cyclopts.App(default_command=modules["command"].bright, result_action="return_value")(arguments)
    assert np.array_equal(volseg.open(tmp_path / "b.zarr"), expected)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
