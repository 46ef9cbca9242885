"""EM from several starts, on values that have been scaled to a spread of about one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from volseg.stats.mixture import Mixture, Moments

VARIANCE_FLOOR = 1e-6
BINS = 192
MAX_POINTS = 2**14  # of several channels, for which a histogram would be too large
TRIAL_STEPS, MAX_STEPS = 25, 1000
# Merge-and-split moves: how many, the places tried for the new class, and its first weight.
MAX_MOVES, CANDIDATES, NEW_SHARE = 3, 16, 0.03
TOLERANCE = 1e-6  # nats a voxel


@dataclass(frozen=True)
class EmResult:
    mixture: Mixture
    score: float  # the mean log-likelihood
    converged: bool


@dataclass(frozen=True)
class Expectation:
    posterior: np.ndarray  # (K, n)
    squared: np.ndarray  # (n,) the squared Mahalanobis distance to the nearest class
    score: float


def run_em(
    mixture: Mixture, expect: Callable[[Mixture], Moments], tied: bool, steps: int, tolerance: float
) -> EmResult:
    """Alternate the E step `expect` with the M step, until the score gains under `tolerance`."""
    score = -np.inf
    for _ in range(steps):
        moments = expect(mixture)
        mixture = moments.update(mixture, tied, VARIANCE_FLOOR)
        previous, score = score, moments.log_likelihood / moments.counts.sum()
        if score - previous < tolerance:
            return EmResult(mixture, score, True)
    return EmResult(mixture, score, False)


def fit_mixture(
    values: np.ndarray, classes: int, tied: bool, seed: int, rough: bool = False
) -> EmResult:
    """The likeliest mixture of values (C, n) that EM reaches from any start."""
    random = np.random.default_rng(seed)
    points, mass = weighted_points(values, random, MAX_POINTS // (8 if rough else 1))
    tolerance = TOLERANCE * (30 if len(points) > 1 else 1) * (20 if rough else 1)

    def expect(mixture: Mixture) -> Moments:
        return Moments.of(mixture, points, mass)

    starts = _starts(points, mass, classes, random)
    trial = MAX_STEPS if len(points) == 1 else TRIAL_STEPS
    best = max(
        (run_em(start, expect, True, trial, tolerance) for start in starts), key=lambda c: c.score
    )
    for _ in range(min(classes // 2, MAX_MOVES * (3 if len(points) == 1 else 1))):
        moved = run_em(
            _merge_and_split(best.mixture, points, mass, random), expect, True, trial, tolerance
        )
        if moved.score < best.score + 10 * tolerance:
            break
        best = moved
    return run_em(best.mixture, expect, tied, MAX_STEPS, tolerance)


def k_means(values: np.ndarray, classes: int, seed: int) -> Mixture:
    """The best of a few runs of Lloyd's method, as equal, round classes."""
    random = np.random.default_rng(seed)
    points, mass = weighted_points(values, random, MAX_POINTS // 4)

    def run() -> tuple[float, np.ndarray]:
        means = _k_means_seeds(points, mass / mass.sum(), classes, random)
        for _ in range(TRIAL_STEPS):
            squared = np.square(points - means[:, :, None]).sum(1)
            member = (squared.argmin(0) == np.arange(classes)[:, None]) * mass
            means = (member @ points.T + 1e-9 * means) / (member.sum(1, keepdims=True) + 1e-9)
        return squared.min(0) @ mass, means

    means = min((run() for _ in range(3)), key=lambda pair: pair[0])[1]
    return Mixture(np.ones(classes), means, np.array([np.eye(len(points))] * classes))


def refit(mixture: Mixture, values: np.ndarray) -> EmResult:
    """A few more steps, on values that have changed a little."""
    points, mass = weighted_points(values, np.random.default_rng(0), MAX_POINTS // 8)
    return run_em(mixture, lambda now: Moments.of(now, points, mass), mixture.tied, 12, 1e-4)


def posterior_under(mixture: Mixture, values: np.ndarray, priors: np.ndarray) -> Expectation:
    """The E step in which logarithmic priors (K, n), unless K is 0, replace the classes' shares."""
    joint, squared = mixture.log_joint(values, None)
    if len(priors):
        joint += priors - np.log(mixture.weights)[:, None]
    top = joint.max(0)
    posterior = np.exp(joint - top)
    total = posterior.sum(0)
    return Expectation(posterior / total, squared.min(0), float(np.mean(top + np.log(total))))


def with_priors(values: np.ndarray, priors: np.ndarray, steps: int) -> Mixture:
    """EM with one covariance, in which each voxel has its own log-priors (K, n)."""
    count, channels = len(priors), len(values)
    mixture = Mixture(np.ones(count), np.zeros((count, channels)), np.zeros((count, 1, 1)))
    posterior = np.exp(priors)
    for _ in range(steps):
        mixture = Moments.weighted(mixture, values, posterior).update(mixture, True, VARIANCE_FLOOR)
        posterior = posterior_under(mixture, values, priors).posterior
    return mixture


def weighted_points(
    values: np.ndarray, random: np.random.Generator, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """A few points (C, m), and how many voxels each stands for."""
    if len(values) > 1:
        count = values.shape[1]
        chosen = random.integers(count, size=most) if count > most else slice(None)
        points = values[:, chosen].astype(float)
        return points, np.full(points.shape[1], count / points.shape[1])
    low, high = values.min(), values.max()
    inner = np.ptp(np.quantile(values[0, :: values.size // 2**12 | 1], [0.001, 0.999]))
    width = max(inner / BINS, (high - low) / BINS / 16) or 1
    bins = ((values[0] - low) / np.float32(width)).astype(np.intp)
    mass, sums = np.bincount(bins), np.bincount(bins, values[0])
    return (sums[mass > 0] / mass[mass > 0])[None], mass[mass > 0].astype(float)


def _starts(
    points: np.ndarray, mass: np.ndarray, classes: int, random: np.random.Generator
) -> list[Mixture]:
    """Means along the first principal axis: at quantiles, and evenly spaced to find rare ones."""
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
        seeds += [_k_means_seeds(points, share, classes, random) for _ in range(2)]
    width = np.eye(len(points)) * np.trace(spread) / len(points) / classes**2
    return [
        Mixture(np.full(classes, 1 / classes), means, np.array([width] * classes))
        for means in seeds
    ]


def _merge_and_split(
    mixture: Mixture, points: np.ndarray, mass: np.ndarray, random: np.random.Generator
) -> Mixture:
    """Join the two classes that are most alike, and put a new one where it would explain most."""
    kept, freed, _ = min(mixture.neighbours(), key=lambda pair: pair[2])
    weights, means = mixture.weights.copy(), mixture.means.copy()
    means[kept] = np.average(means[[kept, freed]], 0, weights[[kept, freed]])
    weights[kept], weights[freed] = weights[kept] + weights[freed], 1e-12
    joint, squared = Mixture(weights, means, mixture.covariances).log_joint(points, None)
    odds = mass * squared.min(0) + 1e-300
    places = points[:, random.choice(len(odds), CANDIDATES, p=odds / odds.sum())].T
    others = Mixture(np.full(CANDIDATES, NEW_SHARE), places, [mixture.pooled] * CANDIDATES)  # type: ignore[arg-type]
    gains = np.logaddexp(others.log_joint(points, None)[0], np.logaddexp.reduce(joint)) @ mass
    means[freed], weights[freed] = places[gains.argmax()], NEW_SHARE
    return Mixture(weights / weights.sum(), means, mixture.covariances)


def _k_means_seeds(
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
