"""Which bias fields to try, for what the user asked."""

import dataclasses
import functools

import numpy as np

from volseg.apps.segment.cylinder import Cylinder, CylinderMask, fit_cylinder
from volseg.apps.segment.fit.bias import search
from volseg.apps.segment.fit.bias.edges import field_from_edges
from volseg.apps.segment.fit.clustering import clusters
from volseg.apps.segment.fit.clustering.scale_space import Level, scale_space
from volseg.apps.segment.fit.sample.mosaic import Mosaic, Scale
from volseg.core import regions
from volseg.core.regions import Region
from volseg.engine.runner import Runner
from volseg.errors import InputError
from volseg.io.inputs import Inputs
from volseg.stats.bias_field import RADIAL_POWERS, Field, polynomial_powers

FLAT_DEGREE, SOLID_DEGREE, EDGES_DEGREE = 6, 4, 3
DISTINCT = 0.8  # classes with so deep a valley show their field better than their edges do


def choose_field(
    kind: str | bool | None,
    mosaic: Mosaic,
    scale: Scale,
    classes: int,
    inputs: Inputs,
    bounds: Region,
    runner: Runner,
) -> Field | None:
    """Finding a core's axis takes more reads, so by default it waits for a sign of cupping."""
    shape = inputs.grid.shape
    level = next(scale_space(mosaic, mosaic.values, first=2))
    if kind == "edges" and clusters.partition(level.cluster, classes).valley < DISTINCT:
        blank = dataclasses.replace(_polynomial(shape, bounds, EDGES_DEGREE), frames=1)
        if edged := field_from_edges(mosaic, scale, blank, classes, 0):
            return edged
    degree = FLAT_DEGREE if regions.extent(bounds)[1] == 1 else SOLID_DEGREE
    blanks = [] if kind == "radial" else [_polynomial(shape, bounds, degree)]
    only_gain = kind in ("multiplicative", "edges")
    find = functools.partial(search.find_field, level, scale, classes=classes, only_gain=only_gain)
    mask = inputs.sources().get("mask")
    core = mask.cylinder if isinstance(mask, CylinderMask) else None
    if kind in ("auto", "radial"):
        core = core or _scanned_core(inputs, runner) or _middle_of(inputs, bounds)
    field = find([*blanks, _radial(shape, core)] if core and not only_gain else blanks)
    cupped = field and not kind and not core and _has_dark_corners(level, bounds)
    if cupped and (core := _scanned_core(inputs, runner)):
        return find([*blanks, _radial(shape, core)])
    return field


def _has_dark_corners(level: Level, bounds: Region) -> bool:
    """Whether the image may be of a core in air."""
    places = zip(level.mosaic.places()[2:], bounds[2:], strict=True)
    radius = np.hypot(
        *((2 * at - part.start - part.stop) / (part.stop - part.start) for at, part in places)
    )
    corners, middle = (level.features[0][level.where & part] for part in (radius > 1, radius < 0.5))
    return bool(
        corners.size and middle.size and np.median(corners) + 0.5 < np.quantile(middle, 0.7)
    )


def _polynomial(shape: tuple[int, ...], bounds: Region, degree: int) -> Field:
    """A field over a box, yet to be fitted."""
    lengths, corner = np.array(regions.extent(bounds)[1:]), np.array(regions.corner(bounds)[1:])
    scale = 2 / np.maximum(lengths - 1, 1)
    shift = -(corner + (lengths - 1) / 2) * scale
    powers = tuple(polynomial_powers(lengths, degree))
    return Field(
        "multiplicative", shape[1:], tuple(scale), tuple(shift), powers=powers, frames=shape[0]
    )


def _radial(shape: tuple[int, ...], core: Cylinder) -> Field:
    radius = core.radius + 1.5  # towards the wall, which the mask leaves out
    scale = np.array([*core.scale, 1]) / radius
    shift = -np.array([0, *core.centre]) / radius
    lean, powers = -np.array(core.slope), tuple((power,) for power in RADIAL_POWERS)
    return Field(
        "radial", shape[1:], tuple(scale), tuple(shift), tuple(lean), powers, frames=shape[0]
    )


def _scanned_core(inputs: Inputs, runner: Runner) -> Cylinder | None:
    try:
        return fit_cylinder(inputs.images[0], runner)
    except InputError:
        return None


def _middle_of(inputs: Inputs, bounds: Region) -> Cylinder:
    """The cylinder about a box."""
    z, y, x = np.abs(inputs.grid.step[1:])
    ends = np.array([(part.start, part.stop - 1) for part in bounds[2:]]) * [[y / x], [1]]
    radius = max(float(np.linalg.norm(np.ptp(ends, axis=1))) / 2, 1)
    return Cylinder(tuple(ends.mean(1)), (0, 0), radius, (z / x, y / x))
