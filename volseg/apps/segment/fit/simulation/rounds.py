"""The default method's fit: rounds of labelling, measuring, simulating and tuning."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from volseg.apps.segment.fit.clustering.start import Start
from volseg.apps.segment.fit.sample.mosaic import Mosaic, blur_by_variance
from volseg.apps.segment.fit.sample.outliers import without_dust
from volseg.apps.segment.fit.simulation.constraints import FIRST_SWEEP_COUNT, Constraints, inside
from volseg.apps.segment.fit.simulation.imaging import (
    Imaging,
    measure,
    regress,
    unbiased,
    unclipped,
)
from volseg.apps.segment.fit.simulation.tuning import Trial, first_guess, tune
from volseg.apps.segment.mean_field import Sweeps
from volseg.stats.em import VARIANCE_FLOOR
from volseg.stats.mixture import Mixture
from volseg.stats.softmax import argmax_labels

FIRST_STEPS, STEPS = 2, 3  # of tuning, in the first round and in each later one
MAX_ROUNDS, SPARSE = 8, 0.2  # more than three are for a class with less than this share
SETTLED = 0.012  # of the smallest step between classes: how far a mean may still move in a round
SMOOTH = 0.6  # a correlation between neighbours that white noise would have pulled down
TEXTURED_CAUTION = 0.03  # a simulation shows texture only roughly
CLEAR_GAP = 12  # in widths of the noise; past it, what varies inside a class cannot mislead
SHARP_GAP = 5  # and below this, noise alone moves the means from round to round
MEASURED_MORE = 4
MAX_TUNED_COUNT = 48
FIRST_BLUR, BLUR_STEP = 0.36, 0.15  # variances; a sparse class's blur repeats a longer step
KEPT = 0.3  # of the share that the start saw: labels that keep less have lost that class
CLIPPED = 0.03  # of a class: a smaller pile at the end of the range does not move its mean
TIDYING = 0.4  # specks of noise in a simulation's truth would teach the tuning to keep them
WORTH_SWEEPS = 0.88  # twice the sweeps cost nearly twice the time, so must bring the score to this
WORTH_FREEDOM = 0.8  # where classes blend, free covariances mislead more than a simulation shows


@dataclass(frozen=True)
class TunedModel:
    imaging: Imaging
    tied: bool
    sweeps: Sweeps
    scale: float  # the variance of the blur that set the classes apart
    # Texture outweighs the noise, so the simulation is too rough to improve on the start's labels.
    anchored: bool

    @property
    def classes(self) -> Mixture:
        """As the image shows them, so a clipped class has its mean at the clipping level."""
        classes, clipping = self.imaging.classes, self.imaging.clipping
        if clipping is not None:
            classes = dataclasses.replace(classes, means=classes.means.clip(*inside(clipping)))
        return classes.with_pooled_noise() if self.tied else classes

    def labels(self, mosaic: Mosaic) -> np.ndarray:
        probability = mosaic.classify(self.classes, self.sweeps, "probability")
        valid = np.isfinite(mosaic.values[0])
        np.copyto(probability, np.nan, where=~valid)
        tidying = max(self.scale * self.imaging.textured, TIDYING)
        tidied = blur_by_variance(probability, tidying * np.array(mosaic.reach))
        return argmax_labels(tidied) * valid


def first_round(
    mosaic: Mosaic, start: Start, constraints: Constraints
) -> tuple[Mosaic, np.ndarray, TunedModel]:
    """The mosaic without its dust, the start's labels, and first settings."""
    means = start.mixture.means[:, : len(mosaic.values)]
    if constraints.means is None:
        mosaic = without_dust(mosaic, start)
    labels = start.labels() * np.isfinite(mosaic.values[0])
    planes = mosaic.typical(labels, 2**19)
    clipping = None if constraints.means is not None or start.rough else _clipping(mosaic, labels)
    imaging = first_imaging(mosaic.planes(planes), labels[planes], means, clipping, constraints)
    return (
        mosaic,
        labels,
        untuned_sweeps(imaging, mosaic, constraints, start.rough, start.level.variance),
    )


def _clipping(mosaic: Mosaic, labels: np.ndarray) -> np.ndarray | None:
    """The clipping levels that cut off a fair part of some class."""
    if mosaic.clipping is None:
        return None
    levels, sizes = mosaic.clipping.copy(), np.bincount(labels.ravel()) + 1
    for side, channel in np.argwhere(np.isfinite(levels)):
        piled = np.bincount(
            labels[mosaic.values[channel] == levels[side, channel]], minlength=len(sizes)
        )
        if (piled / sizes).max() < CLIPPED:
            levels[side, channel] = np.inf if side else -np.inf
    return levels if np.isfinite(levels).any() else None


def first_imaging(
    mosaic: Mosaic,
    labels: np.ndarray,
    means: np.ndarray,
    clipping: np.ndarray | None,
    constraints: Constraints,
) -> Imaging:
    count, channels = means.shape
    classes = Mixture(np.ones(count), means, [np.eye(channels)] * count)  # type: ignore[arg-type]
    guess = constraints.onto(
        Imaging(classes, FIRST_BLUR * np.array(mosaic.reach), np.zeros((2, 3)), clipping)
    )
    return constraints.onto(measure(mosaic, labels, guess, False))


def untuned_sweeps(
    imaging: Imaging, mosaic: Mosaic, constraints: Constraints, rough: bool, scale: float
) -> TunedModel:
    """`rough` says that the classes differ in their noise more than in their means."""
    reach = np.array(mosaic.reach)
    tied = not rough if constraints.tied is None else constraints.tied
    count = FIRST_SWEEP_COUNT * (1 + rough) if constraints.count is None else constraints.count
    sweeps = first_guess(imaging, imaging.classes, reach, count)
    if rough:
        sweeps = Sweeps(count, 4.5, window=tuple(reach / 3), gain_growth=0.3, start_gain=0.7)
    sweeps = dataclasses.replace(sweeps, coupling=constraints.coupling or sweeps.coupling)
    smooth = imaging.textured and imaging.correlation[0].max() > SMOOTH
    anchored = smooth and tied and imaging.classes.typical_gap() < CLEAR_GAP
    return TunedModel(imaging, tied, sweeps, scale, bool(anchored))


def refine(
    large: Mosaic,
    labels: np.ndarray,
    shares: np.ndarray,
    voxels: float,
    tuned: TunedModel,
    constraints: Constraints,
) -> tuple[TunedModel, Trial]:
    """Simulate about so many voxels. Classes differ from place to place, so they take all.

    A round's labels are not taken up if a class has far less in them than the start's `shares`.
    """
    anchored, sparse = tuned.anchored, shares.min() < SPARSE
    for index in range(MAX_ROUNDS):
        if not anchored:
            new = tuned.labels(large)
            counts = np.bincount(new[large.counted], minlength=len(shares) + 1)[1:]
            labels = new if (counts >= KEPT * shares * counts.sum()).all() else labels
        # The last measurement is the one that is kept, so it sees more.
        planes = large.typical(labels, voxels * (MEASURED_MORE if index > 1 else 1))
        imaging = _measured(
            large, labels, planes, tuned, constraints, np.random.default_rng([0, index])
        )
        moving = not anchored and _movement(tuned.imaging.classes, imaging.classes) > SETTLED
        tuned, planes = dataclasses.replace(tuned, imaging=imaging), large.typical(labels, voxels)
        trial = Trial.of(large.planes(planes), labels[planes], imaging, tuned.classes, index)
        trial = dataclasses.replace(trial, caution=TEXTURED_CAUTION) if anchored else trial
        sweeps = tune(
            trial, tuned.sweeps, STEPS if index else FIRST_STEPS, constraints.coupling is not None
        )
        tuned = dataclasses.replace(tuned, sweeps=sweeps)
        if index == 1:
            tuned = _richer(tuned, trial, constraints)
        # Thin things trade their width against their contrast, which takes rounds to settle.
        if index > 1 and not (moving and sparse and tuned.classes.typical_gap() > SHARP_GAP):
            break
    if anchored and not sparse:  # The start's labels lack thin parts, which a prior would erase.
        sweeps = dataclasses.replace(tuned.sweeps, rarity=0.0, start_rarity=0.0)
        tuned = dataclasses.replace(tuned, sweeps=sweeps)
    if constraints.count is None and trial.score(Sweeps()) < min(
        trial.score(tuned.sweeps) + 1e-5, 1e-4
    ):
        tuned = dataclasses.replace(tuned, sweeps=Sweeps())  # A threshold is already right.
    return tuned, trial


def _movement(before: Mixture, after: Mixture) -> float:
    step = min(np.linalg.norm(after.means[a] - after.means[b]) for a, b, _ in after.neighbours())
    return float(np.linalg.norm(after.means - before.means, axis=1).max() / (step + 1e-30))


def _measured(
    large: Mosaic,
    labels: np.ndarray,
    planes: np.ndarray,
    tuned: TunedModel,
    constraints: Constraints,
    random: np.random.Generator,
) -> Imaging:
    small, find_blur = large.planes(planes), constraints.blur is None
    seen = measure(small, labels[planes], tuned.imaging, find_blur)
    if (
        seen.classes.weights.min() < SPARSE
        and abs(seen.blur - tuned.imaging.blur).max() > BLUR_STEP
    ):
        seen = measure(small, labels[planes], seen, find_blur)
    classes = regress(unclipped(large, labels, seen), labels, seen)[0].solve(
        seen.classes.means, VARIANCE_FLOOR, seen.textured
    )
    seen, labels = constraints.onto(dataclasses.replace(seen, classes=classes)), labels[planes]
    simulated = small.with_values(seen.simulate(labels, random))
    again = measure(simulated, tuned.labels(simulated), seen, find_blur)
    shares = np.bincount(labels[small.counted], minlength=len(classes.means) + 1)[1:]
    known = dataclasses.replace(seen.classes, weights=(shares + 1e-3) / shares.sum())
    return constraints.onto(unbiased(seen, dataclasses.replace(seen, classes=known), again))


def _richer(tuned: TunedModel, trial: Trial, constraints: Constraints) -> TunedModel:
    """Free the covariances and add sweeps, where the score says that they are worth their time."""
    score, fixed = trial.score(tuned.sweeps), constraints.coupling is not None
    sizes = np.linalg.slogdet(tuned.imaging.classes.covariances)[1]
    if (
        constraints.tied is None
        and tuned.tied
        and np.ptp(sizes) > 0.5
        and not tuned.imaging.textured
    ):
        free = dataclasses.replace(trial, classes=tuned.imaging.classes)
        sweeps = tune(free, tuned.sweeps, 2, fixed)
        if (after := free.score(sweeps)) < WORTH_FREEDOM * score:
            tuned, trial, score = dataclasses.replace(tuned, tied=False, sweeps=sweeps), free, after
    while constraints.count is None and tuned.sweeps.count < MAX_TUNED_COUNT and score > 1e-4:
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
