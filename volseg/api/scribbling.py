"""What `fit` and `segment` do when they are given scribbles, or a model of them."""

from typing import Any

import xarray as xr

from volseg.api.results import lazy_dataset, prepared
from volseg.blocks.runner import open_runner
from volseg.errors import InputError
from volseg.io.inputs import Inputs
from volseg.io.selection import Selection
from volseg.io.writer import Block
from volseg.scribbles.files import read_scribbles
from volseg.scribbles.model import KEY, ScribbleModel
from volseg.scribbles.recipe import Scribbling, Settings


def fitted(
    image: Any,
    scribbles: Any,
    model: Any,
    mask: Any,
    selection: Selection,
    names: tuple[str, ...],
    slices: bool,
    running: tuple[int | None, int | str | None, bool],
    settings: dict[str, Any],
) -> Scribbling:
    """`running` is the workers, the memory and whether to show progress."""
    if settings.pop("classes", None) is not None or (scribbles is not None and model is not None):
        raise InputError("Give only one of scribbles, classes and a model.")
    asked, inputs, painted = Settings.of(settings, model), Inputs.open(image, mask, selection), None
    if scribbles is not None:
        with open_runner(*running) as runner:
            painted = read_scribbles(scribbles, image, inputs, selection, runner)
    recipe = Scribbling(inputs, painted, model, asked, names, slices)
    return prepared(recipe, *running, selection.scratch)


def model_of(recipe: Scribbling) -> ScribbleModel:
    assert recipe.model is not None
    return recipe.model


def dataset_of(recipe: Scribbling, image: Any, block: Block, respaced: bool) -> xr.Dataset:
    result = lazy_dataset(recipe, image, block, respaced)
    result.attrs[KEY] = model_of(recipe).to_json()
    return result
