"""The MSL paper's method (section 4.1): histograms of colour and of the structure tensor.

Equations are those of Rivera et al., "Spatial Sampling for Image Segmentation" (MSL).
"""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.apps.scribbles.appearance import SparseHistogram
from volseg.apps.scribbles.components import PrincipalComponents
from volseg.apps.scribbles.texture import Scales
from volseg.core.regions import Region
from volseg.engine.block import Block
from volseg.engine.passes import Cells, Pass
from volseg.engine.runner import Runner
from volseg.engine.source import Source
from volseg.errors import InputError
from volseg.filters.adaptive import structure_tensor
from volseg.filters.base import Filter, Halo, Surroundings, Voxel
from volseg.filters.spec import as_filter
from volseg.filters.windows import Gaussian
from volseg.stats.histogram import FLOOR, MAX_CELLS, MAX_CHANNELS, Histogram

BINS, STIFFNESS, TENSOR_SCALE = 64, 20.0, 2.0
PAIRS = "zz", "zy", "zx", "yy", "yx", "xx"  # the order of `structure_tensor`
VOXEL_BYTES = 200  # that `FeatureSets.images` needs
PIECE_VOXELS = 2**19


@dataclass(frozen=True)
class FeatureSets:
    """The paper's feature sets (eq. 25 to 28): the colours, then each entry of their tensors."""

    pca: PrincipalComponents
    scales: Scales

    @classmethod
    def of(cls, values: np.ndarray, scales: Scales) -> FeatureSets:
        """From a sample (C, n). More than three channels give way to their principal components."""
        count = len(values)
        if count > MAX_CHANNELS:
            pca = PrincipalComponents.of(values)
            return cls(PrincipalComponents(pca.centre, pca.matrix[:MAX_CHANNELS], pca.dark), scales)
        spread = values.std(1, dtype=float)
        gains = np.diag(1 / np.where(spread > 0, spread, 1))  # Bins ignore scale, but float32 not.
        return cls(PrincipalComponents(values.mean(1, dtype=float), gains, np.array(0)), scales)

    @property
    def names(self) -> list[str]:
        linked = {dim for dim, part in zip("zyx", self.scales.aspect, strict=True) if part}
        return ["colour", *(f"tensor {pair}" for pair in PAIRS if set(pair) <= linked)]

    @property
    def _window(self) -> tuple[Gaussian, Voxel]:
        widths = tuple(TENSOR_SCALE * part for part in self.scales.aspect)
        return Gaussian(widths), Voxel(linked=tuple(map(bool, widths)))

    @property
    def halo(self) -> Halo:
        window, voxel = self._window
        return tuple(margin + bool(margin) for margin in window.halo(voxel))

    def images(self, image: np.ndarray, inside: np.ndarray) -> Iterator[np.ndarray]:
        """Each source's features (C, z, y, x)."""
        colours, (window, voxel) = np.nan_to_num(self.pca.apply(image, inside)), self._window
        yield colours
        around = Surroundings(inside, voxel)
        tensors = [structure_tensor(channel[None], around, window.width) for channel in colours]
        for name in self.names[1:]:
            yield np.stack([tensor[PAIRS.index(name[-2:])] for tensor in tensors])

    def at(self, image: np.ndarray, inside: np.ndarray, points: np.ndarray) -> np.ndarray:
        found = np.concatenate([each[:, *points.T] for each in self.images(image, inside)]).T
        return np.where(inside[*points.T][:, None], found, np.float32(np.nan))

    def limits(self, sources: Mapping[str, Source], runner: Runner) -> np.ndarray:
        """The range (sources, 2, C) of each feature image, over every voxel."""
        ranges = Pass(
            "ranges", sources, self._least, halo=(0, *self.halo), workspace_per_voxel=VOXEL_BYTES
        )
        least = ranges.reduce(runner, Cells.of_shape(ranges.shape, PIECE_VOXELS), np.minimum)
        return least * [[1], [-1]]

    def _least(self, block: Block) -> np.ndarray:
        """The least of each feature, and of its negative."""
        inside, keep = block.valid(), block.keep
        kept = (each[:, *keep][:, inside[keep]] for each in self.images(block["image"], inside))
        return np.array([(v.min(1, initial=np.inf), -v.max(1, initial=-np.inf)) for v in kept])


@dataclass(frozen=True)
class PaperClassifier:
    sources: FeatureSets
    histograms: tuple[SparseHistogram, ...]
    confidences: tuple[float, ...]
    filter: Filter
    classes: int

    @classmethod
    def learnt(
        cls,
        sources: FeatureSets,
        limits: np.ndarray,
        features: np.ndarray,
        classes: np.ndarray,
        filter: Filter,
    ) -> PaperClassifier:
        count, parts = int(classes.max()) + 1, np.split(features.T, len(limits))
        histograms = [
            SparseHistogram.of(v, classes, ends, BINS)
            for v, ends in zip(parts, limits, strict=True)
        ]
        scores = np.array(
            [
                confidence(
                    histogram.counts(count).reshape(count, -1)[:, histogram.cells(values)], classes
                )
                for histogram, values in zip(histograms, parts, strict=True)
            ]
        )
        return cls(
            sources, tuple(histograms), tuple((scores / scores.sum()).tolist()), filter, count
        )

    @property
    def pca(self) -> PrincipalComponents:
        return self.sources.pca

    @property
    def scales(self) -> Scales:
        return self.sources.scales

    def likelihoods(self, image: np.ndarray, inside: np.ndarray) -> Iterator[np.ndarray]:
        """Each source's log-likelihoods (K, z, y, x), by eq. 29."""
        for histogram, values in zip(
            self.histograms, self.sources.images(image, inside), strict=True
        ):
            table = Histogram(histogram.limits, histogram.counts(self.classes)).table()
            yield table.take(
                histogram.cells(values.reshape(len(values), -1)).reshape(inside.shape), 1
            )

    def __call__(
        self, image: np.ndarray, around: Surroundings, keep: Region, near: np.ndarray | None = None
    ) -> np.ndarray:
        """The fusion of eq. 17, then the filter."""
        pairs = zip(self.likelihoods(image, around.inside), self.confidences, strict=True)
        fused = functools.reduce(np.add, (layers * np.float32(share) for layers, share in pairs))
        guided = Surroundings(around.inside, around.voxel, image)
        return self.filter.apply(fused * around.inside, guided)[:, *keep]

    def to_dict(self) -> dict[str, Any]:
        return {
            "aspect": self.scales.aspect,
            "filter": str(self.filter),
            "confidences": self.confidences,
            "mixing": self.pca.to_dict(),
            "tallies": [histogram.to_dict() for histogram in self.histograms],
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any], classes: int) -> PaperClassifier:
        sources = FeatureSets(
            PrincipalComponents(**fields["mixing"]), Scales.checked(fields["aspect"])
        )
        histograms = tuple(SparseHistogram(**each) for each in fields["tallies"])
        confidences = tuple(map(float, fields["confidences"]))
        if not len(histograms) == len(confidences) == len(sources.names):
            raise ValueError("it lacks one of its sources")
        sources.pca.check()
        check_size(classes, len(sources.pca.matrix))
        for histogram in histograms:
            histogram.check(classes, len(sources.pca.matrix))
        return cls(sources, histograms, confidences, as_filter(fields["filter"]), classes)


def confidence(counts: np.ndarray, classes: np.ndarray) -> float:
    """Algorithm 2, from each class's count (K, n) in the bin of each stroked voxel.

    A voxel is left out of its own bin, or else the sparsest histogram would always win.
    """
    sizes, own = np.bincount(classes), (classes, np.arange(len(classes)))
    others = counts.astype(float)
    others[own] -= 1
    likelihoods = others / sizes[:, None] + FLOOR
    return float((likelihoods[own] / likelihoods.sum(0) / sizes[classes]).sum())


def check_size(classes: int, channels: int) -> None:
    if classes > (most := MAX_CELLS // 8 // BINS ** min(channels, MAX_CHANNELS)):
        raise InputError(
            f"The method msl takes up to {most} classes in colour, not {classes}. "
            "Use the default method."
        )
