"""A sample with enough distinct values for the classes that are to be fitted."""

import numpy as np

from volseg.apps.sampling import distinct_values, masked_name, tiles_in_mask, usable_tiles
from volseg.engine.runner import Runner
from volseg.engine.sample import Tile
from volseg.engine.source import Source
from volseg.errors import InputError
from volseg.filters.blur import Taps
from volseg.io.inputs import Inputs

MANY_VALUES = 24
SLIVERS = 0.03  # the share of the sampled voxels that may be left out
SAMPLE_BYTES = 200_000_000  # what the sample and its blurred copies take


def draw_tiles(
    inputs: Inputs, source: Source, classes: int, reach: Taps, seed: int, runner: Runner
) -> list[Tile]:
    """Tiles of `source` inside the inputs' mask, with at least `classes` distinct values."""
    channels, place = inputs.joined().source.channels, masked_name(inputs)
    varied = classes > 1 and channels == source.channels
    tiles = usable_tiles(inputs, source, _lengths(reach), seed, runner, varied)
    found = distinct_values(tiles, channels, classes)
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
    varied = len(distinct_values(tiles, channels, MANY_VALUES)) == MANY_VALUES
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
    return tiles_in_mask(inputs, source, _lengths(reach), seed, runner, share)


def _lengths(reach: Taps) -> list[float]:
    return [share**-0.5 if share else 0.0 for share in reach]


def _without_slivers(tiles: list[Tile]) -> list[Tile]:
    """Tiles that barely touch a mask cost as much as full ones."""
    counts = np.array([np.count_nonzero(tile.valid) for tile in tiles])
    rising = np.sort(counts)
    least = min(rising[np.searchsorted(rising.cumsum(), SLIVERS * counts.sum())], counts.max() / 4)
    return [tile for tile, count in zip(tiles, counts, strict=True) if count >= least]
