"""The inner loops of stereo, on the flat layers of a `Canvas`, where NaN marks what is not seen.

Every sum has a fixed order and a fixed extent, so a pixel's result does not depend on its block.
"""

from typing import Any

import numpy as np

from volseg.core.frame import LANES
from volseg.core.jit import helper, kernel
from volseg.core.simd import (
    absolute,
    differing_bits,
    falloff,
    if_greater,
    load,
    maximum,
    minimum,
    splat,
    store,
    unless_nan,
)

WORST = 1e9  # above every cost


@helper
def _gap(a: Any, b: Any) -> Any:
    return absolute(a - b)


@helper
def _near(layers: Any, layer: int, at: int, shift: int) -> Any:
    """A neighbour, or the pixel itself where it has none."""
    return unless_nan(load(layers, (layer, at + shift)), load(layers, (layer, at)))


@helper
def _distance(layers: Any, at: int, other: int) -> Any:
    total = splat(0)
    for layer in range(len(layers)):
        total = total + _gap(load(layers, (layer, at)), load(layers, (layer, other)))
    return total * (1 / len(layers))


@helper
def _sorted(a: Any, b: Any, c: Any) -> Any:
    low, high = minimum(a, b), maximum(a, b)
    return minimum(low, c), maximum(low, minimum(high, c)), maximum(high, c)


@helper
def _sorted_row(layers: Any, layer: int, at: int, shift: int) -> Any:
    before, after = _near(layers, layer, at, shift - 1), _near(layers, layer, at, shift + 1)
    return _sorted(before, _near(layers, layer, at, shift), after)


@kernel
def median(layers: Any, stride: int, starts: Any, result: Any) -> None:
    """The median of each 3 × 3 window."""
    for layer in range(len(layers)):
        for at in starts:
            above, below = (
                _sorted_row(layers, layer, at, -stride),
                _sorted_row(layers, layer, at, stride),
            )
            level = _sorted_row(layers, layer, at, np.intp(0))
            low = maximum(maximum(above[0], level[0]), below[0])
            high = minimum(minimum(above[2], level[2]), below[2])
            middle = _sorted(low, _sorted(above[1], level[1], below[1])[1], high)[1]
            store(result, (layer, at), middle + 0 * load(layers, (layer, at)))


@kernel
def link(guide: Any, stride: int, starts: Any, jumps: Any) -> None:
    """How much the guide changes from the pixel above, and from the one to the left."""
    for at in starts:
        store(jumps, (0, at), _distance(guide, at, at - stride))
        store(jumps, (1, at), _distance(guide, at, at - 1))


@kernel
def describe(grey: Any, stride: int, starts: Any, features: Any) -> None:
    """From the first row of `grey`: slopes along x and y, and the 5 × 5 census as a whole number.

    The census is of a blur along x, which goes to the second row.
    """
    for at in starts:
        before, after = _near(grey, 0, at, -1), _near(grey, 0, at, 1)
        store(grey, (1, at), (before + after) * 0.25 + load(grey, (0, at)) * 0.5)
        store(features, (0, at), after - before)
        store(features, (1, at), _near(grey, 0, at, stride) - _near(grey, 0, at, -stride))
    for at in starts:
        code, centre = splat(0), load(grey, (1, at))
        for row in range(-2, 3):
            for column in range(-2, 3):
                if row or column:
                    other = load(grey, (1, at + row * stride + column))
                    code = code * 2 + if_greater(other, centre, 1, 0)
        store(features, (2, at), code)


@helper
def _match(mine: Any, own: Any, other: Any, at: int, there: int, terms: Any) -> Any:
    """`mine` holds our first four features, which are the same for every layer."""
    colour = _gap(mine[3], load(other, (3, there)))
    if len(own) == 6:  # Three colours are common enough to spare them the loop.
        colour = colour + _gap(load(own, (4, at)), load(other, (4, there)))
        colour = colour + _gap(load(own, (5, at)), load(other, (5, there)))
    else:
        for channel in range(4, len(own)):
            colour = colour + _gap(load(own, (channel, at)), load(other, (channel, there)))
    cost = minimum(terms[3][1], colour * terms[3][0])
    cost = cost + minimum(_gap(mine[0], load(other, (0, there))) * terms[0][0], terms[0][1])
    cost = cost + minimum(_gap(mine[1], load(other, (1, there))) * terms[1][0], terms[1][1])
    bits = differing_bits(mine[2], load(other, (2, there)))
    return unless_nan(cost + minimum(bits * terms[2][0], terms[2][1]), terms[4][1])


@helper
def _weight(
    guide: Any, jumps: Any, at: int, axis: int, stride: int, step: int, settings: Any
) -> Any:
    """The weight of the link from `at` to `step` pixels on. It is 0 across what is not seen."""
    path = splat(0)
    for tap in range(1, step + 1):
        path = path + load(jumps, (axis, at + tap * stride))
    return (
        falloff(path * settings[1] + _distance(guide, at, at + step * stride) * settings[2])
        * settings[0]
    )


@helper
def _choose(column: Any, count: int, best: Any, result: Any, at: int) -> None:
    """The best layer, with a fraction from an equiangular line fit, and its lead."""
    place, before, after, rival = splat(0), best, best, splat(WORST)
    number, last, cost = splat(count - 1), splat(WORST), load(column, (count, 0))
    for layer in range(count - 1, -1, -1):
        following = load(column, (layer, 0))
        place = if_greater(cost, best, place, number)
        before = if_greater(cost, best, before, following)
        after = if_greater(cost, best, after, last)
        number, last, cost = number - 1, cost, following
    gap = place
    for layer in range(count):
        rival = minimum(rival, if_greater(gap * gap, 2, load(column, (layer + 1, 0)), WORST))
        gap = gap - 1
    steeper = maximum(before, after)
    offset = if_greater(WORST, steeper, unless_nan((before - after) / (steeper - best), 0), 0)
    store(result, (0, at), place + offset * 0.5)
    store(result, (1, at), rival - best)


@kernel
def best_layers(
    own: Any,
    other: Any,
    terms: Any,
    shifts: Any,
    guide: Any,
    jumps: Any,
    stride: int,
    origin: int,
    stages: Any,
    table: Any,
    rings: Any,
    column: Any,
    result: Any,
) -> None:
    """Build the layers of a strip row by row, pass them through the stages, and pick the best.

    A layer's cost is that of matching `own` with `other` at its shift. With no `other`, `own` holds
    a layer's number and a weight, and the cost is the weighted distance from that number.

    A row of `stages` holds: the axis and step of the two neighbours to mix in; the rows and columns
    to compute, from `origin`; by how many rows the stage trails the first; and the first and the
    number of the rows of `rings` that hold its latest results. The first stage builds the layers.
    """
    count, final = len(shifts), len(stages) - 1
    width = rings.shape[1] // count
    for tick in range(stages[0, 2], stages[final, 3] + stages[final, 6]):
        for stage in range(final + 1):
            axis, step, top, bottom, left, right, lag, first, held = stages[stage]
            y, settings = tick - lag, table[stage]
            if not top <= y < bottom:
                continue
            target = first + y % held
            first, held = stages[stage - 1, 7], stages[stage - 1, 8]
            down, across, away = step * (1 - axis), step * axis, 1 if axis else stride
            here = first + y % held
            above, below = first + (y - down) % held, first + (y + down) % held
            # Mixing along x needs each layer's row in one piece. Mixing along y reads old rows,
            # which come from memory faster if the layers of one set of lanes lie together.
            onward = stages[min(stage + 1, final), 0]
            read, written = width if axis else LANES, width if onward else LANES
            for x in range(left & -LANES, right, LANES):
                at = origin + y * stride + x
                source, sink = x if axis else x * count, x if onward else x * count
                if stage == 0:
                    if len(other):
                        slopes = load(own, (0, at)), load(own, (1, at))
                        mine = slopes[0], slopes[1], load(own, (2, at)), load(own, (3, at))
                        for layer in range(count):
                            cost = _match(mine, own, other, at, at + shifts[layer], terms)
                            store(rings, (target, sink + layer * written), cost)
                    else:
                        number = unless_nan(load(own, (0, at)), 0)
                        weight = unless_nan(load(own, (1, at)), 0)
                        for layer in range(count):
                            cost = minimum(_gap(number, splat(layer)), terms[0][1]) * weight
                            store(rings, (target, sink + layer * written), cost)
                    continue
                behind = _weight(guide, jumps, at - step * away, axis, away, step, settings)
                ahead = _weight(guide, jumps, at, axis, away, step, settings)
                share = 1 / (1 + behind + ahead)
                behind, ahead = behind * share, ahead * share
                best, plain = splat(WORST), settings[3] == 0 and stage < final
                slant, penalty = int(settings[4]), (behind + ahead) * settings[5]
                for layer in range(count):
                    place = source + layer * read
                    cost = load(rings, (above, place - across)) * behind
                    cost = cost + load(rings, (below, place + across)) * ahead
                    if slant and slant <= layer < count - slant:
                        for shift in (slant * read, -slant * read):
                            slanted = load(rings, (above, place - across - shift)) * behind
                            slanted = slanted + load(rings, (below, place + across + shift)) * ahead
                            cost = minimum(cost, slanted + penalty)
                    cost = cost + load(rings, (here, place)) * share
                    if plain:
                        store(rings, (target, sink + layer * written), cost)
                    else:
                        best = minimum(best, cost)
                        store(column, (layer + 1, 0), cost)
                if stage == final:
                    _choose(column, count, best, result, at)
                elif not plain:
                    cap = splat(settings[3])
                    for layer in range(count):
                        cost = minimum(load(column, (layer + 1, 0)) - best, cap)
                        store(rings, (target, sink + layer * written), cost)


@kernel
def straighten(
    maps: Any,
    guide: Any,
    jumps: Any,
    axis: int,
    away: int,
    step: int,
    settings: Any,
    starts: Any,
    result: Any,
) -> None:
    """Move each value of the first map towards the line through two neighbours, if that is near.

    The second map says how firmly a value holds its place.
    """
    for at in starts:
        behind = _weight(guide, jumps, at - step * away, axis, away, step, settings)
        weight = minimum(behind, _weight(guide, jumps, at, axis, away, step, settings))
        own, pair = load(maps, (0, at)), load(maps, (0, at - step * away))
        bend = unless_nan((pair + load(maps, (0, at + step * away))) * 0.5 - own, 0)
        weight = weight * falloff(bend * bend * (1 / (settings[3] * settings[3])))
        store(result, (at,), own + bend * weight / (weight + load(maps, (1, at))))
