"""Likelihood layers as lazy arrays. A chain of these functions runs as one task a block."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import xarray as xr

from volseg.apps.decide.recipe import Layering
from volseg.apps.segment.fit.settings import Fitting
from volseg.apps.segment.methods import COUPLING, Method
from volseg.apps.segment.model import Model
from volseg.apps.segment.recipe import Segmentation
from volseg.engine.source import Channels
from volseg.errors import InputError
from volseg.filters.base import Filter
from volseg.io import arrays
from volseg.io.inputs import Inputs
from volseg.io.output.writer import Block
from volseg.io.selection import Selection, Spacing
from volseg.io.volume import Volume
from volseg.lazy_results import as_names, checked, lazy_dataset, recipe_behind

Kind = Literal["probability", "log"] | None


def log_likelihood(
    image: Any,
    model: Model,
    *,
    mask: Any = None,
    repeated: bool = False,
    axes: str | None = None,
    spacing: Spacing | None = None,
    block: Block = None,
) -> xr.DataArray:
    """Each class's normalised log-likelihood, with the classes along ``c``.

    Parameters
    ----------
    image, mask, axes, spacing, block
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
    _check_model(model, inputs, recipe.inputs.mask)
    return lazy_dataset(recipe, image, block, spacing is not None, layers=True).image


def smooth(
    layers: Any,
    filter: Filter | str,
    *,
    guide: Any = None,
    mask: Any = None,
    clamped: Any = None,
    kind: Kind = None,
    slices: bool = False,
    axes: str | None = None,
    spacing: Spacing | None = None,
    block: Block = None,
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
    slices, axes, spacing, block
        As for `segment`. The class axis is ``c``.
    """
    recipe = _restricted(_layering(layers, kind, Selection(axes, spacing)), mask)
    guide = None if guide is None else Inputs.open(guide)
    recipe = dataclasses.replace(recipe, slices=slices or recipe.slices)
    recipe = recipe.smoothed(filter, guide, clamped)
    return lazy_dataset(recipe, layers, block, spacing is not None, layers=True).image


def fuse(
    sources: Sequence[Any],
    weights: Sequence[float] | None = None,
    *,
    kind: Kind = None,
    axes: str | None = None,
    block: Block = None,
) -> xr.DataArray:
    """The weighted sum of several sources' log-likelihoods (eq. 17), by default their mean.

    Classes are matched by their coordinates along ``c``. Those of a source that has none, or has
    numbers where another has text, are matched in order.
    """
    parts = [_layering(source, kind, Selection(axes)) for source in sources]
    return lazy_dataset(Layering.fused(parts, weights), sources[0], block, layers=True).image


def decide(
    layers: Any,
    *,
    outputs: str | Sequence[str] = "label",
    sharpness: float = 1.0,
    sweeps: int = 0,
    coupling: float = COUPLING,
    mask: Any = None,
    kind: Kind = None,
    slices: bool = False,
    axes: str | None = None,
    block: Block = None,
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
    outputs, block
        As for `segment`, whose result this resembles. Classes that are numbered from 1 up along
        ``c`` keep their numbers as labels. Otherwise layer k, counted from 0, has the label k + 1.
    """
    recipe = _restricted(_layering(layers, kind, Selection(axes)), mask)
    recipe = dataclasses.replace(recipe, slices=slices or recipe.slices)
    method = Method("msl", sweeps=sweeps, coupling=coupling, sharpness=sharpness)
    names = as_names(outputs)
    return lazy_dataset(recipe.decided(method, names), layers, block)


def _layering(layers: Any, kind: Kind, selection: Selection) -> Layering:
    """The recipe that made the layers, if they are still on its grid; else one that reads them."""
    recipe, origin = recipe_behind(layers), arrays.origin_of(layers)
    if isinstance(recipe, Layering) and not recipe.method and selection == Selection():
        assert origin and origin.coordinates is not None
        place = origin.coordinates.drop_vars("c").coords
        if all(
            name in layers.coords and layers[name].variable.equals(place[name]) for name in place
        ):
            return recipe.named(arrays.channel_names(layers))
    return Layering.of_layers(layers, kind, selection)


def _restricted(recipe: Layering, mask: Any) -> Layering:
    return recipe if mask is None else checked(recipe.restricted(mask, Selection()), None, None)


def _check_model(model: Model, inputs: Inputs, mask: Any) -> None:
    """Make the checks that `segment` would, on the first observation if there are several."""
    image = inputs.joined()
    if image.source.channels > model.channels:
        first = Volume(Channels([image.source], range(model.channels)), image.grid, image.name)
        inputs = Inputs((first,))
    inputs = dataclasses.replace(inputs, mask=mask)
    checked(Segmentation(inputs, Fitting(model.without_place())), None, None)
