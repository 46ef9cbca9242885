"""Segmentation as a recipe: inputs and what to fit, from which a model and jobs are made."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.apps.segment.correction import corrected_sources
from volseg.apps.segment.fit.fit import fit_model
from volseg.apps.segment.fit.held import FIRST_COUNT
from volseg.apps.segment.fit.reuse import suited
from volseg.apps.segment.fit.sampling import SAMPLE_BYTES
from volseg.apps.segment.fit.settings import Fitting
from volseg.apps.segment.mean_field import RING_BYTES, Posterior, Sweeps, ring_bytes
from volseg.apps.segment.methods import reach_of
from volseg.apps.segment.model import Model
from volseg.apps.segment.stages import Evened, Layered, Padded
from volseg.core.grid import Grid
from volseg.engine.job import BlockFunction, Job, Output, check_names
from volseg.engine.runner import Runner
from volseg.errors import InputError
from volseg.filters.base import Voxel
from volseg.io.inputs import Inputs, digest
from volseg.io.selection import Selection
from volseg.io.volume import typed_axes

OUTPUTS = ("label", "probability", "confidence")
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
        maps = Inputs.open(prior, Selection(axes))
        if maps.grid.shape[0] > inputs.grid.shape[0] == 1:
            maps = Inputs.open(prior, Selection(typed_axes(maps.images[0]).replace("t", "c")))
        inputs = inputs.beside(f"prior {len(inputs.extras)}", maps)
    return inputs


def label_outputs(labels: tuple[int, ...], names: tuple[str, ...]) -> tuple[Output, ...]:
    check_names(names, OUTPUTS)
    every = (
        Output("label", np.min_scalar_type(max(labels)), "label", classes=labels, main=True),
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
                f"{channels}. Pick the matching ones with `volseg.open(channels=)`, or fit a new "
                "model."
            )
        wanted = (
            len(self.fitting.means[0])
            if self.fitting.means
            else 1
            if self.fitting.thresholds
            else channels
        )
        if wanted != channels:
            raise InputError(
                f"The classes were given for {wanted} channel(s), but {self.inputs.name} has "
                f"{channels}. Pick some with `volseg.open(channels=)`, or give `means=` for every "
                "channel."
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
        return sum(other.joined().source.channels for other in self.inputs.extras.values())

    @property
    def classes(self) -> int:
        """Until a fit has chosen the count, the least that it can be."""
        chosen = self.model or self.fitting.classes
        if chosen == "auto":
            return max(self._priors, 2)
        return chosen.classes if isinstance(chosen, Model) else self.fitting.count or 2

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
        model, fitting = self.fitted, self.fitting
        if model is None and fitting.given:
            given = suited(fitting.given, inputs, fitting, self.voxel, runner)
            fitting = dataclasses.replace(fitting, classes=given, adapt=False)
        model = model or fitting.ready or fit_model(inputs, fitting, self.voxel, runner)
        return dataclasses.replace(self, inputs=inputs, fitted=model)

    def job(self) -> Job:
        """Before the model is fitted, the job serves only to plan with."""
        model, voxel, count = self.model, self.voxel, self.classes
        placed = model if self.fitted else model and model.without_place()
        sources = corrected_sources(
            self.inputs, *(placed.field, placed.fills, placed.bar) if placed else ()
        )
        names, priors = tuple(output.name for output in self.outputs), bool(self._priors)
        method = model.method if model else self.fitting.wanted.with_default_filter(voxel)
        function: BlockFunction = _unfitted
        if method.name == "auto":
            usual = FIRST_COUNT if self.fitting.sweeps is None else self.fitting.sweeps
            sweeps = (model and model.sweeps) or Sweeps(usual, window=reach_of(voxel))
            sweeps = sweeps.along(np.ceil(reach_of(voxel)).tolist())
            halo, passes = sweeps.halo, sweeps.count
            function = (
                Posterior(model.mixture, sweeps, names, priors, model.offsets)
                if model
                else function
            )
            per_voxel = 1 + 4 * count * ("confidence" in names and "probability" not in names)
        else:
            halo, passes = method.halo(voxel), method.sweeps
            function = Layered(model, voxel, names, priors) if model else function
            per_voxel = 4 * (LAYER_COPIES * count + 3 * sources["image"].channels + 12)
        if model and model.brightness and method.name == "auto":
            function, halo = (
                Evened(function, model.brightness),
                np.add(halo, model.brightness.halo).tolist(),
            )
            per_voxel += 8 * sources["image"].channels + 20
        if model and model.fills:
            function, per_voxel = Padded(function, model), per_voxel + 4
            halo = np.add(halo, np.max([padding.halo for padding in model.fills], 0)).tolist()
        return Job(
            "segment",
            sources,
            function,
            self.outputs,
            halo=(0, *halo),
            masked=True,
            preparing=0 if model else SAMPLE_BYTES,
            workspace=2
            * max(RING_BYTES, ring_bytes(count, sources["image"].channels, passes) * 64 * 128),
            workspace_per_voxel=per_voxel,
        )


def _unfitted(*arguments: Any) -> Any:
    raise RuntimeError("This job was made for planning, before its model was fitted.")
