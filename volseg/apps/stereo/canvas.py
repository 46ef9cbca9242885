"""The layout that the kernels of stereo work on."""

from collections.abc import Sequence

import numpy as np

from volseg.core.frame import LANES, aligned


class Canvas:
    """Pictures laid out flat, with NaN around them as far as any kernel looks."""

    def __init__(self, shape: Sequence[int], above: int, beside: int) -> None:

        self.shape = height, width = tuple(shape)
        self.stride = -(-(width + beside + 2 * LANES) // LANES) * LANES
        self.origin, self.length = (above + 1) * self.stride, (height + 2 * above + 2) * self.stride
        rows = self.origin + self.stride * np.arange(height)
        self.starts = np.add.outer(rows, np.arange(0, width, LANES)).ravel()

    def new(self, layers: int, fill: float = np.nan) -> np.ndarray:
        return aligned((layers, self.length), fill)

    def pixels(self, flat: np.ndarray) -> np.ndarray:
        rows = flat[..., self.origin : self.origin + self.shape[0] * self.stride]
        return rows.reshape(*flat.shape[:-1], self.shape[0], self.stride)[..., : self.shape[1]]

    def holding(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        flat = self.new(len(pictures))
        for target, picture in zip(self.pixels(flat), pictures, strict=True):
            target[...] = picture
        return flat

    def median(self, flat: np.ndarray) -> np.ndarray:
        from volseg.apps.stereo.kernels import median

        result = self.new(len(flat))
        median(flat, self.stride, self.starts, result)
        return result


class Guide:
    """The view whose edges stop the mixing."""

    def __init__(self, canvas: Canvas, view: np.ndarray) -> None:
        from volseg.apps.stereo.kernels import link

        self.canvas, self.colours, self.jumps = canvas, canvas.median(view), canvas.new(2)
        link(self.colours, canvas.stride, canvas.starts, self.jumps)
