"""A mixture of Gaussians, and the mergeable statistics from which EM updates it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.stats.array_value import ArrayValue
from volseg.stats.softmax import argmax_labels

MIN_CONTRAST = 0.05  # of the best channel's contrast: a channel with less is empty or only noise
PIECE = 2**15  # voxels, whose arrays stay in the cache


@dataclass(frozen=True, eq=False)
class Mixture(ArrayValue):
    """K classes over C channels."""

    weights: np.ndarray  # (K,)
    means: np.ndarray  # (K, C)
    covariances: np.ndarray  # (K, C, C)

    def check(self) -> None:
        count, channels = self.means.shape
        if self.weights.shape != (count,) or self.covariances.shape != (count, channels, channels):
            raise ValueError("its weights, means and covariances differ in size")
        if not all(np.isfinite(values).all() for values in vars(self).values()):
            raise ValueError("it holds a number that is not finite")
        if (self.weights <= 0).any():
            raise ValueError("a weight is not above 0")
        np.linalg.cholesky(self.covariances)

    @property
    def pooled(self) -> np.ndarray:
        """The covariance (C, C) within the average voxel's class."""
        return np.tensordot(self.weights / self.weights.sum(), self.covariances, 1)

    @property
    def tied(self) -> bool:
        return bool((self.covariances == self.covariances[0]).all())

    def log_joint(self, values: np.ndarray, degrees: float | None) -> tuple[np.ndarray, np.ndarray]:
        """For EM: log(weight × density) and squared distances, both (K, n), of values (C, n)."""
        roots, channels = np.linalg.cholesky(self.covariances), len(values)
        squared = np.square(np.linalg.inv(roots) @ (values - self.means[:, :, None])).sum(1)
        level = np.log(self.weights) - np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(1)
        if not degrees:
            return level[:, None] - 0.5 * squared, squared
        level += math.lgamma((degrees + channels) / 2) - math.lgamma(degrees / 2)
        level -= channels / 2 * math.log(degrees / 2)
        return level[:, None] - (degrees + channels) / 2 * np.log1p(squared / degrees), squared

    def log_density(self, values: np.ndarray, degrees: float | None = None) -> np.ndarray:
        """Float32 log-likelihoods (K, n), up to a constant; with `degrees`, of Student's t.

        Only elementwise steps are used, so that a voxel's result never depends on its block.
        """
        channels, roots = len(values), np.linalg.cholesky(self.covariances)
        working = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
        logs = np.empty((len(roots), values.shape[1]), np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            for k, whiten in enumerate(np.linalg.inv(roots).astype(np.float32)):
                gaps = (values - self.means[k, :, None].astype(working)).astype(np.float32)
                rows = (sum(whiten[c, d] * gaps[d] for d in range(c + 1)) for c in range(channels))
                squared = np.fmin(sum(row * row for row in rows), np.float32(1e30))
                if degrees:
                    squared = np.float32(degrees + channels) * np.log1p(squared / degrees)
                logs[k] = -0.5 * squared - np.float32(np.log(roots[k].diagonal()).sum())
        return logs

    def classify(self, values: np.ndarray) -> np.ndarray:
        """The likeliest class (n,) of values (C, n), worked in float32."""
        logs, labels = np.log(self.weights, dtype="f4")[:, None], np.empty(values.shape[1], "u1")
        for start in range(0, len(labels), PIECE):
            piece = slice(start, start + PIECE)
            labels[piece] = argmax_labels(self.log_density(values[:, piece]) + logs) - 1
        return labels

    def with_pooled_noise(self) -> Mixture:
        return Mixture(
            self.weights, self.means, np.broadcast_to(self.pooled, self.covariances.shape)
        )

    def neighbours(self) -> list[tuple[int, int, float]]:
        """The minimum spanning tree of the means: two classes and their Mahalanobis distance."""
        white = self.means @ np.linalg.inv(np.linalg.cholesky(self.pooled)).T
        gaps = np.linalg.norm(white[:, None] - white, axis=2)
        joined, pairs = [0], []
        while len(joined) < len(gaps):
            distances = gaps[joined]
            distances[:, joined] = np.inf
            at, other = divmod(int(distances.argmin()), len(gaps))
            pairs.append((joined[at], other, float(distances[at, other])))
            joined.append(other)
        return pairs

    def typical_gap(self) -> float:
        return float(np.median([gap for _, _, gap in self.neighbours()]))

    @property
    def order(self) -> np.ndarray:
        """The classes by rising mean of the first channel that tells them apart."""
        contrast = np.ptp(self.means, axis=0) / np.sqrt(self.pooled.diagonal())
        return np.lexsort(self.means.T[contrast >= MIN_CONTRAST * contrast.max()][::-1])

    def take(self, order: np.ndarray) -> Mixture:
        return Mixture(self.weights[order], self.means[order], self.covariances[order])

    def mapped(self, matrix: np.ndarray, shift: np.ndarray) -> Mixture:
        """The mixture of ``matrix @ value + shift``."""
        covariances = matrix @ self.covariances @ matrix.T
        return Mixture(self.weights, self.means @ matrix.T + shift, covariances)


@dataclass(frozen=True)
class Moments:
    """Each class's sums about its current mean, where they lose no precision, in float64."""

    counts: np.ndarray  # (K,)
    scaled_counts: np.ndarray  # (K,) the counts times Student's weights, which discount outliers
    sums: np.ndarray  # (K, C)
    scatter: np.ndarray  # (K, C, C)
    log_likelihood: float

    @classmethod
    def of(
        cls, mixture: Mixture, values: np.ndarray, mass: Any = 1.0, degrees: float | None = None
    ) -> Moments:
        """The E step on values (C, n), each of which stands for `mass` voxels."""
        joint, squared = mixture.log_joint(values, degrees)
        top = joint.max(0)
        posterior = np.exp(joint - top)
        total = posterior.sum(0)
        posterior *= mass / total
        score = float((mass * (np.log(total) + top)).sum())
        scales = (degrees + len(values)) / (degrees + squared) if degrees else 1
        return cls.weighted(mixture, values, posterior, scales, score)

    @classmethod
    def weighted(
        cls, mixture: Mixture, values: Any, posterior: Any, scales: Any = 1, score: float = 0
    ) -> Moments:
        """From a posterior (K, n). `scales` are the weights of Student's t, or 1 for Gaussians."""
        gaps = values - mixture.means[:, :, None]
        weighted = gaps * (posterior * scales)[:, None]
        scatter = weighted @ gaps.transpose(0, 2, 1)
        counts, scaled_counts = (
            part.sum(1, dtype=float) for part in (posterior, posterior * scales)
        )
        return cls(counts, scaled_counts, weighted.sum(2), scatter, score)

    def merge(self, other: Moments) -> Moments:
        return Moments(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def update(self, mixture: Mixture, tied: bool, floor: float) -> Mixture:
        """The M step. `floor` is added to each variance."""
        counts, scaled_counts = (
            part + 1e-12 * part.sum() for part in (self.counts, self.scaled_counts)
        )
        steps = self.sums / scaled_counts[:, None]
        scatter = (
            self.scatter - scaled_counts[:, None, None] * steps[:, :, None] * steps[:, None, :]
        )
        covariances = covariances_from(scatter, counts, tied, floor)
        return Mixture(counts / counts.sum(), mixture.means + steps, covariances)


def covariances_from(
    scatter: np.ndarray, counts: np.ndarray, tied: bool, floor: float
) -> np.ndarray:
    """A free covariance is shrunk towards the pooled one, so that a plateau cannot collapse it."""
    pooled = scatter.sum(0) / counts.sum() + floor * np.eye(scatter.shape[1])
    if tied:
        return np.broadcast_to(pooled, scatter.shape)
    prior = 0.01 * counts[:, None, None] + 2 * scatter.shape[1]
    return (scatter + prior * pooled) / (counts[:, None, None] + prior) + floor * np.eye(
        len(pooled)
    )
