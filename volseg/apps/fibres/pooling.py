"""The adaptive window (eq. 22 and 23): average the signal of neighbours whose fibres are alike.

Equations are those of Rivera et al., "Spatial Sampling for Image Segmentation" (MSL).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.core.frame import LANES
from volseg.core.jit import kernel
from volseg.core.simd import falloff, if_greater, load, splat, store

FARTHEST = 6.0  # a weight below exp(-FARTHEST) is dropped


@dataclass(frozen=True)
class PoolingWindow:
    """A block's voxels, laid out with a margin so that every offset can be read."""

    offsets: np.ndarray
    rows: np.ndarray  # (z, y, x): each voxel's row of the signals
    guide: np.ndarray  # (z, y, features, x); NaN where there is no voxel. The last is a width².

    @classmethod
    def over(cls, inside: np.ndarray, offsets: np.ndarray, features: int) -> PoolingWindow:
        radius = int(np.abs(offsets).max())
        margins = [(radius, radius), (radius, radius), (radius, radius + LANES)]
        rows = np.pad(np.cumsum(inside, dtype=np.uint32).reshape(inside.shape) - inside, margins)
        depth, height, width = rows.shape
        return cls(offsets, rows, np.full((depth, height, features + 1, width), np.nan, np.float32))

    def _places(self, places: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(places + np.abs(self.offsets).max())

    def describe(self, places: np.ndarray, guide: np.ndarray, width: np.ndarray) -> None:
        """Set the guide (voxels, features) at some places (voxels, 3)."""
        z, y, x = self._places(places).T
        self.guide[z, y, :, x] = np.c_[guide[:, : self.guide.shape[2] - 1], width**2]

    def pool(self, signals: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean of `padded` signals around places in C order, and its effective sample size."""
        means = np.empty((len(places), signals.shape[1]), np.float32)
        sizes = np.empty(len(places), np.float32)
        _pool(signals, self.rows, self.guide, self.offsets, self._places(places), means, sizes)
        return means, sizes


@kernel
def _pool(
    signals: Any, rows: Any, guide: Any, offsets: Any, places: Any, means: Any, sizes: Any
) -> None:
    weights = np.empty((len(offsets), LANES), np.float32)
    shares, near = np.empty(len(offsets) + 1, np.float32), np.empty(len(offsets) + 1, np.uint32)
    last = guide.shape[2] - 1
    line, first = (-1, -1), 0  # where the weights that are at hand begin
    for voxel in range(len(places)):
        z, y, x = places[voxel, 0], places[voxel, 1], places[voxel, 2]
        if (z, y) != line or x >= first + LANES:
            line, first = (z, y), x
            for at in range(len(offsets)):
                k, j, i = z + offsets[at, 0], y + offsets[at, 1], x + offsets[at, 2]
                distance = splat(0)
                for feature in range(last):
                    gap = load(guide, (z, y, feature, x)) - load(guide, (k, j, feature, i))
                    distance = distance + gap * gap
                cost = 2 * distance / (load(guide, (z, y, last, x)) + load(guide, (k, j, last, i)))
                store(weights, (at, 0), if_greater(FARTHEST, cost, falloff(cost), 0))
        count, total, squares = 0, np.float32(0), np.float32(0)
        for at in range(len(offsets)):
            weight = weights[at, x - first]
            shares[count] = weight
            near[count] = rows[z + offsets[at, 0], y + offsets[at, 1], x + offsets[at, 2]]
            count += weight > 0
            total += weight
            squares += weight * weight
        sizes[voxel] = total * total / squares
        for start in range(0, signals.shape[1], LANES):
            mean = splat(0)
            for at in range(count):
                mean = mean + shares[at] * load(signals, (near[at], start))
            store(means, (voxel, start), mean / total)
