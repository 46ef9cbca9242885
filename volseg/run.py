"""Saving any recipe: check, lock, stage, fit unless resuming, and write."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self, cast

from volseg.core.grid import Grid
from volseg.engine.job import Job, Output, copy_job
from volseg.engine.runner import Runner
from volseg.engine.source import Source
from volseg.errors import warn
from volseg.io.inputs import Inputs
from volseg.io.output.destination import File, Storage, Store, existing_folder
from volseg.io.output.folder import Folder, FolderWriter
from volseg.io.output.workspace import Record
from volseg.io.output.writer import Block, Writer
from volseg.io.paths import local_path, split_suffix
from volseg.io.scratch import ResumableScratch, Scratch


class Recipe(Protocol):
    """An application: what it reads, what it is asked, and the job that it becomes."""

    @property
    def inputs(self) -> Inputs: ...
    @property
    def grid(self) -> Grid: ...
    @property
    def outputs(self) -> tuple[Output, ...]: ...

    def settings(self) -> dict[str, Any]:
        """What the user asked for, as JSON. A run resumes only one that was asked the same."""

    def details(self) -> dict[str, Any]:
        """What was fitted, as JSON to store with the output."""

    def resumed(self, record: dict[str, Any]) -> Self:
        """The recipe with the details that an unfinished run stored."""

    def prepared(self, inputs: Inputs, runner: Runner) -> Self: ...

    def job(self) -> Job: ...


class FolderRecipe(Recipe, Protocol):
    """An application whose result is a folder: an image for each output, and documents."""

    @property
    def documents(self) -> tuple[str, ...]:
        """File names, such as report.html."""

    def compose(
        self, record: dict[str, Any], results: Mapping[str, Source], runner: Runner
    ) -> Mapping[str, str]:
        """Each document's text, from the prepared recipe and its finished outputs."""


@dataclass(frozen=True)
class Copy:
    """The recipe whose outputs are its images as they are."""

    inputs: Inputs
    grid: Grid
    outputs: tuple[Output, ...]
    carried: dict[str, Any]  # the model of a result that is being copied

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

    def settings(self) -> dict[str, Any]:
        return {}

    def details(self) -> dict[str, Any]:
        return self.carried

    def resumed(self, record: dict[str, Any]) -> Copy:
        return self

    def prepared(self, inputs: Inputs, runner: Runner) -> Copy:
        return dataclasses.replace(self, inputs=inputs)

    def job(self) -> Job:
        volumes = self.inputs.images if len(self.outputs) > 1 else [self.inputs.joined(False)]
        return copy_job("copy", [volume.source for volume in volumes], self.outputs)


@dataclass(frozen=True)
class Saving:
    """One recipe on its way to one path."""

    recipe: Recipe
    writer: Writer
    scratch: Path | None

    @classmethod
    def to(
        cls,
        location: Any,
        recipe: Recipe,
        runner: Runner,
        storage: Storage,
        *,
        overwrite: bool = False,
        block: Block = None,
        scratch: Path | None = None,
        also_read: Sequence[Path] = (),
        suffix: str | None = None,
    ) -> Saving:
        """With `suffix`, the location is a folder of such images, as a `FolderRecipe`'s may be."""
        read, documents = [*recipe.inputs.paths, *also_read], getattr(recipe, "documents", ())
        common = recipe.grid, recipe.outputs, storage, runner, block
        module = split_suffix(local_path(location).name)[2]
        if suffix or (documents and not module):
            folder = Folder(location, read, overwrite, suffix or ".nii.gz")
            return cls(recipe, FolderWriter(folder, *common, documents), scratch)
        kind = Store if module == "zarr_input" else File
        return cls(recipe, Writer(kind(location, read, overwrite), *common), scratch)

    def request(self) -> dict[str, Any]:
        return self.writer.request({**self.recipe.inputs.stamp(), **self.recipe.settings()})

    def preview(self) -> Job:
        """The job as it will be once its inputs are staged, to plan with before any work."""
        inputs, runner = self.recipe.inputs, self.writer.runner
        job = dataclasses.replace(self.recipe, inputs=inputs.as_if_cached(runner)).job()  # type: ignore[type-var]
        return dataclasses.replace(job, preparing=max(job.preparing, inputs.caching_memory(runner)))

    def run(self, then: Callable[[Any, Record], None] | None = None) -> Record:
        """Returns the finished output's record.

        `then` gets the prepared recipe and that record, to write the destination's documents. The
        run can be resumed until it has returned.
        """
        recipe, destination = self.recipe, self.writer.destination
        with destination.locked():
            self.writer.check()
            request = self.request()
            record = destination.resumable(request)
            published = destination.finish_publishing()
            if any(volume.source.in_graph for volume in recipe.inputs.volumes):
                record = None  # Nothing tells whether a graph would give the same voxels again.
            if record:
                recipe = recipe.resumed(record)
            self.writer.plan(self.preview())
            # The output's disk is the one that workers are sure to share, and /tmp may be memory.
            with Scratch(self.scratch or existing_folder(destination.home)) as scratch:
                if not (record and published):
                    recipe, record = self._write(recipe, scratch, request, resume=bool(record))
                elif then:
                    recipe = self._prepared(recipe, scratch)
                if then:
                    destination.note_documents()
                    then(recipe, record)
            destination.workspace.remove()
        return record

    def _prepared(self, recipe: Recipe, scratch: Scratch) -> Recipe:
        runner = self.writer.runner
        return recipe.prepared(recipe.inputs.cached(runner, scratch), runner)

    def _write(
        self, recipe: Recipe, scratch: Scratch, request: dict[str, Any], resume: bool
    ) -> tuple[Recipe, Record]:
        writer = dataclasses.replace(self.writer, check_inputs=recipe.inputs.check_unchanged)
        if isinstance(recipe, Copy):  # Unpacking is half of a copy, so it resumes too.
            space = scratch if self.scratch else ResumableScratch(writer.destination.workspace.path)
            return recipe, writer.write(
                lambda: self._prepared(recipe, space).job(), request, recipe.details(), resume
            )
        ready = self._prepared(recipe, scratch)
        # A fit may have chosen the count of classes.
        writer = dataclasses.replace(writer, computed=ready.outputs)
        if isinstance(writer, FolderWriter) and writer.documents:
            compose = functools.partial(cast(FolderRecipe, ready).compose, runner=writer.runner)
            writer = dataclasses.replace(writer, compose=compose)
        return ready, writer.write(ready.job, request, ready.details(), resume)
