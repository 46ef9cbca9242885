"""Geodesic distances on a grid of cells. Each lane is a map of its own."""

import math
from typing import Any

import numpy as np

from volseg.core.jit import kernel
from volseg.core.simd import absolute, load, minimum, store


@kernel
def link_jumps(colours: Any, offsets: Any, jumps: Any) -> None:
    """The change of colour (cells, links) to each earlier neighbour; NaN if either is outside."""
    for cell in range(len(colours)):
        for link in range(len(offsets)):
            total = np.float32(np.nan)
            if cell >= offsets[link]:
                total = np.float32(0)
                for channel in range(colours.shape[1]):
                    total += (colours[cell, channel] - colours[cell - offsets[link], channel]) ** 2
            jumps[cell, link] = math.sqrt(total)


@kernel
def relax(
    distances: Any, shares: Any, jumps: Any, offsets: Any, lengths: Any, costs: Any, passes: int
) -> None:
    """Shorten `distances` (cells, lanes) by scans, forwards and backwards in turn."""
    count = len(distances)
    for turn in range(passes):
        backwards = turn % 2
        for place in range(count):
            cell = count - 1 - place if backwards else place
            best, own = load(distances, (cell, 0)), load(shares, (cell, 0))
            for link in range(len(offsets)):
                other = cell + offsets[link] if backwards else cell - offsets[link]
                if not 0 <= other < count:
                    continue
                jump = jumps[max(cell, other), link]
                if jump >= 0:
                    theirs = load(shares, (other, 0))
                    foreign = 1 - (own + theirs) * 0.5
                    foreign = foreign * foreign
                    cost = foreign * foreign * (lengths[link] * costs[1])
                    cost = cost + absolute(own - theirs) * costs[2]
                    cost = cost + (lengths[link] * costs[0] + jump * costs[3])
                    best = minimum(load(distances, (other, 0)) + cost, best)
            store(distances, (cell, 0), best)


@kernel
def stretch(lines: Any, before: Any, after: Any, weights: Any, target: Any) -> None:
    """Linear interpolation along the middle of three axes."""
    for outer in range(len(lines)):
        for at in range(len(weights)):
            one, other, weight = lines[outer, before[at]], lines[outer, after[at]], weights[at]
            for inner in range(len(one)):
                target[outer, at, inner] = one[inner] + (other[inner] - one[inner]) * weight
