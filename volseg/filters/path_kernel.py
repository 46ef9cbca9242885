"""One axis of the path filter, on the flat layers of a `Frame`."""

from typing import Any

import numpy as np

from volseg.core.frame import LANES
from volseg.core.jit import kernel
from volseg.core.simd import falloff, if_greater, load, maximum, splat, store

NEGLIGIBLE = 1e-9  # a weight that would otherwise shrink into slow, denormal numbers


@kernel
def sweep(
    source: Any,
    guide: Any,
    stride: int,
    radius: int,
    cost: Any,
    start: int,
    stop: int,
    decay: Any,
    target: Any,
) -> None:
    """Sum each layer's neighbours along one axis, weighted by the path to each through `guide`.

    The sums are direct: the rounding of running ones would depend on where the block starts.
    """
    for at in range(start, stop, LANES):
        jump = splat(0)
        for channel in range(len(guide)):
            gap = load(guide, (channel, at)) - load(guide, (channel, at - stride))
            jump = jump + maximum(0 - gap, gap)
        store(decay, (at,), falloff(jump / len(guide) + cost))  # of the link to the voxel before
    weights = np.empty((radius, 2 * LANES), np.float32)
    for at in range(start, stop, LANES):
        behind, ahead = splat(1), splat(1)
        for tap in range(radius):
            behind = behind * load(decay, (at - tap * stride,))
            ahead = ahead * load(decay, (at + (tap + 1) * stride,))
            behind = if_greater(behind, NEGLIGIBLE, behind, 0)
            ahead = if_greater(ahead, NEGLIGIBLE, ahead, 0)
            store(weights, (tap, 0), behind)
            store(weights, (tap, LANES), ahead)
        for layer in range(len(source)):
            behind, ahead = load(source, (layer, at)), splat(0)
            for tap in range(radius):
                away = (tap + 1) * stride
                behind = behind + load(source, (layer, at - away)) * load(weights, (tap, 0))
                ahead = ahead + load(source, (layer, at + away)) * load(weights, (tap, LANES))
            store(target, (layer, at), behind + ahead)
