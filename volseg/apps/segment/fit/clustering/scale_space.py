"""The sample at ever more blur, with the voxels that lie on no edge."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from volseg.apps.segment.fit.clustering import clusters
from volseg.apps.segment.fit.sample.mosaic import Mosaic, blur_by_variance
from volseg.filters.blur import blur

BLURS = 0.25, 0.5, 1.0, 2.0, 4.0, 8.0  # variances, in squared voxels
GENTLE = 0.3  # a level voxel's squared slope, as a share of the mean one around it
AROUND = 2.0  # the variance of the window for that mean
FAINT = 0.01  # beside the steepest squared slopes, this much is shading and no edge


@dataclass(frozen=True)
class Level:
    """Features of a mosaic at one blur."""

    mosaic: Mosaic
    features: np.ndarray  # (n, z, y, x)
    variance: float

    @property
    def patch(self) -> float:
        """How many level voxels share their noise."""
        return (
            math.prod(np.sqrt(1 + 2 * np.pi * self.variance * np.array(self.mosaic.reach))) ** 0.5
        )

    @property
    def noise(self) -> clusters.Noise:
        clipping, plain = self.mosaic.clipping, len(self.features) == len(self.mosaic.values)
        return clusters.Noise(self.mosaic.noise, clipping if plain else None)

    @functools.cached_property
    def where(self) -> np.ndarray:
        """Voxels that are level beside their surroundings, so thin and bright things have some."""
        mosaic, reach = self.mosaic, np.array(self.mosaic.reach)
        slope = squared_slope(self.features, reach)
        some = slope[mosaic.counted][:: np.count_nonzero(mosaic.counted) // 2**14 | 1]
        usual, steep = np.quantile(some, [0.75, 0.999]).tolist()
        limit = blur_by_variance(slope[None], AROUND * reach)[0] * np.float32(GENTLE)
        level = mosaic.counted & (slope <= limit + min(usual, FAINT * steep))
        return level if np.count_nonzero(level) > 200 else mosaic.counted

    @functools.cached_property
    def bends(self) -> np.ndarray:
        """How much more blur changes each voxel, which is most in thin things."""
        return np.linalg.norm(
            blur_by_variance(self.features, self.mosaic.reach) - self.features, axis=0
        )

    @functools.cached_property
    def cluster(self) -> clusters.Cluster:
        """Each level voxel stands for the others around it, so small things keep their share."""
        mosaic, where = self.mosaic, self.where
        flags = np.where(mosaic.counted, where, np.float32(np.nan))[None]
        (share,) = mosaic.flat(blur_by_variance(flags, AROUND * np.array(mosaic.reach)), where)
        points = mosaic.flat(self.features, where)
        points[: len(mosaic.values)] = mosaic.dithered(points[: len(mosaic.values)])
        return clusters.histogram_cluster(points, 1 / np.maximum(share, 0.1), self.patch)


def scale_space(
    mosaic: Mosaic, layers: np.ndarray, first: int = 0, last: int = len(BLURS)
) -> Iterator[Level]:
    reach, done = np.array(mosaic.reach), 0.0
    for variance in BLURS[first : last + 1]:
        layers, done = (
            np.ascontiguousarray(blur_by_variance(layers, (variance - done) * reach)),
            variance,
        )
        yield Level(mosaic, layers, variance)


def squared_slope(layers: np.ndarray, reach: np.ndarray) -> np.ndarray:
    slope = np.zeros(layers.shape[1:], np.float32)
    total, strides = slope.reshape(-1), np.array(slope.strides) // slope.itemsize
    # Flat steps wrap round at a tile's faces, which only makes those voxels look steep.
    for layer, axis in itertools.product(layers.reshape(len(layers), -1), np.flatnonzero(reach)):
        step = strides[axis]
        rise = layer[2 * step :] - layer[: -2 * step]
        rise *= rise * np.float32(reach[axis])
        total[step:-step] += np.fmax(rise, 0, out=rise)
    return slope


def roughness_scale_space(mosaic: Mosaic) -> Iterator[Level]:
    """Levels that also hold the size of the fine detail, in which noisier classes stand out."""
    detail = np.abs(mosaic.values - blur(mosaic.values, 0.25 * np.array(mosaic.reach))).sum(0)
    detail = np.sqrt(detail)
    layers = np.concatenate([mosaic.values, detail[None] / (np.nanstd(detail) or 1)])
    return scale_space(mosaic, layers.astype(np.float32), first=3)
