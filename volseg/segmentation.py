"""Segmentation as a recipe: inputs and what to fit, from which a model and jobs are made."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.blocks.job import BlockFunction, Job, Output, check_names
from volseg.blocks.regions import Region
from volseg.blocks.runner import Runner
from volseg.blocks.sample import any_inside, probe
from volseg.errors import InputError, warn
from volseg.filters.base import Voxel
from volseg.filters.sweeps import RING_BYTES, Posterior, Sweeps, ring_bytes
from volseg.fitting.fit import fit_model
from volseg.fitting.rounds import FIRST_COUNT
from volseg.fitting.sampling import SAMPLE_BYTES, empty_mask
from volseg.fitting.settings import Fitting
from volseg.grid import Grid
from volseg.io.inputs import Inputs, digest
from volseg.io.selection import Selection
from volseg.io.volume import typed_axes
from volseg.methods import reach_of
from volseg.model import Model
from volseg.stages import Layered

OUTPUTS = ("label", "probability", "confidence")
FAR = 8  # widths of the noise
LAYER_COPIES = 8  # of a block's layers, that a filter and its method hold at once


def voxel_of(grid: Grid, slices: bool = False) -> Voxel:
    linked = [length > 1 for length in grid.shape[1:]]
    linked[0] &= not slices
    return Voxel(tuple(map(abs, grid.step[1:])), grid.unit, tuple(linked))


def beside_priors(inputs: Inputs, priors: Any) -> Inputs:
    """The priors are one image a class, or one image with a channel or a time point for each."""
    if priors is None:
        return inputs
    like = inputs.images[0].array_axes.replace("c", "")
    for prior in priors if isinstance(priors, list | tuple) else [priors]:
        bare = like and not hasattr(prior, "dims") and hasattr(prior, "ndim")
        axes = ("c" * (prior.ndim - len(like)) + like) if bare else None
        maps = Inputs.open(prior, None, Selection(axes))
        if maps.grid.shape[0] > inputs.grid.shape[0] == 1:
            maps = Inputs.open(prior, None, Selection(typed_axes(maps.images[0]).replace("t", "c")))
        inputs = inputs.beside(maps)
    return inputs


def label_outputs(labels: tuple[int, ...], names: tuple[str, ...]) -> tuple[Output, ...]:
    check_names(names, OUTPUTS)
    every = (
        Output("label", np.min_scalar_type(max(labels)), "label", classes=labels),
        Output("probability", np.dtype("float32"), "fraction", labels),
        Output("confidence", np.dtype("float32"), "fraction"),
    )
    return tuple(output for output in every if output.name in names)


@dataclass(frozen=True)
class Segmentation:
    inputs: Inputs  # whose companions, if it has any, are the priors
    fitting: Fitting
    names: tuple[str, ...] = ("label",)
    slices: bool = False
    fitted: Model | None = None

    def __post_init__(self) -> None:
        check_names(self.names, OUTPUTS)
        channels, given = self.inputs.joined().source.channels, self.fitting.given
        if given and given.channels != channels:
            raise InputError(
                f"The model is for {given.channels} channel(s), but {self.inputs.name} has "
                f"{channels}. Pick the matching ones with --channels, or fit a new model."
            )
        if self._priors and self._priors != self.classes:
            raise InputError(
                f"There are {self._priors} prior maps for {self.classes} classes. Give one a class."
            )
        self.fitting.wanted.halo(self.voxel)

    @property
    def model(self) -> Model | None:
        return self.fitted or self.fitting.ready

    @property
    def grid(self) -> Grid:
        return self.inputs.grid.without_channels()

    @property
    def voxel(self) -> Voxel:
        return voxel_of(self.inputs.grid, self.slices)

    @property
    def _priors(self) -> int:
        return sum(other.joined().source.channels for other in self.inputs.others)

    @property
    def classes(self) -> int:
        """Until a fit has chosen the count, the least that it can be."""
        chosen = self.model or self.fitting.classes
        if chosen == "auto":
            return max(self._priors, 2)
        return chosen.classes if isinstance(chosen, Model) else int(chosen)

    @property
    def outputs(self) -> tuple[Output, ...]:
        return label_outputs(tuple(range(1, self.classes + 1)), self.names)

    def settings(self) -> dict[str, Any]:
        given = self.fitting.given
        named = {"model": digest(given.to_dict())} if given else {}
        return {**self.fitting.to_dict(), **named, "slices": self.slices}

    def details(self) -> dict[str, Any]:
        assert self.model is not None
        return {"model": self.model.to_dict()}

    def resumed(self, record: dict[str, Any]) -> Segmentation:
        model, wanted = Model.from_dict(record["model"]), self.fitting.wanted
        if not wanted.storable:
            method = dataclasses.replace(model.method, filter=wanted.filter)
            model = dataclasses.replace(model, method=method)
        return dataclasses.replace(self, fitted=model)

    def prepared(self, inputs: Inputs, runner: Runner) -> Segmentation:
        """The recipe on staged inputs, with its model fitted."""
        model = self.model
        if model is None:
            model = fit_model(inputs, self.fitting, self.voxel, runner)
        elif inputs.mask is not None and not any_inside(inputs.sources()[-1], runner):
            raise empty_mask(inputs)
        if self.fitting.given:
            _check_scale(model, inputs)
        return dataclasses.replace(self, inputs=inputs, fitted=model)

    def job(self) -> Job:
        """Before the model is fitted, the job serves only to plan with."""
        model, voxel, count = self.model, self.voxel, self.classes
        sources = self.inputs.with_priors(model.field if model else None)
        names, priors = tuple(output.name for output in self.outputs), bool(self._priors)
        method = model.method if model else self.fitting.wanted.with_default_filter(voxel)
        function: BlockFunction = _unfitted
        if method.name == "auto":
            usual = FIRST_COUNT if self.fitting.sweeps is None else self.fitting.sweeps
            sweeps = (model and model.sweeps) or Sweeps(usual, window=reach_of(voxel))
            sweeps = sweeps.along(np.ceil(reach_of(voxel)).tolist())
            halo, passes = sweeps.halo, sweeps.count
            function = Posterior(model.mixture, sweeps, names, priors) if model else function
            per_voxel = 1 + 4 * count * ("confidence" in names and "probability" not in names)
        else:
            halo, passes = method.halo(voxel), method.sweeps
            function = Layered(model, voxel, names, priors) if model else function
            per_voxel = 4 * (LAYER_COPIES * count + 3 * sources[0].channels + 12)
        if model and model.padding:
            function, per_voxel = _Padded(function, model), per_voxel + 3
        return Job(
            "segment",
            sources,
            function,
            self.outputs,
            halo=(0, *halo),
            masked=len(sources) > 1,
            preparing=0 if model else SAMPLE_BYTES,
            workspace=2
            * max(RING_BYTES, ring_bytes(count, sources[0].channels, passes) * 64 * 128),
            workspace_per_voxel=per_voxel,
        )


@dataclass(frozen=True)
class _Padded:
    """A block function to which padding is outside, so that it cannot darken the scan's edge."""

    function: BlockFunction
    model: Model

    def __call__(self, blocks: Sequence[np.ndarray], keep: Region) -> Mapping[str, np.ndarray]:
        (image, *mask), value = blocks, np.array(self.model.padding)
        inside = mask[0][0] if mask else np.True_
        flat = np.logical_and.reduce([image[c] == v for c, v in enumerate(self.model.padding)])
        results = self.function([image, (inside & ~flat)[None]], keep)
        nearest = int(self.model.mixture.log_joint(value[:, None], None)[1].argmin())
        for name, layers in results.items():
            layer = layers[nearest if name == "probability" else 0]
            np.copyto(layer, nearest + 1 if name == "label" else 1, where=(flat & inside)[keep])
        return results


def _check_scale(model: Model, inputs: Inputs) -> None:
    source = inputs.joined().source
    values = np.zeros((1, 0)) if source.in_graph else probe(source)
    if values.size and np.ptp(values) and model.family == "gaussian":
        far = model.mixture.log_joint(values, None)[1].min(0) > FAR**2
        if far.mean() > 0.99:
            warn(
                f"The values of {inputs.name}, about {np.median(values[0]):.4g}, are far from "
                "every class of the model. Check that it has the scale of the fitted image."
            )


def _unfitted(*arguments: Any) -> Any:
    raise RuntimeError("This job was made for planning, before its model was fitted.")
