"""The table in a cohort's folder, to which every batch adds its rows."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from volseg.errors import InputError
from volseg.io.locks import waiting_for
from volseg.io.output.durable import make_folder, write_text
from volseg.io.paths import local_path
from volseg.report.table import csv_text

Row = Mapping[str, Any]  # cells by column
_FIRST_COLUMNS = "image,output,status"


def read_rows(table: Path) -> list[Row]:
    if not table.exists():
        return []
    text = table.read_text("utf-8-sig", "replace", newline="")
    if not text.startswith(_FIRST_COLUMNS):
        raise InputError(
            f"{table} exists and volseg did not write it. Move it, or choose another folder."
        )
    return list(csv.DictReader(io.StringIO(text, newline=""), restval=""))


def add_rows(table: Path, columns: Sequence[str], rows: Sequence[Row]) -> None:
    """An output's new rows take the place of its old ones. All other rows and columns stay."""
    folder = table.parent.resolve()
    make_folder(folder)
    with waiting_for(folder / f".{table.name}.lock"):  # Batches may run side by side.
        by_output, added = _by_output(read_rows(table), folder), _by_output(rows, folder)
        for output, new in added.items():
            # A failed run leaves an earlier result as it was, and so its volumes too.
            unchanged = not any(map(_is_done, new)) and output.exists()
            kept = filter(_is_done, by_output.get(output, [])) if unchanged else []
            by_output[output] = [*kept, *new]
        merged = [row for group in by_output.values() for row in group]
        names = list(dict.fromkeys([*columns, *(name for row in merged for name in row if name)]))
        write_text(table, csv_text(names, ([row.get(n, "") for n in names] for row in merged)))


def _is_done(row: Row) -> bool:
    return bool(row["status"] == "done")


def _by_output(rows: Sequence[Row], folder: Path) -> dict[Path, list[Row]]:
    groups: dict[Path, list[Row]] = {}
    for row in rows:
        groups.setdefault(_locate(row["output"], folder), []).append(row)
    return groups


def _locate(output: str, folder: Path) -> Path:
    """A row names its output as it was typed, perhaps from elsewhere or before the folder moved."""
    typed = local_path(output).resolve()
    if typed.is_relative_to(folder):
        return typed
    parts = Path(output).parts
    tails = (folder.joinpath(*parts[start:]) for start in range(1, len(parts)))
    found = (tail.resolve() for tail in tails if ".." not in tail.parts and tail.exists())
    return next(found, folder / Path(output).name)
