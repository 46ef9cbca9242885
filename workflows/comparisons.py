"""Plain, in-memory versions of the methods that the two papers compare with.

Each takes an image (y, x) or (y, x, c) and a count of classes, and gives labels from 1.
"""

import numpy as np
from scipy import ndimage, special

import volseg
from volseg.filters.base import Surroundings, Voxel

STEPS, TOLERANCE = 100, 1e-4
CROSS = np.array([[[0, 1, 0], [1, 0, 1], [0, 1, 0]]], float)


def _points(image):
    """Values (c, n), scaled so that one floor on the variances suits every image."""
    values = image.reshape(image.shape[0] * image.shape[1], -1).T.astype(float)
    return np.ascontiguousarray(values / values.std())


def _labels(memberships, image):
    return memberships.argmax(0).reshape(image.shape[:2]) + 1


def _distances(points, centres):
    return np.array([np.square(points - centre[:, None]).sum(0) for centre in centres])


def _until_still(step, memberships):
    for _ in range(STEPS):
        memberships, before = step(memberships), memberships
        if abs(memberships - before).mean() < TOLERANCE:
            break
    return memberships


def _centres(points, weights):
    return weights @ points.T / (weights.sum(1, keepdims=True) + 1e-12)


def _kmeans(points, classes):
    """Lloyd's method from a k-means++ start, as one-hot memberships (K, n)."""
    random, centres = np.random.default_rng(0), [points.mean(1)]
    for _ in range(classes):
        odds = _distances(points, centres).min(0)
        centres.append(points[:, random.choice(len(odds), p=odds / odds.sum())])

    def nearest(centres):
        return 1.0 * (_distances(points, centres).argmin(0) == np.arange(classes)[:, None])

    return _until_still(lambda member: nearest(_centres(points, member)), nearest(centres[1:]))


def _gaussians(points, posterior, trust=1.0):
    """The M step, then each class's squared distances (K, n) and log-determinant (K, 1)."""
    weights, squared, sizes = posterior * trust, [], []
    for mean, weight, count in zip(
        _centres(points, weights), weights, posterior.sum(1), strict=True
    ):
        gaps = points - mean[:, None]
        covariance = (gaps * weight) @ gaps.T / (count + 1e-12) + 1e-5 * np.eye(len(points))
        squared.append((np.linalg.inv(covariance) @ gaps * gaps).sum(0))
        sizes.append([np.linalg.slogdet(covariance)[1]])
    return np.array(squared), np.array(sizes)


def _posterior(points, posterior, mixing):
    squared, sizes = _gaussians(points, posterior)
    return special.softmax(np.log(mixing + 1e-300) - (squared + sizes) / 2, 0)


def _neighbour_sums(layers):
    return ndimage.convolve(layers, CROSS, mode="nearest")


def k_means(image, classes):
    return _labels(_kmeans(_points(image), classes), image)


def fuzzy_c_means(image, classes):
    points = _points(image)

    def step(member):
        closeness = 1 / (_distances(points, _centres(points, member**2)) + 1e-12)
        return closeness / closeness.sum(0)

    return _labels(_until_still(step, _kmeans(points, classes)), image)


def gaussian_mixture(image, classes):
    points = _points(image)
    found = _until_still(
        lambda z: _posterior(points, z, z.mean(1, keepdims=True)), _kmeans(points, classes)
    )
    return _labels(found, image)


def student_mixture(image, classes, degrees=5):
    points, trust = _points(image), 1.0

    def step(posterior):
        nonlocal trust
        squared, sizes = _gaussians(points, posterior, trust)
        trust = (degrees + len(points)) / (degrees + squared)
        tails = (degrees + len(points)) * np.log1p(squared / degrees)
        shares = posterior.mean(1, keepdims=True) + 1e-300
        return special.softmax(np.log(shares) - (tails + sizes) / 2, 0)

    return _labels(_until_still(step, _kmeans(points, classes)), image)


def svfmm(image, classes, beta=1.0):
    """The spatially variant finite mixture, whose prior is ``beta Σ |π(r) - π(s)|²``.

    Each π is the positive root of its quadratic, normalised over the classes.
    """
    points, shape = _points(image), (classes, *image.shape[:2])
    mixing = np.full((classes, points.shape[1]), 1 / classes)

    def step(posterior):
        nonlocal mixing
        posterior = _posterior(points, posterior, mixing)
        near = _neighbour_sums(mixing.reshape(shape)).reshape(classes, -1) / 4
        mixing = (near + np.sqrt(near**2 + posterior / (4 * beta))) / 2
        mixing /= mixing.sum(0)
        return posterior

    return _labels(_until_still(step, _kmeans(points, classes)), image)


def quadratic_field(costs, stiffness, steps=STEPS, start=None):
    """QMMF: the shares (K, y, x) that minimise ``Σ p² cost + stiffness Σ |p(r) - p(s)|²``."""
    shares = special.softmax(-costs, 0) if start is None else start
    inverse = 1 / (costs + 4 * stiffness)
    for _ in range(steps):
        pulled = stiffness * _neighbour_sums(shares) * inverse
        shares = np.maximum(pulled + inverse * (1 - pulled.sum(0)) / inverse.sum(0), 0)
        shares /= shares.sum(0)
    return shares


def qmmf(image, classes, stiffness=8.0):
    points, shape = _points(image), (classes, *image.shape[:2])

    def step(shares):
        squared, sizes = _gaussians(points, shares**2)
        costs = -np.log(special.softmax(-(squared + sizes) / 2, 0) + 1e-4).clip(None, 0)
        found = quadratic_field(costs.reshape(shape), stiffness, 3, shares.reshape(shape))
        return found.reshape(classes, -1)

    return _labels(_until_still(step, _kmeans(points, classes)), image)


def literal_bf_gmm(image, classes, width=3.0):
    """The paper's loop: a k-means start, T = 1, π carried to convergence, and labels from z."""
    points, shape = _points(image), (classes, 1, *image.shape[:2])
    window, mixing = volseg.Bilateral(width, 0.5, guide="layer"), 1 / classes
    flat = Voxel(linked=(False, True, True))
    around = Surroundings(np.ones(shape[1:], bool), flat, logarithmic=False)

    def step(posterior):
        nonlocal mixing
        posterior = _posterior(points, posterior, mixing)
        layers = posterior.astype(np.float32).round(12).reshape(shape)
        mixing = posterior + window.apply(layers, around).reshape(classes, -1)
        mixing /= mixing.sum(0)
        return posterior

    return _labels(_until_still(step, _kmeans(points, classes)), image)


METHODS = {
    "k-means": k_means,
    "fuzzy c-means": fuzzy_c_means,
    "Gaussian mixture": gaussian_mixture,
    "Student mixture": student_mixture,
    "SVFMM": svfmm,
    "QMMF": qmmf,
    "literal BF-GMM": literal_bf_gmm,
}
