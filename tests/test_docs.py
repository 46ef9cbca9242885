"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from support import write_zarr
from test_brain import scan, write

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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
