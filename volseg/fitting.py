"""Fitting one model to a whole image: on a spread sample and, on request, then on every voxel."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from volseg.blocks import regions, sample
from volseg.blocks.regions import Region
from volseg.blocks.runner import Runner, Task, single_threaded_blas
from volseg.blocks.sample import Tile
from volseg.blocks.source import Source
from volseg.errors import InputError, warn
from volseg.filters.sweeps import Sweeps, Taps, blur
from volseg.io.inputs import Inputs
from volseg.model import MAX_CHANNELS, MAX_CLASSES, Model
from volseg.models import em
from volseg.models.gaussian import Mixture, Moments
from volseg.models.regression import Regression

SAMPLE_BYTES = 120_000_000  # what the sample and its blurred copies take
PIECE_VALUES = 2**20  # voxels times classes and channels, at a time
MAX_PASSES, PASS_TOLERANCE = 20, 1e-5
RIM = 2  # voxels at a cut, whose blur lacked its neighbours


@dataclass(frozen=True)
class Fitting:
    """What to fit. See `volseg.fit`."""

    classes: int
    covariance: Literal["tied", "free"] = "tied"
    every_voxel: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.classes, numbers.Integral) or not 2 <= self.classes <= MAX_CLASSES:
            raise InputError(
                f"The number of classes must be from 2 to {MAX_CLASSES}, not {self.classes!r}."
            )
        if self.covariance not in ("tied", "free"):
            raise InputError(f"The covariance must be 'tied' or 'free', not {self.covariance!r}.")
        if not isinstance(self.seed, numbers.Integral) or self.seed < 0:
            raise InputError(f"The seed must be a whole number from 0 up, not {self.seed!r}.")
        for name in ("classes", "seed"):
            object.__setattr__(self, name, int(getattr(self, name)))


@dataclass(frozen=True)
class _Scale:
    """Maps each channel to a spread of about one, so that no floor depends on the image's units."""

    centre: np.ndarray
    spread: np.ndarray
    limits: np.ndarray  # (2, C): hot pixels would otherwise claim a class
    taps: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, taps: np.ndarray) -> "_Scale":
        values = values.astype(float)
        low, centre, high = np.quantile(values, [5e-4, 0.5, 1 - 5e-4], axis=1, method="nearest")
        rare = low == high  # all but a few voxels are equal, and those few are the signal
        low, high = np.where(rare, values.min(1), low), np.where(rare, values.max(1), high)
        limits = np.array([low - (high - low) / 2, high + (high - low) / 2])
        spread = values.clip(*limits[:, :, None]).std(1)
        return cls(centre, np.where(spread > 0, spread, 1), limits, taps)

    def apply(self, tile: Tile) -> np.ndarray:
        def each(numbers: np.ndarray) -> np.ndarray:
            return numbers[:, None, None, None]

        values = tile.values.clip(each(self.limits[0]), each(self.limits[1]))
        values -= each(self.centre)
        values = (values / each(self.spread)).astype(np.float32)
        values[:, ~tile.valid] = np.nan
        return values


class _View:
    """A tile's voxels as the mixture and the regression see them."""

    def __init__(self, tile: Tile, scale: _Scale, trim: bool) -> None:
        self.scale, self.valid = scale, tile.valid
        self.values = scale.apply(tile)
        self.blurred = blur(self.values, *scale.taps[:2])
        self.counted = tile.valid.copy()
        for axis, (part, bound) in enumerate(zip(tile.region[1:], tile.bounds[1:], strict=True)):
            if trim and scale.taps[1, axis] and part.stop - part.start > 4 * RIM:
                lines = np.moveaxis(self.counted, axis, 0)
                lines[: RIM * (part.start > bound.start)] = False
                lines[len(lines) - RIM * (part.stop < bound.stop) :] = False

    def flat(self, layers: np.ndarray) -> np.ndarray:
        return np.array([layer[self.counted] for layer in layers])

    def moments(self, mixture: Mixture) -> Moments:
        return Moments.of(mixture, self.flat(self.blurred).astype(float))

    def regression(self, start: Mixture) -> Regression:
        labels = start.winners(self.blurred.reshape(len(self.blurred), -1)).reshape(
            self.valid.shape
        )
        hot = np.where(
            self.valid,
            labels == np.arange(len(start.means))[:, None, None, None],
            np.float32(np.nan),
        )
        shares = self.flat(blur(hot, self.scale.taps[0]))
        return Regression.of(self.flat(self.values), shares, labels[self.counted], start.means)


def fit_model(inputs: Inputs, fitting: Fitting, reach: Taps, runner: Runner) -> Model:
    """`inputs` must have been staged."""
    sources, sweeps, tied = inputs.sources(), Sweeps(), fitting.covariance == "tied"
    if sources[0].channels > MAX_CHANNELS:
        raise InputError(
            f"{inputs.name} has {sources[0].channels} channels, and the limit is {MAX_CHANNELS}. "
            "Pick some with --channels, or if that axis is z or t, say so with --axes."
        )
    runner.slots_for(SAMPLE_BYTES * runner.local, "fit a model")
    tiles = _draw(inputs, sources, fitting, reach, runner)
    with single_threaded_blas():
        scale = _Scale.of(_some_values(tiles), sweeps.taps(reach))
        views = [
            _View(piece, scale, True) for tile in tiles for piece in _cut(tile, fitting.classes)
        ]
        blurred = np.concatenate([view.flat(view.blurred) for view in views], 1)
        found = em.fit_mixture(blurred, fitting.classes, tied, fitting.seed)
        if fitting.every_voxel:
            over = functools.partial(_over_image, sources, scale, tiles[0].bounds, runner)
            found = em.climb(
                found.mixture,
                functools.partial(over, _View.moments),
                tied,
                MAX_PASSES,
                PASS_TOLERANCE,
            )
            regression = over(_View.regression, found.mixture)
        else:
            regression = functools.reduce(
                Regression.merge, (v.regression(found.mixture) for v in views)
            )
        mixture = regression.solve(found.mixture.means, tied, em.VARIANCE_FLOOR)
    if not found.converged:
        warn(f"The fit to {inputs.name} stopped at its limit of steps. It may hold fewer classes.")
    order = np.lexsort(mixture.means.T[::-1].round(9))
    if (mixture.weights < 1e-7).any():
        apart = (mixture.weights >= 1e-7).sum()
        warn(f"Only {apart} of the {fitting.classes} classes stand apart in {inputs.name}.")
    mixture, start = (
        part.take(order).mapped(np.diag(scale.spread), scale.centre)
        for part in (_stable(mixture, sweeps.coupling), found.mixture)
    )
    return Model(mixture, start, sweeps)


def _stable(mixture: Mixture, coupling: float) -> Mixture:
    """Widen the noise until no two adjacent classes are so distinct that the sweeps oscillate."""
    white = mixture.means @ np.linalg.inv(np.linalg.cholesky(mixture.pooled)).T
    gaps = ((white[:, None] - white) ** 2).sum(2)
    # The longest edge of the shortest tree that joins all the classes.
    joined, longest = [0], 0.0
    while len(joined) < len(gaps):
        nearest = gaps[joined].min(0)
        nearest[joined] = np.inf
        joined.append(int(nearest.argmin()))
        longest = max(longest, nearest.min())
    widening = max(longest / (2 * coupling), 1.0)
    return dataclasses.replace(mixture, covariances=mixture.covariances * widening)


def _draw(
    inputs: Inputs, sources: Sequence[Source], fitting: Fitting, reach: Taps, runner: Runner
) -> list[Tile]:
    """A sample with enough distinct values, or the reason why there is none."""
    weights = [share**-0.5 if share else 0.0 for share in reach]
    draw = functools.partial(sample.draw, sources, runner, fitting.seed, weights)
    where = locate_mask(inputs, sources, runner)
    tiles = draw(where)
    place = inputs.name + (f" inside {inputs.mask_name}" if where else "")
    if not tiles:
        tiles = draw(sample.survey(sources, runner))
    if not tiles:
        raise InputError(f"{place} has no finite voxel: every value is NaN or infinite.")
    distinct = _distinct(tiles, fitting.classes)
    if len(distinct) == 1:
        # A small object in a flat field can slip between the tiles.
        tiles += draw(sample.survey(sources, runner, distinct[0]))
        distinct = _distinct(tiles, fitting.classes)
    if len(distinct) == 1:
        value = ", ".join(f"{float(value):g}" for value in distinct[0])
        raise InputError(
            f"{place} is constant: every voxel is {value}. Check that it is the right image."
        )
    if len(distinct) < fitting.classes:
        raise InputError(
            f"{place} shows only {len(distinct)} distinct values, too few for {fitting.classes} "
            f"classes. Ask for at most {len(distinct)}."
        )
    return tiles


def locate_mask(inputs: Inputs, sources: Sequence[Source], runner: Runner) -> sample.Survey | None:
    if len(sources) == 1:
        return None
    where = sample.survey(sources[1:], runner, np.array([False]))
    if where.bounds is None:
        raise empty_mask(inputs)
    return where


def empty_mask(inputs: Inputs) -> InputError:
    name = inputs.mask_name.removeprefix("the mask")
    return InputError(
        f"The mask{name and ' '}{name} is empty: it covers no voxel of {inputs.name}. "
        "A mask is above 0 where the image is to be segmented."
    )


def _distinct(tiles: list[Tile], enough: int) -> list[np.ndarray]:
    found: list[np.ndarray] = []
    for tile in tiles:
        left = tile.valid.copy()
        for index in range(enough):
            if index == len(found):
                if not left.any():
                    break
                found.append(tile.values.reshape(len(tile.values), -1)[:, left.argmax()])
            left &= (tile.values != found[index][:, None, None, None]).any(0)
        if len(found) == enough:
            break
    return found


def _some_values(tiles: list[Tile]) -> np.ndarray:
    values = np.concatenate([[layer[tile.valid] for layer in tile.values] for tile in tiles], 1)
    some = values[:, :: values.size // 2**18 | 1]
    return values if (some.min(1) == some.max(1)).all() else some


def _piece_shape(shape: Sequence[int], layers: int) -> tuple[int, ...]:
    return regions.grow((1,) * 4, shape, max(PIECE_VALUES / layers, 2**12), (0, 1, 1, 1))


def _cut(tile: Tile, classes: int) -> list[Tile]:
    """A tile in pieces whose layers, one for each class, take little memory."""
    step = _piece_shape(regions.extent(tile.region), classes + len(tile.values))
    pieces = []
    for region in regions.cells(tile.region, step, regions.corner(tile.region)):
        place = regions.within(region, tile.region)[1:]
        if tile.valid[place].any():
            pieces.append(Tile(tile.values[:, *place], tile.valid[place], region, tile.bounds))
    return pieces


def _over_image(
    sources: Sequence[Source],
    scale: _Scale,
    bounds: Region,
    runner: Runner,
    statistic: Callable[[_View, Mixture], Any],
    mixture: Mixture,
) -> Any:
    """A statistic of every valid voxel, from tiles that the image's shape alone decides."""
    step = regions.grow((1,) * 4, sources[0].shape, 2**21 / sources[0].channels, (0, 1, 1, 1))
    tasks = (
        Task(sources, region, (region, scale, statistic, mixture), regions.size(region))
        for region in regions.cells(bounds, step)
    )
    needed = 64 * PIECE_VALUES + sum(math.prod(step) * s.voxel_bytes + s.overhead for s in sources)
    return runner.reduce("fit", _tile_statistic, tasks, regions.size(bounds), needed)


def _tile_statistic(
    sources: Sequence[Source],
    region: Region,
    scale: _Scale,
    statistic: Callable[[_View, Mixture], Any],
    mixture: Mixture,
) -> Any:
    blocks = [source.read(region)[:, 0] for source in sources]
    tile = Tile(blocks[0], sample.valid_voxels(blocks), region, region)
    parts = [
        statistic(_View(piece, scale, False), mixture) for piece in _cut(tile, len(mixture.means))
    ]
    return functools.reduce(lambda a, b: a.merge(b), parts) if parts else None
