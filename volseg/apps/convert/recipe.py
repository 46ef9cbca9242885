"""Copying as a recipe."""

import dataclasses
from dataclasses import dataclass

from volseg.core.grid import Grid
from volseg.engine.job import Job, JobOutline, Output, copy_job
from volseg.engine.runner import Runner
from volseg.errors import warn
from volseg.io.inputs import Inputs
from volseg.io.output.workspace import Record
from volseg.run import Recipe


@dataclass(frozen=True)
class Copy(Recipe[None]):
    """The recipe whose outputs are its images as they are."""

    stored_grid: Grid
    stored_outputs: tuple[Output, ...]
    carried: Record  # such as the model of a result that is being copied
    resumes_caching = True  # which is half of the work

    @classmethod
    def of(cls, inputs: Inputs) -> Copy:
        """Images as the channels of one output, which stays a label image if it was one."""
        for image in inputs.images:
            if image.stored and image.stored.palette is not None:
                warn(
                    f"{image.name} has a palette, and the copy holds its indices, which suits "
                    "labels. To segment its colours, use the original."
                )
        volume, stored = inputs.joined(measurements=False), inputs.images[0].stored
        grid, source = volume.grid, volume.source
        channels = grid.channel_names or tuple(range(source.channels)) if "c" in grid.dims else None
        output = Output("image", source.dtype, "image", channels, main=True)
        record = (stored and stored.record) or {}
        if stored and stored.labels and source.channels == 1 and source.dtype.kind in "iu":
            output = Output(
                "label", source.dtype, "label", classes=tuple(record.get("classes", ())), main=True
            )
            grid = dataclasses.replace(grid, dims=grid.dims_with(False))
        return cls(inputs, grid, (output,), {"model": record["model"]} if "model" in record else {})

    @property
    def grid(self) -> Grid:
        return self.stored_grid

    @property
    def offered(self) -> tuple[Output, ...]:
        return self.stored_outputs

    def request(self) -> Record:
        return {}

    def fit(self, runner: Runner) -> None:
        """A copy has no model."""

    def record(self, model: None) -> Record:
        return self.carried

    def outline(self) -> JobOutline:
        return self.job(None)

    def job(self, model: None) -> Job:
        volumes = self.inputs.images if len(self.outputs) > 1 else [self.inputs.joined(False)]
        return copy_job("copy", [volume.source for volume in volumes], self.outputs)
