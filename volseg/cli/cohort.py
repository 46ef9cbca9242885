"""--each: many images as separate jobs, and one table of their volumes."""

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from volseg.apps.segment.model import Model
from volseg.apps.segment.summary import plain_unit
from volseg.cli import jobs
from volseg.cli.cohort_table import Row, add_rows, read_rows
from volseg.cli.messages import complain, with_options
from volseg.cli.options import Running
from volseg.core.grid import Grid
from volseg.errors import InputError
from volseg.io.output.destination import WRITTEN, differences, record_at, refuse_inputs
from volseg.io.paths import is_url, local_path, split_suffix
from volseg.run import Saving

TABLE = "volumes.csv"
COLUMNS = (
    "image",
    "output",
    "status",
    "time",
    "class",
    "voxels",
    "share",
    "volume",
    "unit",
    "assumed_spacing",
    "verdict",
    "doubts",
)
_NEAREST_FORMAT = {"nifti": ".nii.gz", "picture": ".png", "tiff": ".tif"}


def run_each(
    images: list[str],
    mask: str | None,
    folder: str,
    suffix: str | None,
    prepare: Callable[[list[str], str | None, str], Saving],
    running: Running,
    folders: bool = False,
) -> int:
    """Returns the exit status: 2 if any image failed. With `folders`, each gets a folder."""
    images = list(dict.fromkeys(match for image in images for match in _expand(image)))
    table = local_path(folder) / TABLE
    if split_suffix(local_path(folder).name)[2] or local_path(folder).is_file():
        raise InputError(f"With --each, the output is a folder, and {folder} names an image.")
    read_rows(table)  # Somebody else's table is refused before any work.
    names = folder_names(images) if folders else output_names(images, suffix)
    targets = [str(Path(folder, name)) for name in names]
    every_input = [local_path(image) for image in images if not is_url(image)]
    real_inputs = {path.resolve(): path for path in every_input}
    for target in targets:
        real = local_path(target).resolve()
        refuse_inputs(
            real, target, [real_inputs[p] for p in (real, *real.parents) if p in real_inputs]
        )
    rows: list[Row] = []
    failures = 0
    try:
        for image, target in zip(images, targets, strict=True):
            job = {"image": image, "output": target}
            try:
                task = prepare([image], companion(image, mask), target)
                record = None if running.overwrite else _finished(task)
                if record:
                    running.say(f"{target} is already finished.")
                record = record or jobs.carry_out(task, running)
                if record:
                    volumes = _volumes(record, task.recipe.grid)
                    rows += [{**job, "status": "done", **row} for row in volumes]
            except InputError as error:
                complain(f"Error: {error}")
                rows.append({**job, "status": f"failed: {with_options(error)}"})
                failures += 1
    finally:
        if rows and not running.dry_run:
            add_rows(table, COLUMNS, rows)
    if not running.dry_run:
        running.say(
            f"Wrote {Path(folder, TABLE)}: {len(images) - failures} done, {failures} failed."
        )
    return 2 if failures else 0


def _expand(image: str) -> list[str]:
    """Windows' shells leave a glob to the program, and here it means many images."""
    if is_url(image) or local_path(image).exists():
        return [image]
    return sorted(glob.glob(image, recursive=True)) or [image]  # noqa: PTH207


def output_names(images: list[str], suffix: str | None) -> list[Path]:
    """Each image's own name, under as many of its folders as it takes to tell them apart."""
    paths = [
        Path("/", image.partition("://")[2]) if is_url(image) else local_path(image)
        for image in images
    ]
    renamed = []
    for path in paths:
        stem, own, module = split_suffix(path.name)
        kept = own if own.lower().endswith(WRITTEN) else _NEAREST_FORMAT.get(module or "", ".zarr")
        renamed.append(path.with_name(stem + ("." + suffix.lstrip(".") if suffix else kept)))
    uses = Counter(renamed)
    for index, path in enumerate(renamed):
        if uses[path] > 1 and paths[index].name != path.name:  # a.jpg beside a.png
            renamed[index] = path.with_name(paths[index].name + split_suffix(path.name)[1])
    if len({path.name.casefold() for path in renamed}) == len(renamed):
        return [Path(path.name) for path in renamed]
    common = os.path.commonpath([path.parent for path in renamed])
    return [path.relative_to(common) for path in renamed]


def folder_names(images: list[str]) -> list[Path]:
    stems = [name.with_suffix("") for name in output_names(images, ".zarr")]
    # a.nii beside a.nii.gz keeps its suffix, with which a folder would pass for an image.
    return [s.with_name(s.name.replace(".", "_")) if split_suffix(s.name)[2] else s for s in stems]


def companion(image: str, pattern: str | None) -> str | None:
    """A path in which {folder} and {stem} stand for the image's."""
    path = Path(image)
    fields = {"{folder}": str(path.parent), "{stem}": split_suffix(path.name)[0]}
    return pattern and re.sub("{folder}|{stem}", lambda match: fields[match[0]], pattern)


def _finished(task: Saving) -> dict[str, Any] | None:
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


def _volumes(record: dict[str, Any], grid: Grid) -> Iterator[Row]:
    unit, verdict = plain_unit(grid), {}
    if "model" in record and (model := Model.from_dict(record["model"])).verdict:
        verdict = {"verdict": model.verdict, "doubts": " ".join(model.doubts or ())}
    for frame, counts in enumerate(record["counts"]):
        for label, count in zip(record["classes"], counts, strict=True):
            yield {
                "time": frame,
                "class": label,
                "voxels": count,
                "share": f"{count / max(sum(counts), 1):.6f}",
                "volume": f"{count * grid.voxel_size:.10g}",
                "unit": unit,
                "assumed_spacing": grid.assumed_spacing,
                **verdict,
            }
