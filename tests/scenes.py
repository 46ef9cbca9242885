"""Small scenes with a known truth, which the tests of the fit share."""

import numpy as np
from scipy import ndimage

import volseg

CUBE, SQUARE = (48, 64, 64), (256, 256)


def phases(shares, shape=CUBE, width=3, seed=0):
    """Labels from 1 with these shares."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).standard_normal(shape), width)
    return 1 + np.digitize(field, np.quantile(field, np.cumsum(shares)[:-1]))


def imaged(truth, means, noise, blur=0.6, seed=1):
    clean = ndimage.gaussian_filter(np.array([0, *means], np.float32)[truth], blur)
    return clean + noise * np.random.default_rng(seed).standard_normal(truth.shape, np.float32)


def cells(shape=SQUARE, radius=9):
    """Discs or balls on a grid, numbered from 1."""
    pitch = 3 * radius + 1
    places = np.indices(shape)
    inside = np.linalg.norm(places % pitch - pitch // 2, axis=0) <= radius
    return ndimage.label(inside)[0]


def circle(shape):
    y, x = np.indices(shape)[-2:] - (shape[-1] - 1) / 2
    return np.hypot(y, x) < shape[-1] / 2 - 1


def labels_of(image, model=None, **options):
    return volseg.segment(image, model, **options).label.values


def wrong(labels, truth, where=True):
    return np.mean(labels != truth, where=where)


def dice(found, truth):
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())
