"""EM from several starts, on values that have been scaled to a spread of about one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from volseg.models.gaussian import Mixture, Moments

VARIANCE_FLOOR = 1e-6
BINS = 512
MAX_POINTS = 2**14  # of several channels, for which a histogram would be too large
TRIAL_STEPS, MAX_STEPS = 25, 1000
TOLERANCE = 1e-6  # nats a voxel


@dataclass(frozen=True)
class Climb:
    mixture: Mixture
    score: float  # the mean log-likelihood
    converged: bool


def climb(
    mixture: Mixture, expect: Callable[[Mixture], Moments], tied: bool, steps: int, tolerance: float
) -> Climb:
    score = -np.inf
    for _ in range(steps):
        moments = expect(mixture)
        mixture = moments.update(mixture, tied, VARIANCE_FLOOR)
        previous, score = score, moments.log_likelihood / moments.counts.sum()
        if score - previous < tolerance:
            return Climb(mixture, score, True)
    return Climb(mixture, score, False)


def fit_mixture(values: np.ndarray, classes: int, tied: bool, seed: int) -> Climb:
    """The likeliest mixture of values (C, n) that EM reaches from any start."""
    random = np.random.default_rng(seed)
    points, mass = _summarise(values, random)

    def expect(mixture: Mixture) -> Moments:
        return Moments.of(mixture, points, mass)

    starts = _starts(points, mass, classes, random)
    trial = MAX_STEPS if len(points) == 1 else TRIAL_STEPS
    best = max(
        (climb(start, expect, True, trial, TOLERANCE) for start in starts), key=lambda c: c.score
    )
    return climb(best.mixture, expect, tied, MAX_STEPS, TOLERANCE * (1 if len(points) == 1 else 30))


def _summarise(values: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A few points (C, m), and how many voxels each stands for."""
    if len(values) > 1:
        count = values.shape[1]
        chosen = random.integers(count, size=MAX_POINTS) if count > MAX_POINTS else slice(None)
        points = values[:, chosen].astype(float)
        return points, np.full(points.shape[1], count / points.shape[1])
    low, high = values.min(), values.max()
    bins = ((values[0] - low) * ((BINS - 1) / (high - low or 1))).astype(np.intp)
    mass, sums = np.bincount(bins), np.bincount(bins, values[0])
    return (sums[mass > 0] / mass[mass > 0])[None], mass[mass > 0].astype(float)


def _starts(
    points: np.ndarray, mass: np.ndarray, classes: int, random: np.random.Generator
) -> list[Mixture]:
    """Quantiles find classes of like size; even steps find a rare one that lies apart."""
    share = mass / mass.sum()
    centre = points @ share
    gaps = points - centre[:, None]
    spread = (gaps * share) @ gaps.T + VARIANCE_FLOOR * np.eye(len(points))
    axis = np.linalg.eigh(spread)[1][:, -1]
    along = axis @ gaps
    order = np.argsort(along)
    steps = (np.arange(classes) + 0.5) / classes
    low, high, *quantiles = np.interp([1e-4, 1 - 1e-4, *steps], share[order].cumsum(), along[order])
    seeds = [centre + np.outer(places, axis) for places in (quantiles, low + (high - low) * steps)]
    if len(points) > 1:
        seeds += [_far_apart(points, share, classes, random) for _ in range(2)]
    width = np.eye(len(points)) * np.trace(spread) / len(points) / classes**2
    return [
        Mixture(np.full(classes, 1 / classes), means, np.array([width] * classes))
        for means in seeds
    ]


def _far_apart(
    points: np.ndarray, share: np.ndarray, classes: int, random: np.random.Generator
) -> np.ndarray:
    """The seeding of k-means++."""
    chosen, nearest = [], np.full(len(share), np.inf)
    odds = share
    for _ in range(classes):
        chosen.append(points[:, random.choice(len(odds), p=odds / odds.sum())])
        nearest = np.minimum(nearest, ((points - chosen[-1][:, None]) ** 2).sum(0))
        odds = share * nearest + 1e-300
    return np.array(chosen)
