"""Small scenes with simulated strokes."""

import numpy as np
from scipy import ndimage

import volseg
from volseg.apps.demo.phantom import rock


def grains(shape=(10, 48, 56), noise=0.3, seed=0):
    """Three phases spread through a volume: the image, its truth, and rows of it on two slices."""
    truth, image = rock(shape, noise, seed)
    truth = (truth - truth.min() + 1).astype(np.uint8)
    strokes = np.zeros_like(truth)
    rows = (..., slice(2, None, 5), slice(None))
    for plane in [(shape[0] // 4,), (3 * shape[0] // 4,)] if len(shape) == 3 else [()]:
        strokes[plane][rows] = truth[plane][rows]
    return image, truth, strokes


def twins(seed=0):
    """A photograph of two equal discs, of which the left one is the object."""
    y, x = np.mgrid[:96, :160]
    left, right = (np.hypot(y - 48, x - centre) < 22 for centre in (40, 120))
    colours = np.where((left | right)[..., None], [200, 60, 50], [70, 130, 90])
    image = colours + np.random.default_rng(seed).normal(0, 10, colours.shape)
    strokes = np.zeros(left.shape, np.uint8)
    strokes[46:49, 26:54], strokes[6:9, 20:140], strokes[86:89, 20:140] = 2, 1, 1
    return image.clip(0, 255).astype(np.uint8), 1 + left, strokes


def weaves(seed=0):
    """Fine and coarse noise of one mean and one variance, in alternating bands."""
    fine, coarse = np.random.default_rng(seed).normal(size=(2, 128, 192))
    coarse = ndimage.gaussian_filter(coarse, 1.5)
    truth = np.broadcast_to(1 + np.arange(192) // 48 % 2, fine.shape)
    strokes = np.zeros(truth.shape, np.uint8)
    strokes[20::40] = truth[20::40]
    return np.where(truth == 1, fine, coarse / coarse.std()), truth, strokes


def labels_of(image, strokes, **options):
    return volseg.segment(image, scribbles=strokes, **options).label.values
