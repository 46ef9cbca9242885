"""A small neural network from a voxel's features to its class."""

import functools
from dataclasses import dataclass

import numpy as np

from volseg.core.frame import LANES
from volseg.stats.array_value import ArrayValue

BATCH, RATE, DECAY = 96, 0.02, 0.05
STEPS, MAX_STEPS = 600, 6000  # of training: for 3,000 examples, and at most
NOISE = 0.7  # in a class's standard deviations, at level 3 with 1,000 examples a class
NOISE_GROWTH = 0.75  # the power of a feature's scale with which the noise grows
NOISE_ROWS = 2039
LEAST_SPREAD = 0.01  # of the image's own, which is the features' unit


@functools.cache
def _unit_noise(features: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((NOISE_ROWS, features), np.float32)


@dataclass(frozen=True, eq=False)
class Network(ArrayValue):
    """One hidden layer of rectified units. Each matrix ends in a row of biases."""

    first: np.ndarray  # (features + 1, units)
    second: np.ndarray  # (units + 1, classes)

    @classmethod
    def trained(
        cls,
        features: np.ndarray,
        classes: np.ndarray,
        levels: np.ndarray,
        seed: int,
        effort: float = 1.0,
        noise_scale: float = 1.0,
    ) -> Network:
        """From features (n, F) at these levels (F,), with classes (n,) from 0 that all occur.

        Every class is drawn equally often: the size of a stroke says nothing of its class's.
        Neighbours on a stroke share their coarse features, which so hold few independent examples
        and are easily overfitted. So noise is added: more to coarser features and fewer examples.
        """
        from volseg.apps.scribbles.network_kernel import train

        random, width, sizes = np.random.default_rng(seed), len(levels), np.bincount(classes)
        count = len(sizes)
        steps = round(effort * np.clip(STEPS * (len(classes) / 3000) ** 0.5, STEPS / 2, MAX_STEPS))
        members = [np.flatnonzero(classes == label) for label in range(count)]
        draws = np.stack([random.choice(own, -(-steps * BATCH // count)) for own in members], 1)
        probe = features[draws[:512]]
        centre, spread = probe.mean((0, 1)), np.maximum(probe.std((0, 1)), LEAST_SPREAD)
        within = np.maximum(np.sqrt(probe.var(0).mean(0)), LEAST_SPREAD)
        scarcity = (1000 / np.exp(np.log(sizes).mean())) ** 0.5
        widths = (
            noise_scale * NOISE * within / spread * 2.0 ** ((levels - 3) * NOISE_GROWTH) * scarcity
        )
        noise = _unit_noise(width) * widths.astype(np.float32)
        weights = random.normal(0, 0.1, (width + 1 + count, LANES)).astype(np.float32)
        batches = draws.ravel()[: steps * BATCH].reshape(steps, BATCH)
        standard = (features - centre) / spread
        train(standard, classes.astype(np.int64), batches, noise, weights, RATE, DECAY)
        first = weights[:width] / spread[:, None]
        biases = weights[width] - (centre[:, None] * first).sum(0)
        second = np.vstack([weights[width + 1 :].T, np.zeros(count)])
        return cls(np.vstack([first, biases]), second)

    def scores(self, features: np.ndarray) -> np.ndarray:
        """Log-likelihoods (K, n), up to a constant for each of the features' rows."""
        first, second = self.first.astype(np.float32), self.second.astype(np.float32)
        hidden = np.maximum(features @ first[:-1] + first[-1], 0)
        return second[:-1].T @ hidden.T + second[-1, :, None]

    def shifted(self, biases: np.ndarray) -> Network:
        return Network(self.first, np.vstack([self.second[:-1], self.second[-1] + biases]))

    def check(self, features: int, classes: int) -> None:
        units = len(self.second) - 1
        shapes = self.first.shape, self.second.shape, units % 4
        if shapes != ((features + 1, units), (units + 1, classes), 0):
            raise ValueError("its network does not fit its features and classes")
        if not (np.isfinite(self.first).all() and np.isfinite(self.second).all()):
            raise ValueError("its network has a weight that is not finite")
