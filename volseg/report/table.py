"""CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any


def csv_text(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Short rows are padded with empty cells."""
    text = io.StringIO()
    padded = ([*row, *[""] * (len(columns) - len(row))] for row in [columns, *rows])
    csv.writer(text).writerows([_inert(cell) for cell in row] for row in padded)
    return text.getvalue()


def _inert(cell: Any) -> Any:
    """A spreadsheet would run a file name such as =cmd() as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ")[:1] in tuple("=+-@\t\r")
    return f"'{cell}" if is_formula else cell
