"""The default method's fit: rounds of labelling, measuring, simulating and tuning."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from volseg.filters.sweeps import Sweeps
from volseg.fitting.imaging import Imaging, measure, regress, spread_out, unbiased
from volseg.fitting.mosaic import Mosaic
from volseg.fitting.tuning import Trial, first_guess, tune
from volseg.models.em import VARIANCE_FLOOR
from volseg.models.gaussian import Mixture
from volseg.models.softmax import winners

ROUNDS = 2, 3, 3  # the steps of tuning in each
MEASURED_MORE = 4
FIRST_COUNT, MAX_TUNED_COUNT = 3, 48
FIRST_BLUR = 0.36
TIDYING = 0.4  # specks of noise in a simulation's truth would teach the tuning to keep them
UNLIKE_NOISE = 3.5  # classes whose noise differs by this factor never share a covariance
WORTH_SWEEPS = 0.88  # twice the sweeps cost nearly twice the time, so must bring the score to this
WORTH_FREEDOM = 0.8  # where classes blend, free covariances mislead more than a simulation shows


@dataclass(frozen=True)
class Held:
    """What is not to be fitted, in the mosaic's units."""

    classes: Mixture | None = None
    noise: np.ndarray | None = None
    blur: np.ndarray | None = None  # variances
    correlation: np.ndarray | None = None
    tied: bool | None = None
    coupling: float | None = None
    count: int | None = None

    def onto(self, imaging: Imaging) -> Imaging:
        classes = self.classes or imaging.classes
        if self.noise is not None:
            ratio = self.noise / np.sqrt(classes.pooled.diagonal())
            covariances = classes.covariances * np.outer(ratio, ratio)
            classes = Mixture(classes.weights, classes.means, covariances)
        near = self.correlation
        return Imaging(
            classes,
            imaging.blur if self.blur is None else self.blur,
            imaging.correlation if near is None else np.array([near, near**4]),
        )


@dataclass(frozen=True)
class Tuned:
    imaging: Imaging
    tied: bool
    sweeps: Sweeps
    tidying: float = TIDYING  # the variance of the blur that makes labels fit to be a truth

    @property
    def classes(self) -> Mixture:
        return self.imaging.classes.with_pooled_noise() if self.tied else self.imaging.classes

    def labels(self, mosaic: Mosaic) -> np.ndarray:
        probability = mosaic.classify(self.classes, self.sweeps, "probability")
        inside = np.isfinite(mosaic.values[0])
        np.copyto(probability, np.nan, where=~inside)
        tidied = spread_out(probability, self.tidying * np.array(mosaic.reach))
        return winners(tidied) * inside


def first_imaging(mosaic: Mosaic, labels: np.ndarray, means: np.ndarray, held: Held) -> Imaging:
    count, channels = means.shape
    classes = Mixture(np.ones(count), means, [np.eye(channels)] * count)  # type: ignore[arg-type]
    guess = held.onto(Imaging(classes, FIRST_BLUR * np.array(mosaic.reach), np.zeros((2, 3))))
    return held.onto(measure(mosaic, labels, guess, False))


def guessed(imaging: Imaging, mosaic: Mosaic, held: Held, rough: bool, scale: float) -> Tuned:
    """`rough` says that the classes differ in their noise more than in their means.

    `scale` is the variance of the blur that set them apart; texture below that is no class.
    """
    reach, channels = np.array(mosaic.reach), len(mosaic.values)
    unlike = np.ptp(np.linalg.slogdet(imaging.classes.covariances)[1]) / 2 / channels
    tied = not (rough or unlike > np.log(UNLIKE_NOISE)) if held.tied is None else held.tied
    count = FIRST_COUNT * (1 + rough) if held.count is None else held.count
    sweeps = first_guess(imaging, imaging.classes, reach, count)
    if rough:
        sweeps = Sweeps(count, 4.5, window=tuple(reach / 3), gain_growth=0.3, start_gain=0.7)
    sweeps = dataclasses.replace(sweeps, coupling=held.coupling or sweeps.coupling)
    return Tuned(imaging, tied, sweeps, max(scale * imaging.textured, TIDYING))


def refine(
    large: Mosaic, voxels: float, tuned: Tuned, held: Held, seed: int
) -> tuple[Tuned, Trial]:
    """Simulate about so many voxels. Classes differ from place to place, so they take all."""
    for index, steps in enumerate(ROUNDS):
        labels = tuned.labels(large)
        # The last measurement is the one that is kept, so it sees more.
        more = MEASURED_MORE if index == len(ROUNDS) - 1 else 1
        planes = large.typical(labels, more * voxels)
        imaging = _measured(
            large, labels, planes, tuned, held, np.random.default_rng([seed, index])
        )
        tuned, planes = dataclasses.replace(tuned, imaging=imaging), large.typical(labels, voxels)
        trial = Trial.of(large.planes(planes), labels[planes], imaging, tuned.classes, seed + index)
        sweeps = tune(trial, tuned.sweeps, steps, held.coupling is not None)
        tuned = dataclasses.replace(tuned, sweeps=sweeps)
        if index == len(ROUNDS) - 2:
            tuned = _richer(tuned, trial, held)
    if held.count is None and trial.score(Sweeps()) < min(trial.score(tuned.sweeps) + 1e-5, 1e-4):
        tuned = dataclasses.replace(tuned, sweeps=Sweeps())  # Each voxel speaks for itself.
    return tuned, trial


def _measured(
    large: Mosaic,
    labels: np.ndarray,
    planes: np.ndarray,
    tuned: Tuned,
    held: Held,
    random: np.random.Generator,
) -> Imaging:
    small, find_blur = large.planes(planes), held.blur is None
    seen = measure(small, labels[planes], tuned.imaging, find_blur)
    classes = regress(large, labels, seen)[0].solve(
        seen.classes.means, VARIANCE_FLOOR, seen.textured
    )
    seen, labels = held.onto(dataclasses.replace(seen, classes=classes)), labels[planes]
    simulated = small.with_values(seen.simulate(labels, random))
    again = measure(simulated, tuned.labels(simulated), seen, find_blur)
    shares = np.bincount(labels[small.counted], minlength=len(classes.means) + 1)[1:]
    known = dataclasses.replace(seen.classes, weights=(shares + 1e-3) / shares.sum())
    return held.onto(unbiased(seen, dataclasses.replace(seen, classes=known), again))


def _richer(tuned: Tuned, trial: Trial, held: Held) -> Tuned:
    """Free the covariances and add sweeps, where the score says that they are worth their time."""
    score, fixed = trial.score(tuned.sweeps), held.coupling is not None
    sizes = np.linalg.slogdet(tuned.imaging.classes.covariances)[1]
    if held.tied is None and tuned.tied and np.ptp(sizes) > 0.5:
        free = dataclasses.replace(trial, classes=tuned.imaging.classes)
        sweeps = tune(free, tuned.sweeps, 2, fixed)
        if (after := free.score(sweeps)) < WORTH_FREEDOM * score:
            tuned, trial, score = dataclasses.replace(tuned, tied=False, sweeps=sweeps), free, after
    while held.count is None and tuned.sweeps.count < MAX_TUNED_COUNT and score > 1e-4:
        sweeps = tune(trial, _doubled(tuned.sweeps), 1, fixed)
        if trial.score(sweeps) < score:
            sweeps = tune(trial, sweeps, 2, fixed)
        if (after := trial.score(sweeps)) > WORTH_SWEEPS * score:
            break
        tuned, score = dataclasses.replace(tuned, sweeps=sweeps), after
    return tuned


def _doubled(sweeps: Sweeps) -> Sweeps:
    growth = sweeps.coupling_growth**0.7
    return dataclasses.replace(sweeps, count=2 * sweeps.count, coupling_growth=growth)
