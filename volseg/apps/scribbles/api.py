"""What `fit` and `segment` do when they are given scribbles, or a model of them."""

from typing import Any

import xarray as xr

from volseg.apps.masking import open_inputs
from volseg.apps.scribbles.files import read_scribbles
from volseg.apps.scribbles.model import KEY
from volseg.apps.scribbles.recipe import Scribbling, Settings
from volseg.engine.runner import open_runner
from volseg.errors import InputError
from volseg.io.output.writer import Block
from volseg.io.selection import Selection
from volseg.lazy_results import lazy_dataset, prepared


def fitted(
    image: Any,
    given: tuple[Any, Any, Any],
    mask: Any,
    selection: Selection,
    slices: bool,
    running: tuple[int | None, int | str | None, bool],
    settings: dict[str, Any],
    names: tuple[str, ...] = ("label",),
) -> Scribbling:
    """`given` is scribbles, classes and a model; `running` is workers, memory and progress."""
    if sum(each is not None for each in given) > 1:
        raise InputError("Give only one of scribbles, classes and a model.")
    scribbles, _, model = given
    asked, inputs, painted = Settings.of(settings, model), open_inputs(image, mask, selection), None
    if scribbles is not None:
        with open_runner(*running) as runner:
            painted = read_scribbles(scribbles, image, inputs, selection, runner)
    recipe = Scribbling(inputs, painted, model, asked, names, slices)
    return prepared(recipe, *running, selection.scratch)


def dataset_of(recipe: Scribbling, image: Any, block: Block, respaced: bool) -> xr.Dataset:
    assert recipe.model is not None
    strokes = recipe.scribbles.paths if recipe.scribbles else ()
    result = lazy_dataset(recipe, image, block, respaced, also_read=strokes)
    result.attrs[KEY] = recipe.model.to_json()
    return result
