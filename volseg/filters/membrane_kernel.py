"""A three-term recurrence in the grid's Laplacian, on the flat layers of a `Frame`.

The four layers are the last two values, in turn, then the input, then each free voxel's total of
link weights, which is -1 for a voxel that keeps its value.
"""

from typing import Any

from volseg.core.frame import LANES
from volseg.core.jit import helper, kernel
from volseg.core.simd import if_greater, load, store

INPUT, TOTALS = 2, 3


@helper
def _neighbours(values: Any, layer: int, at: int, offsets: Any, weights: Any) -> Any:
    z, y, x = offsets
    return (
        (load(values, (layer, at - z)) + load(values, (layer, at + z))) * weights[0]
        + (load(values, (layer, at - y)) + load(values, (layer, at + y))) * weights[1]
        + (load(values, (layer, at - x)) + load(values, (layer, at + x))) * weights[2]
    )


@kernel
def link_totals(values: Any, offsets: Any, weights: Any, start: int, stop: int) -> None:
    """From 1 at the inside voxels in the first layer, and at the free ones in the second."""
    apart = offsets[0], offsets[1], offsets[2]
    for at in range(start, stop, LANES):
        total = _neighbours(values, 0, at, apart, weights)
        store(values, (TOTALS, at), if_greater(load(values, (1, at)), 0, total, -1))


@kernel
def iterate(
    values: Any,
    offsets: Any,
    weights: Any,
    steps: Any,
    start: int,
    stop: int,
    stretch: int,
    together: int,
) -> None:
    """`stretch` is a multiple of the lanes, and no offset is longer."""
    apart, links = (offsets[0], offsets[1], offsets[2]), (weights[0], weights[1], weights[2])
    for first in range(0, len(steps), together):
        for front in range(start, stop + (together - 1) * stretch, stretch):
            for step in range(first, min(first + together, len(steps))):
                begin, last = front - (step - first) * stretch, step % 2
                older, newer, given, bent = (
                    steps[step, 0],
                    steps[step, 1],
                    steps[step, 2],
                    steps[step, 3],
                )
                for at in range(max(begin, start), min(begin + stretch, stop), LANES):
                    here, total = load(values, (last, at)), load(values, (TOTALS, at))
                    laplacian = here * total - _neighbours(values, last, at, apart, links)
                    value = load(values, (1 - last, at)) * older + here * newer
                    value = value + (load(values, (INPUT, at)) * given + laplacian * bent)
                    store(values, (1 - last, at), if_greater(total, -1, value, here))
