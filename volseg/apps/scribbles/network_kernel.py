"""Training a network of one hidden layer, whose units are the lanes."""

import math
from typing import Any

import numpy as np

from volseg.core.jit import helper, kernel
from volseg.core.simd import if_greater, load, maximum, root, splat, store, summed


@helper
def _forward(row: Any, weights: Any, scores: Any) -> Any:
    count = len(row)
    even, odd = load(weights, (count, 0)), splat(0)
    for feature in range(0, count - 1, 2):
        even = even + load(weights, (feature, 0)) * row[feature]
        odd = odd + load(weights, (feature + 1, 0)) * row[feature + 1]
    if count % 2:
        even = even + load(weights, (count - 1, 0)) * row[count - 1]
    hidden = maximum(even + odd, 0)
    for label in range(len(scores)):
        scores[label] = summed(hidden * load(weights, (count + 1 + label, 0)))
    return hidden


@kernel
def train(
    features: Any, labels: Any, batches: Any, noise: Any, weights: Any, rate: float, decay: float
) -> None:
    """Adam on the cross-entropy, at a rate that falls to 0, with decoupled weight decay.

    The rows of `noise` are added to the examples in turn.
    The rows of `weights` are one for each feature, the units' biases, and one for each class.
    """
    count = features.shape[1]
    classes = len(weights) - count - 1
    slope, mean, square = np.zeros_like(weights), np.zeros_like(weights), np.zeros_like(weights)
    scores, row, seen = np.empty(classes, np.float32), np.empty(count, np.float32), 0
    for step in range(len(batches)):
        for index in batches[step]:
            seen = seen + 1 if seen + 1 < len(noise) else 0
            for feature in range(count):
                row[feature] = features[index, feature] + noise[seen, feature]
            hidden = _forward(row, weights, scores)
            top, total = scores.max(), np.float32(0)
            for label in range(classes):
                scores[label] = math.exp(max(scores[label] - top, np.float32(-30)))
                total += scores[label]
            back = splat(0)
            for label in range(classes):
                error, at = scores[label] / total - (label == labels[index]), count + 1 + label
                back = back + load(weights, (at, 0)) * error
                store(slope, (at, 0), load(slope, (at, 0)) + hidden * error)
            back = if_greater(hidden, 0, back, 0)
            store(slope, (count, 0), load(slope, (count, 0)) + back)
            for feature in range(count):
                store(slope, (feature, 0), load(slope, (feature, 0)) + back * row[feature])
        now = rate * (1 - step / len(batches))
        unbiased = math.sqrt(1 - 0.99 ** (step + 1)) / (1 - 0.9 ** (step + 1))
        for at in range(len(weights)):
            latest = load(slope, (at, 0)) + 1e-12  # keeps a dead unit's numbers from going denormal
            first = load(mean, (at, 0)) * 0.9 + latest * 0.1
            second = load(square, (at, 0)) * 0.99 + latest * latest * 0.01
            change = first / (root(second) + 1e-4) * (now * unbiased)
            store(weights, (at, 0), load(weights, (at, 0)) * (1 - now * decay) - change)
            store(mean, (at, 0), first)
            store(square, (at, 0), second)
            store(slope, (at, 0), splat(0))
