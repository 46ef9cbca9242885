"""The default method's inner loops: blur, start and every posterior sweep, plane by plane.

Each stage keeps a ring of the three planes that the next stage reads, so a piece of any depth
needs a fixed, small workspace and no plane is computed twice. NaN marks a voxel that is outside
the mask, not finite or mere padding. A filter replaces such a neighbour by the voxel itself, which
makes the mask's edge and the image's edge one case.

Only classes 1 to K - 1 are stored: the posterior sums to one, and class 0's mean is the origin.
``classes`` and ``channels`` matter only for their length. Passing tuples compiles a version with
unrolled loops; passing arrays gives the one version that serves every count.
"""

from typing import Any, NamedTuple

import numpy as np

from volseg.core.frame import LANES
from volseg.core.jit import helper, kernel
from volseg.core.simd import if_greater, load, maximum, minimum, splat, store, unless_nan
from volseg.filters.blur_kernel import blur_x, blur_zy, ring_slots

# Rows of `Terms.taps`.
BLUR, START, WINDOW = 0, 1, 2


class Terms(NamedTuple):
    """A model in the kernel's units. S counts the start and then each sweep."""

    origin: np.ndarray  # (C,) subtracted from the values
    limits: np.ndarray  # (2, C) values are clamped to these after that
    whiten: np.ndarray  # (C, C) lower triangle
    offset: np.ndarray  # (C,) subtracted after whitening
    taps: np.ndarray  # (3, 3) each filter's side tap along z, y and x
    means: np.ndarray  # (K, C) times the feedback
    constant: np.ndarray  # (S, K)
    linear: np.ndarray  # (S, K, C)
    quadratic: np.ndarray  # (S, K, C, C) lower triangle
    coupling: np.ndarray  # (S,)
    curved: bool  # whether `quadratic` differs between classes
    own: np.float32  # the weight of a voxel's own posterior, as against the window's


class Rings(NamedTuple):
    """The workspace of one piece, whose rows are padded with NaN to whole lanes."""

    values: np.ndarray  # (3, C, Y, X)
    blurred: np.ndarray  # (sweeps + 3, C, Y, X)
    posterior: np.ndarray  # (3 * sweeps, K - 1, Y, X)
    rows: np.ndarray  # (3, layers, X) filtered along z
    row: np.ndarray  # (layers, X + 2 * LANES) filtered along z and y, between NaN margins
    scratch: np.ndarray  # ((K + C) * LANES,) each class's energy, then each channel's signal
    final: np.ndarray  # (K + 1, X) a row of the last posterior, then its labels


@helper
def _softmax(terms: Any, stage: int, classes: int, channels: int, scratch: Any) -> Any:
    """Add the data term to the energies and exponentiate them; return one over their sum."""
    top = splat(-np.inf)
    for k in range(classes):
        energy = load(scratch, (k * LANES,)) + terms.constant[stage, k]
        for c in range(channels):
            slope = splat(terms.linear[stage, k, c])
            if terms.curved:
                for d in range(c + 1):
                    other = load(scratch, ((classes + d) * LANES,))
                    slope = slope + other * terms.quadratic[stage, k, c, d]
            energy = energy + slope * load(scratch, ((classes + c) * LANES,))
        store(scratch, (k * LANES,), energy)
        top = maximum(top, energy)
    total = splat(0)
    for k in range(classes):
        # exp(e) as (1 + e / 16)^16, with a floor that keeps denormal numbers away.
        power = maximum(0.25, (load(scratch, (k * LANES,)) - top) * 0.0625 + 1)
        for _ in range(4):
            power = power * power
        store(scratch, (k * LANES,), power)
        total = total + power
    return 1 / total


@helper
def _whiten_plane(
    values: Any, plane: int, slot: int, channels: int, terms: Any, rings: Any
) -> None:
    ring, scratch = rings.values, rings.scratch
    for y in range(ring.shape[2]):
        for x in range(0, ring.shape[3], LANES):
            spoiled = splat(0)  # becomes NaN where any channel is NaN or infinite
            for c in range(channels):
                value = load(values, (c, plane, y, x)) - terms.origin[c]
                spoiled = spoiled + (value - value)
                value = minimum(maximum(value, terms.limits[0, c]), terms.limits[1, c])
                store(scratch, (c * LANES,), value)
            for c in range(channels):
                value = spoiled - terms.offset[c]
                for d in range(c + 1):
                    value = value + load(scratch, (d * LANES,)) * terms.whiten[c, d]
                store(ring, (slot, c, y, x), value)


@kernel
def advance(
    values: Any,
    steps: Any,
    depth: int,
    keep: Any,
    classes: Any,
    channels: Any,
    terms: Any,
    rings: Any,
    labels: Any,
    probability: Any,
) -> None:
    """Take the steps ``range(*steps)`` through a piece of `depth` planes.

    Step n reads plane n, which is ``values[:, n - steps[0]]``. Where z is filtered, each stage
    runs one plane behind the one before. `keep` holds the start and stop of the wanted voxels
    along z, y and x, and where they start in `labels` and, unless it is empty, in `probability`.
    """
    count, bands = len(classes), len(channels)
    blurred, posterior, row, scratch = rings.blurred, rings.posterior, rings.row, rings.scratch
    height, width = blurred.shape[2:]
    last = len(blurred) - 2  # stage 0 blurs, stage 1 starts, the others sweep
    lag = 1 if np.abs(terms.taps[:, 0]).max() > 0 else 0
    span = 3 if lag else 1
    history = len(blurred) if lag else 1
    for step in range(steps[0], steps[1]):
        if step < depth:
            _whiten_plane(values, step - steps[0], step % span, bands, terms, rings)
        for stage in range(last + 1):
            z, slack = step - lag * (stage + 1), last - stage
            if not max(keep[0, 0] - lag * slack, 0) <= z < min(keep[0, 1] + lag * slack, depth):
                continue
            which = min(stage, WINDOW)
            taps = (terms.taps[which, 0], terms.taps[which, 1])
            tap, coupling = terms.taps[which, 2], terms.coupling[stage - 1]
            if stage == BLUR:
                ring, layers, planes = rings.values, bands, ring_slots(z, depth, lag, span, 0)
            elif stage == START:
                ring, layers, planes = blurred, bands, ring_slots(z, depth, lag, history, 0)
            else:
                ring, layers = posterior, count - 1
                planes = ring_slots(z, depth, lag, span, 3 * (stage - 2))
            seen, target = z % history, 3 * (stage - 1) + z % span
            first = max(keep[1, 0] - slack, 0)
            for y in range(first - 2, min(keep[1, 1] + slack, height)):
                blur_zy(ring, planes, layers, y, first, taps, rings.rows, row)
                if y < first:
                    continue
                if stage == BLUR:
                    for c in range(bands):
                        for x in range(0, width, LANES):
                            store(blurred, (seen, c, y, x), blur_x(row, c, x, tap))
                    continue
                for x in range(0, width, LANES):
                    if stage == START:
                        for k in range(count):
                            store(scratch, (k * LANES,), splat(0))
                        for c in range(bands):
                            store(scratch, ((count + c) * LANES,), blur_x(row, c, x, tap))
                    else:
                        # The signal is what the neighbours' classes leave unexplained.
                        for c in range(bands):
                            store(scratch, ((count + c) * LANES,), load(blurred, (seen, c, y, x)))
                        rest = splat(1)
                        for k in range(1, count):
                            near = blur_x(row, k - 1, x, tap)
                            others = near - load(posterior, (planes[1], k - 1, y, x)) * terms.own
                            for c in range(bands):
                                at = ((count + c) * LANES,)
                                store(scratch, at, load(scratch, at) - others * terms.means[k, c])
                            store(scratch, (k * LANES,), near * coupling)
                            rest = rest - near
                        store(scratch, (0,), rest * coupling)
                    scale = _softmax(terms, stage - 1, count, bands, scratch)
                    if stage < last:
                        for k in range(1, count):
                            share = load(scratch, (k * LANES,)) * scale
                            store(posterior, (target, k - 1, y, x), share)
                    else:
                        best, winner = splat(0), splat(0)
                        for k in range(count):
                            share = unless_nan(load(scratch, (k * LANES,)) * scale, 0)
                            store(rings.final, (k, x), share)
                            winner = if_greater(share, best, k + 1, winner)
                            best = maximum(share, best)
                        store(rings.final, (count, x), winner)
                if stage == last:
                    _emit(rings.final, z, y, keep, labels, probability)


@helper
def _emit(final: Any, z: int, y: int, keep: Any, labels: Any, probability: Any) -> None:
    z, y = z - keep[0, 0] + keep[0, 2], y - keep[1, 0] + keep[1, 2]
    left, width, first = keep[2, 0], keep[2, 1] - keep[2, 0], keep[2, 2]
    source, target = final[len(final) - 1, left:], labels[z, y, first:]
    for x in range(width):
        target[x] = np.int32(source[x])
    for k in range(len(probability)):
        source, layer = final[k, left:], probability[k, z, y, first:]
        for x in range(width):
            layer[x] = source[x]
