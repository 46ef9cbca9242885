"""Evidence in a histogram that it holds more than one class.

The logarithm of one class's density is concave, whether noise, texture or shading widens it. A
*valley* lies between two peaks. A *shoulder* is any dip under the concave hull of the logarithm,
which is all that a class shows when it is too rare or too thin to have a peak.
"""

import functools
from dataclasses import dataclass

import numpy as np

BINS = 256
CHANCE = 1.3  # on the square root of a count, whose standard error is a half


@dataclass(frozen=True)
class Dips:
    """At each place, how far the density falls beyond chance, from 0 to 1."""

    places: np.ndarray
    valley: np.ndarray
    shoulder: np.ndarray

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        counts: np.ndarray,
        low: float,
        high: float,
        bandwidths: tuple[int, ...],
    ) -> Dips:
        """`counts` says how many independent observations each value stands for.

        The `bandwidths` are in bins, and the one that shows the deepest dip counts.
        """
        width = (high - low) / BINS
        bins = np.clip((values - low) / width * (1 - 1e-9) + 1, 0, BINS + 1).astype(np.intp)
        roots = np.sqrt(_kernels(bandwidths) @ np.bincount(bins, counts, BINS + 2)[1:-1])
        least, most = np.maximum(roots - CHANCE, 0) ** 2, (roots + CHANCE) ** 2
        left = np.maximum.accumulate(least, 1)
        right = np.maximum.accumulate(least[:, ::-1], 1)[:, ::-1]
        hulls = np.array([_hull(row, step) for row, step in zip(least, bandwidths, strict=True)])
        valley, shoulder = (
            (1 - most / np.maximum(above, most)).max(0)
            for above in (np.minimum(left, right), hulls)
        )
        return cls(low + (np.arange(BINS) + 0.5) * width, valley, np.maximum(shoulder, valley))


@functools.cache
def _kernels(bandwidths: tuple[int, ...]) -> np.ndarray:
    """Gaussian windows, scaled so that a smoothed count has the variance of a plain one."""
    gaps = np.subtract.outer(np.arange(BINS), np.arange(BINS))
    return np.array([2**0.5 * np.exp(-0.5 * np.minimum((gaps / h) ** 2, 200)) for h in bandwidths])


def _hull(density: np.ndarray, step: int) -> np.ndarray:
    """The least log-concave curve above every `step`-th value."""
    places = np.flatnonzero(density[::step] > 1) * step
    corners: list[tuple[int, float]] = []
    for x, y in zip(places.tolist(), np.log(density[places]).tolist(), strict=True):
        while len(corners) > 1:
            (x0, y0), (x1, y1) = corners[-2:]
            if (y1 - y0) * (x - x0) > (y - y0) * (x1 - x0):
                break
            corners.pop()
        corners.append((x, y))
    if not corners:
        return np.zeros(BINS)
    xs, ys = np.transpose(corners)
    return np.exp(np.interp(np.arange(BINS), xs, ys, -np.inf, -np.inf))
