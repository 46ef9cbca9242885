"""Fitting for the papers' methods and for the other families, from the default's classes.

The papers are Rivera et al., "Spatial Sampling for Image Segmentation" (MSL), and
Mukherjee et al., "Bilateral Filter Based Mixture Model for Image Segmentation" (BF-GMM).
"""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from volseg.apps.segment.fit.sample.mosaic import Mosaic, Scale, blur_by_variance
from volseg.apps.segment.fit.simulation.tuning import Trial
from volseg.apps.segment.model import Model
from volseg.apps.segment.stages import Layered
from volseg.engine.block import Block
from volseg.errors import InputError, warn
from volseg.filters.base import Filter, Voxel
from volseg.filters.membrane import Membrane
from volseg.filters.windows import Gaussian
from volseg.stats import em, histogram
from volseg.stats.histogram import Histogram
from volseg.stats.mixture import Mixture, Moments
from volseg.stats.softmax import softmax

WIDTHS = 0.5, 0.7, 1.0, 1.4, 2.0, 2.8, 4.0, 5.6  # in voxels, tried when no filter is given
SHARPNESSES = np.geomspace(0.5, 128, 25)
DEGREES = 2.0, 3.0, 5.0, 10.0, 30.0, 100.0
BINS = 128, 48, 24  # along each channel, for one, two and three channels
FILTERED_STEPS = 5


def plain_mixture(mosaic: Mosaic, start: Mixture, tied: bool, family: str) -> Model:
    """Plain EM on the voxels' own values. Student's t takes the likeliest degrees of freedom."""
    points, mass = em.weighted_points(mosaic.flat(mosaic.values), np.random.default_rng(0), 2**13)
    climbs = {
        degrees: em.run_em(
            start,
            functools.partial(Moments.of, values=points, mass=mass, degrees=degrees),
            tied,
            em.MAX_STEPS,
            1e-5,
        )
        for degrees in (DEGREES if family == "student" else (None,))
    }
    degrees = max(climbs, key=lambda key: climbs[key].score)
    return Model(settled(climbs[degrees]), degrees=degrees)


def settled(run_em: em.EmResult) -> Mixture:
    if not run_em.converged:
        warn("EM stopped at its limit of steps. The classes overlap, and their means are rough.")
    return run_em.mixture


def with_tails(mosaic: Mosaic, labels: np.ndarray, classes: Mixture, tied: bool) -> Model:
    """Student's t for each class's own voxels, which overlapping classes cannot disturb."""
    stride = int(np.count_nonzero(mosaic.counted)) // 2**14 | 1
    values = mosaic.flat(mosaic.values)[:, ::stride].astype(float)
    member = labels[mosaic.counted][::stride] == np.arange(1, len(classes.means) + 1)[:, None]

    def fitted(degrees: float) -> tuple[float, Model]:
        mixture = classes
        for _ in range(15):
            joint, squared = mixture.log_joint(values, degrees)
            trust = (degrees + len(values)) / (degrees + squared)
            mixture = Moments.weighted(mixture, values, member, trust).update(mixture, tied, 1e-6)
        return float(joint[member].sum()), Model(mixture, degrees=degrees)

    return max(map(fitted, DEGREES), key=lambda pair: pair[0])[1]


def histograms(mosaic: Mosaic, labels: np.ndarray, count: int, scale: Scale) -> Histogram:
    channels = len(mosaic.values)
    if channels > histogram.MAX_CHANNELS:
        raise InputError(
            f"Histograms hold up to {histogram.MAX_CHANNELS} channels, not {channels}. "
            "Pick some with `volseg.open(channels=)`, or use another family."
        )
    values = mosaic.flat(mosaic.values)
    limits = np.quantile(values, [1e-4, 1 - 1e-4], axis=1)
    found = Histogram.of(values, labels[mosaic.counted] - 1, count, limits, BINS[channels - 1])
    layers = found.counts.reshape(count, *[1] * (3 - channels), *found.counts.shape[1:])
    counts = blur_by_variance(layers, (np.arange(3) >= 3 - channels) * 0.5).reshape(
        found.counts.shape
    )
    return Histogram(limits * scale.spread + scale.centre, counts.astype(float).round(3))


def _blocks(mosaic: Mosaic, scale: Scale) -> Iterator[np.ndarray]:
    """Each tile in the image's own units, since a filter may reach past the gap between two."""
    block, channels = mosaic.block().astype(float), len(scale.centre)
    block[:channels] = (block[:channels].T * scale.spread + scale.centre).T
    return (block[:, planes] for planes in mosaic.tiles())


def _filtered(model: Model, mosaic: Mosaic, scale: Scale, voxel: Voxel) -> np.ndarray:
    function = Layered(model, voxel, (), bool(len(mosaic.priors)))
    return np.concatenate([function.filtered(Block.of(b))[0] for b in _blocks(mosaic, scale)], 1)


def filtered_em(model: Model, mosaic: Mosaic, scale: Scale, voxel: Voxel) -> Model:
    """BF-GMM's M step (eq. 14 and 15), from the posteriors that its filter steps give."""
    for _ in range(FILTERED_STEPS):
        function, parts = Layered(model, voxel, (), bool(len(mosaic.priors))), []
        for block in _blocks(mosaic, scale):
            parts.append(model.method.mixing(*function.layers(Block.of(block)))[1])
        posterior, mixture = mosaic.flat(np.concatenate(parts, 1)), scale.redo(model.mixture)
        moments = Moments.weighted(mixture, mosaic.flat(mosaic.values), posterior)
        mixture = moments.update(mixture, model.mixture.tied, em.VARIANCE_FLOOR)
        model = dataclasses.replace(model, mixture=scale.undo(mixture))
    return model


def calibrated(model: Model, trial: Trial, scale: Scale, voxel: Voxel) -> Model:
    """Choose the sharpness, and the filter's width if there is no filter, on the simulation."""

    def scored(candidate: Filter) -> tuple[float, Model]:
        method = dataclasses.replace(model.method, filter=candidate, sharpness=1)
        layers = _filtered(dataclasses.replace(model, method=method), trial.mosaic, scale, voxel)
        layers = layers.reshape(len(layers), -1)[:, trial.voxels]
        gaps = ((softmax(layers * s) - trial.truth) * trial.weights for s in SHARPNESSES.tolist())
        scores = [float(np.square(gap).sum()) for gap in gaps]
        method = dataclasses.replace(method, sharpness=SHARPNESSES[np.argmin(scores)].round(3))
        return min(scores), dataclasses.replace(model, method=method)

    if model.method.filter:
        return scored(model.method.filter)[1]
    shape, best = np.sqrt(trial.mosaic.reach), (np.inf, model)
    for width in WIDTHS:
        sizes = tuple((width * shape).round(3)) if (shape[shape > 0] < 1).any() else width
        found = scored(Gaussian(sizes) if model.method.name == "msl" else Membrane(width**2))
        if found[0] >= best[0]:
            break
        best = found
    return best[1]
