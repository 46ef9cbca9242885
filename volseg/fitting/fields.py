"""Choosing a bias field: which kind, and whether EM or the edges show it better."""

from dataclasses import dataclass

import numpy as np

from volseg.blocks.regions import Region
from volseg.blocks.runner import Runner
from volseg.errors import InputError
from volseg.fitting import bias, start
from volseg.fitting.edges import field_from_edges
from volseg.fitting.mosaic import Mosaic, Scale
from volseg.io.cylinder import Cylinder, fit_cylinder
from volseg.io.inputs import Inputs
from volseg.models.field import Field

MIN_VOXELS = 500
DISTINCT = 0.5  # classes with a shallower valley blend, and their edges show the field better
SMEARED = 1.5  # edges between the wrong classes give a field that widens them by more than this


@dataclass(frozen=True)
class FieldChoice:
    mosaic: Mosaic
    scale: Scale
    classes: int
    seed: int

    def of_kind(self, kind: str, inputs: Inputs, bounds: Region, runner: Runner) -> Field:
        if np.count_nonzero(self.mosaic.counted) < MIN_VOXELS:
            raise InputError(f"{inputs.name} has too few voxels to show a bias field.")
        shape = inputs.grid.shape[1:]
        blank = [] if kind == "radial" else [bias.flat_field(shape, bounds[1:])]
        if kind == "edges" and (edged := self._from_edges(blank[0])):
            return edged
        if kind in ("auto", "radial"):
            blank.insert(0, bias.radial_field(shape, _core(inputs, bounds, runner)))
        level = self._start(self.mosaic).level
        found = (
            bias.fit_field(self.mosaic, self.scale, level, each, self.classes, self.seed)
            for each in blank
        )
        field = max(found, key=lambda biased: biased.score).field
        if field.kind == "radial" or (by_em := self._under(field)).valley > DISTINCT:
            return field
        edged = self._from_edges(field)
        return edged if edged and self._under(edged).spread < SMEARED * by_em.spread else field

    def _from_edges(self, field: Field) -> Field | None:
        return field_from_edges(self.mosaic, self.scale, field, self.classes, self.seed)

    def _start(self, mosaic: Mosaic) -> start.Start:
        levels = start.ladder(mosaic, mosaic.values)
        return start.clearest(start.starts(levels, self.classes, self.seed))

    def _under(self, field: Field) -> start.Start:
        return self._start(bias.corrected(self.mosaic, self.scale, field))


def _core(inputs: Inputs, bounds: Region, runner: Runner) -> Cylinder:
    """The axis of a radial field: the scanned core's, or else the middle of the mask's box."""
    if isinstance(inputs.mask, Cylinder):
        return inputs.mask
    try:
        return fit_cylinder(inputs.images[0], runner)
    except InputError:
        z, y, x = np.abs(inputs.grid.step[1:])
        ends = np.array([(part.start, part.stop - 1) for part in bounds[2:]]) * [[y / x], [1]]
        radius = max(float(np.linalg.norm(np.ptp(ends, axis=1))) / 2, 1)
        return Cylinder(tuple(ends.mean(1)), (0, 0), radius, (z / x, y / x))
