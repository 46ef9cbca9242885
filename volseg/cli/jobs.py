"""What every job does around its own work: describe the input, show the plan, and save."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from volseg.apps.segment.model import Model
from volseg.apps.segment.summary import describe_spacing
from volseg.apps.stored_model import FORMAT
from volseg.cli.options import Running, Storing
from volseg.cli.tables import aligned
from volseg.core import regions
from volseg.core.grid import pick
from volseg.core.units import format_bytes, format_shape
from volseg.engine.runner import Runner
from volseg.errors import InputError
from volseg.io.formats.reader import reading
from volseg.io.inputs import Inputs
from volseg.io.output.destination import existing_folder, record_at, refuse_inputs
from volseg.io.output.folder import FolderWriter
from volseg.io.paths import local_path
from volseg.report.page import GENERATOR
from volseg.run import Recipe, Saving

MAX_MODEL_BYTES = 2**30


def introduce(inputs: Inputs, running: Running) -> None:
    for volume in inputs.images:
        grid, source = volume.grid, volume.source
        shape = format_shape(grid.lengths(grid.dims, source.channels))
        spacing = describe_spacing(grid)
        running.say(f"{volume.name}: {shape} ({', '.join(grid.dims)}), {source.dtype}, {spacing}")
        for note in volume.notes:
            running.say(note)


def saving(
    recipe: Recipe,
    output: str,
    runner: Runner,
    storing: Storing,
    running: Running,
    also_read: Sequence[Path] = (),
    suffix: str | None = None,
) -> Saving:
    return Saving.to(
        output,
        recipe,
        runner,
        storing.storage(),
        overwrite=running.overwrite,
        block=running.block,
        scratch=running.scratch and local_path(running.scratch),
        also_read=also_read,
        suffix=suffix,
    )


def carry_out(
    task: Saving, running: Running, then: Callable[..., None] | None = None
) -> dict[str, Any] | None:
    """The finished output's record, or None after a dry run."""
    writer = task.writer
    if running.dry_run:
        writer.check()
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


def _plan(task: Saving) -> str:
    writer, job = task.writer, task.preview()
    plan, runner, dims = writer.plan(job), writer.runner, writer.grid.spatial_dims

    def pieces(cell: regions.Shape, count: int | None = None) -> str:
        count = count or math.prod(regions.counts(job.shape, cell))
        return f"{count:,} of {format_shape(pick(dims, regions.clip(cell, job.shape), 1))}"

    blocks = math.prod(
        length // shard * -(-shard // block) + -(-(length % shard) // block)
        for length, shard, block in zip(job.shape, plan.shard, plan.block, strict=True)
    )
    size = math.prod(job.shape) * sum(out.layers * out.dtype.itemsize for out in writer.outputs)
    levels = len(writer.factors)
    memory = runner.peak_memory(plan.task_bytes)
    scratch = task.recipe.inputs.scratch_bytes(runner)
    folder = task.scratch or existing_folder(writer.destination.home)
    rows = [
        ("Blocks", pieces(plan.block, blocks)),
        ("Halo", format_shape(pick(dims, job.halo, 0))),
        ("Shards", pieces(plan.shard)),
        ("Tasks", f"{pieces(plan.tile)}, {plan.slots} at a time"),
        (
            "Memory",
            f"at most {format_bytes(memory)} of {format_bytes(runner.memory)}"
            + " a worker" * (not runner.local),
        ),
        ("Scratch", scratch_text(scratch, folder)),
        (
            "Output",
            f"{format_bytes(size)} before compression"
            + f", and {levels} coarser levels" * bool(levels),
        ),
    ]
    return aligned(rows, left=2)


def scratch_text(size: int, folder: Path) -> str:
    return f"up to {format_bytes(size)} in {folder}" if size else "none"


def read_model(name: str) -> Model:
    path = local_path(name)
    if not path.exists():
        raise InputError(f"The model {name} does not exist. Check the path.")
    if path.suffix.lower() != ".json" and (record := record_at(path)) and "model" in record:
        return Model.from_dict(record["model"], name)
    return Model.from_json(model_text(path, name), name)


def model_text(path: Path, name: str) -> bytes:
    if not path.is_file() or path.stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{name} is not a volseg model. Make one with --save-model.")
    with reading(name):
        return path.read_bytes()


def claim_documents(task: Saving, names: Mapping[str, str | None]) -> None:
    """Check the paths of the model and the report that a job is to write beside its output."""
    destination = task.writer.destination
    written = [destination.path, *task.writer.paths]
    for kind, name in names.items():
        if name:
            path = local_path(name)
            replaceable = destination.overwrite or destination.wrote_document(path)
            check_text_path(name, kind, destination.inputs, replaceable, written)
            written.append(path)
            destination.documents.append(path)


def check_text_path(
    name: str, kind: str, read: Sequence[Path], overwrite: bool, written: Sequence[Path] = ()
) -> None:
    """For a model or a report, which may replace only another of its kind."""
    path = local_path(name)
    refuse_inputs(path, name, read)
    if any(path.is_relative_to(other) for other in written):
        raise InputError(f"The {kind} {name} is, or lies in, another output. Choose another name.")
    if (
        not os.access(existing_folder(path.parent), os.W_OK)
        or not existing_folder(path.parent).is_dir()
    ):
        raise InputError(
            f"Cannot write {name}: {existing_folder(path.parent)} is not a writable folder."
        )
    if not path.exists():
        return
    mark = GENERATOR.html if kind == "report" else f'"{FORMAT}'
    if not path.is_file() or mark.encode() not in beginning(path):
        raise InputError(f"{name} already exists and is no volseg {kind}. Choose another name.")
    if not overwrite:
        raise InputError(
            f"{name} already exists. Add --overwrite to replace it, or choose another name."
        )


def beginning(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1000)
