"""The inner loop of every homogeneous window, on the flat layers of a `Frame`."""

from typing import Any

from volseg.core.frame import LANES
from volseg.core.jit import kernel
from volseg.core.simd import load, splat, store


@kernel
def weighted_sum(
    source: Any, offsets: Any, weights: Any, start: int, stop: int, target: Any
) -> None:
    """Correlate directly: a running sum's rounding would depend on where the block starts."""
    for at in range(start, stop, LANES):
        total = splat(0)
        for tap in range(len(offsets)):
            total = total + load(source, (at + offsets[tap],)) * weights[tap]
        store(target, (at,), total)
