"""The layout that the kernels of stereo work on."""

from collections.abc import Sequence

import numpy as np

from volseg.core.frame import LANES, Frame


class Canvas(Frame):
    """A frame of pictures (y, x), padded with NaN, whose rows are whole vectors."""

    def __init__(self, shape: Sequence[int], above: int, beside: int) -> None:
        """Kernels may look this many pixels above or below, and to either side."""
        super().__init__(shape, (above + 1, beside + 2 * LANES), np.nan, LANES)
        self.stride = int(self.strides[0])
        rows = self.start + self.stride * np.arange(shape[0])
        self.starts = np.add.outer(rows, np.arange(0, shape[1], LANES)).ravel()  # of each vector

    def median(self, flat: np.ndarray) -> np.ndarray:
        from volseg.apps.stereo.kernels import median

        result = self.new(len(flat))
        median(flat, self.stride, self.starts, result)
        return result


class Guide:
    """The view whose edges stop costs from being averaged: its median, and its steps in colour."""

    def __init__(self, canvas: Canvas, view: np.ndarray) -> None:
        from volseg.apps.stereo.kernels import link

        self.canvas, self.colours, self.jumps = canvas, canvas.median(view), canvas.new(2)
        link(self.colours, canvas.stride, canvas.starts, self.jumps)
