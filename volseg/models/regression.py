"""The classes' true means and noise, by regressing the image on its blurred labels.

A mixture of blurred values has means that partial volumes pull together. With the instrument's
blur h in the design, ``x = Σ mean_k (h * [label = k]) + noise`` has no such bias. The labels are
hard: soft ones inflate the means, and then the sweeps oscillate.
"""

from dataclasses import dataclass

import numpy as np

from volseg.models.gaussian import Mixture, covariances_from


@dataclass(frozen=True)
class Regression:
    """For the voxels of each class, the sums of products of (h * labels, x - a guess of it)."""

    products: np.ndarray  # (K, K + C, K + C)

    @classmethod
    def of(
        cls, values: np.ndarray, shares: np.ndarray, labels: np.ndarray, guess: np.ndarray
    ) -> "Regression":
        """From values (C, n), blurred labels (K, n), labels (n,) and guessed means (K, C)."""
        columns = np.concatenate([shares, values - guess.T.astype(np.float32) @ shares])
        groups = (columns.compress(labels == k, 1).astype(float) for k in range(len(shares)))
        return cls(np.array([group @ group.T for group in groups]))

    def merge(self, other: "Regression") -> "Regression":
        return Regression(self.products + other.products)

    def solve(self, guess: np.ndarray, tied: bool, floor: float) -> Mixture:
        classes, channels = guess.shape
        total = self.products.sum(0)
        # The ridge leaves a class that won no voxel at its guess.
        gram = total[:classes, :classes] + 1e-3 * np.eye(classes)
        steps = np.linalg.solve(gram, total[:classes, classes:])
        residual = np.concatenate([-steps, np.eye(channels)])
        counts = self.products[:, :classes, :classes].sum((1, 2)) + 1e-3
        scatter = residual.T @ self.products @ residual
        return Mixture(
            counts / counts.sum(), guess + steps, covariances_from(scatter, counts, tied, floor)
        )
