"""A multiplicative field from the level of the edges between the two commonest classes.

Where classes blend, as brain tissues do, their own brightness changes from place to place, and EM
takes that for a field. The level at which one turns into the other changes much less.
"""

import dataclasses

import numpy as np

from volseg.apps.segment.fit.sample.mosaic import Mosaic, Scale, blur_by_variance
from volseg.stats import em
from volseg.stats.bias_field import Field

POINTS, MIN_POINTS = 2**16, 2000
STEPS = 8
RIDGE = 0.01  # a voxel, on the curved terms, in which most of the anatomy shows
BAND = 0.35  # of the gap between the classes: how far from their middle an edge may lie
ANATOMY = 0.025  # the spread of the field that is found where there is none


def field_from_edges(
    mosaic: Mosaic, scale: Scale, field: Field, classes: int, seed: int
) -> Field | None:
    """None if the image has too few voxels, or is not above zero."""
    shift = (scale.centre / scale.spread).astype(np.float32)[:, None, None, None]
    values = blur_by_variance(mosaic.values, mosaic.reach) + shift
    slope, bend = _slope_and_bend(values[0], mosaic.reach)
    voxels = np.flatnonzero(np.isfinite(bend) & (values > 0).all(0))
    if len(voxels) < max(MIN_POINTS, np.count_nonzero(mosaic.counted) / 20):
        return None
    index = np.unravel_index(voxels[:: len(voxels) // POINTS | 1], bend.shape)
    places = tuple(np.broadcast_to(part, bend.shape)[index] for part in mosaic.places())
    design, logs = field.terms(places).astype(float), np.log([v[index] for v in values])
    steep = slope[index] / values[0][index]
    edge = (abs(bend[index]) < 0.1) & (steep > 0.8 * np.median(steep))
    if edge.sum() < MIN_POINTS / 10:
        return None
    curved = np.sum(field.powers, 1) > 1

    def solve(where: slice | np.ndarray, trust: np.ndarray) -> np.ndarray:
        terms = design[:, where]
        gram = (terms * trust) @ terms.T + np.diag(curved * RIDGE * trust.sum() + 1e-6)
        return np.linalg.solve(gram, (terms * trust) @ logs[:, where].T).T

    def levelled(weights: np.ndarray) -> np.ndarray:
        field = weights[0] @ design
        return np.exp(logs[:1] - field + field.mean())

    def begin(quantile: float) -> tuple[em.EmResult, np.ndarray]:
        """The field that levels a quantile, which needs no classes."""
        some, trust = slice(None, None, 8), np.ones(len(edge[::8]))
        for _ in range(6):
            weights = solve(some, trust)
            above = logs[0, some] - weights[0] @ design[:, some]
            trust = np.where(above > 0, quantile, 1 - quantile) / np.maximum(abs(above), 0.02)
        return em.fit_mixture(levelled(weights), classes, True, seed, rough=True), weights

    # The steadiest class may be the brightest or the darkest.
    found, weights = max(begin(0.8), begin(0.2), key=lambda pair: pair[0].score)
    for _ in range(STEPS):
        levels = levelled(weights)
        found = em.refit(found.mixture, levels)
        mixture = found.mixture.take(found.mixture.means[:, 0].argsort())
        pair = int(np.minimum(mixture.weights[1:], mixture.weights[:-1]).argmax())
        low, high = mixture.means[pair : pair + 2, 0]
        away = (levels[0, edge] - (low + high) / 2) / (BAND * (high - low) + 1e-9)
        weights = solve(edge, np.exp(-0.5 * away**2) + 1e-9)
    weights *= np.maximum(1 - ANATOMY**2 / ((weights @ design).var(1) + 1e-30), 0)[:, None]
    weights[:, 0] -= (weights @ design).mean(1)
    return dataclasses.replace(field, weights=weights)  # type: ignore[arg-type]


def _slope_and_bend(values: np.ndarray, reach: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray]:
    """The gradient's size, and its relative change uphill, which is 0 in the middle of an edge."""
    axes = [axis for axis in np.flatnonzero(reach) if values.shape[axis] > 1]

    def gradient(image: np.ndarray) -> list[np.ndarray]:
        return [np.gradient(image, axis=a) * np.float32(reach[a] ** 0.5) for a in axes]

    uphill, zero = gradient(values), np.zeros_like(values)
    squared = sum((part * part for part in uphill), zero)
    slope = np.sqrt(squared)
    change = sum((a * b for a, b in zip(uphill, gradient(slope), strict=True)), zero)
    return slope, change / (squared + np.float32(1e-12))
