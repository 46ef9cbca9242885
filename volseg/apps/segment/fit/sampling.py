"""The sample that is fitted, or the reason why there is none."""

import functools

import numpy as np

from volseg.engine import sample
from volseg.engine.block import Sources
from volseg.engine.runner import Runner
from volseg.engine.sample import Tile
from volseg.engine.source import Source
from volseg.errors import InputError
from volseg.filters.blur import Taps
from volseg.io.inputs import Inputs

MANY_VALUES = 24
SLIVERS = 0.03  # the share of the sampled voxels that may be left out
SAMPLE_BYTES = 200_000_000  # what the sample and its blurred copies take


def draw(
    inputs: Inputs, source: Source, classes: int, reach: Taps, seed: int, runner: Runner
) -> list[Tile]:
    """Tiles of `source` inside the inputs' mask, with at least `classes` distinct values."""
    sources, tiles = _with_mask(inputs, source), tiles_of(inputs, source, reach, seed, runner)
    draw = functools.partial(sample.draw, sources, runner, seed, _lengths(reach))
    place = inputs.name + (f" inside {inputs.mask_name}" if inputs.mask is not None else "")
    if not tiles:
        tiles = draw(sample.survey(sources, runner))
    if not tiles:
        raise InputError(f"{place} has no finite voxel: every value is NaN or infinite.")
    channels = inputs.joined().source.channels
    found = distinct(tiles, channels, classes)
    if len(found) == 1 < classes and channels == source.channels:
        # A small object in a flat field can slip between the tiles.
        tiles = draw(sample.survey(sources, runner, found[0])) + tiles
        found = distinct(tiles, channels, classes)
    if len(found) == 1 < classes:
        value = ", ".join(f"{float(value):g}" for value in found[0])
        raise InputError(
            f"{place} is constant: every voxel is {value}. Check that it is the right image."
        )
    if len(found) < classes:
        raise InputError(
            f"{place} shows only {len(found)} distinct values, too few for {classes} "
            f"classes. Ask for at most {len(found)}."
        )
    # A rare value of an image that has only a few may lie in a sliver.
    varied = len(distinct(tiles, channels, MANY_VALUES)) == MANY_VALUES
    return _without_slivers(tiles) if varied else tiles


def tiles_of(
    inputs: Inputs,
    source: Source,
    reach: Taps,
    seed: int,
    runner: Runner,
    share: float = 1,
) -> list[Tile]:
    """Tiles of `source` inside the inputs' mask, whatever they hold."""
    sources = _with_mask(inputs, source)
    return sample.draw(
        sources, runner, seed, _lengths(reach), locate_mask(inputs, sources, runner), share
    )


def _with_mask(inputs: Inputs, source: Source) -> Sources:
    mask = {} if inputs.mask is None else {"mask": inputs.sources()["mask"]}
    return {"image": source, **mask}


def _lengths(reach: Taps) -> list[float]:
    return [share**-0.5 if share else 0.0 for share in reach]


def _without_slivers(tiles: list[Tile]) -> list[Tile]:
    """Tiles that barely touch a mask cost as much as full ones."""
    counts = np.array([np.count_nonzero(tile.valid) for tile in tiles])
    rising = np.sort(counts)
    least = min(rising[np.searchsorted(rising.cumsum(), SLIVERS * counts.sum())], counts.max() / 4)
    return [tile for tile, count in zip(tiles, counts, strict=True) if count >= least]


def locate_mask(inputs: Inputs, sources: Sources, runner: Runner) -> sample.Survey | None:
    if inputs.mask is None:
        return None
    where = sample.survey_mask(sources["mask"], runner)
    if where.bounds is None:
        raise empty_mask(inputs)
    return where


def empty_mask(inputs: Inputs) -> InputError:
    name = inputs.mask_name.removeprefix("the mask")
    return InputError(
        f"The mask{name and ' '}{name} is empty: it covers no voxel of {inputs.name}. "
        "A mask is above 0 where the image is to be segmented."
    )


def distinct(tiles: list[Tile], channels: int, enough: int) -> list[np.ndarray]:
    found: list[np.ndarray] = []
    for tile in tiles:
        left, values = tile.valid.copy(), tile.values[:channels]
        for index in range(enough):
            if index == len(found):
                if not left.any():
                    break
                found.append(values.reshape(channels, -1)[:, left.argmax()])
            left &= (values != found[index][:, None, None, None]).any(0)
        if len(found) == enough:
            break
    return found
