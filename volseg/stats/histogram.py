"""Classes as joint histograms of up to three channels (MSL eq. 29).

Equations are those of Rivera et al., "Spatial Sampling for Image Segmentation" (MSL).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.stats.array_value import ArrayValue

MAX_CHANNELS = 3
MAX_CELLS = 2**25  # classes times bins
FLOOR = 1e-6  # of a bin's share, since most bins are empty


@dataclass(frozen=True, eq=False)
class Histogram(ArrayValue):
    """Bins are equal, and a value past the limits counts in the nearest one."""

    limits: np.ndarray  # (2, C) the lowest and the highest value
    counts: np.ndarray  # (K, bins, ...) with one axis a channel

    @classmethod
    def of(
        cls, values: np.ndarray, classes: np.ndarray, count: int, limits: Any, bins: int = 64
    ) -> Histogram:
        """Count values (C, n) by their classes (n,), which run from 0 to `count` - 1."""
        empty = cls(limits, np.zeros((count, *[bins] * len(values))))
        cells = classes.astype(np.intp) * empty.counts[0].size + empty.cells(values)
        return cls(limits, np.bincount(cells, None, empty.counts.size).reshape(empty.counts.shape))

    def check(self) -> None:
        if self.limits.shape != (2, self.counts.ndim - 1) or self.counts.ndim > MAX_CHANNELS + 1:
            raise ValueError("its histogram's limits and counts differ in their channels")
        if not (np.isfinite(self.limits).all() and (self.counts >= 0).all()):
            raise ValueError("its histogram has a limit that is not finite, or a negative count")

    def cells(self, values: np.ndarray) -> np.ndarray:
        """The flat bin (n,) of finite values (C, n)."""
        cells = np.zeros(values.shape[1], np.intp)
        for channel, low, high, bins in zip(
            values, *self.limits, self.counts.shape[1:], strict=True
        ):
            places = (channel - low) * (bins / (high - low or 1))
            cells = cells * bins + places.clip(0, bins - 1).astype(np.intp)
        return cells

    def table(self) -> np.ndarray:
        """Each class's log-likelihood (K, flat bins)."""
        flat = self.counts.reshape(len(self.counts), -1)
        return np.log(flat / np.maximum(flat.sum(1, keepdims=True), 1) + FLOOR).astype(np.float32)
