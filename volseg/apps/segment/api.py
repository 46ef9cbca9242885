"""Fitting and segmenting."""

from collections.abc import Sequence
from typing import Any, Literal

import xarray as xr

from volseg.apps.masking import open_inputs
from volseg.apps.scribbles import api
from volseg.apps.scribbles.model import ScribbleModel
from volseg.apps.segment.cylinder import CylinderSearch
from volseg.apps.segment.fit.settings import Fitting
from volseg.apps.segment.model import Model
from volseg.apps.segment.recipe import Segmentation, beside_priors
from volseg.errors import InputError
from volseg.io.output.writer import Block
from volseg.io.paths import Location
from volseg.io.selection import Selection, Spacing
from volseg.lazy_results import as_names, checked, lazy_dataset, prepared


def fit(
    image: Any,
    classes: int | Literal["auto"] | Model | None = None,
    *,
    scribbles: Any = None,
    mask: Any = None,
    priors: Any = None,
    slices: bool = False,
    axes: str | None = None,
    spacing: Spacing | None = None,
    memory: int | str | None = None,
    workers: int | None = None,
    progress: bool = False,
    scratch: Location | None = None,
    **settings: Any,
) -> Any:
    """Fit one model to a whole image.

    Parameters
    ----------
    image : array, path, or a list of them
        A NumPy, Dask, Zarr or xarray array. Several are the channels of one image. A bare array's
        axes are the last of (t, c, z, y, x), but 8-bit RGB or RGBA pictures are (y, x, c).
    classes : int, "auto" or Model
        From 2 to 255. A model's classes are kept, and the rest is fitted to this image.
    scribbles : array or path, optional
        In place of `classes`: strokes, as a label image that is 0 where unpainted, or as colours
        on a transparent layer. Of the settings, they take `method` (auto or msl), `filter` and
        `seed`.
    mask : array, path or "cylinder", optional
        Above 0 where the image counts. It may be one outline for every slice, or a coarser grid.
    priors : array, path, or a list of them, optional
        One probability map a class, on the image's grid. The labels then follow their order.
    slices : bool
        Treat the slices as independent 2-D images that share the model.
    axes, spacing : optional
        As for `open`.
    memory : int or str, optional
        A budget such as ``"2GB"``: for the whole run, or for each worker of a cluster.
    workers : int, optional
        How many cores to use.
    progress : bool
        Show progress with a time estimate.
    scratch : str or path, optional
        Where to unpack a file that has no random access.
    **settings
        Any of the following. What is not given is chosen from the image.

    Other Parameters
    ----------------
    means : array (classes,) or (classes, channels)
    thresholds : array (classes - 1,)
        In place of `classes`: each class's brightness, or the values at which they meet.
    adapt : bool
        Move a given model's classes to this image's intensity scale.
    bias : bool, "multiplicative", "radial" or "edges"
        The kind of smooth field to look for. By default, any that the image shows is undone.
        True also looks for a CT core's axis, and False turns it off.
    label_padding : bool
        Give flat padding and an information bar a class, and not the label 0.
    preset : {"photograph", "none"}
        Fixed settings that favour whole regions. By default a textured colour picture gets them.
    method : {"auto", "msl", "bf-gmm", "gmm", "gmmf"}
    filter : Filter or str
        Of msl, bf-gmm or gmmf.
    temperature : float
    steps : int
        Of bf-gmm.
    family : {"gaussian", "student", "histogram"}
        The classes' distribution. The last two go with the papers' methods.
    covariance : {"tied", "free"}
        Whether the classes share one noise covariance.
    noise : float, or one for each channel
        A standard deviation in the image's units.
    blur : float, or one for each axis
        The instrument's, as a standard deviation in voxels.
    correlation : float, or one for each axis
        Of the noise, between neighbours.
    coupling : float
    sweeps : int
        The weight of a voxel's neighbours, and how often it is applied.
    every_voxel : bool
        Go on from the sample's fit with statistics of every voxel.
    seed : int
        Chooses the sample. One seed gives one model, whatever the blocks or workers.

    Returns
    -------
    Model, or ScribbleModel if there are scribbles
        A Model's ``verdict`` is ``"good"``, or ``"doubtful"`` for the reasons in its ``doubts``.
    """
    if scribbles is not None:
        selection, given = Selection(axes, spacing, scratch=scratch), (scribbles, classes, None)
        running, settings = (workers, memory, progress), {**settings, "priors": priors}
        return api.fitted(image, given, mask, selection, slices, running, settings).model
    if classes is None and not _fixes_classes(settings):
        raise InputError("Give a number such as classes=3, or means, thresholds or scribbles.")
    inputs = open_inputs(image, mask, Selection(axes, spacing, scratch=scratch))
    recipe = Segmentation(
        beside_priors(inputs, priors), Fitting(classes, **settings), slices=slices
    )
    model = prepared(recipe, workers, memory, progress, scratch).model
    assert model is not None
    return model


def segment(
    image: Any,
    model: Model | ScribbleModel | None = None,
    *,
    classes: int | Literal["auto"] | None = None,
    scribbles: Any = None,
    mask: Any = None,
    priors: Any = None,
    outputs: str | Sequence[str] = "label",
    slices: bool = False,
    axes: str | None = None,
    spacing: Spacing | None = None,
    block: Block = None,
    memory: int | str | None = None,
    workers: int | None = None,
    progress: bool = False,
    scratch: Location | None = None,
    **settings: Any,
) -> xr.Dataset:
    """Label every voxel. A model is fitted now, or a given one checked; the labels are lazy.

    Parameters
    ----------
    image : array, path, or a list of them
        As for `fit`.
    model : Model or ScribbleModel, optional
        From `fit` or `from_json`. Give one of this, `classes` and `scribbles`.
    outputs : str or sequence of str
        Any of ``"label"``, ``"probability"`` and ``"confidence"``.
    block : int or tuple of int, optional
        The shape along (z, y, x) of the pieces to compute. It never changes the result.
    classes, scribbles, mask, priors, slices, axes, spacing, **settings
        As for `fit`.
    memory, workers, progress, scratch
        As for `fit`, and used only while fitting.

    Returns
    -------
    xarray.Dataset
        On the image's grid. ``label`` is uint8: 1 to K by rising mean of the first channel, and 0
        outside the mask, on padding or where a value is not finite. ``probability`` is float32 with
        the classes along ``c``, and ``confidence`` is its largest value. ``attrs["model"]`` is the
        model, as JSON, and ``attrs["verdict"]`` and ``attrs["doubts"]`` are its verdict.
        With scribbles, labels keep their values, and that key is ``"scribble_model"``.

    Examples
    --------
    >>> import numpy as np, volseg
    >>> truth = np.zeros((40, 40)); truth[:, 20:] = 1
    >>> noisy = truth + np.random.default_rng(0).normal(0, 0.4, truth.shape)
    >>> labels = volseg.segment(noisy, classes=2).label.values
    >>> bool((labels == truth + 1).mean() > 0.98)
    True
    """
    names = as_names(outputs)
    if scribbles is not None or isinstance(model, ScribbleModel):
        selection, given = Selection(axes, spacing, scratch=scratch), (scribbles, classes, model)
        running, settings = (workers, memory, progress), {**settings, "priors": priors}
        taught = api.fitted(image, given, mask, selection, slices, running, settings, names)
        return api.dataset_of(taught, image, block, spacing is not None)
    if (model is None) == (classes is None and not _fixes_classes(settings)) or not isinstance(
        model, Model | None
    ):
        raise InputError(
            "Give either a Model, from volseg.fit or Model.from_json, or the keyword classes=3."
        )
    inputs = open_inputs(image, mask, Selection(axes, spacing, scratch=scratch))
    fitting = Fitting(model or classes, **settings)
    recipe = Segmentation(beside_priors(inputs, priors), fitting, names, slices)
    if recipe.model is None or isinstance(inputs.mask, CylinderSearch):
        recipe = prepared(recipe, workers, memory, progress, scratch)
    else:
        recipe = checked(recipe, workers, memory, bool(recipe.model.fingerprint))
    assert recipe.model is not None
    result = lazy_dataset(recipe, image, block, spacing is not None)
    result.attrs["model"] = recipe.model.to_json()
    if recipe.model.verdict:
        result.attrs |= {"verdict": recipe.model.verdict, "doubts": list(recipe.model.doubts or ())}
    return result


def _fixes_classes(settings: dict[str, Any]) -> bool:
    return any(settings.get(name) is not None for name in ("means", "thresholds"))
