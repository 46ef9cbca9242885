"""A saved model on a new image: checking its scale, adapting it, and finding its shading."""

import dataclasses

import numpy as np

from volseg.apps.segment.correction import check_field
from volseg.apps.segment.fit import simple_images
from volseg.apps.segment.fit.clustering import start
from volseg.apps.segment.fit.clustering.clusters import PLAIN_SHOULDER, REAL_DIP
from volseg.apps.segment.fit.clustering.scale_space import scale_space
from volseg.apps.segment.fit.fit import fit_model
from volseg.apps.segment.fit.sample import sampling
from volseg.apps.segment.fit.screened_sample import ScreenedSample
from volseg.apps.segment.fit.settings import Fitting
from volseg.apps.segment.model import Model
from volseg.engine.runner import Runner, single_threaded_blas
from volseg.engine.sample import fingerprint
from volseg.errors import InputError, warn
from volseg.filters.base import Voxel
from volseg.io.inputs import Inputs

CHECKED_SHARE, MIN_VOXELS = 1 / 16, 500  # of a sample that is fitted
ASTRAY = 0.3  # of the smallest step between classes: a cluster this far from them all is none
MOSTLY = 0.4  # the share of the image that must be astray
OTHER_GAIN = 1.35
QUIETER = 3  # times less noise than the model's is a sign of a lower scale
FAR, DISTINCT = 8, 3  # widths of the noise
SAME = 0.2  # of the smallest step: classes that a new scale brings this close are the same


def model_for_image(
    model: Model, inputs: Inputs, fitting: Fitting, voxel: Voxel, runner: Runner
) -> Model:
    """The model as it applies to this image. One on another scale is refused, unless adapted."""
    if fitting.adapt:
        return _adapted(model, inputs, fitting, voxel, runner)
    source = inputs.joined().source
    if model.fingerprint and model.fingerprint == fingerprint(source):
        return model
    own_field = bool(model.fingerprint and model.field)
    share, reach = 1 if own_field else CHECKED_SHARE, voxel.weights
    if not (tiles := sampling.tiles_of(inputs, source, reach, fitting.seed, runner, share)):
        return model.without_place()
    with single_threaded_blas():
        sample = ScreenedSample.of(inputs, tiles, reach, runner, bar=bool(model.bar))
        if own_field:
            sample = sample.levelled(None, model.classes)
        elif model.field and not fitting.bias:
            check_field(model.field, inputs)
            sample = sample.under(model.field)
        offset = _check_scale(model, sample)
    if own_field:  # A field has a mean of zero, so a crop from a dim part of the image stays dim.
        model = model.rescaled(np.ones(model.channels), offset)
    if model.doubts is not None and not fitting.label_padding:  # Format 1 has no verdict.
        model = dataclasses.replace(model, fills=sample.fills_beside(model))
    if not model.fingerprint:
        return model
    return dataclasses.replace(
        model, field=sample.field, bar=sample.bar, fingerprint=fingerprint(source)
    )


def _check_scale(model: Model, sample: ScreenedSample) -> np.ndarray:
    """Returns how far the image's classes lie from the model's.

    A blank tile or a crop with one class tells nothing of its scale, and so passes.
    """
    mosaic, scale, name = sample.mosaic, sample.scale, sample.inputs.name
    values, unmoved = mosaic.flat(mosaic.values), np.zeros(model.channels)
    if model.family == "histogram" or values.shape[1] < MIN_VOXELS or not np.ptp(values):
        return unmoved
    found = start.clearest_start(scale_space(mosaic, mosaic.values, last=3), min(model.classes, 6))
    seen, known = scale.undo(found.mixture), model.means
    whiten = np.linalg.inv(np.linalg.cholesky(model.mixture.pooled))
    distances = np.linalg.norm((seen.means[:, None] - known) @ whiten.T, axis=2)
    nearest, steps = distances.argmin(1), [gap for _, _, gap in model.mixture.neighbours()]
    astray = distances.min(1) > max(ASTRAY * min(steps), 1)
    offset = seen.weights @ (seen.means - known[nearest])
    if len(seen.means) < 2 or simple_images.is_blank(found):
        if distances.min() > FAR and astray.all():
            warn(
                f"{name} is blank, and at {seen.means[0, 0]:.4g} far from every class of the "
                "model. Check that it has the scale of the fitted image."
            )
        return unmoved if astray.all() else offset
    if model.brightness:  # Objects may have any brightness, so only the background tells.
        astray &= seen.weights == seen.weights.max()
    here, there = (np.linalg.norm(np.ptp(each @ whiten.T, axis=0)) for each in (seen.means, known))
    rescaled = not 1 / OTHER_GAIN < here / there < OTHER_GAIN or astray.all()
    # On a much lower scale, all the image's classes fall within the model's darkest.
    quiet = QUIETER * mosaic.noise * scale.spread.max() < max(model.noise)
    distinct = found.valley > REAL_DIP and found.gap > DISTINCT
    shrunk = len(set(nearest)) == 1 and distinct and quiet
    dips = [each.shoulder for each in found.partition.boundaries] if found.partition else [0]
    all_seen = distinct if model.classes == 2 else min(dips) > PLAIN_SHOULDER
    stretched = all_seen and len(seen.means) == model.classes and _stretched(known, seen.means)
    # Blur draws thin things away from their classes, which their own values still lie at.
    some = (
        values[:, :: values.shape[1] // 2**12 | 1] * scale.spread[:, None] + scale.centre[:, None]
    )
    close = (
        np.median(model.mixture.with_pooled_noise().log_joint(some, None)[1].min(0)) ** 0.5
        < ASTRAY * min(steps) / 2
    )
    if shrunk or stretched or (rescaled and seen.weights[astray].sum() > MOSTLY and not close):
        raise InputError(
            f"{name} is on another intensity scale than the model: its classes lie near "
            f"{_listed(seen.means)}, and the model's at {_listed(known)}. "
            "Add `adapt=True` to rescale the model, or fit a new one."
        )
    return unmoved if model.brightness else offset


def _stretched(known: np.ndarray, seen: np.ndarray) -> bool:
    """Whether the same classes show on a scale on which the model would part them badly."""
    known, seen = (means[np.argsort(means.sum(1))] for means in (known, seen))
    steps, middles = np.diff(seen, axis=0), (known[1:] + known[:-1]) / 2
    along = ((middles - seen[:-1]) * steps).sum(1) / np.square(steps).sum(1)
    if len(known) > 2:  # Any two classes match any others under an offset, so they get only a gain.
        known, seen = known - known.mean(0), seen - seen.mean(0)
    left = seen - _gain(known, seen) * known
    misfit = np.linalg.norm(left, axis=1).max() / np.linalg.norm(steps, axis=1).min()
    return bool(abs(along - 0.5).max() > ASTRAY and misfit < SAME)


def _gain(known: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Each channel's least-squares factor from one set of means to another, or 0 if it has none."""
    power = np.square(known).sum(0)
    return np.divide((known * seen).sum(0), power, where=power > 0, out=np.zeros(len(power)))


def _listed(means: np.ndarray) -> str:
    return ", ".join(f"{mean:.4g}" for mean in np.sort(means[:, 0]))


def _adapted(model: Model, inputs: Inputs, fitting: Fitting, voxel: Voxel, runner: Runner) -> Model:
    """The model under the gain and offset, for each channel, that best match a fresh fit."""
    asked = Fitting(
        model.classes,
        bias=fitting.bias,
        label_padding=fitting.label_padding,
        seed=fitting.seed,
        preset=model.preset or "none",
    )
    fresh = fit_model(inputs, asked, voxel, runner)
    fewer = (
        fresh.classes < model.classes or fresh.mixture.weights.min() <= simple_images.EMPTY_SHARE
    )
    if fewer or (fresh.doubts and model.verdict == "good"):
        raise InputError(
            f"{inputs.name} does not clearly show the model's {model.classes} classes, so it does "
            "not tell its scale. Leave out `adapt=True`."
        )
    old = model.means if inputs.extras else model.means[model.mixture.order]
    gain = _gain(old - old.mean(0), fresh.means)
    gain = np.where(gain > 0, gain, np.divide(fresh.noise, model.noise))
    moved = model.rescaled(gain, fresh.means.mean(0) - gain * old.mean(0))
    placed = {
        name: getattr(fresh, name) for name in ("field", "fills", "bar", "fingerprint", "doubts")
    }
    return dataclasses.replace(moved, **placed)
