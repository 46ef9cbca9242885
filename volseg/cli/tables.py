"""Plain tables of classes and their volumes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from volseg.apps.segment import summary
from volseg.apps.segment.model import Model
from volseg.core.grid import Grid


def aligned(rows: Sequence[Sequence[str]], left: int = 0) -> str:
    """Columns of text, the first `left` of them flush left and the rest flush right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if index < left else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def settings_table(model: Model, grid: Grid) -> str:
    return f"{aligned(summary.setting_rows(model, grid), left=2)}\n\n{summary.verdict_text(model)}"


def model_table(model: Model) -> str:
    return aligned(summary.class_rows(model))


def volume_table(record: dict[str, Any], grid: Grid) -> str:
    table = aligned(summary.volume_rows(record, grid), left=1)
    if rest := int(np.prod(grid.shape, dtype=np.int64) - np.sum(record["counts"])):
        table += (
            f"\n{rest:,} voxels are outside the mask, padding or not finite, and have the label 0."
        )
    return table
