"""The inner loops of stereo, on the flat layers of a `Canvas`, where NaN marks what is not seen.

Every sum has a fixed order and a fixed reach, so a pixel's result does not depend on its block.
"""

from typing import Any

import numpy as np

from volseg.jit import (
    LANES,
    differing_bits,
    falloff,
    helper,
    if_greater,
    kernel,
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
    return maximum(a - b, b - a)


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
    """Of each 3 × 3 window."""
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
def _match(own: Any, other: Any, at: int, there: int, terms: Any) -> Any:
    colour = splat(0)
    for channel in range(3, len(own)):
        colour = colour + _gap(load(own, (channel, at)), load(other, (channel, there)))
    cost = minimum(terms[3][1], colour * terms[3][0])
    for axis in range(2):
        gap = _gap(load(own, (axis, at)), load(other, (axis, there)))
        cost = cost + minimum(gap * terms[axis][0], terms[axis][1])
    bits = differing_bits(load(own, (2, at)), load(other, (2, there)))
    return unless_nan(cost + minimum(bits * terms[2][0], terms[2][1]), terms[4][1])


@helper
def _weight(guide: Any, jumps: Any, at: int, axis: int, stride: int, step: int, rule: Any) -> Any:
    """Of the link from `at` to `step` pixels further on. It is 0 across what is not seen."""
    path = splat(0)
    for tap in range(1, step + 1):
        path = path + load(jumps, (axis, at + tap * stride))
    return falloff(path * rule[1] + _distance(guide, at, at + step * stride) * rule[2]) * rule[0]


@helper
def _choose(column: Any, count: int, best: Any, result: Any, at: int) -> None:
    """The best layer, refined by the V through its neighbours, and its lead over distant ones."""
    place, before, after, last = splat(0), best, best, splat(WORST)
    for layer in range(count - 1, -1, -1):
        cost = load(column, (layer + 1, 0))
        place = if_greater(cost, best, place, layer)
        before = if_greater(cost, best, before, load(column, (layer, 0)))
        after = if_greater(cost, best, after, last)
        last = cost
    rival = splat(WORST)
    for layer in range(count):
        cost = if_greater(_gap(place, splat(layer)), 1.5, load(column, (layer + 1, 0)), WORST)
        rival = minimum(rival, cost)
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
    rules: Any,
    rings: Any,
    column: Any,
    result: Any,
) -> None:
    """Build the layers of a tile row by row, pass them through the stages, and pick the best.

    A layer's cost is that of matching `own` with `other` at its shift. With no `other`, `own` holds
    a layer's number and a weight, and the cost is the weighted distance from that number.

    A row of `stages` holds: the axis and step of the two neighbours to mix in; the rows and columns
    to compute, from `origin`; by how many rows the stage trails the first; and the first and the
    number of the rows of `rings` that hold its latest results. The first stage builds the layers.
    """
    count, final = len(shifts), len(stages) - 1
    for tick in range(stages[0, 2], stages[final, 3] + stages[final, 6]):
        for stage in range(final + 1):
            axis, step, top, bottom, left, right, lag, first, held = stages[stage]
            y, rule = tick - lag, rules[stage]
            if not top <= y < bottom:
                continue
            target = first + y % held
            first, held = stages[stage - 1, 7], stages[stage - 1, 8]
            down, across, away = step * (1 - axis), step * axis, 1 if axis else stride
            here = first + y % held
            above, below = first + (y - down) % held, first + (y + down) % held
            for x in range(left & -16, right, LANES):
                at = origin + y * stride + x
                if stage == 0:
                    if len(other):
                        for layer in range(count):
                            cost = _match(own, other, at, at + shifts[layer], terms)
                            store(rings, (target, layer, x), cost)
                    else:
                        number = unless_nan(load(own, (0, at)), 0)
                        weight = unless_nan(load(own, (1, at)), 0)
                        for layer in range(count):
                            cost = minimum(_gap(number, splat(layer)), terms[0][1]) * weight
                            store(rings, (target, layer, x), cost)
                    continue
                behind = _weight(guide, jumps, at - step * away, axis, away, step, rule)
                ahead = _weight(guide, jumps, at, axis, away, step, rule)
                share = 1 / (1 + behind + ahead)
                behind, ahead, best = behind * share, ahead * share, splat(WORST)
                plain = rule[4] == 0 and stage < final
                for layer in range(count):
                    cost = load(rings, (above, layer, x - across)) * behind
                    cost = cost + load(rings, (below, layer, x + across)) * ahead
                    cost = cost + load(rings, (here, layer, x)) * share
                    if plain:
                        store(rings, (target, layer, x), cost)
                    else:
                        best = minimum(best, cost)
                        store(column, (layer + 1, 0), cost)
                if stage == final:
                    _choose(column, count, best, result, at)
                elif not plain:
                    slant, ceiling = splat(rule[3]), best + rule[4]
                    before, cost = splat(WORST), load(column, (1, 0))
                    for layer in range(count):
                        after = load(column, (layer + 2, 0))
                        least = minimum(minimum(cost, ceiling), minimum(before, after) + slant)
                        store(rings, (target, layer, x), least - best)
                        before, cost = cost, after


@kernel
def cross_check(
    left: Any, right: Any, lowest: int, tolerance: float, agreed: Any, seen: Any
) -> None:
    """Which left pixels the right view's layers (y, x) confirm, and which they reach at all."""
    rows, columns = left.shape
    for y in range(rows):
        for x in range(columns):
            if not np.isnan(left[y, x]):
                there = x - lowest - int(left[y, x] + 0.5)
                agreed[y, x] = 0 <= there < columns and abs(right[y, there] - left[y, x]) <= tolerance
            if not np.isnan(right[y, x]):
                # A slanted surface is wider in one view, so a match covers both nearest pixels.
                there = x + lowest + int(right[y, x])
                seen[y, max(there, 0) : max(there + 2, 0)] = True


@kernel
def fill(layers: Any, agreed: Any, reach: int, filled: Any) -> None:
    """Give each other pixel the lesser of the nearest agreed ones in its row: the background."""
    rows, columns = layers.shape
    for y in range(rows):
        last = -reach - 1
        for x in range(columns):
            last = x if agreed[y, x] else last
            filled[y, x] = layers[y, last] if x - last <= reach else np.inf
        last = columns + reach
        for x in range(columns - 1, -1, -1):
            last = x if agreed[y, x] else last
            found = min(filled[y, x], layers[y, last] if last - x <= reach else np.inf)
            filled[y, x] = found if found < np.inf else layers[y, x]
