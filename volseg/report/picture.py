"""Pictures of slices and their labels."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from volseg.core.colours import class_colour

GAP, TITLE = 8, 30


def grey(plane: np.ndarray, limits: np.ndarray | None = None) -> np.ndarray:
    """A slice as RGB, by default with all but its extreme values in range."""
    low, high = np.nanquantile(plane.astype(float), [0.005, 0.995]) if limits is None else limits
    levels = np.nan_to_num((plane - low) / (high - low or 1)).clip(0, 1) * 255
    return np.repeat(levels.astype(np.uint8)[..., None], 3, -1)


def coloured(labels: np.ndarray) -> np.ndarray:
    """Labels as RGB, with 0 in black."""
    colours = [(0, 0, 0), *map(class_colour, range(int(labels.max())))]
    return np.array(colours, np.uint8)[labels]


def side_by_side(panels: Mapping[str, np.ndarray], zoom: int = 1) -> Image.Image:
    """RGB panels in a row, each under its title."""
    zoomed = [Image.fromarray(panel.repeat(zoom, 0).repeat(zoom, 1)) for panel in panels.values()]
    size = sum(panel.width + GAP for panel in zoomed) - GAP, max(p.height for p in zoomed) + TITLE
    sheet, left = Image.new("RGB", size, "white"), 0
    for title, panel in zip(panels, zoomed, strict=True):
        sheet.paste(panel, (left, TITLE))
        ImageDraw.Draw(sheet).text((left + 2, 3), title, "black", ImageFont.load_default(20))
        left += panel.width + GAP
    return sheet
