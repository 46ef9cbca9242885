"""The appearance cue: a histogram of the colours of each class's stroked voxels."""

from dataclasses import dataclass

import numpy as np

from volseg.filters.blur import weighted_sums
from volseg.stats.array_value import ArrayValue
from volseg.stats.histogram import MAX_CHANNELS, Histogram

BINS = {1: 128, 2: 64, 3: 24}  # by the number of channels
BLURS = {1: 2.8, 2: 1.4, 3: 0.7}  # in bins
FLOOR = 0.1  # the share of a class that is spread over all bins


@dataclass(frozen=True, eq=False)
class SparseHistogram(ArrayValue):
    """A `Histogram` as its occupied bins alone."""

    limits: np.ndarray  # (2, C)
    bins: np.ndarray  # () along each channel
    entries: np.ndarray  # (3, n) a class, a flat bin, and its count

    @classmethod
    def of(
        cls, values: np.ndarray, classes: np.ndarray, limits: np.ndarray, bins: int
    ) -> SparseHistogram:
        size = bins ** len(values)
        cells = cls(limits, np.array(bins), np.empty((3, 0))).cells(values)
        found, counts = np.unique(classes * size + cells, return_counts=True)
        return cls(limits, np.array(bins), np.array([*np.divmod(found, size), counts]))

    @property
    def shape(self) -> tuple[int, ...]:
        return (int(self.bins),) * self.limits.shape[1]

    def cells(self, values: np.ndarray) -> np.ndarray:
        """The flat bins (n,) of values (C, n). NaN counts in the lowest."""
        empty = Histogram(self.limits, np.empty((0, *self.shape)))
        return empty.cells(np.fmax(values[: len(self.shape)], np.float32(-1e30)))

    def counts(self, classes: int) -> np.ndarray:
        counts = np.zeros((classes, *self.shape), np.float32)
        counts.reshape(classes, -1)[*self.entries[:2].astype(np.intp)] = self.entries[2]
        return counts

    def check(self, classes: int, channels: int) -> None:
        if self.limits.shape != (2, min(channels, MAX_CHANNELS)) or not 1 <= self.bins <= 128:
            raise ValueError("a histogram does not fit its channels")
        tops = [[classes], [np.prod(self.shape)], [np.inf]]
        if self.entries.ndim != 2 or not ((self.entries >= 0) & (self.entries < tops)).all():
            raise ValueError("a histogram has a bin that is out of range")


def shares(counts: np.ndarray) -> np.ndarray:
    """Each class's probability (K, flat bins), from its counts (K, bins, ...) after a blur."""
    count, blur = len(counts), BLURS[counts.ndim - 1]
    radius = round(1.5 * blur)
    weights = np.exp(-0.5 * (np.arange(radius + 1) / blur) ** 2).astype(np.float32)
    flat = weighted_sums(counts, list(weights), range(1, counts.ndim)).reshape(count, -1)
    flat = flat / np.maximum(flat.sum(1, keepdims=True), 1e-20) + np.float32(FLOOR / flat.shape[1])
    return flat / flat.sum(0)
