"""Small separable blurs, for the applications' own use."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from volseg.core.frame import LANES, aligned, round_up

Taps = tuple[float, ...]  # the side tap of a 3-tap filter, along z, y and x


def blur(layers: np.ndarray, *taps: ArrayLike) -> np.ndarray:
    """Apply 3-tap filters in turn to layers (n, z, y, x). NaN stays, and is no one's neighbour."""
    from volseg.filters import blur_kernel

    count, depth, height, width = layers.shape
    padded = round_up(width)
    source, target = (aligned((depth, count, height, padded), None) for _ in range(2))
    source[..., :width], source[..., width:] = layers.swapaxes(0, 1), np.nan
    rows, row = aligned((3, count, padded), np.nan), aligned((count, padded + 2 * LANES), np.nan)
    for each in taps:
        blur_kernel.blur(source, np.asarray(each, np.float32), rows, row, target)
        source, target = target, source
    return source[..., :width].swapaxes(0, 1)


def weighted_sums(values: np.ndarray, weights: Sequence[float], axes: Iterable[int]) -> np.ndarray:
    """Correlate along each axis, in the values' own dtype and with zeros beyond the edges.

    `weights` are the centre's and then those at each distance, on both sides. SciPy's
    ``correlate1d`` does the same, but importing it takes longer than a small job's blurs.
    """
    for axis in axes:
        lines = np.moveaxis(values, axis, 0)
        total = lines * weights[0]
        for step, weight in enumerate(weights[1:], 1):
            weighted = lines if weight == 1 else lines * weight
            total[step:] += weighted[:-step]
            total[:-step] += weighted[step:]
        values = np.moveaxis(total, 0, axis)
    return values
