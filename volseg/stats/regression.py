"""The classes' true means and noise, by regressing the image on its blurred labels.

A mixture of blurred values has means that partial volumes pull together. With the instrument's
blur h in the design, ``x = Σ mean_k (h * [label = k]) + noise`` has no such bias. The labels are
hard, because soft ones inflate the means.
"""

from dataclasses import dataclass

import numpy as np

from volseg.stats.mixture import Mixture, covariances_from

TEXTURED_EDGES = 0.2  # the least weight of an edge voxel of a textured class
EDGE_VOXELS = 200  # all of a class's edge voxels together weigh at most this many pure ones


@dataclass(frozen=True)
class Regression:
    """Normal equations for the means: for each class, of its edge voxels and of its pure ones."""

    products: np.ndarray  # (2, K, K + C, K + C)

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        shares: np.ndarray,
        labels: np.ndarray,
        pure: np.ndarray,
        guess: np.ndarray,
    ) -> Regression:
        """From values (C, n), blurred labels (K, n), labels and flags (n,), and means (K, C)."""
        count = len(shares)
        columns = np.concatenate([shares, values - guess.T.astype(np.float32) @ shares])
        kinds = labels.astype(np.uint16) + pure * np.uint16(count)
        groups = (columns.compress(kinds == kind, 1).astype(float) for kind in range(2 * count))
        products = np.array([group @ group.T for group in groups])
        return cls(products.reshape(2, count, len(columns), len(columns)))

    def merge(self, other: Regression) -> Regression:
        return Regression(self.products + other.products)

    def solve(self, guess: np.ndarray, floor: float, textured: bool) -> Mixture:
        """Pure voxels count for most, since wrong labels lie at edges.

        But the pure voxels of a textured class are a few untypical places, so edges count too.
        """
        classes, channels = guess.shape
        edge, pure = self.products[..., :classes, :classes].sum((2, 3)) + 1e-3
        part = EDGE_VOXELS / (edge + EDGE_VOXELS)
        edge_weight = np.maximum(part, TEXTURED_EDGES * textured)[:, None, None]
        total = (self.products[1] + edge_weight * self.products[0]).sum(0)
        # The ridge leaves a class that won no voxel at its guess.
        gram = total[:classes, :classes] + 1e-3 * np.eye(classes)
        steps = np.linalg.solve(gram, total[:classes, classes:])
        residual = np.concatenate([-steps, np.eye(channels)])
        at_edge, in_pure = residual.T @ self.products @ residual
        scatter = in_pure + part[:, None, None] * at_edge
        covariances = covariances_from(scatter, pure + part * edge, False, floor)
        return Mixture((edge + pure) / (edge + pure).sum(), guess + steps, covariances)
