"""Fitting and segmenting."""

from collections.abc import Sequence
from typing import Any, Literal

import xarray as xr
from numpy.typing import ArrayLike

from volseg import run
from volseg.apps.scribbles.model import ScribbleModel
from volseg.apps.segment.choices import Bias, Covariance, Family, MethodName, Preset
from volseg.apps.segment.cylinder import CylinderSearch
from volseg.apps.segment.model import Model
from volseg.apps.segment.opening import open_segmentation
from volseg.apps.segment.recipe import Segmentation
from volseg.apps.stored_model import SCRIBBLES_KEY
from volseg.engine.opening import open_runner
from volseg.engine.plan import BlockShape
from volseg.engine.runner import Runner
from volseg.filters.base import Filter
from volseg.io.inputs import Image
from volseg.io.paths import Location
from volseg.io.selection import Selection, Spacing
from volseg.lazy_results import as_names, lazy_dataset
from volseg.run import Fitted, Recipe


def fit(
    image: Image,
    classes: int | Literal["auto"] | Model | None = None,
    *,
    scribbles: Image | None = None,
    mask: Image | None = None,
    priors: Image | None = None,
    slices: bool = False,
    axes: str | None = None,
    spacing: Spacing | None = None,
    memory: int | str | None = None,
    workers: int | None = None,
    progress: bool = False,
    scratch: Location | None = None,
    means: ArrayLike | None = None,
    thresholds: ArrayLike | None = None,
    adapt: bool = False,
    bias: Bias | bool | None = None,
    label_padding: bool = False,
    preset: Preset | None = None,
    method: MethodName | None = None,
    filter: Filter | str | None = None,
    temperature: float | None = None,
    steps: int | None = None,
    family: Family | None = None,
    covariance: Covariance | None = None,
    noise: float | Sequence[float] | None = None,
    blur: float | Sequence[float] | None = None,
    correlation: float | Sequence[float] | None = None,
    coupling: float | None = None,
    sweeps: int | None = None,
    every_voxel: bool = False,
    seed: int = 0,
) -> Model | ScribbleModel:
    """Fit one model to a whole image. What is not given is chosen from the image.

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
    keywords, selection = locals(), Selection(axes, spacing, scratch=scratch)
    with open_runner(workers, memory, progress) as runner:
        recipe = open_segmentation(image, None, keywords, selection, runner)
        model = run.fit(recipe, runner, scratch).model
    return model if isinstance(model, Model) else model.model


def segment(
    image: Image,
    model: Model | ScribbleModel | None = None,
    *,
    classes: int | Literal["auto"] | None = None,
    scribbles: Image | None = None,
    mask: Image | None = None,
    priors: Image | None = None,
    outputs: str | Sequence[str] = "label",
    slices: bool = False,
    axes: str | None = None,
    spacing: Spacing | None = None,
    block: BlockShape = None,
    map_overlap: bool = False,
    memory: int | str | None = None,
    workers: int | None = None,
    progress: bool = False,
    scratch: Location | None = None,
    means: ArrayLike | None = None,
    thresholds: ArrayLike | None = None,
    adapt: bool = False,
    bias: Bias | bool | None = None,
    label_padding: bool = False,
    preset: Preset | None = None,
    method: MethodName | None = None,
    filter: Filter | str | None = None,
    temperature: float | None = None,
    steps: int | None = None,
    family: Family | None = None,
    covariance: Covariance | None = None,
    noise: float | Sequence[float] | None = None,
    blur: float | Sequence[float] | None = None,
    correlation: float | Sequence[float] | None = None,
    coupling: float | None = None,
    sweeps: int | None = None,
    every_voxel: bool = False,
    seed: int = 0,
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
    map_overlap : bool
        Always compute through ``dask.array.map_overlap``, also in `save`. The result is the same.
    classes, scribbles, mask, priors, slices, axes, spacing
        As for `fit`, and so are the keywords from `means` on.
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
    keywords, selection = locals(), Selection(axes, spacing, scratch=scratch)
    with open_runner(workers, memory, progress) as runner:
        recipe = open_segmentation(image, model, keywords, selection, runner, as_names(outputs))
        fitted, checked = _fit_or_check(recipe, runner, scratch)
    return labelled_dataset(fitted, image, block, map_overlap, spacing is not None, checked)


def _fit_or_check(
    recipe: Recipe[Any], runner: Runner, scratch: Location | None
) -> tuple[Fitted[Any], bool]:
    """Checking a given model reads little, so nothing is cached for it.

    A user's own Dask graph may be costly, so there the check waits for `save`, and False says so.
    """
    given = recipe.fitting.ready if isinstance(recipe, Segmentation) else None
    if not given or isinstance(recipe.inputs.mask, CylinderSearch):
        return run.fit(recipe, runner, scratch), True
    recipe = recipe.on(recipe.inputs.with_mask_found(runner))
    if not given.fingerprint and any(image.source.in_graph for image in recipe.inputs.images):
        return Fitted(recipe, given), False
    return Fitted(recipe, recipe.fit(runner)), True


def labelled_dataset(
    fitted: Fitted[Any],
    image: Image,
    block: BlockShape,
    map_overlap: bool,
    respaced: bool,
    checked: bool = True,
) -> xr.Dataset:
    """The lazy result of a model of either kind, with that model among its attributes."""
    result = lazy_dataset(fitted, image, block, map_overlap, respaced=respaced, checked=checked)
    if not isinstance(model := fitted.model, Model):
        return result.assign_attrs({SCRIBBLES_KEY: model.model.to_json()})
    result.attrs["model"] = model.to_json()
    if model.verdict:
        result.attrs |= {"verdict": model.verdict, "doubts": list(model.doubts or ())}
    return result
