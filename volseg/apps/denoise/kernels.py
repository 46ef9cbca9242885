"""The inner loops of denoising, on flat pieces that are padded with their whole halo.

NaN marks a voxel that does not count. `start` and `stop` bound the wanted voxels, and whatever is
computed for the padding between them is never read. Every sum has a fixed order.
"""

from typing import Any

import numpy as np

from volseg.core.frame import LANES
from volseg.core.jit import helper, kernel
from volseg.core.simd import falloff, load, maximum, splat, store, unless_nan

STRETCH = 7 * LANES  # windows whose spectra are held at once, in the nearest caches
TINY = 1e-12  # keeps a gain from being 0 / 0


@helper
def _line(spare: Any, row: int, at: int, stride: int, radius: int) -> Any:
    """The sum along one axis, over a radius of at most 2."""
    total = load(spare, (row, at))
    if radius > 0:
        total = total + (load(spare, (row, at - stride)) + load(spare, (row, at + stride)))
    if radius > 1:
        total = total + (load(spare, (row, at - 2 * stride)) + load(spare, (row, at + 2 * stride)))
    return total


@helper
def _box(spare: Any, row: int, strides: Any, radii: Any, axes: int, start: int, stop: int) -> int:
    """Sum one of two rows along the last axes, from x back. Returns the row that holds the sums."""
    margin = strides[0] * radii[0] + strides[1] * radii[1] + radii[2]
    for axis in range(2, 2 - axes, -1):
        stride, radius = strides[axis], radii[axis]
        if radius:
            margin -= stride * radius
            for at in range((start - margin) & -LANES, stop + margin, LANES):
                store(spare, (1 - row, at), _line(spare, row, at, stride, radius))
            row = 1 - row
    return row


@kernel
def patch_sums(
    values: Any,
    guide: Any,
    strides: Any,
    patch: Any,
    spread: Any,
    shifts: Any,
    noise_distance: Any,
    sharpness: Any,
    start: int,
    stop: int,
    spare: Any,
    sums: Any,
) -> None:
    """Add to `sums` the values at ± each shift, weighted by how alike the guide's patches are."""
    inner = margin = 0
    for axis in range(3):
        inner += strides[axis] * spread[axis]
        margin += strides[axis] * (spread[axis] + patch[axis])
    last = 0 if patch[0] else 1  # The sum along this axis shares a loop with the weights.
    stride, radius = strides[last], patch[last]
    for shift in shifts:
        low = start - shift
        for at in range((low - margin) & -LANES, stop + margin, LANES):
            distance = splat(0)
            for channel in range(len(guide)):
                gap = load(guide, (channel, at)) - load(guide, (channel, at + shift))
                distance = distance + gap * gap
            store(spare, (0, at), unless_nan(distance - noise_distance, 0))
        row = _box(spare, np.intp(0), strides, patch, 2 - last, low - inner, stop + inner)
        for at in range((low - inner) & -LANES, stop + inner, LANES):
            distance = _line(spare, row, at, stride, radius)
            store(spare, (1 - row, at), falloff(maximum(distance * sharpness, 0)))
        row = _box(spare, 1 - row, strides, spread, np.intp(3), low, stop)
        for at in range(start & -LANES, stop, LANES):
            ahead, behind = load(spare, (row, at)), load(spare, (row, at - shift))
            for layer in range(len(values)):
                pair = ahead * load(values, (layer, at + shift))
                pair = pair + behind * load(values, (layer, at - shift))
                store(sums, (layer, at), load(sums, (layer, at)) + pair)


@helper
def _coefficient(basis: Any, wave: int, lines: Any, row: int, place: int) -> Any:
    """One coefficient of the windows along x that start at some lanes of a row."""
    total = load(lines, (row, place)) * basis[wave][0]
    for tap in range(1, len(basis)):
        total = total + load(lines, (row, place + tap)) * basis[wave][tap]
    return total


@kernel
def wiener_sums(
    images: Any,
    offsets: Any,
    across: Any,
    along: Any,
    noise: Any,
    pilot_weight: Any,
    noisy_weight: Any,
    start: int,
    stop: int,
    work: Any,
    sums: Any,
) -> None:
    """Add to `sums` the Wiener estimate of every window that holds no NaN, and their weights.

    `images` holds the noisy values and the pilot. A window's rows lie at `offsets`; `across` is
    the basis over those rows, and `along` the basis within one, as tuples so that loops unroll.
    """
    rows, edge = len(offsets), len(along)
    size = rows * edge
    lines, kept, spectrum = work
    for base in range((start - offsets[-1]) & -LANES, stop, STRETCH):
        # Place 0 of the buffers is one set of lanes before `base`, for the windows that reach it.
        end = min(STRETCH, stop - base) + LANES
        for place in range(0, end + LANES, LANES):
            for wave in range(rows):
                noisy, pilot = splat(0), splat(0)
                for row in range(rows):
                    at = base - LANES + place + offsets[row]
                    noisy = noisy + load(images, (0, at)) * across[wave, row]
                    pilot = pilot + load(images, (1, at)) * across[wave, row]
                store(lines, (wave, place), noisy)
                store(lines, (rows + wave, place), pilot)
        for place in range(0, end, LANES):
            passed = splat(0)
            for row in range(rows):
                for wave in range(edge):
                    noisy = _coefficient(along, wave, lines, row, place)
                    pilot = _coefficient(along, wave, lines, rows + row, place)
                    square = noisy * noisy
                    power = pilot * pilot * pilot_weight + square * square * noisy_weight + TINY
                    gain = power / (power + noise[row * edge + wave])
                    passed = passed + gain * gain
                    store(spectrum, (wave, 0), noisy * gain)
                for tap in range(edge):
                    total = load(spectrum, (0, 0)) * along[0][tap]
                    for wave in range(1, edge):
                        total = total + load(spectrum, (wave, 0)) * along[wave][tap]
                    store(kept, (row * edge + tap, place), unless_nan(total, 0))
            # A window that lets little noise through counts for more.
            store(kept, (size, place), unless_nan(1 / passed, 0))
        for place in range(LANES, end, LANES):
            count = splat(0)
            for tap in range(edge):
                count = count + load(kept, (size, place - tap))
            for row in range(rows):
                total = splat(0)
                for tap in range(edge):
                    weight = load(kept, (size, place - tap))
                    total = total + load(kept, (row * edge + tap, place - tap)) * weight
                store(spectrum, (row, 0), total)
            for row in range(rows - 1, -1, -1):  # Earlier windows first, however narrow the piece.
                total, at = splat(0), base - LANES + place + offsets[row]
                for wave in range(rows):
                    total = total + load(spectrum, (wave, 0)) * across[wave, row]
                store(sums, (0, at), load(sums, (0, at)) + total)
                store(sums, (1, at), load(sums, (1, at)) + count)
