"""Plain tables of classes and their volumes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from volseg.apps.segment import summary
from volseg.apps.segment.model import Model
from volseg.apps.stored_model import StoredModel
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


def model_table(model: StoredModel, grid: Grid) -> str:
    """A model's settings and verdict, or for scribbles, how much each source counts."""
    if isinstance(model, Model):
        settings = aligned(summary.setting_rows(model, grid), left=2)
        return f"{settings}\n\n{summary.verdict_text(model)}"
    from volseg.apps.scribbles.model import ScribbleModel  # slow to import
    from volseg.apps.scribbles.paper import PaperClassifier

    assert isinstance(model, ScribbleModel)
    if isinstance(model.learnt, PaperClassifier):
        rows = [[name, f"{share:.4f}"] for name, share in model.weights.items()]
        return aligned([["Source", "Confidence"], *rows], left=1)
    skills = model.learnt.skills.measured
    rows = [[name, f"{skills[name]:.0%}", f"{share:.0%}"] for name, share in model.weights.items()]
    return aligned([["Source", "Skill on held-out strokes", "Weight"], *rows], left=1)


def volume_table(record: dict[str, Any], grid: Grid) -> str:
    table = aligned(summary.volume_rows(record, grid), left=1)
    if rest := int(np.prod(grid.shape, dtype=np.int64) - np.sum(record["counts"])):
        table += (
            f"\n{rest:,} voxels are outside the mask, padding or not finite, and have the label 0."
        )
    return table
