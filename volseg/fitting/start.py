"""The first classes: a mixture of the blurred image, at the blur that sets them furthest apart."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from volseg.filters.sweeps import blur
from volseg.fitting.imaging import spread_out
from volseg.fitting.mosaic import Mosaic
from volseg.models import em
from volseg.models.gaussian import Mixture

BLURS = 0.25, 0.5, 1.0, 2.0, 4.0, 8.0  # variances, in squared voxels
CLEAR_GAP = 5.0  # between classes, in units of their spread: no more blur is needed
ROUGH_VALLEY = 0.3  # edges are rough too, so classes that only roughness parts need a deeper one
WORTHWHILE = 1.1  # the factor by which more blur must widen the gaps
REAL_VALLEY = 0.15  # the depth of a valley between two classes that are truly two
MAX_AUTO_CLASSES, MAX_ROUGH_CHANNELS = 16, 4
LEVEL_SHARE = 0.5  # of the voxels, those on the gentlest slopes, which mix classes least


@dataclass(frozen=True)
class Level:
    """Features of a mosaic at one blur."""

    features: np.ndarray  # (n, z, y, x)
    where: np.ndarray  # (z, y, x) the voxels at which they are level
    points: np.ndarray  # (n, m) the features there
    variance: float
    patch: float  # how many voxels share their noise at this blur


@dataclass(frozen=True)
class Start:
    level: Level
    mixture: Mixture

    @functools.cached_property
    def gap(self) -> float:
        """A mean of the gaps between neighbouring classes, in which the small ones count most."""
        gaps = np.array([gap for _, _, gap in self.mixture.neighbours()] or [np.inf])
        return float(1 / np.mean(1 / (gaps + 1e-9) + 1e-9))

    @property
    def spread(self) -> float:
        return float(np.sqrt(self.mixture.pooled[0, 0]))

    @functools.cached_property
    def valley(self) -> float:
        """How far the density falls between the two least distinct classes, beyond chance."""
        mixture, stride = self.mixture, self.level.points.shape[1] // 2**17 | 1
        points, patch = self.level.points[:, ::stride], max(self.level.patch / stride, 1)
        winners, depths = mixture.winners(points), []
        for first, second, _ in mixture.neighbours():
            step = mixture.means[second] - mixture.means[first]
            across = np.linalg.solve(mixture.pooled, step)
            pair = points[:, (winners == first) | (winners == second)]
            along = (across @ pair - across @ mixture.means[first]) / (across @ step + 1e-30)
            counts = np.histogram(along, 22, (-0.35, 1.35))[0]
            density = np.convolve(counts, [0.25, 0.5, 0.25], "valid")
            left, right = np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1]
            peak = np.minimum(left, right) + 1e-9
            chance = 1.5 * np.sqrt(patch * (peak + density))
            depths.append(((peak - density - chance) / peak).max())
        return max(float(min(depths, default=1)), 0.0)

    def labels(self) -> np.ndarray:
        features = self.level.features
        # Small classes have few level voxels, so their weights are too low for the whole image.
        even = Mixture(self.mixture.weights**0.5, self.mixture.means, self.mixture.covariances)
        labels = even.winners(features.reshape(len(features), -1)).reshape(features.shape[1:])
        return (labels + np.uint8(1)) * np.isfinite(features[0])


def ladder(mosaic: Mosaic, layers: np.ndarray, first: int = 0) -> Iterator[Level]:
    reach, done = np.array(mosaic.reach), 0.0
    for variance in BLURS[first:]:
        layers, done = np.ascontiguousarray(spread_out(layers, (variance - done) * reach)), variance
        patch = math.prod(np.sqrt(1 + 2 * np.pi * variance * reach))
        where = _level_voxels(mosaic, layers)
        yield Level(layers, where, mosaic.flat(layers, where), variance, patch)


def _level_voxels(mosaic: Mosaic, layers: np.ndarray) -> np.ndarray:
    slope = np.zeros(layers.shape[1:], np.float32)
    total, strides = slope.reshape(-1), np.array(slope.strides) // slope.itemsize
    # Flat steps wrap round at a tile's faces, which only makes those voxels look steep.
    for layer, axis in itertools.product(
        layers.reshape(len(layers), -1), np.flatnonzero(mosaic.reach)
    ):
        step = strides[axis]
        rise = layer[2 * step :] - layer[: -2 * step]
        rise *= rise * np.float32(mosaic.reach[axis])
        total[step:-step] += np.fmax(rise, 0, out=rise)
    slopes = slope[mosaic.counted]
    limit = np.quantile(slopes[:: len(slopes) // 2**14 | 1], LEVEL_SHARE)
    return mosaic.counted & (slope <= limit)


def roughness_ladder(mosaic: Mosaic) -> Iterator[Level]:
    """Levels that also hold the size of the fine detail, in which noisier classes stand out."""
    detail = np.abs(mosaic.values - blur(mosaic.values, 0.25 * np.array(mosaic.reach))).sum(0)
    detail = np.sqrt(detail)
    layers = np.concatenate([mosaic.values, detail[None] / (np.nanstd(detail) or 1)])
    return ladder(mosaic, layers.astype(np.float32), first=3)


def from_priors(mosaic: Mosaic, level: Level) -> Mixture:
    """Classes in the order of the priors, by EM in which those stand for the classes' shares."""
    stride = level.points.shape[1] // 2**14 | 1
    points, priors = level.points[:, ::stride], mosaic.flat(mosaic.priors, level.where)[:, ::stride]
    return em.with_priors(points.astype(float), priors, 30)


def starts(levels: Iterable[Level], classes: int, seed: int) -> Iterator[Start]:
    for level in levels:
        yield Start(level, em.fit_mixture(level.points, classes, True, seed, rough=True).mixture)


def clearest(candidates: Iterable[Start], valley: float = REAL_VALLEY) -> Start:
    """The start at the least blur, unless more sets its classes further apart."""
    best, misses = None, 0
    for start in candidates:
        if best is None or start.gap > WORTHWHILE * best.gap:
            best, misses = start, 0
        else:
            misses += 1
        if (best.gap > CLEAR_GAP and best.valley > valley) or (misses == 2 and best.gap > 2.5):
            break
    assert best is not None
    return best


def find_start(mosaic: Mosaic, classes: int, seed: int) -> Start:
    start = clearest(starts(ladder(mosaic, mosaic.values), classes, seed))
    if start.valley >= REAL_VALLEY:
        return start
    if len(mosaic.values) <= MAX_ROUGH_CHANNELS:
        candidates = starts(roughness_ladder(mosaic), classes, seed)
        rough = next(candidates)
        if rough.gap > start.gap:
            rough = clearest(itertools.chain([rough], candidates), ROUGH_VALLEY)
        if rough.valley > ROUGH_VALLEY and rough.gap > start.gap:
            return rough
    return blended(mosaic, start.level, classes, seed)


def blended(mosaic: Mosaic, level: Level, classes: int, seed: int) -> Start:
    """From every voxel, because a class with no peak may be textured and have few level ones."""
    level = dataclasses.replace(level, points=mosaic.flat(level.features))
    return next(starts([level], classes, seed))


def valleys(mosaic: Mosaic, seed: int, most: int = MAX_AUTO_CLASSES) -> list[float]:
    """For 2, 3 and more classes, the depth of the shallowest valley at the best blur."""
    levels = [
        dataclasses.replace(level, features=np.empty(0), where=np.empty(0))
        for ladders in (ladder(mosaic, mosaic.values), roughness_ladder(mosaic))
        for level in ladders
    ]
    plain, rough = levels[: len(BLURS)], levels[len(BLURS) :]
    depths: list[float] = []
    for classes in range(2, most + 1):
        depths.append(max(start.valley for start in starts(plain, classes, seed)))
        if depths[-1] < REAL_VALLEY and len(mosaic.values) <= MAX_ROUGH_CHANNELS:
            deepest = max(start.valley for start in starts(rough, classes, seed))
            depths[-1] = deepest if deepest > ROUGH_VALLEY else depths[-1]
        if len(depths) > 2 and max(depths[-2:]) < REAL_VALLEY:
            break
    return depths


def supported(depths: Sequence[float]) -> int:
    """The most classes that valleys part, which is 1 if there is none."""
    return max((n for n, depth in enumerate(depths, 2) if depth >= REAL_VALLEY), default=1)
