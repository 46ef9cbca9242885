"""What the rounds of a fit must leave alone: the user's settings, and bounds from the image."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.apps.segment.choices import COUPLING
from volseg.apps.segment.fit.sample.mosaic import Mosaic, Scale
from volseg.apps.segment.fit.settings import Fitting
from volseg.apps.segment.fit.simulation.imaging import Imaging
from volseg.apps.segment.mean_field import Sweeps
from volseg.errors import InputError
from volseg.filters.blur import Taps
from volseg.stats.mixture import Mixture

FIRST_SWEEP_COUNT = 3
BEYOND = 0.5  # of a step between classes: how far past its clipping level a mean may lie


def inside(limits: np.ndarray) -> np.ndarray:
    """Limits (2, C) drawn in by their rounding, so that they stay inside in the image's units."""
    return limits * (1 + np.sign(limits) * [[2e-6], [-2e-6]])


@dataclass(frozen=True)
class Constraints:
    """In the mosaic's units. None leaves a setting to the fit."""

    limits: np.ndarray  # (2, C) of the image's values, within which means stay
    classes: Mixture | None
    noise: np.ndarray | None
    blur: np.ndarray | None  # variances
    correlation: np.ndarray | None
    tied: bool | None
    coupling: float | None
    count: int | None
    means: np.ndarray | None = None
    deepest: np.ndarray | None = None  # (C,) a level that the thin one of two classes reaches

    @classmethod
    def of(cls, fitting: Fitting, mosaic: Mosaic, scale: Scale) -> Constraints:
        given, noise, own = fitting.given, fitting.noise, fitting.wanted.name == "auto"

        def per_axis(values: Any) -> Any:
            return values and np.array([values[0]] * 2 + list(values))[-3:] * np.ceil(mosaic.reach)

        if noise and np.size(noise) not in (1, len(scale.spread)):
            raise InputError("The noise has one value, or one for each channel.")
        covariance = "tied" if fitting.thresholds else fitting.covariance or "auto"
        return cls(
            limits=inside(
                np.array([end(mosaic.values, (1, 2, 3)) for end in (np.nanmin, np.nanmax)], float)
            ),
            classes=scale.redo(given.mixture) if given else None,
            noise=np.divide(noise, scale.spread) if noise else None,
            blur=np.square(per_axis(fitting.blur)) if fitting.blur else None,
            correlation=per_axis(fitting.correlation),
            tied=given.mixture.tied if given else {"tied": True, "free": False}.get(covariance),
            coupling=fitting.coupling if own else None,
            count=fitting.sweeps if own else FIRST_SWEEP_COUNT,
        )

    def onto(self, imaging: Imaging) -> Imaging:
        means = self._bounded(imaging) if self.means is None else self.means
        classes = self.classes or dataclasses.replace(imaging.classes, means=means)
        near = self.correlation
        return Imaging(
            self.with_noise(classes),
            imaging.blur if self.blur is None else self.blur,
            imaging.correlation if near is None else np.array([near, near**4]),
            imaging.clipping,
        )

    def with_noise(self, classes: Mixture) -> Mixture:
        if self.noise is None:
            return classes
        ratio = self.noise / np.sqrt(classes.pooled.diagonal())
        return Mixture(classes.weights, classes.means, classes.covariances * np.outer(ratio, ratio))

    def onto_sweeps(self, sweeps: Sweeps, reach: Taps) -> Sweeps:
        count = sweeps.count if self.count is None else self.count
        window = sweeps.window if any(sweeps.window) or not count else tuple(np.divide(reach, 4))
        coupling = self.coupling or sweeps.coupling or (COUPLING if count else 0.0)
        return dataclasses.replace(sweeps, count=count, coupling=coupling, window=window)

    def _bounded(self, imaging: Imaging) -> np.ndarray:
        means = imaging.classes.means.clip(*self.limits)
        if imaging.clipping is not None:
            beyond = (
                np.isfinite(imaging.clipping) * BEYOND * np.ptp(means, axis=0) / (len(means) - 1)
            )
            means = imaging.classes.means.clip(*self.limits + beyond * [[-1], [1]])
        if self.deepest is not None:
            thin = np.linalg.norm(means - self.deepest, axis=1).argmin()
            found, least = np.linalg.norm([means[thin], self.deepest] - means[1 - thin], axis=1)
            means[thin] = self.deepest if found < least else means[thin]
        return means
