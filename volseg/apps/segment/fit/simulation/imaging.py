"""How the instrument turns classes into values: measuring that from labels, and simulating it.

The image is ``blur(mean[label]) + noise``. The noise has a covariance for each class, and is part
white and part smooth. Regressing on the blurred labels gives means that partial volumes do not
pull together.
"""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from volseg.apps.segment.fit.sample.censoring import imputed
from volseg.apps.segment.fit.sample.mosaic import Mosaic, blur_by_variance
from volseg.filters.blur import Taps, blur
from volseg.stats.em import VARIANCE_FLOOR
from volseg.stats.mixture import Mixture
from volseg.stats.regression import Regression

MAX_BLUR_VARIANCE = 6.0
# Smoother residuals are texture, and a simulation of that alone would reward sharpening the noise.
MAX_CORRELATION = np.array([[0.75], [0.55]])
TEXTURE = 0.3  # a correlation between voxels two apart
PURE = 0.97  # a voxel with this share of its surroundings in its class shows only noise
_GRAINS = np.concatenate([np.linspace(-0.3, 0.5, 81), np.linspace(0.55, 4, 70)])  # variances
_SMOOTH_SHARES = 1.0, 0.8, 0.6, 0.45, 0.3, 0.2, 0.1


def _profile(variance: float) -> np.ndarray:
    passes = max(math.ceil(2 * variance - 1e-9), 1)
    tap, weights = variance / 2 / passes, np.ones(1)
    for _ in range(passes):
        weights = np.convolve(weights, [tap, 1 - 2 * tap, tap])
    return weights


def _lagged(variance: float) -> list[float]:
    weights = np.pad(_profile(variance), 2)
    return [weights[lag:] @ weights[:-lag] / (weights @ weights) for lag in (1, 2)]


_GRAIN_LAGS = np.array([_lagged(variance) for variance in _GRAINS]).T


@dataclass(frozen=True)
class Imaging:
    classes: Mixture
    blur: np.ndarray  # (3,) variances in squared voxels, along z, y and x
    correlation: np.ndarray  # (2, 3) of the noise, between voxels one and two apart
    clipping: np.ndarray | None = None  # (2, C) the levels at which values are clipped

    @property
    def textured(self) -> bool:
        """Whether what varies inside a class reaches further than an instrument's noise does."""
        return bool(self.correlation[1].max() > TEXTURE)

    def expected(self, labels: np.ndarray) -> np.ndarray:
        """The noise-free image of labels from 1, with NaN at 0."""
        return blur_by_variance(_looked_up(self.classes.means, labels), self.blur)

    def simulate(self, labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
        channels = self.classes.means.shape[1]
        share, grain = self._smooth_part()
        margin = [len(_profile(variance)) // 2 * bool(variance) for variance in grain]
        shape = channels, *np.add(labels.shape, np.multiply(margin, 2))
        smooth = blur_by_variance(random.standard_normal(shape, np.float32), grain)
        noise = smooth[:, *(slice(m, m + n) for m, n in zip(margin, labels.shape, strict=True))]
        noise *= math.sqrt(share / math.prod(_profile(v) @ _profile(v) for v in grain))
        if share < 1:
            noise += math.sqrt(1 - share) * random.standard_normal(noise.shape, np.float32)
        image, roots = self.expected(labels), np.linalg.cholesky(self.classes.covariances)
        for channel in range(channels):
            weights = _looked_up(roots[:, channel, : channel + 1], labels)
            image[channel] += (weights * noise[: channel + 1]).sum(0)
        return self.clipped(image)

    def clipped(self, image: np.ndarray) -> np.ndarray:
        if self.clipping is None:
            return image
        return image.clip(*self.clipping.astype(np.float32)[..., None, None, None])

    def _smooth_part(self) -> tuple[float, np.ndarray]:
        """The share of the noise's variance that is smooth, and its blur along each axis."""
        near, far = self.correlation

        def misfit(share: float) -> float:
            grain = np.interp(near / share, _GRAIN_LAGS[0], _GRAINS)
            lags = [share * np.interp(grain, _GRAINS, row) for row in _GRAIN_LAGS]
            return float(((lags - np.array([near, far])) ** 2).sum() + 1e-3 * (1 - share))

        share = min(_SMOOTH_SHARES, key=misfit)
        return share, np.interp(near / share, _GRAIN_LAGS[0], _GRAINS).round(6)


def _looked_up(table: np.ndarray, labels: np.ndarray) -> np.ndarray:
    rows = np.concatenate([np.full((1, table.shape[1]), np.nan), table]).astype(np.float32)
    return rows.T.take(labels, 1)


def regress(mosaic: Mosaic, labels: np.ndarray, guess: Imaging) -> tuple[Regression, np.ndarray]:
    """The statistics that give the classes, and which voxels lie deep inside one."""
    means = guess.classes.means
    shares = blur_by_variance(_looked_up(np.eye(len(means)), labels), guess.blur)
    around = blur(shares, 0.25 * np.array(mosaic.reach)).max(0)
    pure = mosaic.counted & (around > PURE)
    arrays = mosaic.values, shares, labels[None] - 1, pure[None]
    values, shares, (found,), (deep,) = map(mosaic.flat, arrays)
    return Regression.of(values, shares, found, deep, means), pure


def unclipped(mosaic: Mosaic, labels: np.ndarray, guess: Imaging) -> Mosaic:
    """The mosaic as it may have been before it was clipped."""
    if guess.clipping is None:
        return mosaic
    means, values = guess.classes.means, mosaic.values.copy()
    shares, inside = (
        blur_by_variance(_looked_up(np.eye(len(means)), labels), guess.blur),
        labels > 0,
    )
    values[:, inside] = imputed(
        mosaic.flat(values, inside), mosaic.flat(shares, inside), means, guess.clipping
    )
    return mosaic.with_values(values)


def measure(mosaic: Mosaic, labels: np.ndarray, guess: Imaging, find_blur: bool) -> Imaging:
    """The imaging that best explains the values, given labels from 1."""
    mosaic = unclipped(mosaic, labels, guess)
    if find_blur:
        guess = dataclasses.replace(guess, blur=_blur_step(mosaic, labels, guess))
    regression, pure = regress(mosaic, labels, guess)
    classes = regression.solve(guess.classes.means, VARIANCE_FLOOR, guess.textured)
    found = dataclasses.replace(guess, classes=classes)
    residual = _whitened(mosaic.values - found.expected(labels), classes)
    if np.count_nonzero(pure) < np.count_nonzero(mosaic.counted) / 20:
        pure = mosaic.counted
    return dataclasses.replace(found, correlation=_correlation(residual, pure, mosaic.reach))


def unbiased(seen: Imaging, truth: Imaging, simulated: Imaging) -> Imaging:
    """Take from a measurement the error that it made on a simulation of known truth."""
    ratio = np.linalg.cholesky(truth.classes.covariances) @ np.linalg.inv(
        np.linalg.cholesky(simulated.classes.covariances)
    )
    # A class that the simulation lost or barely holds tells nothing about that error.
    kept = abs(np.log(simulated.classes.weights / truth.classes.weights)) < 0.7
    ratio[~kept] = np.eye(ratio.shape[1])
    limit = np.sqrt(truth.classes.pooled.diagonal()) / 2
    shift = (truth.classes.means - simulated.classes.means).clip(-limit, limit)
    means = seen.classes.means + shift * kept[:, None]
    covariances = ratio @ seen.classes.covariances @ ratio.swapaxes(1, 2)
    return Imaging(
        Mixture(seen.classes.weights, means, covariances),
        (seen.blur + truth.blur - simulated.blur).clip(0, MAX_BLUR_VARIANCE),
        (seen.correlation + truth.correlation - simulated.correlation).clip(-0.5, MAX_CORRELATION),
        seen.clipping,
    )


def _whitened(layers: np.ndarray, classes: Mixture) -> np.ndarray:
    whiten = np.linalg.inv(np.linalg.cholesky(classes.pooled)).astype(np.float32)
    return np.tensordot(whiten, layers, 1)


def _blur_step(mosaic: Mosaic, labels: np.ndarray, guess: Imaging) -> np.ndarray:
    """One Gauss-Newton step in the blur's variance along each axis."""
    expected = guess.expected(labels)
    axes = np.flatnonzero(mosaic.reach)
    wider = (dataclasses.replace(guess, blur=guess.blur + 0.05 * np.eye(3)[axis]) for axis in axes)
    changes = [(other.expected(labels) - expected) / np.float32(0.05) for other in wider]
    *slopes, residual = (
        mosaic.flat(_whitened(layers, guess.classes)).ravel().astype(float)
        for layers in (*changes, mosaic.values - expected)
    )
    gram = np.inner(slopes, slopes) + np.eye(len(axes))
    variances = guess.blur.copy()
    variances[axes] += np.linalg.solve(gram, np.inner(slopes, residual))
    return variances.clip(0, MAX_BLUR_VARIANCE)


def _correlation(residual: np.ndarray, where: np.ndarray, reach: Taps) -> np.ndarray:
    found, residual = np.zeros((2, 3)), np.where(where, residual, np.float32(0))
    for axis in np.flatnonzero(reach):
        lines, present = np.moveaxis(residual, axis + 1, 1), np.moveaxis(where, axis, 0)
        for lag in (1, 2):
            first, second = lines[:, lag:] * present[:-lag], lines[:, :-lag] * present[lag:]
            power = (first * first + second * second).sum(dtype=float) / 2
            found[lag - 1, axis] = (first * second).sum(dtype=float) / (power + 30)
    return found
