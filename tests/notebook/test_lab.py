"""The widget in JupyterLab, and the notebooks. VOLSEG_SCREENSHOTS names a folder for pictures."""

import base64
import io
import json
import os
import re
from pathlib import Path

import lab
import nbclient
import nbformat
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from support import labels_at, write_zarr

import volseg
from volseg.core.colours import class_colour

WORKFLOWS = Path(__file__).parents[2] / "workflows"
CELL = """import volseg, distributed
local = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
client = distributed.Client(processes=False, n_workers=1, **local)
volseg.paint("scan.zarr")"""
NAME = "<img src=x> & co"


def shown(page):
    """The canvas's pixels, without the brush's outline."""
    page.mouse.move(0, 0)
    text = page.locator(".volseg-painter canvas").evaluate("canvas => canvas.toDataURL()")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(text.split(",")[1]))))[..., :3]


def painted(page, label):
    return (shown(page) == class_colour(label - 1)).all(-1)


@pytest.mark.skipif(not lab.CHROMIUM, reason="Chromium is not installed")
def test_painting_in_jupyterlab(tmp_path):
    z, y, x = np.mgrid[:12, :256, :256]
    truth = 1 + (np.hypot(y % 128 - 64, x % 128 - 64) < 24 + 2 * z)
    image = np.random.default_rng(0).normal(100 * truth, 40).astype(np.int16)
    write_zarr(tmp_path / "scan.zarr", image, (4, 64, 64))
    pictures = Path(os.environ.get("VOLSEG_SCREENSHOTS", tmp_path))
    with lab.painter_page(tmp_path, CELL) as page:
        errors, status, notice = (
            [],
            page.locator(".volseg-painter .status"),
            page.locator(".notice"),
        )
        page.on("pageerror", lambda error: errors.append(error))

        def press(name):
            page.locator(".volseg-painter").get_by_role("button", name=name, exact=True).click()
            lab.settle(page)

        def agreement(plane):
            return (painted(page, 2)[::2, ::2] == (truth[plane] == 2)).mean()

        expect(status).to_have_text("Paint at least two classes.")
        press("Run on all")
        expect(notice).to_contain_text("no strokes")
        lab.drag(page, [(20, 30), (250, 30), (250, 330)])
        page.get_by_label("Name of class 2").fill(NAME)
        page.get_by_label("Class 2", exact=True).check()
        lab.drag(page, [(70, 128), (185, 128), (128, 75)])
        expect(status).to_contain_text("texture")
        page.screenshot(path=pictures / "painted.png")

        page.get_by_label("Overlay").fill("100")
        page.get_by_label("Class 1", exact=True).check()
        lab.drag(page, [(490, 490), (490, 260), (300, 260)])
        page.get_by_label("Class 2", exact=True).check()
        lab.drag(page, [(330, 384), (440, 384)])
        assert agreement(6) > 0.95
        page.get_by_label("Slice", exact=True).fill("2")
        lab.settle(page)
        assert agreement(2) > 0.95 > agreement(6)

        before = shown(page)
        page.get_by_label("Uncertainty").check()
        assert 0 < (shown(page) != before).any(-1).mean() < 0.5
        page.get_by_label("Overlay").fill("0")
        page.screenshot(path=pictures / "uncertainty.png")
        page.get_by_label("Uncertainty").uncheck()

        press("Zoom in")
        press("Pan")
        lab.drag(page, [(100, 100), (300, 140)])
        press("Add class")
        page.get_by_label("Class 3", exact=True).check()
        lab.drag(page, [(156, 256), (356, 256)])
        whole = painted(page, 3)
        assert whole[256, 160:350].all() and not whole[:240].any()
        press("Erase")
        lab.drag(page, [(256, 200), (256, 300)])
        assert not painted(page, 3)[:, 256].any() and painted(page, 3)[256, 200]
        page.screenshot(path=pictures / "zoomed.png")
        press("Undo")
        assert np.array_equal(painted(page, 3), whole)

        press("Save strokes")
        expect(notice).to_have_text("Saved the strokes to strokes.json.")
        press("Run on all")
        expect(notice).to_have_text("Wrote labels.ome.zarr.", timeout=lab.PATIENCE * 1000)
        assert not page.locator(".volseg-painter img").count() and not errors
    assert json.loads((tmp_path / "strokes.json").read_text())["names"] == ["", NAME, ""]
    labels = labels_at(tmp_path / "labels.ome.zarr")
    assert (labels[2, 118, 55:100] == 3).all()  # where the zoom and the pan put that stroke
    again = volseg.segment(tmp_path / "scan.zarr", scribbles=tmp_path / "strokes.json")
    assert np.array_equal(labels, again.label)


@pytest.mark.parametrize("name", ["large_volume", "scribbles"])
def test_a_notebook_runs(name, tmp_path, monkeypatch):
    for variable, value in {"VOLSEG_EDGE": 128, "TMPDIR": tmp_path}.items():
        monkeypatch.setenv(variable, str(value))
    book = nbformat.read(WORKFLOWS / f"{name}.ipynb", 4)
    nbclient.NotebookClient(book, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in book.cells for output in cell.get("outputs", ())]
    printed = "".join(output.get("text", "") for output in outputs)
    shares = [float(share) for share in re.findall(r"Right.*: ([\d.]+)%", printed)]
    assert shares and min(shares) > 88
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert name == "scribbles" or re.search(r"http://127\.0\.0\.1:\d+/status", printed)
