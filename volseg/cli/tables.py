"""Plain tables of classes and their volumes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from volseg.grid import Grid
from volseg.model import Model
from volseg.units import format_shape, unit_symbol

SHOWN_CHANNELS = 4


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


def describe_spacing(grid: Grid) -> str:
    if not grid.calibrated:
        return "no voxel size"
    sizes = format_shape(list(grid.spacing.values()))
    return f"spacing {sizes} {unit_symbol(grid.unit) if grid.unit else '(no unit)'}"


def volume_unit(grid: Grid) -> str:
    power = "³" if len(grid.spatial_dims) == 3 else "²"
    return (unit_symbol(grid.unit) if grid.unit else "unit") + power


def _numbers(values: np.ndarray) -> str:
    shown = ", ".join(f"{value:.5g}" for value in values[:SHOWN_CHANNELS])
    return shown + ", ..." * (len(values) > SHOWN_CHANNELS)


def model_table(model: Model) -> str:
    shares = zip(model.means, model.mixture.weights, strict=True)
    rows = [
        (str(label), _numbers(mean), f"{share:.2%}")
        for label, (mean, share) in enumerate(shares, 1)
    ]
    return aligned([("Class", "Mean", "Share"), *rows])


def volume_table(record: dict[str, Any], grid: Grid) -> str:
    """Over a time series, voxels are totals and volumes are means over the frames."""
    frames, counts = len(record["counts"]), np.sum(record["counts"], 0)
    heading = "Volume" if len(grid.spatial_dims) == 3 else "Area"
    rows = [
        [
            "Class",
            "Mean",
            "Voxels",
            "Share",
            f"{heading} ({volume_unit(grid)}{' a frame' * (frames > 1)})",
        ]
    ]
    means = Model.from_dict(record["model"]).means
    for label, mean, count in zip(record["classes"], means, counts, strict=True):
        volume = count * grid.voxel_size / frames
        size = f"{volume:,.0f}" if volume >= 1e5 else f"{volume:,.6g}"
        rows.append(
            [str(label), _numbers(mean), f"{count:,}", f"{count / max(counts.sum(), 1):.2%}", size]
        )
    table = aligned([row if grid.calibrated else row[:-1] for row in rows])
    if rest := int(np.prod(grid.shape, dtype=np.int64) - counts.sum()):
        table += f"\n{rest:,} voxels are outside the mask or not finite, and have the label 0."
    return table
