"""A mixture of Gaussians, and the mergeable statistics from which EM updates it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.models.value import ArrayValue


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

    def log_joint(self, values: np.ndarray) -> np.ndarray:
        """log(weight × density), (K, n), of values (C, n)."""
        roots = np.linalg.cholesky(self.covariances)
        white = np.linalg.inv(roots) @ (values - self.means[:, :, None])
        log_norm = np.log(np.diagonal(roots, axis1=1, axis2=2) * np.sqrt(2 * np.pi)).sum(1)
        return (np.log(self.weights) - log_norm)[:, None] - 0.5 * (white * white).sum(1)

    def winners(self, values: np.ndarray) -> np.ndarray:
        """The likeliest class (n,) of values (C, n), worked in float32."""
        roots = np.linalg.cholesky(self.covariances)
        costs = 2 * (np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(1) - np.log(self.weights))
        winners, least = np.zeros(values.shape[1], np.uint8), np.float32(np.inf)
        for k, whiten in enumerate(np.linalg.inv(roots).astype(np.float32)):
            white = np.dot(whiten, values - self.means[k, :, None].astype(np.float32))
            cost = (white * white).sum(0) + np.float32(costs[k])
            winners = np.maximum(winners, (cost < least) * np.uint8(k))
            least = np.minimum(least, cost)
        return winners

    def take(self, order: np.ndarray) -> "Mixture":
        return Mixture(self.weights[order], self.means[order], self.covariances[order])

    def mapped(self, matrix: np.ndarray, shift: np.ndarray) -> "Mixture":
        """The mixture of ``matrix @ value + shift``."""
        covariances = matrix @ self.covariances @ matrix.T
        return Mixture(self.weights, self.means @ matrix.T + shift, covariances)


@dataclass(frozen=True)
class Moments:
    """Each class's sums about its current mean, where they lose no precision, in float64."""

    counts: np.ndarray  # (K,)
    sums: np.ndarray  # (K, C)
    scatter: np.ndarray  # (K, C, C)
    log_likelihood: float

    @classmethod
    def of(cls, mixture: Mixture, values: np.ndarray, mass: Any = 1.0) -> "Moments":
        """The E step on values (C, n), each of which stands for `mass` voxels."""
        joint = mixture.log_joint(values)
        top = joint.max(0)
        posterior = np.exp(joint - top)
        total = posterior.sum(0)
        posterior *= mass / total
        gaps = values - mixture.means[:, :, None]
        weighted = gaps * posterior[:, None]
        score = float((mass * (np.log(total) + top)).sum())
        return cls(posterior.sum(1), weighted.sum(2), weighted @ gaps.transpose(0, 2, 1), score)

    def merge(self, other: "Moments") -> "Moments":
        return Moments(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def update(self, mixture: Mixture, tied: bool, floor: float) -> Mixture:
        """The M step. `floor` is added to each variance."""
        counts = self.counts + 1e-12 * self.counts.sum()
        steps = self.sums / counts[:, None]
        scatter = self.scatter - counts[:, None, None] * steps[:, :, None] * steps[:, None, :]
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
