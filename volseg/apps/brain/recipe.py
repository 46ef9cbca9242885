"""`volseg brain` as a recipe."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.apps.brain.checks import Outline
from volseg.apps.brain.maps import TISSUES, Maps
from volseg.apps.segment import summary
from volseg.apps.segment.correction import FieldMap
from volseg.apps.segment.fit.settings import Fitting
from volseg.apps.segment.model import Model
from volseg.apps.segment.recipe import Segmentation
from volseg.apps.segment.report import report
from volseg.core.grid import Grid
from volseg.core.regions import Region
from volseg.engine.block import Block
from volseg.engine.job import Job, Output
from volseg.engine.passes import Cells, Pass
from volseg.engine.runner import Runner
from volseg.engine.source import Source, View
from volseg.errors import InputError
from volseg.io.inputs import Inputs, Mask
from volseg.io.volume import Volume
from volseg.report.table import csv_text

NAMES = "CSF", "grey matter", "white matter"
# Where CSF, grey and white matter rank in brightness.
CONTRASTS = {"t1": (0, 1, 2), "t2": (2, 1, 0), "pd": (2, 1, 0), "flair": (0, 2, 1)}
COLUMNS = (
    "label",
    "tissue",
    "voxels",
    "share",
    "volume",
    "partial_volume",
    "unit",
    "assumed_spacing",
    "verdict",
)


class _NotZero(View):
    def __init__(self, image: Source) -> None:
        super().__init__(image)
        self.channels, self.dtype = 1, np.dtype(bool)

    def compute(self, region: Region, *blocks: np.ndarray) -> np.ndarray:
        return abs(blocks[0][:1]) > 0


@dataclass(frozen=True)
class Brain:
    inputs: Inputs
    contrast: str | None = None
    bias: bool = True
    seed: int = 0
    model: Model | None = None
    documents = "volumes.csv", "report.html"

    def __post_init__(self) -> None:
        if self.contrast not in (None, *CONTRASTS):
            raise InputError(
                f"The contrast is one of {', '.join(CONTRASTS)}, not {self.contrast!r}."
            )
        if (frames := self.inputs.grid.shape[0]) > 1:
            raise InputError(
                f"{self.inputs.name} has {frames} time points. Pick one with "
                "`volseg.open(time=)`, or if they are contrasts, name that axis c with `axes=`."
            )

    @property
    def _segmentation(self) -> Segmentation:
        inputs = self.inputs
        if inputs.mask is None:
            inside = Volume(_NotZero(inputs.joined().source), self.grid, "its non-zero voxels")
            inputs = dataclasses.replace(inputs, mask=Mask((inside,)))
        # On T1 the commonest edge is known to be the one between grey and white matter.
        known = self.contrast in (None, "t1") and not inputs.extras
        bias = ("edges" if known else "multiplicative") if self.bias else "none"
        # Tissues blend, so free covariances would hand the mixed voxels to the widest class.
        fitting = Fitting(3, covariance="tied", bias=bias, seed=self.seed)
        return Segmentation(inputs, fitting, ("label", "probability"), fitted=self.model)

    @property
    def grid(self) -> Grid:
        return self.inputs.grid.without_channels()

    @property
    def outputs(self) -> tuple[Output, ...]:
        count, single = self.inputs.joined().source.channels, np.dtype("float32")
        channels = tuple(range(count)) if count > 1 else None
        return (
            Output("label", np.dtype("uint8"), "label", classes=(1, 2, 3), main=True),
            *(
                Output(f"{kind}_{tissue}", single, "fraction")
                for kind in ("probability", "fraction")
                for tissue in TISSUES
            ),
            *(Output(name, single, "image", channels) for name in ("corrected", "bias")),
        )

    def settings(self) -> dict[str, Any]:
        return {"contrast": self.contrast, "bias": self.bias, "seed": self.seed}

    def details(self) -> dict[str, Any]:
        return {**self._segmentation.details(), "names": NAMES}

    def resumed(self, record: dict[str, Any]) -> Brain:
        return dataclasses.replace(self, model=Model.from_dict(record["model"]))

    def prepared(self, inputs: Inputs, runner: Runner) -> Brain:
        staged = dataclasses.replace(self, inputs=inputs)
        if self.model:
            return staged
        inner = staged._segmentation
        outline = Outline.of(inner.inputs.sources(), self.grid, runner)
        if inputs.mask is None:
            outline.check_stripped(inputs.name)
        model = inner.prepared(inner.inputs, runner).model
        assert model is not None
        if not inputs.extras:
            order = np.array(CONTRASTS[self.contrast or "t1"])
            model = model.take(order)
            outline.check_weighting(model, inputs.name, self.contrast)
        return dataclasses.replace(staged, model=model)

    def job(self) -> Job:
        job, model = self._segmentation.job(), self.model
        channels = self.inputs.joined().source.channels
        field = FieldMap(model.field if model else None, job.shape, channels)
        return dataclasses.replace(
            job,
            name="brain",
            sources={**job.sources, "bias": field},
            function=Maps(job.function, model) if model else job.function,
            outputs=self.outputs,
            halo=(0, *(margin + 1 for margin in job.halo[1:])),
            workspace_per_voxel=job.workspace_per_voxel + 120,
        )

    def compose(
        self, record: dict[str, Any], results: Mapping[str, Source], runner: Runner
    ) -> dict[str, str]:
        grid, (counts,) = self.grid, record["counts"]
        fractions = {tissue: results[f"fraction_{tissue}"] for tissue in TISSUES}
        summing = Pass("volumes", fractions, _sums)
        sums = summing.reduce(runner, Cells.of_chunks(summing.lead, 2**22), np.add)
        unit, size = summary.plain_unit(grid), grid.voxel_size
        rows = [
            (
                label,
                name,
                count,
                f"{count / sum(counts):.6f}",
                f"{count * size:.10g}",
                f"{part * size:.7g}",
                unit,
                grid.assumed_spacing,
                self.model and self.model.verdict,
            )
            for label, name, count, part in zip((1, 2, 3), NAMES, counts, sums, strict=True)
        ]
        page = report(self._segmentation, runner, record)
        return {"volumes.csv": csv_text(COLUMNS, rows), "report.html": page}


def _sums(block: Block) -> np.ndarray:
    return np.array([block[tissue].sum(dtype=float) for tissue in TISSUES])
