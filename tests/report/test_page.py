import base64
import csv
import io
from html.parser import HTMLParser

import numpy as np
from PIL import Image

from volseg.report import page
from volseg.report.table import csv_text

AWKWARD = "\"><script>alert('x')</script> & µ"


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_text_stays_text_everywhere_and_pictures_are_embedded():
    pixels = np.arange(36, dtype=np.uint8).reshape(3, 4, 3)
    figures = page.row(
        page.picture(pixels, AWKWARD), page.drawing(4, 3, [page.element("text", AWKWARD)], AWKWARD)
    )
    table = page.table([[AWKWARD, 3]], [AWKWARD, "n"])
    parsed = Parsed(page.page(AWKWARD, page.section(AWKWARD, AWKWARD, table, figures)))
    tags = dict(parsed.tags)
    assert "script" not in tags
    assert parsed.texts.count(AWKWARD) == 9
    assert tags["img"]["alt"] == tags["svg"]["aria-label"] == AWKWARD
    embedded = base64.b64decode(tags["img"]["src"].removeprefix("data:image/png;base64,"))
    np.testing.assert_array_equal(Image.open(io.BytesIO(embedded)), pixels)


def test_csv_disarms_formulas_but_not_negative_numbers():
    text = csv_text(["name", "value"], [["=cmd()", -1.5], ["a,b"]])
    assert list(csv.reader(io.StringIO(text)))[1:] == [["'=cmd()", "-1.5"], ["a,b", ""]]
