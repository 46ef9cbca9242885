"""Fibre orientations as a recipe: a scan, its gradients, and what is known or to be estimated."""

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.apps.fibres import calibration, response, sphere
from volseg.apps.fibres.atoms import Atoms
from volseg.apps.fibres.calibration import Calibration, KnownValues
from volseg.apps.fibres.gradients import Gradients
from volseg.apps.fibres.methods import METHODS, VoxelwiseFit
from volseg.apps.fibres.orientations import OUTPUTS, Orientations
from volseg.apps.fibres.report import report
from volseg.apps.fibres.scan import MASK_HALO, Scan
from volseg.apps.fibres.tables import Tables
from volseg.engine.job import Job, JobOutline, Output
from volseg.engine.runner import Runner
from volseg.engine.source import Source
from volseg.errors import InputError
from volseg.io.inputs import Inputs, digest
from volseg.io.output.workspace import Record
from volseg.io.selection import Selection
from volseg.run import Recipe

NAMES = tuple(output.name for output in OUTPUTS)
REPORT = "report.html"
WORKSPACE = 2**25


@dataclass(frozen=True)
class Fibres(Recipe[Calibration]):
    """Its inputs have the volumes as channels, and may have the extra "noise"."""

    gradients: Gradients
    method: str
    given: KnownValues

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method not in METHODS:
            raise InputError(f"The method must be one of {', '.join(METHODS)}, not {self.method}.")

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        tables: Tables,
        method: str,
        noise: Any,
        rician: bool | None,
        responses: Any,
        names: tuple[str, ...] | None = None,
    ) -> Fibres:
        """`noise` is a deviation or a map of it; `responses` is as for `given_response`."""
        gradients = tables.read(inputs.joined().source.channels, inputs.grid, inputs.name)
        sigma = float(noise) if isinstance(noise, numbers.Real) else None
        if sigma is not None and not 0 < sigma < math.inf:
            raise InputError(f"`noise=` must be a deviation above 0, or a map of it, not {noise}.")
        if sigma is None and noise is not None:
            inputs = inputs.beside("noise", _noise_map(noise, inputs))
        known = None if responses is None else response.given_response(responses, gradients)
        listed = responses if isinstance(responses, list | tuple) else [responses]
        inputs = inputs.protecting(
            *tables.paths, *filter(None, map(response.response_file, listed))
        )
        return cls(inputs, gradients, method, KnownValues(sigma, rician, known), names=names)

    @property
    def offered(self) -> tuple[Output, ...]:
        return OUTPUTS

    @property
    def documents(self) -> tuple[str, ...]:
        drawable = {"peaks", "mask"} <= {output.name for output in self.outputs}
        return (response.FILE, REPORT) if drawable else (response.FILE,)

    def request(self) -> Record:
        table = np.c_[self.gradients.directions, self.gradients.b].round(9) + 0.0
        return {
            "method": self.method,
            "gradients": digest(table.tolist()),
            **dataclasses.asdict(self.given),
        }

    def fit(self, runner: Runner) -> Calibration:
        return calibration.calibrate(self.inputs, self.gradients, self.given, runner)

    def record(self, model: Calibration) -> Record:
        return {"calibration": dataclasses.asdict(model), "harmonics": sphere.BASIS}

    def restore(self, record: Record, runner: Runner) -> Calibration:
        return Calibration.from_dict(record["calibration"])

    def function(self, model: Calibration, method: type[VoxelwiseFit]) -> Orientations:
        scan = Scan(self.gradients, model.level, model.decayed)
        steps = self.grid.affine[:3, 2::-1].T
        return Orientations(
            scan, method(Atoms(self.gradients, model.response), model.noise, steps), self.outputs
        )

    def outline(self) -> JobOutline:
        return self._outline((METHODS[self.method].farthest,) * 3)

    def _outline(self, halo: Sequence[int]) -> JobOutline:
        sources, channels = self.inputs.sources(), len(self.gradients.b)
        return JobOutline(
            "orient",
            sources,
            self.outputs,
            halo=(0, *(margin + MASK_HALO * (not self.inputs.mask) for margin in halo)),
            masked=True,
            preparing=calibration.task_bytes(sources),
            workspace=WORKSPACE + 2**16 * channels,
            workspace_per_voxel=4 * channels + METHODS[self.method].voxel_bytes,
        )

    def job(self, model: Calibration) -> Job:
        function = self.function(model, METHODS[self.method])
        return self._outline(function.method.halo).job(function)

    def compose(
        self, model: Calibration, record: Record, results: Mapping[str, Source], runner: Runner
    ) -> dict[str, str]:
        texts = {response.FILE: model.response.to_json()}
        if REPORT in self.documents:
            voxelwise = self.function(model, VoxelwiseFit)
            texts[REPORT] = report(self.inputs, voxelwise, record, results, runner)
        return texts


def _noise_map(noise: Any, inputs: Inputs) -> Inputs:
    bare = isinstance(noise, np.ndarray) and inputs.images[0].array_axes.replace("c", "")
    found = Inputs.open(noise, Selection(bare or None))
    source = found.images[0].source
    if source.channels * source.shape[0] > 1:
        raise InputError(f"The noise map {found.name} has several volumes. Save it as one.")
    return found
