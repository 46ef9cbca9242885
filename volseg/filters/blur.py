"""Small separable blurs, for the applications' own use."""

import numpy as np
from numpy.typing import ArrayLike

from volseg.core.frame import LANES, aligned, whole_lanes

Taps = tuple[float, ...]  # the side tap of a 3-tap filter, along z, y and x


def blur(layers: np.ndarray, *taps: ArrayLike) -> np.ndarray:
    """Apply 3-tap filters in turn to layers (n, z, y, x). NaN stays, and is no one's neighbour."""
    from volseg.filters import blur_kernel

    count, depth, height, width = layers.shape
    padded = whole_lanes(width)
    source, target = (aligned((depth, count, height, padded), None) for _ in range(2))
    source[..., :width], source[..., width:] = layers.swapaxes(0, 1), np.nan
    rows, row = aligned((3, count, padded), np.nan), aligned((count, padded + 2 * LANES), np.nan)
    for each in taps:
        blur_kernel.blur(source, np.asarray(each, np.float32), rows, row, target)
        source, target = target, source
    return source[..., :width].swapaxes(0, 1)
