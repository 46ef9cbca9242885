"""Fibre orientations as a recipe: a scan, its gradients, and what is known or to be estimated."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.apps.fibres import calibration, response, sphere
from volseg.apps.fibres.atoms import Atoms
from volseg.apps.fibres.calibration import Calibration, Given
from volseg.apps.fibres.fields import METHODS, Voxelwise
from volseg.apps.fibres.gradients import Gradients
from volseg.apps.fibres.orientations import OUTPUTS, Orientations
from volseg.apps.fibres.scan import MASK_HALO, Scan
from volseg.apps.fibres.tables import Tables
from volseg.core.grid import Grid
from volseg.engine.job import Job, Output, check_names
from volseg.engine.runner import Runner
from volseg.engine.source import Source
from volseg.errors import InputError
from volseg.io.inputs import Inputs, digest
from volseg.io.selection import Selection

NAMES = tuple(output.name for output in OUTPUTS)
REPORT = "report.html"
WORKSPACE = 2**25


@dataclass(frozen=True)
class Fibres:
    inputs: Inputs  # with the volumes as channels, and any noise map beside them
    gradients: Gradients
    method: str = "pooled"
    given: Given = dataclasses.field(default_factory=Given)
    names: tuple[str, ...] = NAMES
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"The method must be one of {', '.join(METHODS)}, not {self.method}.")
        check_names(self.names, NAMES)

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        tables: Tables,
        method: str,
        noise: Any,
        rician: bool | None,
        responses: Any,
    ) -> Fibres:
        """`noise` is a deviation or a map of it; `responses` is as for `given_response`."""
        gradients = tables.read(inputs.joined().source.channels, inputs.grid, inputs.name)
        sigma = float(noise) if isinstance(noise, numbers.Real) else None
        if sigma is not None and not 0 < sigma < math.inf:
            raise InputError(f"`noise=` must be a deviation above 0, or a map of it, not {noise}.")
        if sigma is None and noise is not None:
            inputs = inputs.beside("noise", _noise_map(noise, inputs))
        known = None if responses is None else response.given_response(responses, gradients)
        return cls(inputs, gradients, method, Given(sigma, rician, known))

    @property
    def grid(self) -> Grid:
        return self.inputs.grid.without_channels()

    @property
    def outputs(self) -> tuple[Output, ...]:
        return tuple(output for output in OUTPUTS if output.name in self.names)

    @property
    def documents(self) -> tuple[str, ...]:
        return (response.FILE, REPORT) if {"peaks", "mask"} <= set(self.names) else (response.FILE,)

    def settings(self) -> dict[str, Any]:
        table = np.c_[self.gradients.directions, self.gradients.b].round(9) + 0.0
        return {
            "method": self.method,
            "gradients": digest(table.tolist()),
            **dataclasses.asdict(self.given),
        }

    def details(self) -> dict[str, Any]:
        assert self.calibration is not None
        return {"calibration": dataclasses.asdict(self.calibration), "harmonics": sphere.BASIS}

    def resumed(self, record: dict[str, Any]) -> Fibres:
        return dataclasses.replace(self, calibration=Calibration.from_dict(record["calibration"]))

    def prepared(self, inputs: Inputs, runner: Runner) -> Fibres:
        found = self.calibration or calibration.calibrate(
            inputs, self.gradients, self.given, runner
        )
        return dataclasses.replace(self, inputs=inputs, calibration=found)

    def function(self, method: type[Voxelwise]) -> Orientations:
        found = self.calibration
        assert found is not None
        scan = Scan(self.gradients, found.level, found.decayed)
        steps = self.grid.affine[:3, 2::-1].T
        return Orientations(
            scan, method(Atoms(self.gradients, found.response), found.noise, steps), self.outputs
        )

    def job(self) -> Job:
        """Before the scan is calibrated, the job serves only to plan with."""
        sources, method = self.inputs.sources(), METHODS[self.method]
        masked = self.inputs.mask is not None
        function: Any = self.calibration and self.function(method)
        reach = function.method.halo if function else (method.farthest,) * 3
        return Job(
            "orient",
            sources,
            function,
            self.outputs,
            halo=(0, *(margin + MASK_HALO * (not masked) for margin in reach)),
            masked=True,
            preparing=0 if function else calibration.task_bytes(sources),
            workspace=WORKSPACE + 2**16 * sources["image"].channels,
            workspace_per_voxel=4 * sources["image"].channels + method.voxel_bytes,
        )

    def compose(
        self, record: dict[str, Any], results: Mapping[str, Source], runner: Runner
    ) -> dict[str, str]:
        from volseg.apps.fibres.report import report

        assert self.calibration is not None
        texts = {response.FILE: self.calibration.response.to_json()}
        if REPORT in self.documents:
            texts[REPORT] = report(self, record, results, runner)
        return texts


def _noise_map(noise: Any, inputs: Inputs) -> Inputs:
    bare = isinstance(noise, np.ndarray) and inputs.images[0].array_axes.replace("c", "")
    found = Inputs.open(noise, Selection(bare or None))
    source = found.images[0].source
    if source.channels * source.shape[0] > 1:
        raise InputError(f"The noise map {found.name} has several volumes. Save it as one.")
    return found
