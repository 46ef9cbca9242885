"""Holding the tuned sweeps to the image itself, which a simulation may not resemble."""

import dataclasses
import itertools

import numpy as np

from volseg.apps.segment.fit.clustering.start import Start
from volseg.apps.segment.fit.sample.mosaic import Mosaic
from volseg.apps.segment.fit.simulation.constraints import Constraints
from volseg.apps.segment.fit.simulation.rounds import CLEAR_GAP, TunedModel
from volseg.apps.segment.mean_field import Sweeps
from volseg.stats.padding import dilated

PLAINLY = 0.6  # of the step from one class to the next: a level voxel this far along is the next's
TOLERATED = 0.03  # the share of a class that the sweeps may erase
HELPS = 0.9  # a remedy must bring a fault down to this share of it
RARE, MUCH_BETTER = 0.02, 0.8
LIGHT_BLUR = 0.2  # a side tap
GLOW = 3  # voxels, over which blur spreads an object's contrast
TRIES, RARITY_STEP = 6, 0.04


def checked_sweeps(
    tuned: TunedModel, large: Mosaic, start: Start, planes: np.ndarray, constraints: Constraints
) -> TunedModel:
    """Sweeps that erase nothing that the image plainly shows, and swell no rare class.

    `large` holds these `planes` of the start's mosaic.
    """
    if start.rough or constraints.coupling or len(large.priors):
        return tuned
    features, means = start.level.features[:, planes], start.mixture.means
    where = start.level.where[planes] & large.counted
    pairs = [pair for a, b, _ in start.mixture.neighbours() for pair in ((a, b), (b, a))]
    blurred = large.flat(features, where)
    # Blur pulls a small thing's level voxels inwards, and the regression may overshoot.
    levels = (means + tuned.classes.means) / 2

    def overshoot(labels: np.ndarray) -> float:
        return _overshoot(labels, features, means, pairs) - TOLERATED / 3

    def erased(labels: np.ndarray) -> float:
        return max(_erased(labels[where], blurred, means, *pair) for pair in pairs) - TOLERATED

    def swollen(labels: np.ndarray) -> float:
        return _swelling(labels, large, levels) - 1

    sweeps, labels = tuned.sweeps, large.classify(tuned.classes, tuned.sweeps)[0]
    checks = [(overshoot, _calmer), *[(erased, _weaker)] * tuned.anchored, (swollen, _leaner)]
    for fault, remedy in checks if sweeps.count else ():
        size = fault(labels)
        for _ in range(TRIES):
            if size <= 0:
                break
            tried = large.classify(tuned.classes, remedy(sweeps))[0]
            if (after := fault(tried)) > HELPS * size:
                break
            sweeps, labels, size = remedy(sweeps), tried, after
    tuned = dataclasses.replace(tuned, sweeps=sweeps)
    return _unless_threshold_fits_better(tuned, large) if constraints.count is None else tuned


def _calmer(sweeps: Sweeps) -> Sweeps:
    return dataclasses.replace(sweeps, centre=sweeps.centre**0.5, feedback=sweeps.feedback**0.5)


def _weaker(sweeps: Sweeps) -> Sweeps:
    names = "coupling", "rarity", "start_rarity"
    return dataclasses.replace(sweeps, **{name: getattr(sweeps, name) / 2 for name in names})


def _leaner(sweeps: Sweeps) -> Sweeps:
    return dataclasses.replace(sweeps, rarity=sweeps.rarity + RARITY_STEP)


def _overshoot(
    labels: np.ndarray, values: np.ndarray, means: np.ndarray, pairs: list[tuple[int, int]]
) -> float:
    """The share of any class's surroundings that has the label of the class two steps away.

    Undoing the blur overshoots where an object is much dimmer than its class.
    """
    worst = 0.0
    for (own, middle), (same, far) in itertools.product(pairs, pairs):
        step = means[far] - means[middle]
        if middle == same and step @ (means[own] - means[middle]) < 0 and own != far:
            near = np.tensordot(step, values, 1) > step @ means[middle] + step @ step / 3
            strays = np.count_nonzero(near & (labels == own + 1))
            worst = max(worst, float(strays / (np.count_nonzero(near) + 100)))
    return worst


def _unless_threshold_fits_better(tuned: TunedModel, large: Mosaic) -> TunedModel:
    """With little noise, the labels that explain the image best when blurred are the best."""
    if tuned.classes.typical_gap() < CLEAR_GAP or not tuned.sweeps.count:
        return tuned

    def misfit(sweeps: Sweeps) -> float:
        imaging = tuned.imaging
        expected = imaging.clipped(imaging.expected(large.classify(tuned.classes, sweeps)[0]))
        return float(np.square(large.flat(large.values - expected)).sum())

    thresholds = Sweeps(), Sweeps(start=tuple(np.multiply(large.reach, LIGHT_BLUR)))
    least, best = min(((misfit(each), each) for each in thresholds), key=lambda pair: pair[0])
    return (
        dataclasses.replace(tuned, sweeps=best)
        if least < MUCH_BETTER * misfit(tuned.sweeps)
        else tuned
    )


def _erased(
    labels: np.ndarray, values: np.ndarray, means: np.ndarray, own: int, other: int
) -> float:
    """The share of the other class that has this one's label.

    Noise strays as far towards that class as away from it, and erased structure only towards.
    """
    step = means[other] - means[own]
    along = step @ (values[:, labels == own + 1] - means[own][:, None]) / (step @ step + 1e-30)
    towards = np.count_nonzero((along > PLAINLY) & (along < 1.5))
    away = np.count_nonzero(along < -PLAINLY)
    excess = towards - away - 2 * np.sqrt(towards + away)
    return float(excess / (np.count_nonzero(labels == other + 1) + towards + 1))


def _swelling(labels: np.ndarray, mosaic: Mosaic, means: np.ndarray) -> float:
    """The rare classes' contrast in the labels over that in the image, which blur conserves."""
    counts = np.bincount(labels[mosaic.counted], minlength=len(means) + 1)[1:]
    labelled = shown = 1.0
    for rare in np.flatnonzero((counts > 0) & (counts < RARE * counts.sum())):
        near = dilated(labels == rare + 1, GLOW, mosaic.axes) & mosaic.counted
        found = labels[near] - 1
        if (around := found[found != rare]).size:
            step = means[rare] - means[around].mean(0)
            residual = (mosaic.flat(mosaic.values, near) - means[found].T).sum(1)
            labelled += counts[rare]
            shown += counts[rare] + step @ residual / (step @ step + 1e-30)
    return labelled / max(shown, 1)
