"""Choosing the sweeps' settings on a simulation whose truth is known.

The sample's own labels are the simulation's truth, so its classes have the right shares and
shapes. Least squares on the probabilities, which is the Brier score, makes them both accurate and
calibrated.
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.apps.segment.fit.sample.mosaic import Mosaic
from volseg.apps.segment.fit.simulation.imaging import Imaging
from volseg.apps.segment.mean_field import Sweeps
from volseg.filters.blur import blur
from volseg.stats.mixture import Mixture
from volseg.stats.padding import dilated

PROBE = 0.05  # of a knob, to find the score's slope
CAUTION = 0.004  # the share of the score that turning a knob by one must save
RARE, MAX_CARE = 0.1, 10  # of an equal share; and the most that a rare voxel counts for
# Past these, the sweeps only learn to copy the labels that they were tuned on.
BOUNDS = {
    "gain_growth": (0.03, 3),
    "coupling_growth": (0.5, 20),
    "centre": (0.15, 1.5),
    "feedback": (0.3, 3.5),
}
MAX_SCORED = 2**16  # voxels times classes


@dataclass(frozen=True)
class Trial:
    """A simulated mosaic, and the truth at the voxels that are scored."""

    mosaic: Mosaic
    classes: Mixture
    voxels: np.ndarray  # flat indices
    truth: np.ndarray  # (K, voxels)
    weights: np.ndarray  # (voxels,)
    imaging: Imaging
    caution: float = CAUTION

    @classmethod
    def of(
        cls, mosaic: Mosaic, labels: np.ndarray, imaging: Imaging, classes: Mixture, seed: int
    ) -> Trial:
        random, count = np.random.default_rng(seed), len(classes.means)
        mosaic = mosaic.with_values(imaging.simulate(labels, random))
        # Errors lie near the boundaries, so voxels there are scored more often, and count for less.
        level = np.where(labels > 0, labels, np.nan).astype(np.float32)[None]
        edge = abs(blur(level, 0.25 * np.ceil(mosaic.reach)) - level)[0] > 1e-3
        care = _care(mosaic, labels, count)
        odds = (mosaic.counted * np.where(edge, 1, 0.15) * care).ravel()
        odds = np.minimum(odds * (2 * MAX_SCORED / count / odds.sum()), 1)
        voxels = np.flatnonzero(random.random(odds.size) < odds)
        truth = labels.ravel()[voxels] == np.arange(1, count + 1)[:, None]
        weights = (odds[voxels] * np.count_nonzero(mosaic.counted) / care.ravel()[voxels]) ** -0.5
        return cls(
            mosaic, classes, voxels, truth.astype(np.float32), weights.astype(np.float32), imaging
        )

    def gaps(self, probability: np.ndarray) -> np.ndarray:
        found = probability.reshape(len(self.truth), -1).take(self.voxels, 1)
        return ((found - self.truth) * self.weights).ravel()

    def residual(self, sweeps: Sweeps) -> np.ndarray:
        return self.gaps(self.mosaic.classify(self.classes, sweeps, "probability"))

    def score(self, sweeps: Sweeps) -> float:
        residual = self.residual(sweeps)
        return float(residual @ residual)


def _care(mosaic: Mosaic, labels: np.ndarray, count: int) -> np.ndarray:
    """What each voxel counts for: more in and about a rare class, which could else be given up."""
    shares = np.bincount(labels[mosaic.counted], minlength=count + 1)[1:] / np.count_nonzero(
        mosaic.counted
    )
    care = np.ones(labels.shape, np.float32)
    for index in np.flatnonzero(shares < RARE / count) if count > 2 else ():
        near = dilated(labels == index + 1, 2, tuple(np.flatnonzero(mosaic.reach)))
        np.maximum(
            care, near * np.float32(min(RARE / count / (shares[index] + 1e-9), MAX_CARE)), out=care
        )
    return care


def first_guess(imaging: Imaging, classes: Mixture, reach: np.ndarray, count: int) -> Sweeps:
    """Settings that suit most images of this contrast, blur and correlation."""
    gap = min(max(classes.typical_gap(), 0.5), 30)
    gain = min(1, 5 / gap**2)
    # Noise that is as smooth as the signal leaves nothing for a matched filter to gain.
    white = 1 - (imaging.correlation[0] / 0.45).clip(0, 1)
    plain = float(white[reach > 0].mean()) if reach.any() else 1.0
    match = np.minimum(imaging.blur / 2, 0.17) + reach * 0.14 / (1 + gap**2 / 4)
    match *= 0.2 + 0.8 * white
    window = (0.4 - 0.09 * plain) * reach
    return Sweeps(
        count=count,
        coupling=4.5,
        match=tuple(match),
        start=tuple((0.1 + 0.2 * plain) * reach),
        window=tuple(window),
        feedback=0.9 + 0.6 * plain * min(imaging.blur.max() / 0.3, 1),
        centre=float(np.prod(1 - 2 * window)) + 0.4,
        start_gain=2.4 * math.sqrt(gain) / gap,
        gain=(0.8 + 0.2 * plain) * gain,
        gain_growth=0.25 - 0.16 * plain,
        coupling_growth=1.5 + 5.5 * plain,
        sharpness=0.6,
        start_rarity=0.2,
        rarity=0.05,
        spread=float(np.prod((1 - 2 * match) ** 2 + 2 * match**2)),
    )


def _knobs(trial: Trial, fixed_coupling: bool) -> list[Callable[[Sweeps, float], dict[str, Any]]]:
    """Each turns some settings by an amount, of which 1 is a large change."""
    reach = np.array(trial.mosaic.reach)

    def times(*names: str, rate: float = 1) -> Any:
        return lambda s, by: {
            name: float(
                np.clip(getattr(s, name) * math.exp(rate * by), *BOUNDS.get(name, (0, math.inf)))
            )
            for name in names
        }

    def plus(name: str, step: Any, low: float = -math.inf, high: float = math.inf) -> Any:
        return lambda s, by: {name: np.clip(getattr(s, name) + step * by, low, high).tolist()}

    knobs = [
        times("gain"),
        times("start_gain"),
        times("sharpness"),
        times("gain_growth", rate=2),
        times("coupling_growth", rate=2),
        times("feedback", rate=0.5),
        times("centre"),
        plus("match", 0.1 * reach, -0.25, 0.36),
        plus("start", 0.3 * reach, -0.5, 0.36),
        plus("window", 0.1 * reach, 0, 0.46),
        plus("start_rarity", 0.5, -0.7, 0.7),
        plus("rarity", 0.2, -0.4, 0.4),
    ]
    if not fixed_coupling:
        knobs.append(times("coupling", "gain"))
    if not trial.classes.tied:
        knobs.append(times("spread", rate=0.5))
    # Clipping moves a class's mean inwards, and with it the boundary, which a shift moves back.
    moved = (trial.imaging.classes.means != trial.classes.means).any(1)
    for index in np.flatnonzero(moved):
        step = 0.1 * trial.classes.typical_gap() ** 2 * np.eye(len(moved))[index]
        knobs.append(lambda s, by, step=step: {"shifts": np.add(s.shifts or 0, step * by)})
    for axis in np.flatnonzero((reach > 0) & (reach < 0.8)):  # Thick slices may still be alike.
        knobs.append(plus("window", 0.1 * np.eye(3)[axis], 0, 0.46))
    return knobs


def tune(trial: Trial, begin: Sweeps, steps: int, fixed_coupling: bool) -> Sweeps:
    """Levenberg and Marquardt's method."""
    knobs = _knobs(trial, fixed_coupling)

    def turned(amounts: np.ndarray) -> Sweeps:
        sweeps = begin
        for knob, amount in zip(knobs, amounts.tolist(), strict=True):
            sweeps = dataclasses.replace(sweeps, **knob(sweeps, amount))
        return sweeps

    def residual_at(amounts: np.ndarray) -> np.ndarray:
        return trial.residual(turned(amounts))

    eye, amounts = np.eye(len(knobs)), np.zeros(len(knobs))
    residual, damping = residual_at(amounts), 0.02
    for _ in range(steps):
        score = float(residual @ residual)
        if score < 1e-5:
            break
        slopes = (np.array([residual_at(row) for row in amounts + PROBE * eye]) - residual) / PROBE
        curvature = (slopes @ slopes.T).astype(float)
        caution = score * trial.caution
        downhill = -(slopes @ residual + caution * amounts)
        for _ in range(4):
            stiffness = caution * eye + damping * (score * eye + np.diag(curvature.diagonal()))
            moved = amounts + np.linalg.solve(curvature + stiffness, downhill).clip(-1, 1)
            after = residual_at(moved)
            if after @ after + caution * moved @ moved < score + caution * amounts @ amounts:
                amounts, residual, damping = moved, after, damping / 4
                break
            damping *= 8
        if residual @ residual > 0.997 * score:
            break
    return turned(amounts)
