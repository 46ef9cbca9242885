"""Voxels far from all the others: hot pixels and rows, and dust."""

import numpy as np

from volseg.apps.segment.fit.clustering.start import Start
from volseg.apps.segment.fit.sample.mosaic import Mosaic
from volseg.apps.segment.fit.sample.plateaus import MIN_SCANNED, in_runs
from volseg.filters.blur import blur
from volseg.stats.padding import dilated, eroded

SPIKE_RANGES = 0.75  # how far past the range of lasting values a hot pixel must lie
DUST_WIDTHS, MAX_DUST = 8, 0.02  # how far past every class it lies at least, and its greatest share


def without_spikes(mosaic: Mosaic) -> Mosaic:
    """Leave out lone voxels, rows and columns that lie far past every value that lasts."""
    some = mosaic.values[:, :: len(mosaic.counted) // 32 | 1]
    lows, highs = _over_patches(np.maximum, some), _over_patches(np.minimum, some)
    present, every = np.isfinite(lows[0]), some[:, np.isfinite(some[0])]
    if np.count_nonzero(present) < MIN_SCANNED:
        return mosaic
    # Values that last for 3 × 3 voxels leave out dense, thin structure, which the plain range has.
    plain = np.quantile(every[:, :: every.shape[1] // 2**14 | 1], [0.02, 0.98], axis=1)
    low = np.minimum(np.quantile(lows[:, present], 1e-3, axis=1), plain[0])
    high = np.maximum(np.quantile(highs[:, present], 1 - 1e-3, axis=1), plain[1])
    margin = np.where(high > low, SPIKE_RANGES * (high - low), np.inf)
    far = _outside(mosaic.values, low - margin, high + margin)
    if not far.any():
        return mosaic
    company = blur(far[None].astype(np.float32), np.ceil(mosaic.reach) / 3)[0]
    hot = far & (company * 3 ** np.count_nonzero(mosaic.reach) < 3.5)
    return mosaic.without((hot | in_runs(far)) & ~dilated(eroded(far), 2))


def _over_patches(extreme: np.ufunc, values: np.ndarray) -> np.ndarray:
    for axis in (2, 3):
        if len(lines := np.moveaxis(values, axis, 0)) > 2:
            values = np.moveaxis(extreme(extreme(lines[:-2], lines[1:-1]), lines[2:]), 0, axis)
    return values


def without_dust(mosaic: Mosaic, start: Start) -> Mosaic:
    """Leave out what lies far beyond every class, and its glow."""
    channels = len(mosaic.values)
    means, widths = start.mixture.means[:, :channels], np.sqrt(start.mixture.pooled.diagonal())
    margin = np.maximum(np.ptp(means, axis=0) / (len(means) - 1), DUST_WIDTHS * widths[:channels])
    far = _outside(start.level.features[:channels], means.min(0) - margin, means.max(0) + margin)
    if not 0 < np.count_nonzero(far) < MAX_DUST * np.count_nonzero(mosaic.counted):
        return mosaic
    return mosaic.without(dilated(far, 2, mosaic.axes))


def _outside(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    low, high = np.array([low, high], np.float32)[..., None, None, None]
    return ((values < low) | (values > high)).any(0)
