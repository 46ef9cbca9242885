"""A sample's tiles as one small volume, on which the whole method can run."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.apps.segment.fit.sample.censoring import clip_levels
from volseg.apps.segment.mean_field import Posterior, Sweeps
from volseg.core import regions
from volseg.engine.block import Block
from volseg.engine.sample import Tile
from volseg.filters.blur import Taps, blur
from volseg.stats.bias_field import Places
from volseg.stats.mixture import Mixture

RIM = 2  # voxels at a cut through the image, whose filters lacked their neighbours
FINE_QUANTUM = 0.01  # of the image's spread
FEW_VALUES = 7


@dataclass(frozen=True)
class Scale:
    """Maps each channel to a spread of about one, so that no floor depends on the image's units."""

    centre: np.ndarray
    spread: np.ndarray
    limits: np.ndarray  # (2, C) which keep the squares of wild values finite

    @classmethod
    def of(cls, tiles: list[Tile], channels: int) -> Scale:
        return cls.of_values(
            np.concatenate([[v[tile.valid] for v in tile.values[:channels]] for tile in tiles], 1)
        )

    @classmethod
    def of_values(cls, every: np.ndarray) -> Scale:
        some = every[:, :: every.size // 2**18 | 1]
        values = (every if (some.min(1) == some.max(1)).all() else some).astype(float)
        low, centre, high = np.quantile(values, [2e-3, 0.5, 1 - 2e-3], axis=1, method="nearest")
        rare = low == high  # all but a few voxels are equal, and those few are the signal
        low, high = np.where(rare, values.min(1), low), np.where(rare, values.max(1), high)
        limits = np.array([low - 10 * (high - low), high + 10 * (high - low)])
        spread = values.clip(low[:, None], high[:, None]).std(1)
        return cls(centre, np.where(spread > 0, spread, 1), limits)

    def apply(self, values: np.ndarray) -> np.ndarray:
        low, high, centre, spread = np.array([*self.limits, self.centre, self.spread])[
            ..., None, None, None
        ]
        if np.can_cast(values.dtype, np.float32):
            low, high, centre, spread = np.float32([low, high, centre, spread])  # type: ignore[misc, arg-type]
        return (values.clip(low, high) - centre) / spread

    def restored(self, values: np.ndarray) -> np.ndarray:
        """The inverse of `apply`, in float32."""
        centre, spread = np.array([self.centre, self.spread], np.float32)[..., None, None, None]
        return values * spread + centre

    def undo(self, mixture: Mixture) -> Mixture:
        return mixture.mapped(np.diag(self.spread), self.centre)

    def redo(self, mixture: Mixture) -> Mixture:
        return mixture.mapped(np.diag(1 / self.spread), -self.centre / self.spread)


@dataclass(frozen=True)
class Mosaic:
    """Tiles stacked along z with a plane of NaN after each."""

    values: np.ndarray  # (C, z, y, x) scaled float32, NaN outside
    priors: np.ndarray  # (K, z, y, x) logarithms; K is 0 when there are none
    counted: np.ndarray  # (z, y, x) inside, and away from the cuts
    corners: np.ndarray  # (z, 4) the image's (t, z, y, x) index of each plane's first voxel
    depth: int  # of a tile with its gap
    reach: Taps
    quanta: np.ndarray  # (C,) the step between the values that the image can hold
    graded: np.ndarray  # (C,) whether it has so many values that they cannot each be a class

    @classmethod
    def of(cls, tiles: list[Tile], scale: Scale, reach: Taps) -> Mosaic:
        depth, height, width = np.max([tile.valid.shape for tile in tiles], 0).tolist()
        depth += reach[0] > 0
        layers = np.full((len(tiles[0].values), len(tiles), depth, height, width), np.nan, "f4")
        counted, channels = np.zeros(layers.shape[1:], bool), len(scale.centre)
        corners = np.zeros((len(tiles), depth, 4), int)
        for index, tile in enumerate(tiles):
            place: Any = (index, *regions.whole(tile.valid.shape))
            values = scale.apply(tile.values[:channels])
            np.copyto(layers[:channels, *place], values, where=tile.valid)
            np.copyto(layers[channels:, *place], tile.values[channels:], where=tile.valid)
            inner = tuple(
                slice(RIM * (part.start > bound.start), length - RIM * (part.stop < bound.stop))
                if linked and length > 4 * RIM
                else slice(0, length)
                for part, bound, length, linked in zip(
                    tile.region[1:], tile.bounds[1:], tile.valid.shape, reach, strict=True
                )
            )
            counted[index, *inner] = tile.valid[inner]
            corners[index] = regions.corner(tile.region)
        corners[:, :, 1] += np.arange(depth)
        layers = layers.reshape(len(layers), -1, height, width)
        counted = counted.reshape(-1, height, width)
        if not counted.any():
            counted = np.isfinite(layers[0])
        return cls(
            layers[:channels],
            layers[channels:],
            counted,
            corners.reshape(-1, 4),
            depth,
            reach,
            *quanta_of(layers[:channels]),
        )

    def planes(self, chosen: slice | np.ndarray) -> Mosaic:
        return dataclasses.replace(
            self,
            values=self.values[:, chosen],
            priors=self.priors[:, chosen],
            counted=self.counted[chosen],
            corners=self.corners[chosen],
        )

    def tiles(self) -> Iterator[slice]:
        return (slice(z, z + self.depth) for z in range(0, len(self.counted), self.depth))

    def typical(self, labels: np.ndarray, voxels: float) -> np.ndarray:
        """The planes of tiles that hold about this many voxels, and the whole's mix of classes."""
        tiles, most = len(labels) // self.depth, int(labels.max()) + 1
        some = (labels * self.counted).reshape(tiles, -1)[:, ::3]
        counts = np.array([np.bincount(row, minlength=most)[1:] for row in some])
        edges = (some[:, 1:] != some[:, :-1]) & (some[:, 1:] > 0) & (some[:, :-1] > 0)
        counts = np.column_stack([counts, edges.sum(1)]) * 3.0
        wanted = counts.sum(0) * min(voxels / max(counts[:, :-1].sum(), 1), 1)
        chosen: list[int] = []
        # A tile that is mostly outside the mask costs as much as a full one.
        for _ in range(min(tiles, math.ceil(3 * voxels / (labels.size / tiles)))):
            held = counts[chosen].sum(0)
            if held[:-1].sum() >= voxels:
                break
            totals = held + counts
            sizes = totals[:, :-1].sum(1, keepdims=True) + 1
            misfit = np.square(np.sqrt(totals / sizes) - np.sqrt(wanted / wanted[:-1].sum())).sum(1)
            misfit = (misfit + 1e-3) / np.sqrt(counts[:, :-1].sum(1) + 1e-9)
            misfit[chosen] = np.inf
            chosen.append(int(misfit.argmin()))
        return (np.array(chosen)[:, None] * self.depth + np.arange(self.depth)).ravel()

    @property
    def axes(self) -> tuple[int, ...]:
        """Those along which voxels are neighbours."""
        return tuple(np.flatnonzero(self.reach).tolist())

    @functools.cached_property
    def noise(self) -> float:
        """A rough standard deviation of the noise, from voxels a little way apart."""
        some = self.values[:, :: len(self.counted) // 16 | 1, ::3]
        steps = np.linalg.norm(some[..., 3:] - some[..., :-3], axis=0)
        steps = steps[steps > 0]  # Clipped voxels show none.
        return max(float(np.median(steps)), self.quanta.max() / 2) if steps.size else 0.0

    @functools.cached_property
    def clipping(self) -> np.ndarray | None:
        return clip_levels(self.flat(self.values))

    def without(self, voxels: np.ndarray) -> Mosaic:
        return self.with_values(np.where(voxels, np.float32(np.nan), self.values))

    def with_values(self, values: np.ndarray) -> Mosaic:
        counted = self.counted & np.isfinite(values[0])
        return dataclasses.replace(self, values=values, counted=counted)

    def dithered(self, points: np.ndarray) -> np.ndarray:
        """Values (C, n) spread over their quanta, whose comb would pass for classes."""
        quanta = self.quanta * self.graded
        if quanta.max() < FINE_QUANTUM:
            return points
        jitter = np.random.default_rng(0).random(points.shape[1], np.float32) - np.float32(0.5)
        return points + np.outer(quanta.astype("f4"), jitter)

    def flat(self, layers: np.ndarray, where: np.ndarray | None = None) -> np.ndarray:
        """The values (n, voxels) of layers at the counted voxels, or at these."""
        chosen = (self.counted if where is None else where).ravel()
        return layers.reshape(len(layers), -1).compress(chosen, 1)

    def places(self) -> Places:
        """The image's t, z, y and x indices of every voxel, as arrays that broadcast."""
        t, z, y, x = self.corners.T[:, :, None, None]
        return (
            t,
            z,
            y + np.arange(self.counted.shape[1])[:, None],
            x + np.arange(self.counted.shape[2]),
        )

    def block(self) -> np.ndarray:
        return np.concatenate([self.values, self.priors]) if len(self.priors) else self.values

    def classify(self, classes: Mixture, sweeps: Sweeps, output: str = "label") -> np.ndarray:
        """Labels from 1 or probabilities, as (layers, z, y, x)."""
        function = Posterior(classes, sweeps, (output,), bool(len(self.priors)))
        return function(Block.of(self.block()))[output]


def blur_by_variance(layers: np.ndarray, variances: np.ndarray | Taps) -> np.ndarray:
    """A blur of these variances along z, y and x, made of 3-tap passes."""
    passes = np.maximum(np.ceil(np.multiply(variances, 2) - 1e-9), 1)
    taps = [(n < passes) * np.divide(variances, 2 * passes) for n in range(int(passes.max()))]
    return blur(layers, *taps)


def quanta_of(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each channel: the usual step between its values, and whether it has many of them."""
    rows = (row[:: len(row) // 2**15 | 1] for row in map(np.ravel, values))
    steps = [np.diff(np.unique(row[np.isfinite(row)])) for row in rows]
    quanta = [np.median(step) if len(step) else 0 for step in steps]
    return np.array(quanta), np.array([len(step) >= FEW_VALUES for step in steps])
