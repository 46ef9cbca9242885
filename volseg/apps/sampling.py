"""The sample that an application fits, or the reason why there is none."""

import functools
from collections.abc import Sequence

import numpy as np

from volseg.engine import sample
from volseg.engine.block import Sources
from volseg.engine.runner import Runner
from volseg.engine.sample import Tile
from volseg.engine.source import Source
from volseg.errors import InputError
from volseg.io.inputs import Inputs, Stack


def tiles_in_mask(
    inputs: Inputs,
    image: Source,
    weights: Sequence[float],
    seed: int,
    runner: Runner,
    share: float = 1,
) -> list[Tile]:
    """Tiles of `image`, whatever they hold. The other arguments are those of `sample.draw`."""
    where = None
    if inputs.mask and (where := sample.survey_mask(inputs.mask.source(), runner)).bounds is None:
        raise empty_mask(inputs.name, inputs.mask)
    return sample.draw(_with_mask(inputs, image), runner, seed, weights, where, share)


def usable_tiles(
    inputs: Inputs,
    image: Source,
    weights: Sequence[float],
    seed: int,
    runner: Runner,
    varied: bool = True,
) -> list[Tile]:
    """Tiles with finite voxels, which if `varied` show two values unless the image is constant."""
    sources = _with_mask(inputs, image)
    draw = functools.partial(sample.draw, sources, runner, seed, weights)
    tiles = tiles_in_mask(inputs, image, weights, seed, runner)
    if not (tiles := tiles or draw(sample.survey(sources, runner))):
        raise InputError(
            f"{masked_name(inputs)} has no finite voxel: every value is NaN or infinite."
        )
    if varied and len(found := distinct_values(tiles, image.channels, 2)) == 1:
        # A small object in a flat field can slip between the tiles.
        tiles = draw(sample.survey(sources, runner, found[0])) + tiles
    return tiles


def _with_mask(inputs: Inputs, image: Source) -> Sources:
    return {"image": image, "mask": inputs.mask.source()} if inputs.mask else {"image": image}


def masked_name(inputs: Inputs) -> str:
    return f"{inputs.name} inside {inputs.mask.name}" if inputs.mask else inputs.name


def empty_mask(image: str, mask: Stack) -> InputError:
    name = "" if mask.images[0].array_axes else f" {mask.name}"  # An array has no name.
    return InputError(
        f"The mask{name} is empty: it covers no voxel of "
        f"{image}. A mask is above 0 where the image counts."
    )


def distinct_values(tiles: list[Tile], channels: int, enough: int) -> list[np.ndarray]:
    """Up to `enough` different values of the first channels."""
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
