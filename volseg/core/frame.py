"""A block laid out flat, with padding, so that a kernel finds any neighbour at a fixed offset."""

import math
from collections.abc import Sequence

import numpy as np

LANES = 32  # float32 numbers in a vector of `volseg.core.simd`
SLACK = 64  # lets a kernel load and store whole lanes past the last voxel


class Frame:
    """Rows and planes share the padding between them, since a block's two faces need the same.

    `padding` is along each axis of `shape`. Padding holds `fill`, rows are a multiple of
    `row_multiple` long, and at least `slack` further values lie before and after everything.
    """

    def __init__(
        self,
        shape: Sequence[int],
        padding: Sequence[int],
        fill: float = 0.0,
        row_multiple: int = 1,
        slack: int = 0,
    ) -> None:
        self.shape, self.padding, self.fill = tuple(shape), np.array(padding), fill
        *middle, width = (self.padding + shape)[1:].tolist()
        self.padded = shape[0], *middle, round_up(width, row_multiple)
        self.strides = np.array([math.prod(self.padded[n + 1 :]) for n in range(len(shape))])
        self.start = round_up(int(self.padding @ self.strides) + slack, SLACK)
        self.stop = self.start + math.prod(self.padded)

    @classmethod
    def for_window(cls, shape: Sequence[int], radius: Sequence[int]) -> Frame:
        """Padded by a window's radius, but by no more than two voxels of the block lie apart."""
        return cls(shape, np.minimum(radius, np.subtract(shape, 1)).tolist())

    def new(self, layers: int, fill: float | None = None) -> np.ndarray:
        """Flat float32 layers, each starting on a cache line."""
        length = round_up(self.stop + self.start, SLACK) + SLACK
        return aligned((layers, length), self.fill if fill is None else fill)

    def voxels(self, flat: np.ndarray) -> np.ndarray:
        """A view (..., *shape) of the block in flat layers."""
        padded = flat[..., self.start : self.stop].reshape(*flat.shape[:-1], *self.padded)
        return padded[..., : self.shape[-2], : self.shape[-1]]

    def holding(
        self, layers: Sequence[np.ndarray] | np.ndarray, fill: float | None = None
    ) -> np.ndarray:
        """New flat layers with a copy of these."""
        flat = self.new(len(layers), fill)
        for target, layer in zip(self.voxels(flat), layers, strict=True):
            target[...] = layer
        return flat

    def allows(self, steps: np.ndarray) -> np.ndarray:
        """Which steps (n, 3) stay within the padding."""
        return (np.abs(steps) <= self.padding).all(1)


def steps_within(radius: Sequence[int]) -> np.ndarray:
    """Every step (n, 3) to a voxel of a box, in C order."""
    return np.indices([2 * edge + 1 for edge in radius]).reshape(3, -1).T - np.array(radius)


def round_up(length: int, multiple: int = LANES) -> int:
    return -(-length // multiple) * multiple


def aligned(shape: Sequence[int], fill: float | None = 0.0) -> np.ndarray:
    """A float32 array that starts on a cache line. A fill of None leaves it unset."""
    buffer = (np.zeros if fill == 0 else np.empty)(math.prod(shape) + 16, np.float32)
    if fill:
        buffer.fill(fill)
    return buffer[-buffer.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)
