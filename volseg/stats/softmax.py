"""Between log-likelihoods and probabilities, along the first axis."""

import functools
from collections.abc import Callable

import numpy as np

PIECE_VALUES = 2**17  # each step's arrays then stay in the processor's cache


def in_pieces(function: Callable[..., np.ndarray], count: int, *arrays: np.ndarray) -> np.ndarray:
    """Apply a function of arrays (n, voxels) that gives `count` float32 values a voxel."""
    result = np.empty((count, *arrays[0].shape[1:]), np.float32)
    flat, target = [array.reshape(len(array), -1) for array in arrays], result.reshape(count, -1)
    step = max(PIECE_VALUES // max(count, len(arrays[0])), 2048)
    for start in range(0, target.shape[1], step):
        target[:, start : start + step] = function(*(a[:, start : start + step] for a in flat))
    return result


def total(layers: np.ndarray) -> np.ndarray:
    """The sum of the layers. NumPy's own adds in another order when a block holds one voxel."""
    return functools.reduce(np.add, layers)


def normalised(logs: np.ndarray) -> np.ndarray:
    """The softmax of one piece. The floor keeps slow, denormal numbers away."""
    shares = np.exp(np.maximum(logs - logs.max(0), -60))
    shares /= total(shares)
    return shares


def softmax(layers: np.ndarray) -> np.ndarray:
    return in_pieces(normalised, len(layers), layers)


def argmax_labels(layers: np.ndarray) -> np.ndarray:
    """The first largest layer, counted from 1, in uint8. NumPy's argmax is slow on a first axis."""
    labels, top = np.ones(layers.shape[1:], np.uint8), layers[0]
    for label, layer in enumerate(layers[1:], 2):
        labels = np.maximum(labels, (layer > top) * np.uint8(label))
        top = np.maximum(top, layer)
    return labels
