"""Slow, obvious twins of the fast code, in float64. Nothing here comes from volseg."""

import itertools

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import expm_multiply, spsolve


def softmax(logs):
    shares = np.exp(logs - logs.max(0))
    return shares / shares.sum(0)


def window_mean(layers, inside, radius, weight):
    """`weight` takes a voxel's index and its neighbours' indices (3, n)."""
    result = np.zeros(layers.shape)
    everyone = np.argwhere(inside)
    for here in everyone:
        others = tuple(everyone[(abs(everyone - here) <= radius).all(1)].T)
        weights = weight(tuple(here), others, np.transpose(others) - here) * np.ones(len(others[0]))
        if weights.sum():
            result[:, *here] = layers[:, *others] @ weights / weights.sum()
    return result


def gaussian_weight(steps, widths):
    """Cut at three widths, as the adapting windows are."""
    distances = ((steps / widths) ** 2).sum(1)
    return np.exp(-distances / 2) * (distances <= 9 + 1e-9)


def guide_weight(guide, here, others):
    return np.exp(-((guide[:, *others] - guide[:, *here][:, None]) ** 2).sum(0) / 2)


def neighbour(inside, here, axis, step):
    """The voxel some steps along an axis, or None if it is outside."""
    there = list(here)
    there[axis] += step
    return tuple(there) if 0 <= there[axis] < inside.shape[axis] and inside[*there] else None


def structure_tensor(image, inside, scale):
    products = np.zeros((3, 3, *inside.shape))
    for channel, here in itertools.product(image, map(tuple, np.argwhere(inside))):
        ends = [[channel[neighbour(inside, here, a, s) or here] for s in (1, -1)] for a in range(3)]
        slope = np.subtract(*np.transpose(ends)) / 2
        products[:, :, *here] += np.outer(slope, slope)
    return window_mean(
        products.reshape(9, *inside.shape),
        inside,
        np.ceil(3 * scale),
        lambda here, others, steps: np.exp(-(steps**2).sum(1) / (2 * scale**2)),
    ).reshape(products.shape)


def laplacian(inside, links):
    index = np.arange(inside.size).reshape(inside.shape)
    joins = sparse.lil_array((inside.size, inside.size))
    for here, axis, step in itertools.product(map(tuple, np.argwhere(inside)), range(3), (1, -1)):
        if there := neighbour(inside, here, axis, step):
            joins[index[here], index[there]] = links[axis]
    return (sparse.diags_array(joins.sum(1)) - joins).tocsc()


def membrane(layers, inside, links, clamped=None):
    free = np.ones(inside.size) if clamped is None else 1.0 - clamped.ravel()
    system = sparse.eye_array(inside.size) + sparse.diags_array(free) @ laplacian(inside, links)
    return np.array([spsolve(system.tocsc(), x.ravel()) for x in layers]).reshape(layers.shape)


def diffusion(layers, inside, links):
    flat = layers.reshape(len(layers), -1).T.astype(float)
    return expm_multiply(-laplacian(inside, links), flat).T.reshape(layers.shape)


def path(layers, inside, image, reach, contrast, radius):
    sums = np.concatenate([layers, inside[None]]).astype(float)
    for axis in (2, 1, 0):
        before = sums.copy()
        for start, step in itertools.product(map(tuple, np.argwhere(inside)), (1, -1)):
            here, length = start, 0
            for _ in range(radius):
                if not (there := neighbour(inside, here, axis, step)):
                    break
                length += 1 / reach + abs(image[:, *there] - image[:, *here]).mean() / contrast
                sums[:, *start] += np.exp(-length) * before[:, *there]
                here = there
    return np.where(inside, sums[:-1] / np.where(inside, sums[-1], 1), 0)
