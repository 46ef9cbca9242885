"""`volseg brain` as a recipe."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from volseg.apps.brain.checks import Outline
from volseg.apps.brain.maps import TISSUES, Maps
from volseg.apps.brain.settings import Settings
from volseg.apps.segment.correction import FieldMap
from volseg.apps.segment.fit.settings import Fitting
from volseg.apps.segment.model import Model
from volseg.apps.segment.recipe import Segmentation
from volseg.apps.segment.report import report
from volseg.apps.segment.summary import class_volumes
from volseg.core.regions import Region
from volseg.engine.block import Block
from volseg.engine.job import Job, JobOutline, Output
from volseg.engine.passes import Cells, Pass
from volseg.engine.runner import Runner
from volseg.engine.source import Source, View
from volseg.errors import InputError
from volseg.io.inputs import Mask
from volseg.io.output.workspace import Record
from volseg.io.volume import Volume
from volseg.report.table import csv_text
from volseg.run import Recipe
from volseg.stats.bias_field import Field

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
class Brain(Recipe[Model]):
    settings: Settings

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.settings.contrast not in (None, *CONTRASTS):
            raise InputError(
                f"The contrast is one of {', '.join(CONTRASTS)}, not {self.settings.contrast!r}."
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
        known = self.settings.contrast in (None, "t1") and not inputs.extras
        bias = ("edges" if known else "multiplicative") if self.settings.bias else "none"
        # Tissues blend, so free covariances would hand the mixed voxels to the widest class.
        fitting = Fitting(3, covariance="tied", bias=bias, seed=self.settings.seed)
        return Segmentation(inputs, fitting, names=("label", "probability"))

    @property
    def documents(self) -> tuple[str, ...]:
        return ("volumes.csv", "report.html") if self.outputs == self.offered else ()

    @property
    def offered(self) -> tuple[Output, ...]:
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

    def request(self) -> Record:
        return dataclasses.asdict(self.settings)

    def fit(self, runner: Runner) -> Model:
        inputs, inner = self.inputs, self._segmentation
        outline = Outline.of(inner.inputs.sources(), self.grid, runner)
        if inputs.mask is None:
            outline.check_stripped(inputs.name)
        model = inner.fit(runner)
        if not inputs.extras:
            model = model.take(np.array(CONTRASTS[self.settings.contrast or "t1"]))
            outline.check_weighting(model, inputs.name, self.settings.contrast)
        return model

    def record(self, model: Model) -> Record:
        return {"model": model.to_dict(), "names": NAMES}

    def restore(self, record: Record, runner: Runner) -> Model:
        return Model.from_dict(record["model"])

    def outline(self) -> JobOutline:
        return self._with_maps(self._segmentation.outline(), None)

    def job(self, model: Model) -> Job:
        job = self._segmentation.job(model)
        return self._with_maps(job, model.field).job(Maps(job.function, model))

    def _with_maps(self, labelling: JobOutline, field: Field | None) -> JobOutline:
        bias = FieldMap(field, labelling.shape, self.inputs.joined().source.channels)
        return dataclasses.replace(
            labelling,
            name="brain",
            sources={**labelling.sources, "bias": bias},
            outputs=self.outputs,
            halo=(0, *(margin + 1 for margin in labelling.halo[1:])),
            workspace_per_voxel=labelling.workspace_per_voxel + 120,
        )

    def compose(
        self, model: Model, record: Record, results: Mapping[str, Source], runner: Runner
    ) -> dict[str, str]:
        fractions = {tissue: results[f"fraction_{tissue}"] for tissue in TISSUES}
        summing = Pass("volumes", fractions, _sums)
        sums = summing.reduce(runner, Cells.of_chunks(summing.lead, 2**22), np.add)
        rows = []
        for row, name, part in zip(class_volumes(record, self.grid), NAMES, sums, strict=True):
            partial = f"{part * self.grid.voxel_size:.7g}"
            row |= {"label": row["class"], "tissue": name, "partial_volume": partial}
            rows.append([row.get(column, "") for column in COLUMNS])
        page = report(self._segmentation, model, runner, record)
        return {"volumes.csv": csv_text(COLUMNS, rows), "report.html": page}


def _sums(block: Block) -> np.ndarray:
    return np.array([block[tissue].sum(dtype=float) for tissue in TISSUES])
