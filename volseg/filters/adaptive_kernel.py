"""The inner loop of every adapting window, on the flat layers of a `Frame`."""

from typing import Any

import numpy as np

from volseg.core.frame import LANES
from volseg.core.jit import kernel
from volseg.core.simd import falloff, load, splat, store

BATCH = 128  # weights that are found before they are used, and stay in the nearest cache


@kernel
def weighted_mean(
    layers: Any,
    guide: Any,
    tensor: Any,
    offsets: Any,
    distances: Any,
    products: Any,
    start: int,
    stop: int,
    result: Any,
) -> None:
    """A neighbour whose guide is NaN has no weight. `result` starts at 0."""
    weights = np.empty((BATCH, LANES), np.float32)
    for at in range(start, stop, LANES):
        total = splat(0)
        for first in range(0, len(offsets), BATCH):
            count = min(BATCH, len(offsets) - first)
            for tap in range(count):
                there, distance = at + offsets[first + tap], splat(distances[first + tap])
                for channel in range(len(guide)):
                    gap = load(guide, (channel, there)) - load(guide, (channel, at))
                    distance = distance + gap * gap
                for entry in range(len(tensor)):
                    distance = distance + load(tensor, (entry, at)) * products[first + tap, entry]
                weight = falloff(distance * 0.5)
                store(weights, (tap, 0), weight)
                total = total + weight
            for layer in range(len(layers)):
                value = load(result, (layer, at))
                for tap in range(count):
                    there = at + offsets[first + tap]
                    value = value + load(layers, (layer, there)) * load(weights, (tap, 0))
                store(result, (layer, at), value)
        for layer in range(len(layers)):
            store(result, (layer, at), load(result, (layer, at)) / total)
