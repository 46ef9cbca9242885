import base64
import io
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from support import noisy, write_zarr

import volseg


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.text += text + " "

    def pictures(self):
        sources = [about["src"].partition(",")[2] for tag, about in self.tags if tag == "img"]
        return [np.asarray(Image.open(io.BytesIO(base64.b64decode(text)))) for text in sources]


def test_the_report_shows_three_planes_the_classes_and_the_volumes(cli, tmp_path):
    name = "<img src=x onerror=alert(1)>.zarr"
    write_zarr(tmp_path / name, noisy())
    printed = cli("segment", name, "-o", "out.zarr", "--classes", 3, "--report", "r.html").out
    page = Page((tmp_path / "r.html").read_text())
    assert [p.shape[:2] for p in page.pictures()] == [(30, 41), (12, 41), (12, 30)] * 3
    assert sum(tag == "polyline" for tag, _ in page.tags) == 3
    assert name in page.text
    assert printed.split()[-2] in page.text


def test_a_preview_shows_the_rim_and_the_ends_and_a_time(cli, refused, tmp_path):
    write_zarr(tmp_path / "scan.zarr", noisy())
    command = "fit", "scan.zarr", "-o", "model.json", "--classes", 3, "--report", "r.html"
    cli(*command)
    text = Page((tmp_path / "r.html").read_text()).text
    assert all(words in text for words in ("rim", "last end", "should take about"))
    cli(*command, "--overwrite")
    (tmp_path / "r.html").write_text("<html>the user's own</html>")
    assert "no volseg report" in refused(*command, "--overwrite")


def test_plot_takes_a_result_or_an_image():
    image = noisy()[0]
    result = volseg.segment(image, classes=3)
    for shown in volseg.plot(result), volseg.plot(image, classes=3):
        ((_, frame),) = Page(shown._repr_html_()).tags
        assert Page(frame["srcdoc"]).pictures()[0].shape == (30, 41, 3)
    with pytest.raises(volseg.InputError, match="unchanged"):
        volseg.plot(result.label + 1)
