"""A noisy volume with a known answer."""

import numpy as np
from scipy import ndimage


def rock(shape: tuple[int, ...], noise: float, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Labels 1 to 3 for pores, matrix and dense grains, and a blurred, noisy uint16 scan of them.

    `noise` is in units of the step between neighbouring classes.
    """
    random = np.random.default_rng(seed)
    fields = [ndimage.gaussian_filter(random.standard_normal(shape, np.float32), w) for w in (4, 5)]
    pores, dense = (
        field > np.quantile(field, cut) for field, cut in zip(fields, (0.72, 0.6), strict=True)
    )
    truth = np.where(pores, 1, np.where(dense, 3, 2)).astype(np.uint8)
    seen = ndimage.gaussian_filter(truth.astype(np.float32), 0.6) + noise * random.standard_normal(
        shape
    )
    return truth, (5000 + 500 * seen).clip(0, 65535).round().astype(np.uint16)
