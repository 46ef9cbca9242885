"""Finding a smooth field: cupping, vignetting, decay with depth, or bleaching over time.

Classes and the field are found in turn, on level voxels. The field is kept only if it predicts
parts of the image that it was not fitted to, sharpens the histogram, and matters to the labels.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.apps.segment.fit.bias.regression import DEGREES, ClassFit, Design, Estimate
from volseg.apps.segment.fit.clustering import clusters
from volseg.apps.segment.fit.clustering.scale_space import Level
from volseg.apps.segment.fit.sample.mosaic import Scale
from volseg.stats.bias_field import Field

POINTS, MIN_POINTS = 2**13, 1000
ROUNDS, SETTLED = 4, 0.003  # the share of the labels that may still change
WORTH_FIELD, SHARPER = 0.04, 0.01  # nats a point: held out, and of the histogram's entropy
MATTERS, RELABELS = 0.2, 0.02  # its range over the step between classes, or the labels it changes
# A gain scales the distance from a pivot: the image's zero, or a level below the darkest class, in
# spans of the classes' means. It magnifies noise, so it must be better than an added field by more.
BELOW_DARKEST = 0, 0.5, 2
GAIN_COST, DARKEST_COST = 0.015, 0.1
DISTINCT, DOMINANT = 0.5, 0.75  # a valley between the largest classes, or the share of a background
NEARLY_ALL = 0.97  # the share of a background beside which all else is rare
BLANK = 0.7  # of the noise: blur leaves no more than this of it
COVERED = 0.8  # of the image's cells, that brighter classes must reach to show such a pivot's gain


def find_field(
    level: Level, scale: Scale, blanks: Sequence[Field], classes: int, only_gain: bool
) -> Field | None:
    """The best of these fields, or None if the image shows none. `only_gain` acts about zero."""
    voxels, mosaic = np.flatnonzero(level.where), level.mosaic
    if len(voxels) < MIN_POINTS:
        return None
    count = min(POINTS, len(voxels))
    chosen = np.sort(np.random.default_rng(0).choice(voxels, count, replace=False))
    index: Any = np.unravel_index(chosen, level.where.shape)
    places = tuple(np.broadcast_to(part, level.where.shape)[index] for part in mosaic.places())
    found = _Search(
        values=mosaic.dithered(level.features[:, *index]).astype(float),
        bends=level.bends[index],
        designs=[Design.of(blank, places) for blank in blanks],
        classes=classes,
        zero=-scale.centre / scale.spread,
        only_gain=only_gain,
        patch=max(level.patch * count / len(voxels), 1),
        mass=float(np.count_nonzero(mosaic.counted) / count),
        noise=mosaic.noise,
    ).best()
    return found.field(scale) if found else None


@dataclass(frozen=True)
class _Search:
    values: np.ndarray  # (C, n)
    bends: np.ndarray  # (n,)
    designs: list[Design]
    classes: int
    zero: np.ndarray  # (C,) the image's own, in the mosaic's units
    only_gain: bool
    patch: float  # how many points share their noise
    mass: float  # how many voxels each point stands for
    noise: float  # of the image before any blur
    highest: int = DEGREES[-1]

    def best(self) -> Estimate | None:
        """Where classes blend, a curved field cannot be told from anatomy, so it stays straight."""
        found = self._best()
        if found is None or self._are_distinct(found.corrected(self.values)):
            return found
        return dataclasses.replace(self, highest=1)._best()

    def _are_distinct(self, values: np.ndarray) -> bool:
        found = self._partition(values)
        if not found.boundaries:  # A blank image, if little but noise is left.
            left = np.sqrt(values.var(1).sum())
            return bool(left < max(BLANK * self.noise, 0.3 * np.sqrt(self.values.var(1).sum())))
        if found.mixture.weights.max() > DOMINANT:
            return True
        return max(found.boundaries, key=lambda each: each.smaller.size).valley > DISTINCT

    def _partition(self, values: np.ndarray) -> clusters.Partition:
        whole = clusters.histogram_cluster(values, np.full(values.shape[1], self.mass), self.patch)
        return clusters.partition(whole, self.classes, fill=False)

    def _best(self) -> Estimate | None:
        values, labels = self.values, self.labels(self.values)
        first = self.given(labels, BELOW_DARKEST[:1])
        # A slight field pushes the background's tail into a rare class, and can double its share.
        least = MATTERS / 4 if np.bincount(labels).max() > NEARLY_ALL * len(labels) else MATTERS
        if first.benefit < WORTH_FIELD / 2 or first.size < least / 4:
            return None
        # Strong shading hides the classes, so one start flattens the image as if it had only one.
        flattening = self.given(np.zeros_like(labels), (), highest=2)
        found = min(
            map(self.refined, (first, flattening)), key=lambda e: _entropy(e.corrected(values))
        )
        corrected = found.corrected(values)
        if found.benefit < WORTH_FIELD or _entropy(values) - _entropy(corrected) < SHARPER:
            return None
        matters = found.size > least or np.mean(self.labels(corrected) != labels) > RELABELS
        return found if matters else None

    def refined(self, estimate: Estimate) -> Estimate:
        before = None
        for _ in range(ROUNDS):
            labels = self.labels(estimate.corrected(self.values))
            if before is not None and np.mean(labels != before) < SETTLED:
                break
            estimate, before = self.given(labels, BELOW_DARKEST), labels
        return estimate

    def labels(self, values: np.ndarray) -> np.ndarray:
        """From 0 by rising brightness, for as many classes as the values show."""
        means = self._partition(values).mixture.means
        nearest = np.square(values - means[means.sum(1).argsort(), :, None]).sum(1).argmin(0)
        return np.unique(nearest, return_inverse=True)[1]

    def given(
        self, labels: np.ndarray, below: Sequence[float], highest: int = DEGREES[-1]
    ) -> Estimate:
        """The best field of any form, if these are the points' classes."""
        points, cells = ClassFit.of(self.values, self.bends, labels), self.designs[0].cells
        darkest, span = points.means[0], np.ptp(points.means, axis=0)
        pivots: list[tuple[np.ndarray | None, float]] = [] if self.only_gain else [(None, 0)]
        # Noise about zero would take any gain.
        clear = (points.means[-1] - self.zero > (self.values - points.means[labels].T).std(1)).all()
        if clear and (self.only_gain or (self.zero <= points.means).all()):
            pivots.append((self.zero, GAIN_COST))
        if not self.only_gain and len(set(cells[labels > 0])) > COVERED * len(set(cells)):
            pivots += [
                (darkest - span * depth, GAIN_COST if depth else DARKEST_COST) for depth in below
            ]
        nothing = np.zeros((len(darkest), len(self.designs[0].terms)))
        found = [Estimate(self.designs[0], None, nothing, np.zeros((len(darkest), 2)), 0, 0)]
        for design in self.designs:
            for pivot, cost in [(None, 0)] if design.blank.kind == "radial" else pivots:
                estimate = points.estimate(design, pivot, min(highest, self.highest))
                found.append(dataclasses.replace(estimate, benefit=estimate.benefit - cost))
        return max(found, key=lambda estimate: estimate.benefit)


def _entropy(values: np.ndarray) -> float:
    """Of each channel's histogram. The right field makes the classes' peaks narrowest."""
    total = 0.0
    for row in values:
        counts = np.bincount(((row.clip(-20, 20) + 20) / 0.02).astype(np.intp))
        shares = np.convolve(counts, [0.25, 0.5, 0.25]) / len(row)
        total -= shares[shares > 0] @ np.log(shares[shares > 0])
    return total / len(values)
