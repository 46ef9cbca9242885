"""The first classes and labels: clusters of the blurred image, at the blur that shows them best."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from volseg.apps.segment.fit.clustering import clusters
from volseg.apps.segment.fit.clustering.clusters import REAL_DIP, Partition
from volseg.apps.segment.fit.clustering.scale_space import Level, roughness_scale_space, scale_space
from volseg.apps.segment.fit.sample.mosaic import Mosaic
from volseg.stats import em
from volseg.stats.mixture import Mixture

CLEAR_GAP = 6.0  # between classes, in units of their spread: no more blur is needed
CLEAR_VALLEY, COMMON = 0.8, 0.02  # classes this distinct and this large hide no others
ROUGH_VALLEY = 0.3  # edges are rough too, so classes that only roughness parts need a deeper one
WIDER = 0.93  # labels take more blur only if their gap without it is under this share of the new
EQUAL = 0.1  # classes with this share or more meet halfway
WORTHWHILE = 0.05  # the gain in the logarithm of merit that more blur must bring
MAX_ROUGH_CHANNELS = 4
DUST = 0.002  # the share of the values at each end that must not draw a class of EM to them


@dataclass(frozen=True)
class Start:
    level: Level
    mixture: Mixture
    partition: Partition | None = None  # None if the classes were given

    @property
    def valley(self) -> float:
        return self.partition.valley if self.partition else 1.0

    @property
    def gap(self) -> float:
        """Between the closest classes, in units of their spread."""
        return min((gap for _, _, gap in self.mixture.neighbours()), default=np.inf)

    @property
    def rough(self) -> bool:
        return len(self.level.features) > len(self.level.mosaic.values)

    @property
    def has_spare(self) -> bool:
        """Whether the sample shows fewer classes than were asked for."""
        return bool(self.partition and self.partition.classes_seen < len(self.mixture.means))

    def labels(self) -> np.ndarray:
        features = self.level.features
        # Rarity keeps noise out of a rare class. More of it would thin the class's edges.
        weights = np.minimum(self.mixture.weights, EQUAL) ** 0.5
        even = dataclasses.replace(self.mixture, weights=weights)
        labels = even.classify(features.reshape(len(features), -1)).reshape(features.shape[1:])
        return (labels + np.uint8(1)) * np.isfinite(features[0])


def clearest_start(levels: Iterable[Level], classes: int) -> Start:
    """The classes with the most merit at any blur, on the least blur that sets them apart."""
    best, score = None, -np.inf
    for level in levels:
        found = clusters.partition(level.cluster, classes, level.noise)
        start, rank = Start(level, found.mixture, found), (len(found.clusters), found.score)
        alike = best is not None and _alike(best.mixture, start.mixture)
        clear = best is not None and best.gap > min(CLEAR_GAP, WIDER * start.gap)
        if best is None or rank > (len(best.mixture.means), score + WORTHWHILE):
            best = dataclasses.replace(best, partition=found) if best and alike and clear else start
            score = found.score
        elif alike and not clear and found.score > score - 2 * WORTHWHILE:
            best = dataclasses.replace(start, partition=best.partition)
        distinct = best.gap > CLEAR_GAP and best.valley > CLEAR_VALLEY
        if distinct and best.mixture.weights.min() > COMMON:
            break
    assert best is not None
    return best


def _alike(first: Mixture, second: Mixture) -> bool:
    """Whether each class of one mixture lies near a class of its own in the other."""
    gaps = np.linalg.norm(first.means[:, None] - second.means, axis=2)
    steps = np.linalg.norm(second.means[:, None] - second.means, axis=2)
    steps[np.diag_indices(len(steps))] = np.inf
    return bool((gaps.min(0) < 0.25 * steps.min(0)).all())


def find_start(mosaic: Mosaic, classes: int) -> Start:
    start = clearest_start(scale_space(mosaic, mosaic.values), classes)
    boundaries = start.partition.boundaries if start.partition else []
    faint = any(each.valley < REAL_DIP and each.contrast < 2 * mosaic.noise for each in boundaries)
    if faint and len(mosaic.values) <= MAX_ROUGH_CHANNELS:
        rough = clearest_start(roughness_scale_space(mosaic), classes)
        if rough.valley > ROUGH_VALLEY and _parted_by_roughness(rough):
            return rough
    peakless = classes > 2 and all(each.valley < REAL_DIP for each in boundaries)
    if start.partition and classes > 1 and (peakless or not start.partition.has_dip):
        return dataclasses.replace(blended_start(mosaic, classes), partition=start.partition)
    return start


def _parted_by_roughness(start: Start) -> bool:
    """Whether two large classes are alike in brightness, which an object and its rim are not."""
    means, weights = start.mixture.means, start.mixture.weights
    steps = ((a, b, abs(means[a] - means[b])) for a, b, _ in start.mixture.neighbours())
    return any(
        step[:-1].max() < 0.3 * step[-1] and min(weights[a], weights[b]) > COMMON
        for a, b, step in steps
    )


def given_start(mosaic: Mosaic, means: np.ndarray) -> Start:
    """Given classes, on the least blur that sets them apart."""
    for level in scale_space(mosaic, mosaic.values):
        points = level.cluster
        nearest = np.square(points.values - means[:, :, None]).sum(1).argmin(0)
        gaps = points.values - means[nearest].T
        spread = (gaps * points.counts) @ gaps.T / points.size + em.VARIANCE_FLOOR * np.eye(
            len(gaps)
        )
        sizes = np.bincount(nearest, points.counts, len(means)) + 1
        start = Start(level, Mixture(sizes / sizes.sum(), means, np.array([spread] * len(means))))
        widest = (
            np.bincount(nearest, points.counts * np.square(gaps).sum(0), len(means)) / sizes
        ).max()
        if (
            start.gap * np.sqrt(spread.trace() / max(widest, 1e-30)) > CLEAR_GAP
            or level.variance >= 1
        ):
            break
    return start


def from_priors(mosaic: Mosaic) -> Start:
    """Classes in the order of the priors, by EM in which those stand for the classes' shares."""
    level = next(scale_space(mosaic, mosaic.values, first=1))
    points, priors = (
        mosaic.flat(layers, level.where) for layers in (level.features, mosaic.priors)
    )
    stride = points.shape[1] // 2**14 | 1
    return Start(level, em.with_priors(points[:, ::stride].astype(float), priors[:, ::stride], 30))


def means_between(mosaic: Mosaic, thresholds: np.ndarray) -> np.ndarray:
    """The means (K, 1) of the classes that rising thresholds part. An empty one gets a guess."""
    points = next(scale_space(mosaic, mosaic.values, first=1)).cluster
    step = np.diff(thresholds).min() if len(thresholds) > 1 else 2.0
    ends = np.concatenate([[thresholds[0] - step], thresholds, [thresholds[-1] + step]])
    labels, means = np.digitize(points.values[0], thresholds), (ends[1:] + ends[:-1]) / 2
    for label in np.unique(labels):
        means[label] = points.take(labels == label).centre[0]
    return means[:, None]


def blended_start(mosaic: Mosaic, classes: int) -> Start:
    """By EM on every voxel, because a class with no peak may have few level ones."""
    level = next(scale_space(mosaic, mosaic.values, first=1))
    points = mosaic.flat(level.features)
    points = points.clip(
        *np.quantile(points[:, :: points.shape[1] // 2**16 | 1], [DUST, 1 - DUST], 1, keepdims=True)
    )
    return Start(level, em.fit_mixture(points, classes, True, 0, rough=True).mixture)
