"""The recipe for whatever tells the classes: their count, strokes, or a model of either kind.

The kernels for scribbles are slow to import, so they are imported only for scribbles.
"""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from volseg.apps.masking import open_inputs
from volseg.apps.segment.fit.settings import Fitting
from volseg.apps.segment.model import Model
from volseg.apps.segment.recipe import Segmentation, beside_priors
from volseg.apps.stored_model import SCRIBBLES_FORMAT, SCRIBBLES_KEY, StoredModel
from volseg.engine.runner import Runner
from volseg.errors import InputError
from volseg.io.inputs import Image
from volseg.io.selection import Selection
from volseg.run import Recipe

if TYPE_CHECKING:
    from volseg.apps.scribbles.recipe import Settings

SETTINGS = tuple(field.name for field in dataclasses.fields(Fitting))


def checked_settings(model: StoredModel | None, keywords: Mapping[str, Any]) -> Fitting | Settings:
    """The settings for one kind of model or the other, from among the keywords of `volseg.fit`."""
    settings, scribbles = {name: keywords[name] for name in SETTINGS}, keywords["scribbles"]
    counted = any(settings[name] is not None for name in ("classes", "means", "thresholds"))
    if counted + (scribbles is not None) + (model is not None) != 1:
        raise InputError(
            "Give exactly one of `classes=` with a number, `means=`, `thresholds=`, "
            "`scribbles=` with strokes, or a fitted model."
        )
    if not isinstance(model, StoredModel | None):
        raise InputError(
            f"A model comes from volseg.fit or Model.from_json, and {model!r} is none. "
            "To give a number of classes, use `classes=`."
        )
    if scribbles is None and isinstance(model, Model | None):
        settings["classes"] = model or settings["classes"]
        return Fitting(**settings)
    from volseg.apps.scribbles.model import ScribbleModel
    from volseg.apps.scribbles.recipe import Settings

    taught = model if isinstance(model, ScribbleModel) else None
    return Settings.of({**settings, "priors": keywords["priors"]}, taught)


def open_segmentation(
    image: Image,
    model: StoredModel | None,
    keywords: Mapping[str, Any],
    selection: Selection,
    runner: Runner,
    names: tuple[str, ...] = ("label",),
) -> Recipe[Any]:
    """`keywords` has those of `volseg.fit`, from which this takes what it needs."""
    settings, slices = checked_settings(model, keywords), keywords["slices"]
    inputs = open_inputs(image, keywords["mask"], selection)
    if isinstance(settings, Fitting):
        inputs = beside_priors(inputs, keywords["priors"])
        return Segmentation(inputs, settings, slices, names=names)
    from volseg.apps.scribbles.files import read_scribbles
    from volseg.apps.scribbles.model import ScribbleModel
    from volseg.apps.scribbles.recipe import Scribbling

    if isinstance(model, ScribbleModel):
        return Scribbling(inputs, model, settings, slices, names=names)
    strokes = read_scribbles(keywords["scribbles"], image, inputs, selection, runner)
    return Scribbling(inputs.protecting(*strokes.paths), strokes, settings, slices, names=names)


def model_in(record: Mapping[str, Any], name: str = "The record") -> StoredModel:
    """The model of either kind in an output's record."""
    return model_from(record["model"] if "model" in record else record[SCRIBBLES_KEY], name)


def model_from(fields: Any, name: str) -> StoredModel:
    if not (isinstance(fields, dict) and fields.get("format") == SCRIBBLES_FORMAT):
        return Model.from_dict(fields, name)
    from volseg.apps.scribbles.model import ScribbleModel

    return ScribbleModel.from_dict(fields, name)
