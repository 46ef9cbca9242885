"""One HTML page that needs no other file and no network.

Every string is shown as text. Only the functions here make `Markup`, which is passed on as it is.

>>> element("p", "a < b", class_="note")
Markup(html='<p class="note">a &lt; b</p>')
"""

import base64
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
from PIL import Image

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2024; background: #fff;
       max-width: 72rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2rem; border-bottom: 1px solid #d5d9de }
table { border-collapse: collapse; margin: 1rem 0; font-variant-numeric: tabular-nums }
th, td { padding: .2rem 1.5rem .2rem 0; text-align: left; vertical-align: top }
thead { border-bottom: 1px solid #d5d9de }
.row { display: flex; flex-wrap: wrap; gap: 1rem; margin: 1rem 0 }
figure { flex: 1 1 15rem; max-width: 36rem; margin: 0 }
figure img, figure svg { display: block; width: 100%; height: auto }
img { image-rendering: pixelated }
figcaption { color: #555c64; font-size: .9rem }
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


@dataclass(frozen=True)
class Markup:
    html: str


def element(tag: str, *children: Any, **attributes: Any) -> Markup:
    """An HTML or SVG element. Write ``stroke_width`` for stroke-width, and ``class_`` for class."""
    named = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for name, value in attributes.items()
    )
    inner = "".join(c.html if isinstance(c, Markup) else escape(str(c)) for c in children)
    return Markup(f"<{tag}{named}>" + ("" if tag in ("img", "meta") else f"{inner}</{tag}>"))


GENERATOR = element("meta", name="generator", content="volseg")


def page(title: str, *parts: Markup | str) -> str:
    head = element(
        "head",
        element("meta", charset="utf-8"),
        element("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        GENERATOR,
        element("title", title),
        element("style", Markup(_STYLE)),
    )
    body = element("body", element("h1", title), *_paragraphs(parts))
    return f"<!doctype html>\n{element('html', head, body, lang='en').html}\n"


def section(heading: str, *parts: Markup | str) -> Markup:
    return element("section", element("h2", heading), *_paragraphs(parts))


def _paragraphs(parts: Iterable[Markup | str]) -> list[Markup]:
    return [part if isinstance(part, Markup) else element("p", part) for part in parts]


def table(rows: Iterable[Sequence[Any]], columns: Sequence[str] = ()) -> Markup:
    def line(tag: str, cells: Sequence[Any]) -> Markup:
        return element("tr", *(element(tag, cell) for cell in cells))

    head = [element("thead", line("th", columns))] if columns else []
    return element("table", *head, element("tbody", *(line("td", cells) for cells in rows)))


def row(*figures: Markup) -> Markup:
    """Figures side by side, as far as the window is wide."""
    return element("div", *figures, class_="row")


def picture(pixels: np.ndarray | Image.Image, caption: str, aspect: float = 1.0) -> Markup:
    """A figure of 8-bit grey or RGB pixels, each `aspect` times as high as it is wide."""
    image = Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels
    file = io.BytesIO()
    image.save(file, "PNG")
    source = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    shape = f"aspect-ratio: {image.width} / {image.height * aspect:.6g}"
    return _figure(element("img", src=source, alt=caption, style=shape), caption)


def drawing(width: float, height: float, shapes: Iterable[Markup], caption: str) -> Markup:
    """A figure of SVG elements, with y downwards."""
    box = f"0 0 {width:.6g} {height:.6g}"
    return _figure(element("svg", *shapes, viewBox=box, role="img", aria_label=caption), caption)


def _figure(content: Markup, caption: str) -> Markup:
    return element("figure", content, element("figcaption", caption))
