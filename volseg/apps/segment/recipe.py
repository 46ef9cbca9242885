"""Segmentation as a recipe: inputs and what to fit, from which a model and jobs are made."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.apps.segment.correction import corrected_sources
from volseg.apps.segment.fit.fit import fit_model
from volseg.apps.segment.fit.reuse import model_for_image
from volseg.apps.segment.fit.sample.sampling import SAMPLE_BYTES
from volseg.apps.segment.fit.settings import Fitting
from volseg.apps.segment.fit.simulation.constraints import FIRST_SWEEP_COUNT
from volseg.apps.segment.mean_field import RING_BYTES, Posterior, Sweeps, ring_bytes
from volseg.apps.segment.methods import Method
from volseg.apps.segment.model import Model
from volseg.apps.segment.stages import Evened, Layered, Padded
from volseg.core.grid import Grid
from volseg.engine.block import Sources
from volseg.engine.job import BlockFunction, Job, JobOutline, Output
from volseg.engine.runner import Runner
from volseg.errors import InputError
from volseg.filters.base import Voxel
from volseg.io.inputs import Inputs, digest
from volseg.io.output.workspace import Record
from volseg.io.selection import Selection
from volseg.io.volume import typed_axes
from volseg.run import Recipe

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


def label_outputs(
    labels: tuple[int, ...], names: Sequence[str] | None = None
) -> tuple[Output, ...]:
    every = (
        Output("label", np.min_scalar_type(max(labels)), "label", classes=labels, main=True),
        Output("probability", np.dtype("float32"), "fraction", labels),
        Output("confidence", np.dtype("float32"), "fraction"),
    )
    return tuple(output for output in every if names is None or output.name in names)


def with_own_labels(
    results: dict[str, np.ndarray], labels: tuple[int, ...]
) -> dict[str, np.ndarray]:
    """A block's results, with the classes' own numbers in place of the labels 1 to K."""
    if "label" not in results or labels == tuple(range(1, len(labels) + 1)):
        return results
    table = np.array([0, *labels], np.min_scalar_type(max(labels)))
    return {**results, "label": table.take(results["label"])}


@dataclass(frozen=True)
class Segmentation(Recipe[Model]):
    """The extras of its inputs are the priors."""

    fitting: Fitting
    slices: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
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
    def voxel(self) -> Voxel:
        return voxel_of(self.inputs.grid, self.slices)

    @property
    def _priors(self) -> int:
        return sum(other.joined().source.channels for other in self.inputs.extras.values())

    @property
    def classes(self) -> int:
        """Until a fit has chosen the count, the least that it can be."""
        return self.fitting.count or max(self._priors, 2)

    @property
    def offered(self) -> tuple[Output, ...]:
        return label_outputs(tuple(range(1, self.classes + 1)))

    def request(self) -> Record:
        given = self.fitting.given
        named = {"model": digest(given.to_dict())} if given else {}
        return {**self.fitting.to_dict(), **named, "slices": self.slices}

    def fit(self, runner: Runner) -> Model:
        fitting = self.fitting
        if fitting.given:
            given = model_for_image(fitting.given, self.inputs, fitting, self.voxel, runner)
            fitting = dataclasses.replace(fitting, classes=given, adapt=False)
        return fitting.ready or fit_model(self.inputs, fitting, self.voxel, runner)

    def record(self, model: Model) -> Record:
        return {"model": model.to_dict()}

    def restore(self, record: Record, runner: Runner) -> Model:
        model, wanted = Model.from_dict(record["model"]), self.fitting.wanted
        if wanted.storable:
            return model
        method = dataclasses.replace(model.method, filter=wanted.filter)
        return dataclasses.replace(model, method=method)

    def outline(self) -> JobOutline:
        if ready := self.fitting.ready:
            return self.job(ready.without_place())
        count = FIRST_SWEEP_COUNT if self.fitting.sweeps is None else self.fitting.sweeps
        method = self.fitting.wanted.with_default_filter(self.voxel)
        sources = corrected_sources(self.inputs)
        return self._outline(sources, self.classes, method, self._sweeps(None, count))

    def job(self, model: Model) -> Job:
        sources = corrected_sources(self.inputs, model.field, model.fills, model.bar)
        sweeps, priors = self._sweeps(model.sweeps), bool(self._priors)
        outline = self._outline(sources, model.classes, model.method, sweeps)
        names = tuple(output.name for output in outline.outputs)
        halo, per_voxel = np.array(outline.halo), outline.workspace_per_voxel
        function: BlockFunction = Layered(model, self.voxel, names, priors)
        if model.method.name == "auto":
            function = Posterior(model.mixture, sweeps, names, priors, model.offsets)
            if model.brightness:
                function = Evened(function, model.brightness)
                halo[1:] += model.brightness.halo
                per_voxel += 8 * sources["image"].channels + 20
        if model.fills:
            function, per_voxel = Padded(function, model), per_voxel + 4
            halo[1:] += np.max([padding.halo for padding in model.fills], 0)
        job = outline.job(function)
        return dataclasses.replace(job, halo=tuple(halo.tolist()), workspace_per_voxel=per_voxel)

    def _sweeps(self, fitted: Sweeps | None, count: int = FIRST_SWEEP_COUNT) -> Sweeps:
        """The default method's settings, along the axes on which this image has neighbours."""
        reach = self.voxel.weights
        return (fitted or Sweeps(count, window=reach)).along(np.ceil(reach).tolist())

    def _outline(
        self, sources: Sources, classes: int, method: Method, sweeps: Sweeps
    ) -> JobOutline:
        outputs = label_outputs(tuple(range(1, classes + 1)), self.names)
        names, channels = {output.name for output in outputs}, sources["image"].channels
        if method.name == "auto":
            halo, passes = sweeps.halo, sweeps.count
            per_voxel = 1 + 4 * classes * ("confidence" in names and "probability" not in names)
        else:
            halo, passes = method.halo(self.voxel), method.sweeps
            per_voxel = 4 * (LAYER_COPIES * classes + 3 * channels + 12)
        return JobOutline(
            "segment",
            sources,
            outputs,
            halo=(0, *halo),
            masked=True,
            preparing=SAMPLE_BYTES,
            workspace=2 * max(RING_BYTES, ring_bytes(classes, channels, passes) * 64 * 128),
            workspace_per_voxel=per_voxel,
        )
