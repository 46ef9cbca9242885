"""A three-term recurrence in the grid's Laplacian, on the flat layers of a `Frame`.

The four layers are the last two values, in turn, then the input, then each free voxel's total of
link weights, which is -1 for a voxel that keeps its value.
"""

from typing import Any

import numpy as np

from volseg.core.jit import helper, kernel

INPUT, TOTALS = 2, 3


@kernel
def _neighbours(layer: Any, start: int, offsets: Any) -> Any:
    """Views that begin at the six neighbours of `start`, since LLVM vectorises loops from 0."""
    z, y, x = offsets[0], offsets[1], offsets[2]
    before = layer[start - z :], layer[start - y :], layer[start - x :]
    return before, (layer[start + z :], layer[start + y :], layer[start + x :])


@helper
def _weighted_sum(neighbours: Any, at: int, weights: Any) -> Any:
    before, after = neighbours
    return (
        (before[0][at] + after[0][at]) * weights[0]
        + (before[1][at] + after[1][at]) * weights[1]
        + (before[2][at] + after[2][at]) * weights[2]
    )


@kernel
def link_totals(values: Any, offsets: Any, weights: Any, start: int, stop: int) -> None:
    """From 1 at the inside voxels in the first layer, and at the free ones in the second."""
    inside, links = _neighbours(values[0], start, offsets), (weights[0], weights[1], weights[2])
    free, totals = values[1, start:stop], values[TOTALS, start:stop]
    for at in range(len(totals)):
        total = _weighted_sum(inside, at, links)
        totals[at] = total if free[at] > 0 else np.float32(-1)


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
    """Take the `steps`, `together` at a time, each a `stretch` behind. No offset is longer."""
    links = weights[0], weights[1], weights[2]
    for first in range(0, len(steps), together):
        for front in range(start, stop + (together - 1) * stretch, stretch):
            for step in range(first, min(first + together, len(steps))):
                place, turn = front - (step - first) * stretch, step % 2
                begin, end = max(place, start), min(place + stretch, stop)
                of_older, of_last, of_input, of_laplacian = steps[step]
                last, older = values[turn, begin:], values[1 - turn, begin:]
                given, totals = values[INPUT, begin:], values[TOTALS, begin:]
                near = _neighbours(values[turn], begin, offsets)
                for at in range(end - begin):
                    laplacian = last[at] * totals[at] - _weighted_sum(near, at, links)
                    value = older[at] * of_older + last[at] * of_last
                    value += given[at] * of_input + laplacian * of_laplacian
                    older[at] = value if totals[at] > -1 else last[at]
