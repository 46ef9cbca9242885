"""Arithmetic on boxes of voxels.

A region is a tuple of slices with explicit starts and stops. In the engine its axes are always
(t, z, y, x), and an image that lacks one has length 1 there.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

Region = tuple[slice, ...]
Shape = tuple[int, ...]


def whole(shape: Sequence[int]) -> Region:
    return tuple(slice(0, length) for length in shape)


def extent(region: Region) -> Shape:
    return tuple(part.stop - part.start for part in region)


def corner(region: Region) -> Shape:
    return tuple(part.start for part in region)


def size(region: Region) -> int:
    return math.prod(extent(region))


def cells(region: Region, shape: Sequence[int], anchor: Sequence[int] = ()) -> Iterator[Region]:
    """The parts of a region in each cell of a grid that has a corner at `anchor`, in C order."""
    axes = []
    for part, step, start in zip(region, shape, anchor or (0,) * len(region), strict=True):
        first = part.start - (part.start - start) % step
        edges = range(first, part.stop, step)
        axes.append([slice(max(at, part.start), min(at + step, part.stop)) for at in edges])
    return itertools.product(*axes)


def counts(shape: Sequence[int], cell: Sequence[int]) -> Shape:
    """How many cells cover each axis."""
    return tuple(-(-length // step) for length, step in zip(shape, cell, strict=True))


def covering(region: Region, cell: Sequence[int]) -> Region:
    """The indices of the cells that a region touches."""
    return tuple(slice(r.start // n, -(-r.stop // n)) for r, n in zip(region, cell, strict=True))


def clip(cell: Sequence[int], shape: Sequence[int]) -> Shape:
    return tuple(map(min, cell, shape, strict=True))


def widen(region: Region, halo: Sequence[int], shape: Sequence[int]) -> Region:
    return tuple(
        slice(max(part.start - margin, 0), min(part.stop + margin, length))
        for part, margin, length in zip(region, halo, shape, strict=True)
    )


def shift(region: Region, offset: Sequence[int]) -> Region:
    return tuple(slice(r.start + by, r.stop + by) for r, by in zip(region, offset, strict=True))


def within(region: Region, outer: Region) -> Region:
    """A region's place in an array that holds `outer`."""
    return shift(region, [-part.start for part in outer])


def hull(regions: Sequence[Region]) -> Region:
    return tuple(
        slice(min(part.start for part in axis), max(part.stop for part in axis))
        for axis in zip(*regions, strict=True)
    )


def grow(
    start: Sequence[int], shape: Sequence[int], voxels: float, weights: Sequence[float] = ()
) -> Shape:
    """Double the axes of `start`, shortest first, up to `voxels` or until they cover `shape`.

    An axis's length counts times its weight, so a light axis ends up long. Later axes win ties,
    and an axis of weight 0 keeps its length.
    """
    cell = list(start)
    weights = weights or (1,) * len(cell)
    while True:
        short = [axis for axis, n in enumerate(shape) if cell[axis] < n and weights[axis]]
        if not short:
            return tuple(cell)
        axis = min(reversed(short), key=lambda axis: cell[axis] * weights[axis])
        cell[axis] *= 2
        if math.prod(clip(cell, shape)) > voxels:
            cell[axis] //= 2
            return tuple(cell)


def fill(start: Sequence[int], shape: Sequence[int], voxels: float) -> Shape:
    """Multiply the axes of `start` up to `voxels`, each only once those after it cover `shape`."""
    cell = list(start)
    for axis in reversed(range(len(cell))):
        enough = -(-shape[axis] // cell[axis])
        others = math.prod(clip(cell, shape))
        cell[axis] *= max(min(int(voxels // others), enough), 1)
        if cell[axis] < shape[axis]:
            break
    return tuple(cell)
