"""The one check of a companion image's grid against the image's, and masks built on it."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from volseg.core import regions
from volseg.core.grid import Grid
from volseg.core.regions import Region, Shape
from volseg.core.units import format_shape, unit_ratio, unit_symbol
from volseg.engine.sample import read_diagonal
from volseg.engine.source import Source, View
from volseg.errors import InputError
from volseg.io.volume import Volume

# Along each of (t, z, y, x), the image's voxel i lies in the companion's floor(a * i + b).
Placement = tuple[tuple[float, float], ...]
type ReaderWrapper = Callable[[Source], Source]
SAME: Placement = ((1.0, 0.0),) * 4
PROBE_VOXELS = 2**21
JPEG_RIPPLE = 8.0  # grey levels
TOLERANCE = 0.1  # of a voxel
REMEDY = "It must be on the same grid, on a coarser one, or one outline for every slice."


class Placed(View):
    """A source on another image's grid, by its nearest voxels."""

    def __init__(self, parent: Source, placement: Placement, shape: Shape) -> None:
        super().__init__(parent)
        self.placement, self.shape, self.limits = placement, shape, parent.shape
        self.anchor = tuple(
            round((start - b) / a) if a > 0 else 0
            for start, (a, b) in zip(parent.anchor, placement, strict=True)
        )
        self.chunks = tuple(
            max(round(chunk / abs(a)), 1) if a == 1 else 1
            for chunk, (a, _) in zip(parent.chunks, placement, strict=True)
        )
        self.cost *= math.prod(min(abs(a), 1) for a, _ in placement[1:])

    def _indices(self, region: Region) -> list[np.ndarray]:
        return [
            np.floor(a * np.arange(part.start, part.stop) + b + 1e-9).astype(int).clip(0, limit - 1)
            for part, (a, b), limit in zip(region, self.placement, self.limits, strict=True)
        ]

    def needs(self, region: Region) -> Region:
        return tuple(slice(int(at.min()), int(at.max()) + 1) for at in self._indices(region))

    def compute(self, region: Region, *blocks: np.ndarray) -> np.ndarray:
        (block,) = blocks
        for axis, at in reversed(list(enumerate(self._indices(region), 1))):
            if block.shape[axis] > 1 and self.placement[axis - 1][0] != 1:
                block = block.take(at - at.min(), axis)
        return block  # An axis of length 1 broadcasts.

    def fingerprint(self) -> Any:
        return [self.placement, super().fingerprint()]


class Inside(View):
    """Where any of some channels of a mask is above a floor."""

    def __init__(self, parent: Source, floor: float, picked: slice | list[int]) -> None:
        super().__init__(parent)
        self.floor, self.picked = floor, picked
        self.channels, self.dtype = 1, np.dtype(bool)

    def compute(self, region: Region, *blocks: np.ndarray) -> np.ndarray:
        on = blocks[0][self.picked] > self.floor
        return on if len(on) == 1 else on.any(0, keepdims=True)


class Painted(View):
    """Where a palette image has any index but those of its background."""

    def __init__(self, parent: Source, background: list[int]) -> None:
        super().__init__(parent)
        self.background, self.dtype = background, np.dtype(bool)

    def compute(self, region: Region, *blocks: np.ndarray) -> np.ndarray:
        return np.isin(blocks[0], self.background, invert=True)


def placed(placement: Placement, shape: Shape, source: Source) -> Source:
    same = placement == SAME and source.shape == shape
    return source if same else Placed(source, placement, shape)


def placement_on(
    companion: Volume,
    image: Volume,
    uncropped: Grid | None,
    remedy: str = REMEDY,
    frames: bool = True,
) -> Placement:
    """Where a companion lies on the image, which it may cover as it was before cropping.

    Without `frames`, the time axes need not match.
    """
    _check_frames(companion, image)
    grid = image.grid
    first, second = uncropped or grid, grid
    own = companion.grid.shape
    if own[2:] == grid.shape[2:] and own[1] in (1, grid.shape[1]):
        first, second = second, first  # It could also pass for a coarser grid over the whole.
    try:
        return _placement(companion, grid, image.name, first, remedy, frames)
    except InputError:
        if first.shape == second.shape:
            raise
        return _placement(companion, grid, image.name, second, remedy, frames)


def _check_frames(companion: Volume, image: Volume) -> None:
    labelled = companion.array_axes and companion.grid.shape[0] > 1
    if labelled and (companion.folded or image.folded) and companion.folded != image.folded:
        raise InputError(
            f"The separate images of {companion.name} and {image.name} lie along different "
            "dimensions. Give both the same ones in the same order, as broadcast_like does."
        )


def check_same_grid(other: Volume, image: Volume) -> None:
    _check_frames(other, image)
    if other.grid.shape != image.grid.shape:
        raise mismatch(other, image.name, image.grid, "Channels must have the same shape.")
    _placement(other, image.grid, image.name, image.grid)


def mismatch(companion: Volume, name: str, grid: Grid, remedy: str) -> InputError:
    def shape(grid: Grid) -> str:
        dims = grid.dims_with(False)
        return f"{format_shape(grid.lengths(dims))} ({', '.join(dims)})"

    return InputError(
        f"{companion.name} is {shape(companion.grid)}, but {name} is {shape(grid)}. {remedy}"
    )


def _placement(
    companion: Volume, grid: Grid, name: str, full: Grid, remedy: str = REMEDY, frames: bool = True
) -> Placement:
    own = companion.grid
    if frames and own.shape[0] not in (1, full.shape[0]):
        single = "It has several volumes. Save it as one."
        raise mismatch(companion, name, full, single if full.shape[0] == 1 else remedy)
    matrix = _by_geometry(own, full)
    scales, shifts = [float(own.shape[0] > 1)], [0.0]
    for axis in (1, 2, 3):
        length, mine = full.shape[axis], own.shape[axis]
        if axis == 1 and mine == 1 and (length > 1 or "z" not in own.dims):
            scale, shift = 0.0, 0.0
        elif mine > length:
            raise mismatch(companion, name, full, remedy)
        elif matrix is None:
            factor = round(length / mine)
            if mine not in (length // factor, -(-length // factor)):
                raise mismatch(companion, name, full, remedy)
            scale, shift = 1 / factor, 0.5 / factor
        else:
            row = matrix[3 - axis]
            scale, shift = row[3 - axis], row[3] + 0.5
            drift = np.abs(np.delete(row[:3] * (np.array(full.shape[:0:-1]) - 1), 3 - axis)).sum()
            ends = np.array([shift - scale / 2, shift + scale * (length - 0.5) - mine])
            if length == 1:
                scale, ends = 1.0, np.array([shift - 0.5])
            if drift > TOLERANCE or np.abs(ends).max() > (TOLERANCE if mine == length else 1):
                flipped = scale < 0 or drift > TOLERANCE
                how = (
                    "its axes are flipped or turned"
                    if flipped
                    else f"its position or voxel size differs. It has {_location(own)}, "
                    f"and the image has {_location(full)}"
                )
                raise InputError(
                    f"{companion.name} does not line up with {name}: {how}. "
                    "Resample it onto that image's grid."
                )
            if mine == length:
                scale, shift = 1.0, 0.0
            elif (1 - scale) * length < TOLERANCE:  # The voxels are no larger: some are missing.
                raise mismatch(companion, name, full, remedy)
        scales.append(float(scale))
        shifts.append(0.0 if scale == 1 and mine == length else float(shift))
    starts = [
        round((at - base) / step)
        for at, base, step in zip(grid.origin, full.origin, full.step, strict=True)
    ]
    placement = tuple(
        (a, b + a * start) for a, b, start in zip(scales, shifts, starts, strict=True)
    )
    # An axis of length 1 on both sides is the same axis, however it was described.
    return tuple(
        (1.0, 0.0) if mine == length == 1 else pair
        for pair, mine, length in zip(placement, own.shape, grid.shape, strict=True)
    )


def _location(grid: Grid) -> str:
    """The voxel size and the first voxel's place, both along z, y and x."""
    count, unit = len(grid.spatial_dims), f" {unit_symbol(grid.unit)}" if grid.unit else ""
    first = ", ".join(f"{at:.6g}" for at in grid.affine[count - 1 :: -1, 3])
    return f"voxels of {format_shape(list(grid.spacing.values()))}{unit} starting at ({first})"


def in_scanner(grid: Grid) -> bool:
    return bool(grid.world and (grid.world.sform_code or grid.world.qform_code))


def _by_geometry(own: Grid, grid: Grid) -> np.ndarray | None:
    """From the image's (x, y, z) index to the companion's, if both say where they are."""
    placed = in_scanner(own), in_scanner(grid)
    scale = np.diag([unit_ratio(grid.unit, own.unit)] * 3 + [1])
    if all(placed):
        # Headers with no unit are in millimetres by custom, and so match those that say so.
        return np.linalg.solve(own.affine, scale @ grid.affine)
    if not (own.calibrated and grid.calibrated) or (own.unit is None) != (grid.unit is None):
        return None
    if "inch" in (own.unit, grid.unit):  # Dots per inch are for printing.
        return None
    matrix = np.linalg.solve(own.index_to_coordinate(), scale @ grid.index_to_coordinate())
    if not any(own.origin[1:]) or any(placed):  # Most programs drop the origin.
        if own.shape[1] == grid.shape[1]:  # Many drop the distance between slices too.
            matrix[2, 2] = np.sign(matrix[2, 2])
        matrix[:3, 3] = (np.diag(matrix)[:3] - 1) / 2
    return matrix


def inside_rule(mask: Volume) -> ReaderWrapper:
    """How a mask's values become booleans: true where they plainly mean "inside"."""
    source, names = mask.source, mask.grid.channel_names
    if source.dtype == bool and source.channels == 1:
        return functools.partial(placed, SAME, source.shape)  # which leaves it as it is
    if mask.stored and mask.stored.palette is not None and source.channels == 1:
        return functools.partial(Painted, background=unpainted(mask))
    floor = 0.0
    picked: slice | list[int] = slice(None)
    if mask.stored and mask.stored.lossy:  # JPEG leaves ripples around every edge.
        values = _some_values(source).max(0)
        floor = max(float(np.median(values[values >= values.max() / 2])) / 2, JPEG_RIPPLE)
    elif source.dtype.kind == "f":
        floor = _float_floor(_some_values(source), mask.name)
    if "alpha" in names:
        picked = [names.index("alpha")]
        if _some_values(source)[picked].all():  # Nothing is transparent, so the colours tell.
            picked = [names.index(name) for name in mask.measurements().grid.channel_names]
    return functools.partial(Inside, floor=floor, picked=picked)


def unpainted(picture: Volume) -> list[int]:
    """The indices that are transparent, or else black, or else 0. Editors reorder palettes."""
    stored, used = picture.stored, np.unique(_some_values(picture.source)).tolist()
    assert stored and stored.palette is not None
    if set(used) & set(stored.transparent):
        return list(stored.transparent)
    black = np.flatnonzero(~stored.palette.any(1)).tolist()
    return black if 0 not in black and set(used) & set(black) else [0]


def _some_values(source: Source) -> np.ndarray:
    """The values (c, n) in a few large boxes; of a small image, all of its first frame."""
    frame = (1, *source.shape[1:])
    if math.prod(frame) * source.voxel_bytes <= 2**26:
        return read_diagonal(source, frame, [0])
    return read_diagonal(source, regions.grow((1,) * 4, frame, PROBE_VOXELS), range(5))


def _float_floor(values: np.ndarray, name: str) -> float:
    """Half of 1 or of 255 for a mask that interpolation has softened, and otherwise 0."""
    positive = values[values > 0]
    top = positive.max(initial=0)
    if not (0.5 < top < 1.25 or 254 < top < 256):
        return 0.0
    full = 255 if top > 2 else 1
    solid = np.count_nonzero(positive > 0.9 * full)
    vague = solid < (np.count_nonzero(positive > 0.1 * full) - solid) / 2
    if full == 255 and (vague or (positive == positive.round()).all()):
        return 0.0  # Labels, or an image whose background has been removed.
    if vague:
        raise InputError(
            f"{name} holds mostly fractions between 0 and 1, so it is unclear what is inside. "
            "Threshold it, and save it as 0 and 1."
        )
    return float(np.nextafter(np.float32(full / 2), np.float32(0)))
