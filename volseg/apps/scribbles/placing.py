"""Where strokes lie in an image: on its grid, on a coarser one, or wherever their geometry says."""

import numpy as np

from volseg.core.grid import Grid
from volseg.core.units import unit_ratio
from volseg.errors import InputError, warn
from volseg.io import masks
from volseg.io.inputs import Inputs
from volseg.io.masks import Placement
from volseg.io.volume import Volume

REMEDY = "Strokes on a crop or on one slice need its position, as OME-Zarr, NIfTI and xarray keep."


def placement_of(strokes: Volume, inputs: Inputs) -> Placement:
    own, grid = strokes.grid, inputs.grid
    full = inputs.uncropped or grid
    matrix = _by_position(strokes, grid)
    if matrix is None or own.shape[1:] == full.shape[1:]:
        try:
            placement = _by_shape(strokes, inputs)
        except InputError:
            if matrix is None:
                raise
            placement = _along_axes(matrix, strokes, inputs)
    else:
        placement = _along_axes(matrix, strokes, inputs)
    frame = (grid.origin[0] - full.origin[0]) / full.step[0]
    if own.shape[0] != full.shape[0]:
        stated = _states(strokes, "t")
        if own.shape[0] not in (1, grid.shape[0]) and not stated:
            raise masks.mismatch(strokes, inputs.name, full, REMEDY)
        frame = (grid.origin[0] - own.origin[0]) / grid.step[0] if stated else 0
        if grid.shape[0] > own.shape[0] and not stated:
            warn(f"Took the strokes in {strokes.name} to be on the first time point.")
    return ((1.0, round(frame)), *placement)


def _by_shape(strokes: Volume, inputs: Inputs) -> Placement:
    """As for a mask, except that strokes on one slice say nothing of the others."""
    own, grid = strokes.grid, inputs.grid
    if own.shape[1] == 1 < grid.shape[1]:
        raise masks.mismatch(strokes, inputs.name, grid, REMEDY)
    placement = masks.placement_on(
        strokes, inputs.images[0], inputs.uncropped, REMEDY, frames=False
    )
    return tuple((a, b) if a else (1.0, 0.0) for a, b in placement[1:])


def _states(strokes: Volume, dim: str) -> bool:
    """Whether a file gives its position along an axis, even if that is 0."""
    stored = strokes.stored
    if stored is None or strokes.grid.origin["tzyx".index(dim)]:
        return True  # A file of boxes has the whole grid.
    keeps_position = stored.format == "array" or "Zarr" in stored.format or bool(stored.record)
    return keeps_position and dim in stored.step


def _by_position(strokes: Volume, grid: Grid) -> np.ndarray | None:
    """From the image's (x, y, z) index to the strokes', if they say where they are."""
    own = strokes.grid
    scale = np.diag([unit_ratio(grid.unit, own.unit)] * 3 + [1])
    if masks.in_scanner(own) and masks.in_scanner(grid):
        return np.linalg.solve(own.affine, scale @ grid.affine)
    if (own.unit is None) != (grid.unit is None) or not all(
        _states(strokes, dim) for dim in grid.spatial_dims
    ):
        return None
    matrix = np.linalg.solve(own.index_to_coordinate(), scale @ grid.index_to_coordinate())
    covers = np.abs(np.diag(matrix)[:2] * grid.shape[:1:-1] - own.shape[:1:-1]).max() < 1
    # A coarser level that has no offset has more likely dropped it, than been taken by striding.
    return (
        None if covers and not any(own.origin[2:]) and own.shape[1] > 1 > matrix[0, 0] else matrix
    )


def _along_axes(matrix: np.ndarray, strokes: Volume, inputs: Inputs) -> Placement:
    scales, shifts = np.diag(matrix)[:3], matrix[:3, 3]
    drift = np.abs(matrix[:3, :3] - np.diag(scales)) @ (np.array(inputs.grid.shape[:0:-1]) - 1)
    if drift.max() > masks.TOLERANCE or not scales.all():
        raise InputError(
            f"{strokes.name} does not line up with {inputs.name}: its axes are turned. "
            "Resample it onto that image's grid."
        )
    placement = [(float(a), float(b + 0.5)) for a, b in zip(scales, shifts, strict=True)][::-1]
    if "z" not in strokes.grid.dims:  # One slice has a place, but no thickness.
        placement[0] = (1.0, 0.5 + shifts[2] / scales[2] if "z" in inputs.grid.dims else 0.0)
    return tuple(placement)
