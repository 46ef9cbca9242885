"""Fitting and segmenting."""

from collections.abc import Sequence
from typing import Any, Literal

import xarray as xr

from volseg.api.results import lazy_dataset, prepared
from volseg.errors import InputError
from volseg.fitting import Fitting
from volseg.io.formats import Location
from volseg.io.inputs import Inputs
from volseg.io.selection import Selection, Spacing
from volseg.io.writer import Block
from volseg.model import Model
from volseg.segmentation import Segmentation


def fit(
    image: Any,
    classes: int,
    *,
    mask: Any = None,
    covariance: Literal["tied", "free"] = "tied",
    every_voxel: bool = False,
    slices: bool = False,
    axes: str | None = None,
    spacing: Spacing | None = None,
    seed: int = 0,
    memory: int | str | None = None,
    workers: int | None = None,
    progress: bool = False,
    scratch: Location | None = None,
) -> Model:
    """Fit one model to a whole image.

    Parameters
    ----------
    image : array, path, or a list of them
        A NumPy, Dask, Zarr or xarray array. Several are the channels of one image. A bare array's
        axes are the last of (t, c, z, y, x), but 8-bit RGB or RGBA pictures are (y, x, c).
    classes : int
        From 2 to 255.
    mask : array, path or "cylinder", optional
        Above 0 where the image counts. It may be one outline for every slice, or a coarser grid.
    covariance : {"tied", "free"}
        Whether the classes share one noise covariance.
    every_voxel : bool
        Go on from the sample's fit with EM over every voxel, at one pass a step.
    slices : bool
        Treat the slices as independent 2-D images that share the model.
    axes, spacing : optional
        As for `open`.
    seed : int
        Chooses the sample. One seed gives one model, whatever the blocks or workers.
    memory : int or str, optional
        A budget such as ``"2GB"``: for the whole run, or for each worker of a cluster.
    workers : int, optional
        How many cores to use.
    progress : bool
        Show progress with a time estimate.
    scratch : str or path, optional
        Where to unpack a file that has no random access.

    Returns
    -------
    Model
    """
    inputs = Inputs.open(image, mask, Selection(axes, spacing, scratch=scratch))
    recipe = Segmentation(inputs, Fitting(classes, covariance, every_voxel, seed), slices=slices)
    model = prepared(recipe, workers, memory, progress, scratch).model
    assert model is not None
    return model


def segment(
    image: Any,
    model: Model | None = None,
    *,
    classes: int | None = None,
    mask: Any = None,
    outputs: str | Sequence[str] = "label",
    covariance: Literal["tied", "free"] = "tied",
    every_voxel: bool = False,
    slices: bool = False,
    axes: str | None = None,
    spacing: Spacing | None = None,
    block: Block = None,
    seed: int = 0,
    memory: int | str | None = None,
    workers: int | None = None,
    progress: bool = False,
    scratch: Location | None = None,
) -> xr.Dataset:
    """Label every voxel. A model is fitted now, if none is given; the labels are lazy.

    Parameters
    ----------
    image : array, path, or a list of them
        As for `fit`.
    model : Model, optional
        From `fit` or `Model.from_json`. Give either this or `classes`.
    outputs : str or sequence of str
        Any of ``"label"``, ``"probability"`` and ``"confidence"``.
    block : int or tuple of int, optional
        The shape along (z, y, x) of the pieces to compute. It never changes the result.
    classes, mask, covariance, every_voxel, slices, axes, spacing, seed
        As for `fit`.
    memory, workers, progress, scratch
        As for `fit`, and used only while fitting.

    Returns
    -------
    xarray.Dataset
        On the image's grid. ``label`` is uint8: 1 to K by rising mean of the first channel, and 0
        outside the mask or where a value is not finite. ``probability`` is float32 with the classes
        along ``c``, and ``confidence`` is its largest value. ``attrs["model"]`` is the model, as
        JSON.

    Examples
    --------
    >>> import numpy as np, volseg
    >>> truth = np.zeros((40, 40)); truth[:, 20:] = 1
    >>> noisy = truth + np.random.default_rng(0).normal(0, 0.4, truth.shape)
    >>> labels = volseg.segment(noisy, classes=2).label.values
    >>> bool((labels == truth + 1).mean() > 0.98)
    True
    """
    if (model is None) == (classes is None) or not isinstance(model, Model | None):
        raise InputError("Give either a model from volseg.fit, or a number such as classes=3.")
    inputs = Inputs.open(image, mask, Selection(axes, spacing, scratch=scratch))
    fitting = None if classes is None else Fitting(classes, covariance, every_voxel, seed)
    names = (outputs,) if isinstance(outputs, str) else tuple(outputs)
    recipe = Segmentation(inputs, fitting, model, names, slices)
    if model is None or isinstance(inputs.mask, str):
        recipe = prepared(recipe, workers, memory, progress, scratch)
    assert recipe.model is not None
    result = lazy_dataset(recipe, image, block, spacing is not None)
    result.attrs["model"] = recipe.model.to_json()
    return result
