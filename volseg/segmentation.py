"""Segmentation as a recipe: inputs and a model, or what to fit, from which jobs are made."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.blocks.job import Job, Output
from volseg.blocks.runner import Runner
from volseg.blocks.sample import any_inside
from volseg.errors import InputError
from volseg.filters.sweeps import RING_BYTES, Posterior, Sweeps, Taps, axis_reach, ring_bytes
from volseg.fitting import SAMPLE_BYTES, Fitting, empty_mask, fit_model
from volseg.grid import Grid
from volseg.io.inputs import Inputs, digest
from volseg.model import Model

OUTPUTS = ("label", "probability", "confidence")


@dataclass(frozen=True)
class Segmentation:
    inputs: Inputs
    fitting: Fitting | None = None  # None when the model was given
    model: Model | None = None  # None until it has been fitted
    names: tuple[str, ...] = ("label",)
    slices: bool = False

    def __post_init__(self) -> None:
        if not self.names or not set(self.names) <= set(OUTPUTS):
            raise InputError(f"The outputs must be among {', '.join(OUTPUTS)}, not {self.names}.")
        channels = self.inputs.joined().source.channels
        if self.model and self.model.channels != channels:
            raise InputError(
                f"The model is for {self.model.channels} channel(s), but {self.inputs.name} has "
                f"{channels}. Pick the matching ones with --channels, or fit a new model."
            )

    @property
    def grid(self) -> Grid:
        grid = self.inputs.grid
        return dataclasses.replace(grid, dims=grid.dims_with(False), channel_names=())

    @property
    def reach(self) -> Taps:
        return axis_reach(self.grid.shape[1:], self.grid.step[1:], self.slices)

    @property
    def classes(self) -> int:
        chosen = self.model or self.fitting
        assert chosen is not None
        return chosen.classes

    @property
    def outputs(self) -> tuple[Output, ...]:
        labels = tuple(range(1, self.classes + 1))
        every = (
            Output("label", np.dtype("uint8"), "label", classes=labels),
            Output("probability", np.dtype("float32"), "fraction", labels),
            Output("confidence", np.dtype("float32"), "fraction"),
        )
        return tuple(output for output in every if output.name in self.names)

    def settings(self) -> dict[str, Any]:
        if self.fitting:
            return {**dataclasses.asdict(self.fitting), "slices": self.slices}
        return {"model": digest(self.details()), "slices": self.slices}

    def details(self) -> dict[str, Any]:
        assert self.model is not None
        return {"model": self.model.to_dict()}

    def resumed(self, record: dict[str, Any]) -> "Segmentation":
        return dataclasses.replace(self, model=Model.from_dict(record["model"]))

    def prepared(self, inputs: Inputs, runner: Runner) -> "Segmentation":
        """The recipe on staged inputs, with its model fitted."""
        model = self.model
        if model is None:
            assert self.fitting is not None
            model = fit_model(inputs, self.fitting, self.reach, runner)
        elif inputs.mask is not None and not any_inside(inputs.sources()[1], runner):
            raise empty_mask(inputs)
        return dataclasses.replace(self, inputs=inputs, model=model)

    def job(self) -> Job:
        """Before the model is fitted, the job serves only to plan with."""
        sources, model = self.inputs.sources(), self.model
        sweeps = model.sweeps if model else Sweeps()
        names = tuple(output.name for output in self.outputs)
        rings = ring_bytes(self.classes, sources[0].channels, sweeps.count)
        return Job(
            "segment",
            sources,
            Posterior(model.start, model.mixture, sweeps, self.reach, names)
            if model
            else _unfitted,
            self.outputs,
            halo=(0, *sweeps.halo(self.reach)),
            masked=len(sources) > 1,
            preparing=0 if model else SAMPLE_BYTES,
            workspace=2 * max(RING_BYTES, rings * 64 * 128),
            # A piece's outputs may be copied once, and confidence needs the probabilities.
            workspace_per_voxel=1
            + 4 * self.classes * (names != ("label",)) * (1 + ("probability" not in names)),
        )


def _unfitted(*arguments: Any) -> Any:
    raise RuntimeError("This job was made for planning, before its model was fitted.")
