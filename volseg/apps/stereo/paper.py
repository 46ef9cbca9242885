"""The paper's procedure: filter, drop the layers that few pixels choose, filter again, refine.

Equations are those of Rivera et al., "Spatial Sampling for Image Segmentation" (MSL).
"""

import dataclasses
from dataclasses import dataclass

import numpy as np

from volseg.core.regions import Region, Shape
from volseg.filters.adaptive import Trilateral, structure_tensor
from volseg.filters.base import Surroundings, Voxel
from volseg.filters.membrane import Membrane
from volseg.stats.histogram import Histogram
from volseg.stats.softmax import softmax, total

FLAT = Voxel(linked=(False, True, True))
RESIDUAL = 25.5  # σ of eq. 31, which the paper does not give
FILTER = Trilateral(20, 25.5, 0.3, radius=20) * 3 + Membrane(0.3)
REFINING = Membrane(0.1)
MIN_SUPPORT = 0.02
TENSOR_SCALE, BINS = 2, 64
CLUE_WEIGHT, DISPARITY_WEIGHT = 0.2, 0.02


@dataclass(frozen=True)
class LabelCounts:
    """The counts of the keys of `PaperMatcher.count`, and the range of each clue of `_clues`."""

    keys: np.ndarray
    counts: np.ndarray
    limits: np.ndarray  # (clue, 2, channel)

    def merge(self, other: LabelCounts) -> LabelCounts:
        keys, places = np.unique(np.append(self.keys, other.keys), return_inverse=True)
        counts = np.bincount(places, np.append(self.counts, other.counts))
        both = np.stack([self.limits, other.limits])
        return LabelCounts(keys, counts, np.stack([both[:, :, 0].min(0), both[:, :, 1].max(0)], 1))


@dataclass(frozen=True)
class PaperMatcher:
    disparities: tuple[int, ...]
    bins: tuple[Histogram, ...] = ()  # one a clue, only to say which bin a value is in
    tables: tuple[np.ndarray, ...] = ()  # each clue's log-likelihood (layer, bin)

    @property
    def halo(self) -> Shape:
        _, rows, columns = (FILTER + REFINING).checked_halo(FLAT)
        return rows, columns + max(map(abs, self.disparities))

    def _layers(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, Surroundings]:
        inside, width = np.isfinite(left[:1]), left.shape[2]
        layers = np.empty((len(self.disparities), *inside.shape), np.float32)
        for layer, disparity in zip(layers, self.disparities, strict=True):
            there = right[..., (np.arange(width) - disparity).clip(0, width - 1)]
            layer[0] = np.nan_to_num(total(np.square(left - there)), nan=9 * RESIDUAL**2)
        layers *= inside * np.float32(-0.5 / RESIDUAL**2)
        around = Surroundings(inside, FLAT, np.nan_to_num(left)[:, None])
        return FILTER.apply(layers, around), around

    def count(self, left: np.ndarray, right: np.ndarray, keep: Region) -> LabelCounts:
        """The pixels of each layer, or once there are bins, of each layer, clue and bin."""
        layers, around = self._layers(left, right)
        inside = around.inside[0][keep]
        keys = layers[:, 0, keep[0], keep[1]].argmax(0)[inside]
        clues = _clues(around)[..., keep[0], keep[1]][..., inside]
        if self.bins:
            cells = np.array([b.cells(clue) for b, clue in zip(self.bins, clues, strict=True)])
            numbers = np.arange(len(clues))[:, None] * len(layers) + keys
            keys = numbers * self.bins[0].counts.size + cells
        limits = np.stack([clues.min(2, initial=np.inf), clues.max(2, initial=-np.inf)], 1)
        return LabelCounts(*np.unique(keys, return_counts=True), limits)

    def pruned(self, found: LabelCounts) -> PaperMatcher:
        enough = found.counts >= min(MIN_SUPPORT * found.counts.sum(), found.counts.max())
        empty = np.zeros((1, *[BINS] * found.limits.shape[2]))
        return PaperMatcher(
            tuple(self.disparities[layer] for layer in found.keys[enough]),
            tuple(Histogram(limits, empty) for limits in found.limits),
        )

    def refining(self, found: LabelCounts) -> PaperMatcher:
        """With the labels as scribbles for the histograms of eq. 29."""
        shape, tables = (len(self.disparities), *self.bins[0].counts.shape[1:]), []
        clues, cells = np.divmod(found.keys, np.prod(shape))
        for clue, bins in enumerate(self.bins):
            counts = np.bincount(cells[clues == clue], found.counts[clues == clue], np.prod(shape))
            tables.append(Histogram(bins.limits, counts.reshape(shape)).table())
        return dataclasses.replace(self, tables=tuple(tables))

    def __call__(self, left: np.ndarray, right: np.ndarray, keep: Region) -> dict[str, np.ndarray]:
        layers, around = self._layers(left, right)
        if self.tables:
            evidence = np.zeros_like(layers)
            for bins, table, clue in zip(self.bins, self.tables, _clues(around), strict=True):
                evidence += table[:, bins.cells(clue.reshape(len(clue), -1))].reshape(layers.shape)
            evidence = REFINING.apply(evidence * around.inside, around)
            layers = CLUE_WEIGHT * evidence + DISPARITY_WEIGHT * layers
        layers, inside = layers[:, 0, keep[0], keep[1]], around.inside[0][keep]
        disparity = np.array(self.disparities, np.float32)[layers.argmax(0)]
        return {
            "disparity": np.where(inside, disparity, np.nan),
            "confidence": softmax(layers).max(0) * inside,
        }


def _clues(around: Surroundings) -> np.ndarray:
    """(clue, channel, y, x): the colours, and their structure tensors' yy, yx and xx."""
    assert around.image is not None
    tensors = [structure_tensor(c[None], around, TENSOR_SCALE)[3:] for c in around.image]
    return np.concatenate([around.image[None], np.stack(tensors, 1)])[:, :, 0]
