"""Likelihood layers as lazy arrays. A chain of these functions runs as one task a block."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import xarray as xr

from volseg.apps.decide.recipe import Layering
from volseg.apps.decide.settings import Decision, Kind
from volseg.apps.segment.fit.settings import Fitting
from volseg.apps.segment.model import Model
from volseg.apps.segment.recipe import Segmentation
from volseg.engine.opening import open_runner
from volseg.engine.plan import BlockShape
from volseg.engine.source import Channels
from volseg.errors import InputError
from volseg.filters.base import Filter
from volseg.io import arrays
from volseg.io.inputs import Image, Inputs
from volseg.io.selection import Selection, Spacing
from volseg.io.volume import Volume
from volseg.lazy_results import as_names, lazy_dataset, maker_of
from volseg.run import Fitted


def log_likelihood(
    image: Image,
    model: Model,
    *,
    mask: Image | None = None,
    repeated: bool = False,
    axes: str | None = None,
    spacing: Spacing | None = None,
    block: BlockShape = None,
    map_overlap: bool = False,
) -> xr.DataArray:
    """Each class's normalised log-likelihood, with the classes along ``c``.

    Parameters
    ----------
    image, mask, axes, spacing, block, map_overlap
        As for `segment`.
    model : Model
    repeated : bool
        The channels are several observations of the model's channels, one after another (eq. 3).

    Returns
    -------
    xarray.DataArray
        Lazy float32, NaN outside the mask. `save` stores it, and `open` gives it back.

    Examples
    --------
    >>> import numpy as np, volseg
    >>> truth = np.zeros((40, 40)); truth[:, 20:] = 1
    >>> noisy = truth + np.random.default_rng(0).normal(0, 0.5, truth.shape)
    >>> layers = volseg.log_likelihood(noisy, volseg.Model.given([0, 1], noise=0.5))
    >>> labels = volseg.decide(volseg.smooth(layers, volseg.Membrane(5))).label.values
    >>> bool((labels == truth + 1).mean() > 0.98)
    True
    """
    if not isinstance(model, Model):
        raise InputError("Give a model from volseg.fit or volseg.Model.given.")
    inputs = Inputs.open(image, Selection(axes, spacing))
    recipe = _restricted(Layering.of_image(inputs, model, repeated), mask)
    _check_model(model, recipe.inputs)
    return _lazy_layers(recipe, image, block, map_overlap, spacing is not None)


def smooth(
    layers: Image,
    filter: Filter | str,
    *,
    guide: Image | None = None,
    mask: Image | None = None,
    clamped: Image | None = None,
    kind: Kind | None = None,
    slices: bool = False,
    axes: str | None = None,
    spacing: Spacing | None = None,
    block: BlockShape = None,
    map_overlap: bool = False,
) -> xr.DataArray:
    """Filter each class's log-likelihood.

    Parameters
    ----------
    layers : array or path
        From `log_likelihood`, `smooth` or `fuse`, or your own, such as a network's output. A
        single layer is the probability, or the logit, of the second of two classes.
    filter : Filter or str
        Such as ``volseg.Membrane(20)`` or ``"gaussian:2mm"``.
    guide : array or path, optional
        The image that an edge-aware filter follows. By default, the one that the layers are of.
    mask : array or path, optional
        The filter is blind to voxels outside it.
    clamped : array or path, optional
        Above 0 where the membrane keeps the layers' values.
    kind : {"probability", "log"}, optional
        Of your own layers. By default, they are logarithms or logits if any value is negative.
    slices, axes, spacing, block, map_overlap
        As for `segment`. The class axis is ``c``.
    """
    recipe = _restricted(_layering(layers, kind, Selection(axes, spacing)), mask)
    recipe = dataclasses.replace(recipe, slices=slices or recipe.slices)
    recipe = recipe.smoothed(filter, None if guide is None else Inputs.open(guide), clamped)
    return _lazy_layers(recipe, layers, block, map_overlap, spacing is not None)


def fuse(
    sources: Sequence[Image],
    weights: Sequence[float] | None = None,
    *,
    kind: Kind | None = None,
    axes: str | None = None,
    block: BlockShape = None,
    map_overlap: bool = False,
) -> xr.DataArray:
    """The weighted sum of several sources' log-likelihoods (eq. 17), by default their mean.

    Classes are matched by their coordinates along ``c``. Those of a source that has none, or has
    numbers where another has text, are matched in order.
    """
    parts = [_layering(source, kind, Selection(axes)) for source in sources]
    return _lazy_layers(Layering.fused(parts, weights), sources[0], block, map_overlap, False)


def decide(
    layers: Image,
    *,
    outputs: str | Sequence[str] = "label",
    sharpness: float = Decision.sharpness,
    sweeps: int = Decision.sweeps,
    coupling: float = Decision.coupling,
    mask: Image | None = None,
    kind: Kind | None = None,
    slices: bool = False,
    axes: str | None = None,
    block: BlockShape = None,
    map_overlap: bool = False,
) -> xr.Dataset:
    """The likeliest class (eq. 8), and on request the normalised likelihoods (eq. 12).

    Parameters
    ----------
    sharpness : float
        Multiplies the layers. A filter whose weights sum to one leaves the probabilities timid.
    sweeps : int
        Posterior sweeps that take the layers as their data term (eq. 4).
    coupling : float
        The weight of a voxel's neighbours in those sweeps.
    layers, mask, kind, slices, axes
        As for `smooth`.
    outputs, block, map_overlap
        As for `segment`, whose result this resembles. Classes that are numbered from 1 up along
        ``c`` keep their numbers as labels. Otherwise layer k, counted from 0, has the label k + 1.
    """
    recipe = _restricted(_layering(layers, kind, Selection(axes)), mask)
    recipe = dataclasses.replace(recipe, slices=slices or recipe.slices)
    recipe = recipe.decided(Decision(sharpness, sweeps, coupling), as_names(outputs))
    return lazy_dataset(Fitted(recipe, None), layers, block, map_overlap)


def _lazy_layers(
    recipe: Layering, image: Image, block: BlockShape, map_overlap: bool, respaced: bool
) -> xr.DataArray:
    fitted = Fitted(recipe, None)
    return lazy_dataset(fitted, image, block, map_overlap, respaced=respaced, layers=True)["image"]


def _layering(layers: Any, kind: Kind | None, selection: Selection) -> Layering:
    """The recipe that made the layers, if they are still on its grid; else one that reads them."""
    maker, origin = maker_of(layers), arrays.origin_of(layers)
    recipe = maker and maker.fitted.recipe
    if isinstance(recipe, Layering) and not recipe.method and selection == Selection():
        assert origin and origin.coordinates is not None
        place = origin.coordinates.drop_vars("c").coords
        if all(
            name in layers.coords and layers[name].variable.equals(place[name]) for name in place
        ):
            return recipe.named(arrays.channel_names(layers))
    return Layering.of_layers(layers, kind, selection)


def _restricted(recipe: Layering, mask: Image | None) -> Layering:
    """The recipe with a mask, which is found and checked now."""
    if mask is None:
        return recipe
    recipe = recipe.restricted(mask, Selection())
    with open_runner(None, None) as runner:
        recipe = recipe.on(recipe.inputs.with_mask_found(runner))
        recipe.fit(runner)
    return recipe


def _check_model(model: Model, inputs: Inputs) -> None:
    """Make the checks that `segment` would, on the first observation if there are several."""
    image = inputs.joined()
    if image.source.in_graph:  # A user's own Dask graph may be costly.
        return
    if image.source.channels > model.channels:
        image = Volume(Channels([image.source], range(model.channels)), image.grid, image.name)
    with open_runner(None, None) as runner:
        Segmentation(Inputs((image,), inputs.mask), Fitting(model.without_place())).fit(runner)
