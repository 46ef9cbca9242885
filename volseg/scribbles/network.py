"""A small neural network from a voxel's features to its class."""

from dataclasses import dataclass

import numpy as np

from volseg.models.value import ArrayValue

STEPS, BATCH = 400, 96
RATE, DECAY = 0.02, 0.1


@dataclass(frozen=True, eq=False)
class Network(ArrayValue):
    """One hidden layer of rectified units. Each matrix ends in a row of biases."""

    first: np.ndarray  # (features + 1, units)
    second: np.ndarray  # (units + 1, classes)

    @classmethod
    def trained(
        cls, features: np.ndarray, classes: np.ndarray, count: int, seed: int, effort: float = 1.0
    ) -> "Network":
        """Every class is drawn equally often: the size of a stroke says nothing of its class's."""
        from volseg.jit import LANES
        from volseg.scribbles.network_kernel import train

        random, width = np.random.default_rng(seed), features.shape[1]
        steps = round(STEPS * effort * max(count / 4, 1) ** 0.5)
        members = [np.flatnonzero(classes == label) for label in range(count)]
        draws = [random.choice(own, -(-steps * BATCH // count)) for own in members]
        batches = np.stack(draws, 1).ravel()[: steps * BATCH].reshape(steps, BATCH)
        probe = features[batches.ravel()[:1024]]
        centre, spread = probe.mean(0), probe.std(0)
        spread = np.maximum(spread, 0.02)  # Features are in units of the image's own spread.
        weights = random.normal(0, 0.1, (width + 1 + count, LANES)).astype(np.float32)
        train((features - centre) / spread, classes.astype(np.int64), batches, weights, RATE, DECAY)
        first = weights[:width] / spread[:, None]
        biases = weights[width] - (centre[:, None] * first).sum(0)
        second = np.vstack([weights[width + 1 :].T, np.zeros(count)])
        return cls(np.vstack([first, biases]), second)

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Log-likelihoods (K, n), up to a constant for each of the features' rows."""
        hidden = np.maximum(features @ self.first[:-1] + self.first[-1], 0)
        return (hidden @ self.second[:-1] + self.second[-1]).T
