"""Classes from values alone: split them at every dip, then merge the pairs that matter least.

Likelihood would spend classes on wild values and on the width of the commonest class. Here a
boundary's merit is its evidence times its size and contrast, so the common classes are served
first, and a rare one gets a class that is left.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from volseg.apps.segment.fit.clustering.dips import Dips
from volseg.stats.mixture import Mixture

MAX_POINTS, FINE_BINS = 2**15, 2**13  # that stand for several channels, and for one
SPLIT_AXES, SPARE_CLUSTERS = 3, 6
SPLIT_BANDWIDTHS = 1, 2, 4, 8, 16
STEP_BANDWIDTHS = 6, 12  # wide beside the step, so that a clipped tail's pile is no peak
REAL_DIP, PLAIN_SHOULDER = 0.15, 0.5
SPECK_SHARE, SPECK_VOXELS = 4e-4, 600  # a cluster below both is dust

# Contrasts, in spreads of the image.
LEAST_CONTRAST = 0.05  # below it lie only ripples and the histogram's own bins
STRONG = 2  # more than this adds ever less merit

# Weights in a boundary's merit. They were chosen on the tuning halves of the benchmarks' images.
OUTER_SHOULDER = 0.4  # beside a valley's 1
INNER_SHOULDER = 0.1  # between two classes, where partial volumes lie too
NO_DIP, SPECK = 0.002, 0.1
SIZE_POWER = 0.7
CLEAR = 1.5  # widths of the noise: classes that are closer matter less


class Noise(NamedTuple):
    """Of the image before any blur."""

    width: float = 0
    clipping: np.ndarray | None = None  # (2, C) the levels at which values pile up


UNKNOWN_NOISE = Noise()


@dataclass(frozen=True, eq=False)
class Cluster:
    values: np.ndarray  # (C, n)
    counts: np.ndarray  # (n,) how many independent observations each value stands for
    masses: np.ndarray  # (n,) and how many voxels

    @functools.cached_property
    def size(self) -> float:
        return float(self.masses.sum())

    @functools.cached_property
    def centre(self) -> np.ndarray:
        """The mean of the middle of each channel, which tails and specks do not move."""
        centre, low, high = [], 0.2 * self.size, 0.8 * self.size
        for row in self.values:
            order = row.argsort()
            inner = np.diff(self.masses[order].cumsum().clip(low, high), prepend=low)
            centre.append(row[order] @ inner / inner.sum())
        return np.array(centre)

    @functools.cached_property
    def covariance(self) -> np.ndarray:
        gaps = self.values - self.centre[:, None]
        return (gaps * self.masses) @ gaps.T / self.size

    def take(self, chosen: np.ndarray) -> Cluster:
        return Cluster(self.values.compress(chosen, 1), self.counts[chosen], self.masses[chosen])

    def joined(self, other: Cluster) -> Cluster:
        pairs = ((each.values, each.counts, each.masses) for each in (self, other))
        return Cluster(*(np.hstack(pair) for pair in zip(*pairs, strict=True)))

    @functools.cached_property
    def split(self) -> tuple[float, np.ndarray]:
        """The deepest dip along a principal axis and the points beyond it, or 0 and a half."""
        variances, axes = np.linalg.eigh(self.covariance)
        best = 0.0, axes[:, -1] @ (self.values - self.centre[:, None]) > 0
        for axis in axes.T[variances > 1e-4 * variances[-1]][-SPLIT_AXES:]:
            along = axis @ self.values
            if np.ptp(along) < LEAST_CONTRAST:
                continue
            dips = Dips.of(along, self.counts, along.min(), along.max(), SPLIT_BANDWIDTHS)
            depths = dips.valley if dips.valley.max() > REAL_DIP else OUTER_SHOULDER * dips.shoulder
            if dips.shoulder.max() > REAL_DIP and depths.max() > best[0]:
                best = float(depths.max()), along > dips.places[depths.argmax()]
        return best


@dataclass(frozen=True)
class Boundary:
    first: Cluster
    second: Cluster
    valley: float
    shoulder: float

    @classmethod
    def of(cls, first: Cluster, second: Cluster) -> Boundary:
        both, step = first.joined(second), second.centre - first.centre
        if np.linalg.norm(step) < LEAST_CONTRAST:
            return cls(first, second, 0.0, 0.0)
        spread = first.covariance + second.covariance
        across = np.linalg.solve(spread + (0.01 * spread.trace() + 1e-12) * np.eye(len(step)), step)
        along = across @ (both.values - first.centre[:, None]) / (across @ step + 1e-30)
        dips = Dips.of(along, both.counts, -1, 2, STEP_BANDWIDTHS)
        between = (dips.places > 0) & (dips.places < 1)
        return cls(first, second, dips.valley[between].max(), dips.shoulder[between].max())

    @property
    def smaller(self) -> Cluster:
        return min(self.first, self.second, key=lambda cluster: cluster.size)

    @property
    def contrast(self) -> float:
        return float(np.linalg.norm(self.second.centre - self.first.centre))


@dataclass(frozen=True)
class Partition:
    clusters: list[Cluster]
    boundaries: list[Boundary]  # that join all the clusters by the shortest steps
    speck: float  # the size of a cluster that is only dust
    noise: Noise

    @functools.cached_property
    def merits(self) -> list[float]:
        return [self._merit(boundary) + 1e-30 for boundary in self.boundaries]

    def _merit(self, boundary: Boundary) -> float:
        weight = INNER_SHOULDER if self.is_inner(boundary.smaller) else OUTER_SHOULDER
        evidence, contrast = max(boundary.valley, weight * boundary.shoulder), boundary.contrast
        if evidence < NO_DIP or self._parts_a_pile(boundary):
            evidence = NO_DIP
        strength = min(contrast, math.sqrt(STRONG * contrast))
        if boundary.smaller.size < self.speck:
            strength = SPECK * min(contrast, STRONG)
        clarity = min(contrast / (CLEAR * self.noise.width + 1e-30), 1) ** 2
        total = sum(cluster.size for cluster in self.clusters)
        share = 1 / (total / boundary.first.size + total / boundary.second.size)
        return evidence * share**SIZE_POWER * strength * clarity

    @property
    def score(self) -> float:
        return float(np.log(self.merits).sum())

    @property
    def valley(self) -> float:
        """The shallowest one."""
        return min((boundary.valley for boundary in self.boundaries), default=0.0)

    @property
    def classes_seen(self) -> int:
        """How many of the clusters a valley or a plain shoulder sets apart."""
        return 1 + sum(map(self._is_plain, self.boundaries))

    def _is_plain(self, boundary: Boundary) -> bool:
        small = boundary.smaller
        shoulder = boundary.shoulder >= PLAIN_SHOULDER and not self.is_inner(small)
        return bool(small.size >= self.speck and (boundary.valley >= REAL_DIP or shoulder))

    @property
    def has_dip(self) -> bool:
        """Whether anything but dust hints at a second class."""
        return any(b.shoulder >= REAL_DIP and b.smaller.size >= self.speck for b in self.boundaries)

    def _parts_a_pile(self, boundary: Boundary) -> bool:
        """Whether it only parts a clipped class's pile from the rest of its noise."""
        width, levels = self.noise
        if levels is None or boundary.valley >= REAL_DIP or boundary.contrast >= 2 * width:
            return False
        sides = boundary.first, boundary.second
        return any(abs(side.centre - levels).min() < width / 2 for side in sides)

    def is_inner(self, cluster: Cluster) -> bool:
        return sum(cluster in (each.first, each.second) for each in self.boundaries) > 1

    @functools.cached_property
    def mixture(self) -> Mixture:
        """Classes that share one covariance, which a cluster's far values do not widen."""
        sizes = np.array([cluster.size for cluster in self.clusters])
        means = np.array([cluster.centre for cluster in self.clusters])
        limit = max((boundary.contrast for boundary in self.boundaries), default=math.inf) / 2
        scatter = 1e-6 * np.eye(means.shape[1])
        for cluster in self.clusters:
            gaps = (cluster.values - cluster.centre[:, None]).clip(-limit, limit)
            scatter += (gaps * cluster.masses) @ gaps.T / sizes.sum()
        return Mixture(sizes / sizes.sum(), means, np.array([scatter] * len(sizes)))


def histogram_cluster(values: np.ndarray, masses: np.ndarray, patch: float) -> Cluster:
    """One cluster of values (C, n), of which `patch` neighbours share their noise."""
    stride = -(-values.shape[1] // MAX_POINTS)
    some = values[:, ::stride].astype(float)
    if len(values) > 1 and np.linalg.matrix_rank(np.cov(some, bias=True), rtol=1e-6) > 1:
        counts = np.full(some.shape[1], min(stride / patch, 1))
        return Cluster(some, counts, masses[::stride] * float(stride))
    row = np.arcsinh(max(values, key=np.ptp))  # Wild values must not widen every bin.
    bins = ((row - row.min()) * (FINE_BINS / (np.ptp(row) or 1))).astype(np.intp)
    counts, masses = np.bincount(bins), np.bincount(bins, masses)
    sums, used = np.array([np.bincount(bins, channel) for channel in values]), counts > 0
    return Cluster(sums[:, used] / counts[used], counts[used] / patch, masses[used])


def partitions(
    whole: Cluster, classes: int, noise: Noise = UNKNOWN_NOISE, fill: bool = True
) -> Iterator[Partition]:
    """Ever fewer clusters, down to one. With `fill`, there are at least `classes` at first."""
    speck, between = min(SPECK_SHARE * whole.size, SPECK_VOXELS), functools.cache(Boundary.of)
    clusters = _split(whole, classes + SPARE_CLUSTERS, classes * fill, speck)
    while True:
        boundaries = [between(*pair) for pair in _neighbours(clusters)]
        yield (found := Partition(clusters, boundaries, speck, noise))
        if not boundaries:
            return
        least = boundaries[int(np.argmin(found.merits))]
        others = [cluster for cluster in clusters if cluster not in (least.first, least.second)]
        clusters = [*others, least.first.joined(least.second)]


def partition(
    whole: Cluster, classes: int, noise: Noise = UNKNOWN_NOISE, fill: bool = True
) -> Partition:
    every = partitions(whole, classes, noise, fill)
    return next(found for found in every if len(found.clusters) <= classes)


def _split(whole: Cluster, most: int, least: int, speck: float) -> list[Cluster]:
    clusters = [whole]
    while len(clusters) < most:
        able = [c for c in clusters if 0 < np.count_nonzero(c.split[1]) < len(c.counts)]
        if not able:
            break
        chosen = max(able, key=lambda c: (c.split[0] * c.size**0.1, c.size * c.covariance.trace()))
        if not chosen.split[0] and sum(c.size >= speck for c in clusters) >= least:
            break
        clusters.remove(chosen)
        clusters += [chosen.take(~chosen.split[1]), chosen.take(chosen.split[1])]
    return clusters


def _neighbours(clusters: list[Cluster]) -> list[tuple[Cluster, Cluster]]:
    centres = np.array([cluster.centre for cluster in clusters])
    unit = np.array([np.eye(centres.shape[1])] * len(centres))
    pairs = Mixture(np.ones(len(centres)), centres, unit).neighbours()
    return [(clusters[min(a, b)], clusters[max(a, b)]) for a, b, _ in pairs]
