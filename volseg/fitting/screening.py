"""Voxels that would mislead a fit: hot pixels, and a plateau of padding."""

from dataclasses import dataclass

import numpy as np

from volseg.filters.sweeps import blur
from volseg.fitting.mosaic import Mosaic

PLATEAU_SHARE = 0.01
SPIKE_RANGES = 0.75  # how far past the range of lasting values a lone voxel must lie


@dataclass(frozen=True)
class Plateau:
    place: tuple[int, ...]  # one of its voxels in the mosaic
    share: float
    rest: Mosaic


def without_spikes(mosaic: Mosaic) -> Mosaic:
    """Leave out lone voxels that lie far past every value that lasts for three along a row."""
    some = mosaic.values[:, :: len(mosaic.counted) // 32 | 1]
    runs = some[..., :-2], some[..., 1:-1], some[..., 2:]
    lows, highs = np.maximum.reduce(runs), np.minimum.reduce(runs)
    present = np.isfinite(lows[0])
    if np.count_nonzero(present) < 100:
        return mosaic
    low = np.quantile(lows[:, present], 1e-3, axis=1)[:, None, None, None]
    high = np.quantile(highs[:, present], 1 - 1e-3, axis=1)[:, None, None, None]
    margin = np.where(high > low, SPIKE_RANGES * (high - low), np.inf)
    limits = (low - margin).astype(np.float32), (high + margin).astype(np.float32)
    far = ((mosaic.values < limits[0]) | (mosaic.values > limits[1])).any(0)
    if not far.any():
        return mosaic
    company = blur(far[None].astype(np.float32), np.ceil(mosaic.reach) / 3)[0]
    lone = far & (company * 3 ** np.count_nonzero(mosaic.reach) < 3.5)
    return mosaic.with_values(np.where(lone, np.float32(np.nan), mosaic.values))


def find_plateau(mosaic: Mosaic) -> Plateau | None:
    """The commonest value of exactly flat patches, unless the whole image is made of such."""
    values = mosaic.values
    flat = _flat(values)
    inside = np.count_nonzero(np.isfinite(values[0]))
    if np.count_nonzero(flat) < PLATEAU_SHARE * inside:
        return None
    found = mosaic.flat(values, flat)
    levels, counts = np.unique(found[:, :: found.shape[1] // 1000 | 1], axis=1, return_counts=True)
    value = levels[:, counts.argmax()]
    equal = (values == value[:, None, None, None]).all(0)
    count = np.count_nonzero(flat & equal)
    others = inside - np.count_nonzero(equal)
    if count < PLATEAU_SHARE * inside or np.count_nonzero(flat & ~equal) > others / 10:
        return None
    # A bright class that saturates has voxels all the way up to the plateau, and is a class.
    gaps = value[0] - values[0][~equal & mosaic.counted][::5]
    if gaps.size and np.mean((gaps > 0) & (gaps < 0.1 * np.median(gaps))) > 0.02 * count / others:
        return None
    patches = blur((flat & equal)[None].astype(np.float32), (0, 0.25, 0.25))[0] > 0
    rest = mosaic.with_values(np.where(patches & equal, np.float32(np.nan), values))
    if np.count_nonzero(rest.counted & ~equal) < 100:
        return None
    place = tuple(map(int, np.unravel_index((flat & equal).argmax(), flat.shape)))
    return Plateau(place, 1 - np.count_nonzero(np.isfinite(rest.values[0])) / inside, rest)


def _flat(values: np.ndarray) -> np.ndarray:
    """Which voxels equal their eight neighbours in the plane."""
    along = (values[..., 1:] == values[..., :-1]).all(0)
    flat, rows = np.zeros(values.shape[1:], bool), along[..., 1:] & along[..., :-1]
    down = (values[:, :, 1:, 1:-1] == values[:, :, :-1, 1:-1]).all(0) & rows[:, 1:] & rows[:, :-1]
    flat[:, 1:-1, 1:-1] = down[:, 1:] & down[:, :-1]
    return flat
