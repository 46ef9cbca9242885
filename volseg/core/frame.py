"""A block laid out flat, with padding, so that a kernel finds any neighbour at a fixed offset."""

import math
from collections.abc import Sequence

import numpy as np

LANES = 32  # float32 numbers in a vector of `volseg.core.simd`
SLACK = 64  # lets a kernel load and store whole lanes past the last voxel


class Frame:
    """Rows and planes share the padding between them, since a block's two faces need the same."""

    def __init__(self, shape: Sequence[int], radius: Sequence[int]) -> None:
        self.shape = depth, height, width = tuple(shape)
        self.radius = np.minimum(radius, np.subtract(shape, 1))
        self.padded = depth, height + int(self.radius[1]), width + int(self.radius[2])
        self.strides = np.array([self.padded[1] * self.padded[2], self.padded[2], 1])
        self.start = -(-int(self.radius @ self.strides) // SLACK) * SLACK
        self.stop = self.start + math.prod(self.padded)

    def new(self, layers: int, fill: float = 0.0) -> np.ndarray:
        """Flat float32 layers, each starting on a cache line."""
        length = -(-(self.stop + self.start) // SLACK) * SLACK + SLACK
        return aligned((layers, length), fill)

    def voxels(self, flat: np.ndarray) -> np.ndarray:
        """A view (..., z, y, x) of the block in flat layers."""
        padded = flat[..., self.start : self.stop].reshape(*flat.shape[:-1], *self.padded)
        return padded[..., : self.shape[1], : self.shape[2]]

    def holding(self, layers: np.ndarray, fill: float = 0.0) -> np.ndarray:
        flat = self.new(len(layers), fill)
        self.voxels(flat)[...] = layers
        return flat

    def reaches(self, steps: np.ndarray) -> np.ndarray:
        """Which steps (n, 3) can join two voxels of the block."""
        return (np.abs(steps) <= self.radius).all(1)


def steps_within(radius: Sequence[int]) -> np.ndarray:
    """Every step (n, 3) to a voxel of a box, in C order."""
    return np.indices([2 * edge + 1 for edge in radius]).reshape(3, -1).T - np.array(radius)


def whole_lanes(length: int) -> int:
    """A length rounded up to a whole number of vectors."""
    return -(-length // LANES) * LANES


def aligned(shape: Sequence[int], fill: float | None = 0.0) -> np.ndarray:
    """A float32 array that starts on a cache line. A fill of None leaves it unset."""
    buffer = (np.zeros if fill == 0 else np.empty)(math.prod(shape) + 16, np.float32)
    if fill:
        buffer.fill(fill)
    return buffer[-buffer.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)
