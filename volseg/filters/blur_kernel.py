"""A separable 3-tap filter that makes one pass over memory, row by row.

NaN marks a voxel that does not count. Such a neighbour is replaced by the voxel itself.
"""

from typing import Any

import numpy as np

from volseg.core.frame import LANES
from volseg.core.jit import helper, kernel
from volseg.core.simd import load, store, unless_nan


@helper
def _blend(before: Any, here: Any, after: Any, tap: Any) -> Any:
    sides = unless_nan(before, here) + unless_nan(after, here)
    return here * (np.float32(1) - (tap + tap)) + sides * tap


@helper
def blur_zy(
    ring: Any, planes: Any, layers: int, y: int, first: int, taps: Any, rows: Any, row: Any
) -> None:
    """Filter row y along z and y into `row`. Rows must come in order, from ``first - 2``.

    `ring` (slots, layers, Y, X) has the plane and its two neighbours in the slots `planes`. `rows`
    (3, layers, X) keeps the last three rows filtered along z. `row` has a margin of NaN lanes.
    """
    height, width = ring.shape[2:]
    before, here, after = planes
    ahead = min(max(y + 1, 0), height - 1)
    above, middle, below = (y + 2) % 3, (y + 3) % 3, (y + 4) % 3
    for layer in range(layers):
        for x in range(0, width, LANES):
            value = _blend(
                load(ring, (before, layer, ahead, x)),
                load(ring, (here, layer, ahead, x)),
                load(ring, (after, layer, ahead, x)),
                taps[0],
            )
            store(rows, (below, layer, x), value)
            if y >= first:
                value = _blend(
                    load(rows, (above, layer, x)), load(rows, (middle, layer, x)), value, taps[1]
                )
                store(row, (layer, x + LANES), value)


@helper
def blur_x(row: Any, layer: int, x: int, tap: Any) -> Any:
    """The lanes at x of a row from `blur_zy`, filtered along x."""
    at = x + LANES
    return _blend(
        load(row, (layer, at - 1)), load(row, (layer, at)), load(row, (layer, at + 1)), tap
    )


@helper
def ring_slots(z: int, depth: int, tap: Any, size: int, base: int) -> Any:
    """Where a ring buffer holds plane z and its neighbours."""
    step = 1 if tap != 0 else 0
    before, after = max(z - step, 0), min(z + step, depth - 1)
    return base + before % size, base + z % size, base + after % size


@kernel
def blur(source: Any, taps: Any, rows: Any, row: Any, target: Any) -> None:
    """One 3-tap filter of planes (z, layers, Y, X), with the workspace of `blur_zy`."""
    depth, layers, height, width = source.shape
    for z in range(depth):
        planes = ring_slots(z, depth, taps[0], depth, 0)
        for y in range(-2, height):
            blur_zy(source, planes, layers, y, 0, (taps[0], taps[1]), rows, row)
            for layer in range(layers if y >= 0 else 0):
                for x in range(0, width, LANES):
                    store(target, (z, layer, y, x), blur_x(row, layer, x, taps[2]))
