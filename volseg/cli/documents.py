"""Models and reports: the files that a command reads or writes beside its images."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from volseg.apps.segment.opening import model_from, model_in
from volseg.apps.stored_model import FORMAT, SCRIBBLES_KEY, StoredModel, parse_json
from volseg.errors import InputError
from volseg.io.formats.reader import reading
from volseg.io.output.destination import existing_folder, record_at, refuse_inputs
from volseg.io.paths import local_path
from volseg.report.page import GENERATOR
from volseg.run import Saving

MAX_MODEL_BYTES = 2**30


def read_model(name: str) -> StoredModel:
    """From a JSON file, or from an earlier result."""
    path = local_path(name)
    if not path.exists():
        raise InputError(f"The model {name} does not exist. Check the path.")
    record = None if path.suffix.lower() == ".json" else record_at(path)
    if record and record.keys() & {"model", SCRIBBLES_KEY}:
        return model_in(record, name)
    if not path.is_file() or path.stat().st_size > MAX_MODEL_BYTES:
        raise InputError(f"{name} is not a volseg model. Make one with --save-model.")
    with reading(name):
        text = path.read_bytes()
    return model_from(parse_json(text, name), name)


def claim_documents(task: Saving[Any], names: Mapping[str, str | None]) -> None:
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
    if not path.is_file() or mark.encode() not in _beginning(path):
        raise InputError(f"{name} already exists and is no volseg {kind}. Choose another name.")
    if not overwrite:
        raise InputError(
            f"{name} already exists. Add --overwrite to replace it, or choose another name."
        )


def _beginning(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1000)
