"""The volumes of a result's classes, as rows for a CSV file."""

from collections.abc import Iterator, Mapping
from typing import Any

from volseg.apps.segment.model import Model
from volseg.apps.segment.summary import plain_unit
from volseg.core.grid import Grid


def class_volumes(record: Mapping[str, Any], grid: Grid) -> Iterator[dict[str, object]]:
    """A row for each time point and class, with the model's verdict if it has one."""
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
