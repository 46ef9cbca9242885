"""The scale space of a block, its features, and the network that reads them.

Levels are (level, channel, z, y, x), with `MARGIN` of NaN before each row and more after it. NaN
also marks what is outside the mask, and a missing neighbour counts as equal to the centre.
"""

from typing import Any

import numpy as np

from volseg.core.frame import LANES
from volseg.core.jit import helper, kernel
from volseg.core.simd import load, maximum, root, splat, store, unless_nan

MARGIN = 16  # the longest step to a neighbour


@helper
def _near(layer: Any, z: int, y: int, x: int, centre: Any) -> Any:
    if 0 <= z < layer.shape[0] and 0 <= y < layer.shape[1]:
        return unless_nan(load(layer, (z, y, x)), centre)
    return centre


@helper
def _blurred(layer: Any, z: int, y: int, x: int, dz: int, dy: int, dx: int, weight: Any) -> Any:
    centre = load(layer, (z, y, x))
    before = _near(layer, z - dz, y - dy, x - dx, centre)
    after = _near(layer, z + dz, y + dy, x + dx, centre)
    return centre + ((before - centre) + (after - centre)) * weight


@kernel
def blur(source: Any, steps: Any, weights: Any, box: Any, target: Any) -> None:
    """Three taps along each axis, for the planes and rows in `box` (2, 2) of a layer (z, y, x)."""
    _, height, padded = source.shape
    plane, row = np.empty((1, height, padded), np.float32), np.empty((1, 1, padded), np.float32)
    stop = padded - MARGIN - LANES
    row[:] = np.nan
    for z in range(box[0, 0], box[0, 1]):
        for y in range(max(box[1, 0] - steps[1], 0), min(box[1, 1] + steps[1], height)):
            for x in range(MARGIN, stop, LANES):
                store(plane, (0, y, x), _blurred(source, z, y, x, steps[0], 0, 0, weights[0]))
        for y in range(box[1, 0], box[1, 1]):
            for x in range(MARGIN, stop, LANES):
                store(row, (0, 0, x), _blurred(plane, 0, y, x, 0, steps[1], 0, weights[1]))
            for x in (0, stop, padded - LANES):
                store(target, (z, y, x), splat(np.nan))
            for x in range(MARGIN, stop, LANES):
                store(target, (z, y, x), _blurred(row, 0, 0, x, 0, 0, steps[2], weights[2]))


@kernel
def roughness(levels: Any, box: Any) -> None:
    """Into level 1's last channel: how much the first blur changed the others."""
    last = levels.shape[1] - 1
    for z in range(box[0, 0], box[0, 1]):
        for y in range(box[1, 0], box[1, 1]):
            for x in range(0, levels.shape[4], LANES):
                total = splat(0)
                for channel in range(last):
                    gap = load(levels, (0, channel, z, y, x)) - load(levels, (1, channel, z, y, x))
                    total = total + gap * gap
                store(levels, (1, last, z, y, x), root(total))


@helper
def _slope_and_bend(layer: Any, z: int, y: int, x: int, step: Any, centre: Any) -> Any:
    dz, dy, dx = step
    before = _near(layer, z - dz, y - dy, x - dx, centre) - centre
    after = _near(layer, z + dz, y + dy, x + dx, centre) - centre
    return after - before, after + before


@helper
def _twist(layer: Any, z: int, y: int, x: int, one: Any, other: Any, centre: Any) -> Any:
    return (
        _slope_and_bend(layer, z, y, x, one, centre)[1]
        - _slope_and_bend(layer, z, y, x, other, centre)[1]
    ) * 0.25


@helper
def _features(levels: Any, steps: Any, gains: Any, z: int, y: int, x: int, found: Any) -> None:
    """Fill `found` (features, lanes) for the voxels from x on. Its length sets how many
    of the channels get slopes and curvatures.
    """
    count, channels, at = levels.shape[0], levels.shape[1] - 1, 0
    for level in range(count):
        for channel in range(channels):
            store(found, (at, 0), load(levels, (level, channel, z, y, x)))
            at += 1
    for level in range(2, count):
        store(found, (at, 0), root(load(levels, (level, channels, z, y, x))))
        at += 1
    shaped = (len(found) - at) // (4 * (count - 1))
    for level in range(1, count):
        dz, dy, dx = steps[level - 1, 0], steps[level - 1, 1], steps[level - 1, 2]
        gz, gy, gx = gains[level - 1, 0], gains[level - 1, 1], gains[level - 1, 2]
        for channel in range(shaped):
            layer = levels[level, channel]
            centre = load(layer, (z, y, x))
            sy, yy = _slope_and_bend(layer, z, y, x, (0, dy, 0), centre)
            sx, xx = _slope_and_bend(layer, z, y, x, (0, 0, dx), centre)
            yx = _twist(layer, z, y, x, (0, dy, dx), (0, dy, -dx), centre) * (gy * gx)
            sz = zz = zy = zx = splat(0)
            if dz:
                sz, zz = _slope_and_bend(layer, z, y, x, (dz, 0, 0), centre)
                zy = _twist(layer, z, y, x, (dz, dy, 0), (dz, -dy, 0), centre) * (gz * gy)
                zx = _twist(layer, z, y, x, (dz, 0, dx), (dz, 0, -dx), centre) * (gz * gx)
            sz, sy, sx = sz * gz, sy * gy, sx * gx
            zz, yy, xx = zz * (gz * gz), yy * (gy * gy), xx * (gx * gx)
            trace = zz + yy + xx
            mean = trace * (1 / 3)
            zz, yy, xx = zz - mean, yy - mean, xx - mean
            spread = zz * zz + yy * yy + xx * xx + (zy * zy + zx * zx + yx * yx) * 2
            volume = zz * (yy * xx - yx * yx) - zy * (zy * xx - yx * zx) + zx * (zy * yx - yy * zx)
            store(found, (at, 0), root(sz * sz + sy * sy + sx * sx))
            store(found, (at + 1, 0), trace)
            store(found, (at + 2, 0), root(spread))
            store(found, (at + 3, 0), volume / (spread + 1e-12))  # tells a sheet from a line
            at += 4


@kernel
def gather(levels: Any, steps: Any, gains: Any, points: Any, features: Any) -> None:
    """The features (n, F) of points (n, 3)."""
    found = np.empty((features.shape[1], LANES), np.float32)
    plane, row, start = -1, -1, 0
    for index in range(len(points)):
        z, y, x = points[index, 0], points[index, 1], points[index, 2]
        if z != plane or y != row or not start <= x < start + LANES:
            plane, row, start = z, y, x - x % LANES
            _features(levels, steps, gains, z, y, start + MARGIN, found)
        for feature in range(len(found)):
            features[index, feature] = found[feature, x - start]


@kernel
def respond(
    levels: Any, steps: Any, gains: Any, corner: Any, first: Any, second: Any, scores: Any
) -> None:
    """The network's scores (K, z, y, x) from `corner` on. Each matrix ends in a row of biases."""
    count, units = len(first) - 1, first.shape[1]
    found, hidden = np.empty((count, LANES), np.float32), np.empty((units, LANES), np.float32)
    for z in range(scores.shape[1]):
        for y in range(scores.shape[2]):
            for x in range(0, scores.shape[3], LANES):
                across = corner[2] + x + MARGIN
                _features(levels, steps, gains, corner[0] + z, corner[1] + y, across, found)
                for unit in range(0, units, 4):  # Four sums at once hide an addition's latency.
                    a, b = splat(first[count, unit]), splat(first[count, unit + 1])
                    c, d = splat(first[count, unit + 2]), splat(first[count, unit + 3])
                    for feature in range(count):
                        value = load(found, (feature, 0))
                        a = a + value * first[feature, unit]
                        b = b + value * first[feature, unit + 1]
                        c = c + value * first[feature, unit + 2]
                        d = d + value * first[feature, unit + 3]
                    store(hidden, (unit, 0), maximum(a, 0))
                    store(hidden, (unit + 1, 0), maximum(b, 0))
                    store(hidden, (unit + 2, 0), maximum(c, 0))
                    store(hidden, (unit + 3, 0), maximum(d, 0))
                for label in range(len(scores)):
                    score = splat(second[units, label])
                    for unit in range(units):
                        score = score + load(hidden, (unit, 0)) * second[unit, label]
                    store(scores, (label, z, y, x), score)
