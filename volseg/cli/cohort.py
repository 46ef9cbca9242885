"""--each: many images as separate jobs, and one table of how they went."""

import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from volseg.cli.cohort_table import Row, add_rows, read_rows
from volseg.cli.messages import complain, with_options
from volseg.cli.options import Running
from volseg.errors import InputError
from volseg.io.output.destination import WRITTEN, refuse_inputs
from volseg.io.paths import is_url, local_path, split_suffix

VOLUMES, JOBS = "volumes.csv", "jobs.csv"  # the second is for results that have no classes
COLUMNS = {
    JOBS: ("image", "output", "status"),
    VOLUMES: (
        *("image", "output", "status", "time", "class", "voxels", "share", "volume", "unit"),
        *("assumed_spacing", "verdict", "doubts"),
    ),
}
_NEAREST_FORMAT = {"nifti": ".nii.gz", "picture": ".png", "tiff": ".tif"}


def run_each(
    images: list[str],
    folder: str,
    name_outputs: Callable[[list[str]], list[Path]],
    run_one: Callable[[list[str], str], Sequence[Row]],
    running: Running,
    table_name: str,
) -> int:
    """Returns the exit status: 2 if any image failed.

    `run_one` takes a list of one image and its output, and gives any rows for the table.
    """
    images, table = expanded(images), local_path(folder) / table_name
    if split_suffix(local_path(folder).name)[2] or local_path(folder).is_file():
        raise InputError(f"With --each, the output is a folder, and {folder} names a file.")
    read_rows(table)  # Somebody else's table is refused before any work.
    targets = [str(Path(folder, name)) for name in name_outputs(images)]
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
                rows += [
                    {**job, "status": "done", **row} for row in run_one([image], target) or [{}]
                ]
            except InputError as error:
                complain(f"Error: {error}")
                rows.append({**job, "status": f"failed: {with_options(error)}"})
                failures += 1
    finally:
        if rows and not running.dry_run:
            add_rows(table, COLUMNS[table_name], rows)
    if not running.dry_run:
        done = len(images) - failures
        running.say(f"Wrote {Path(folder, table_name)}: {done} done, {failures} failed.")
    return 2 if failures else 0


def expanded(images: list[str]) -> list[str]:
    return list(dict.fromkeys(match for image in images for match in _expand(image)))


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


def model_names(images: list[str]) -> list[Path]:
    return [name.with_suffix(".json") for name in output_names(images, ".zarr")]


def folder_names(images: list[str]) -> list[Path]:
    stems = [name.with_suffix("") for name in output_names(images, ".zarr")]
    # a.nii beside a.nii.gz keeps its suffix, with which a folder would pass for an image.
    return [s.with_name(s.name.replace(".", "_")) if split_suffix(s.name)[2] else s for s in stems]


def companion(image: str, pattern: str) -> str:
    """A path in which {folder} and {stem} stand for the image's."""
    path = Path(image)
    fields = {"{folder}": str(path.parent), "{stem}": split_suffix(path.name)[0]}
    return re.sub("{folder}|{stem}", lambda match: fields[match[0]], pattern)
