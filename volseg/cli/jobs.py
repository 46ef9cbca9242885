"""What every command does around its recipe: open, describe, plan and save, once or for each."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from volseg.apps.masking import open_inputs
from volseg.apps.segment.summary import class_volumes, describe_spacing
from volseg.cli import cohort
from volseg.cli.options import Reads, Running, Writes
from volseg.cli.tables import aligned
from volseg.core import regions
from volseg.core.grid import pick
from volseg.core.units import format_bytes, format_shape
from volseg.engine.runner import Runner
from volseg.errors import InputError
from volseg.io.inputs import Inputs
from volseg.io.output.destination import differences, existing_folder, record_at
from volseg.io.output.folder import FolderWriter
from volseg.io.output.workspace import Record
from volseg.io.paths import Location, local_path
from volseg.io.selection import Selection
from volseg.run import FOLDER_SUFFIX, Recipe, Saving


@dataclass(frozen=True)
class Case:
    """The images of one job, and what opening them takes."""

    images: list[str]
    selection: Selection
    runner: Runner

    @classmethod
    def of(cls, images: list[str], output: str, shared: Reads, runner: Runner) -> Case:
        scratch = shared.running.scratch or existing_folder(local_path(output).parent)
        return cls(images, shared.reading.selection(local_path(scratch)), runner)

    def path(self, pattern: str | None) -> str | None:
        """Of a companion, with {folder} and {stem} filled in."""
        return pattern and cohort.companion(self.images[0], pattern)

    def paths(self, patterns: list[str] | None) -> list[str] | None:
        return patterns and [cohort.companion(self.images[0], each) for each in patterns]

    def inputs(self, mask: str | None = None) -> Inputs:
        return open_inputs(self.images, self.path(mask), self.selection)


def save[R: Recipe[Any]](
    open_recipe: Callable[[Case], R],
    images: list[str],
    output: str,
    shared: Writes,
    *,
    summary: Callable[[R, Record], str] | None = None,
    table: str = cohort.JOBS,
    folders: bool = False,
    documents: Callable[[Saving[Any]], Callable[..., None]] | None = None,
) -> int:
    """Save the recipe of the images, or with --each of every one. Returns the exit status.

    Parameters
    ----------
    summary
        What to print of a single result.
    table
        Which table --each writes.
    folders
        Whether a result is a folder of images.
    documents
        Claims further files for a single result, and gives the `then` of `Saving.run`.
    """
    running, suffix = shared.running, shared.suffix
    if suffix and not (folders or shared.cohort.each):
        raise InputError("--suffix goes with --each. Otherwise the output's name picks the format.")

    def start(images: list[str], output: str) -> tuple[R, Saving[Any]]:
        recipe = open_recipe(Case.of(images, output, shared, runner))
        task = Saving.to(
            output,
            recipe,
            runner,
            shared.storing,
            overwrite=running.overwrite,
            block=running.block,
            scratch=running.scratch,
            suffix=(suffix or FOLDER_SUFFIX) if folders else None,
        )
        introduce(recipe.inputs, running)
        return recipe, task

    def run_one(images: list[str], output: str) -> list[dict[str, object]]:
        recipe, task = start(images, output)
        if record := None if running.overwrite else _finished(task):
            running.say(f"{output} is already finished.")
        record = record or carry_out(task, running)
        return [*class_volumes(record, recipe.grid)] if record and table == cohort.VOLUMES else []

    with running.runner() as runner:
        if shared.cohort.each:
            files = functools.partial(cohort.output_names, suffix=suffix)
            names = cohort.folder_names if folders else files
            return cohort.run_each(images, output, names, run_one, running, table)
        recipe, task = start(images, output)
        record = carry_out(task, running, documents(task) if documents else None)
    if record and summary:
        running.say(summary(recipe, record))
    return 0


def introduce(inputs: Inputs, running: Running) -> None:
    for volume in (v for part in (inputs, *inputs.extras.values()) for v in part.images):
        grid, source = volume.grid, volume.source
        shape = format_shape(grid.lengths(grid.dims, source.channels))
        spacing = describe_spacing(grid)
        running.say(f"{volume.name}: {shape} ({', '.join(grid.dims)}), {source.dtype}, {spacing}")
        for note in volume.notes:
            running.say(note)


def _finished(task: Saving[Any]) -> Record | None:
    destination = task.writer.destination
    if destination.unfinished() or not all(
        map(Path.exists, [destination.path, *task.writer.paths])
    ):
        return None
    record = record_at(destination.path)
    if record and (changed := differences(record["request"], task.request())):
        raise InputError(
            f"{destination.name} is from a run whose {' and '.join(changed)} differed. "
            "Add --overwrite to replace it."
        )
    return record


def carry_out(
    task: Saving[Any], running: Running, then: Callable[..., None] | None = None
) -> Record | None:
    """The finished output's record, or None after a dry run."""
    writer = task.writer
    if running.dry_run:
        task.check()
        print(_plan(task))
        return None
    if writer.destination.unfinished() and not running.overwrite:
        running.say(f"Found unfinished work in {writer.destination.name}.")
    record = task.run(then)
    name = Path(writer.destination.name)
    if isinstance(writer, FolderWriter):
        running.say(f"Wrote {', '.join(path.name for path in writer.paths)} in {name}")
    else:
        running.say(f"Wrote {', '.join(str(name.with_name(path.name)) for path in writer.paths)}")
    return record


def _plan(task: Saving[Any]) -> str:
    writer, job = task.writer, task.outline()
    plan, runner, dims = task.plan(job), task.runner, writer.grid.spatial_dims

    def pieces(cell: regions.Shape, count: int | None = None) -> str:
        count = count or math.prod(regions.counts(job.shape, cell))
        return f"{count:,} of {format_shape(pick(dims, regions.clip(cell, job.shape), 1))}"

    cut = plan.tile if runner.map_overlap else plan.shard  # into blocks
    blocks = math.prod(
        length // edge * -(-edge // block) + -(-(length % edge) // block)
        for length, edge, block in zip(job.shape, cut, plan.block, strict=True)
    )
    size = math.prod(job.shape) * sum(out.layers * out.dtype.itemsize for out in writer.outputs)
    levels = len(writer.factors)
    memory = runner.peak_memory(plan.task_bytes)
    scratch = task.recipe.inputs.scratch_bytes(runner)
    rows = [
        ("Blocks", pieces(plan.block, blocks)),
        ("Halo", format_shape(pick(dims, job.halo, 0))),
        ("Shards", pieces(plan.shard)),
        ("Graphs", f"{pieces(plan.tile)} in turn, {plan.slots} block(s) at a time")
        if runner.map_overlap
        else ("Tasks", f"{pieces(plan.tile)}, {plan.slots} at a time"),
        (
            "Memory",
            f"at most {format_bytes(memory)} of {format_bytes(runner.memory)}"
            + " a worker" * (not runner.local),
        ),
        ("Scratch", scratch_text(scratch, task.scratch_folder)),
        (
            "Output",
            f"{format_bytes(size)} before compression"
            + f", and {levels} coarser levels" * bool(levels),
        ),
    ]
    return aligned(rows, left=2)


def scratch_text(size: int, folder: Location | None) -> str:
    return f"up to {format_bytes(size)} in {folder}" if size else "none"
