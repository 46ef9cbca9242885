"""The weight of each cue, from cross-validation on the strokes. `fused` says what was tuned on."""

import math
from dataclasses import dataclass

import numpy as np

from volseg.apps.scribbles import appearance, distance
from volseg.apps.scribbles.appearance import SparseHistogram
from volseg.apps.scribbles.image_summary import ImageSummary
from volseg.apps.scribbles.network import Network

FOLDS, FOLD_EFFORT = 4, 0.2
TESTED = 2**13  # voxels, which are plenty to tell the cues apart
# Added to distance's lead over texture. Where both predict the strokes, the painter of a photograph
# most likely means one object, and the painter of anything else means all that look alike.
PHOTOGRAPH_MARGIN, MARGIN, TRUST_WIDTH = 0.25, -0.12, 0.04
LEAST_SKILL = 0.05
# Of cues that score equally, for classes that are spread out and for compact objects.
WEIGHTS = {"appearance": (0.25, 1.9), "texture": (1.0, 1.0), "distance": (0.8, 8.0)}


@dataclass(frozen=True)
class Examples:
    """Stroked voxels."""

    points: np.ndarray  # (n, 3)
    classes: np.ndarray  # (n,) from 0
    features: np.ndarray  # (n, F), which begin with the colours

    def __getitem__(self, picked: np.ndarray) -> Examples:
        return Examples(self.points[picked], self.classes[picked], self.features[picked])

    def histogram(self, limits: np.ndarray) -> SparseHistogram:
        count = limits.shape[1]
        return SparseHistogram.of(
            self.features.T[:count], self.classes, limits, appearance.BINS[count]
        )


@dataclass(frozen=True)
class CueScores:
    """Each cue's mean recall of the classes, on a scale from 0 for chance to 1."""

    appearance: float
    texture: float
    distance: float | None = None  # None where there is no distance to measure
    trust: float = 0.0  # from 0 to 1: that classes are compact objects, which distance can find

    def between(self, spread_out: float, compact: float) -> float:
        """A setting between its values for these two kinds of class, geometrically by `trust`."""
        return spread_out * (compact / spread_out) ** self.trust

    @property
    def measured(self) -> dict[str, float]:
        return {name: skill for name in WEIGHTS if (skill := getattr(self, name)) is not None}

    @property
    def weights(self) -> dict[str, float]:
        skills = {name: max(skill, LEAST_SKILL) for name, skill in self.measured.items()}
        best = max(skills.values())
        return {name: self.between(*WEIGHTS[name]) * skill / best for name, skill in skills.items()}


def cross_validate(
    summary: ImageSummary, examples: Examples, limits: np.ndarray, seed: int
) -> CueScores:
    """Train without a part of every class's strokes, and predict that part."""
    count, overview = int(examples.classes.max()) + 1, summary.overview
    members = [np.flatnonzero(examples.classes == label) for label in range(count)]
    thinned = [own[:: -(-len(own) * count // TESTED)] for own in members]
    examples = examples[np.concatenate(thinned)]
    photograph = bool(summary.pca.dark and overview and overview.shape[0] == 1)
    spacing = [1 / (part or 1e-3) for part in summary.scales.aspect]
    fold = folds(examples.points * spacing, examples.classes, whole=not photograph)
    splits = [(examples[fold != n], fold == n) for n in range(FOLDS) if (fold == n).any()]
    levels = summary.scales.feature_levels(summary.pca)
    guesses, tables = np.zeros((3, len(fold)), np.intp), []
    for index, (seen, unseen) in enumerate(splits, 1):
        histogram, features = seen.histogram(limits), examples.features[unseen]
        tables.append(appearance.shares(histogram.counts(count)))
        network = Network.trained(seen.features, seen.classes, levels, seed + index, FOLD_EFFORT)
        guesses[0, unseen] = tables[-1][:, histogram.cells(features.T)].argmax(0)
        guesses[1, unseen] = network.scores(features).argmax(0)
    if overview and splits:
        likeness = distance.cell_shares(
            overview, distance.sample_bins(overview, histogram), np.concatenate(tables)
        )
        seeds = [
            overview.cells_of(seen.points[seen.classes == label])
            for seen, _ in splits
            for label in range(count)
        ]
        maps = distance.nearness(overview, likeness, seeds).reshape(len(splits), count, -1)
        for near, (_, unseen) in zip(maps, splits, strict=True):
            guesses[2, unseen] = near[:, overview.cells_of(examples.points[unseen])].argmax(0)
    skills = [_skill(guess[fold >= 0], examples.classes[fold >= 0], count) for guess in guesses]
    if not overview:
        return CueScores(skills[0], skills[1])
    lead = skills[2] - skills[1] + (PHOTOGRAPH_MARGIN if photograph else MARGIN)
    return CueScores(skills[0], skills[1], skills[2], 1 / (1 + math.exp(-lead / TRUST_WIDTH)))


def _skill(guesses: np.ndarray, classes: np.ndarray, count: int) -> float:
    sizes = np.bincount(classes, minlength=count)
    if not sizes.any():
        return 1.0  # Single dots cannot be tested.
    recall = np.mean(np.bincount(classes, guesses == classes, count)[sizes > 0] / sizes[sizes > 0])
    return max(float(recall * count - 1) / (count - 1), 0.0)


def folds(places: np.ndarray, classes: np.ndarray, whole: bool) -> np.ndarray:
    """Each example's fold, or -1 for a class's only voxel. A fold is one stretch of each class."""
    fold = np.full(len(classes), -1)
    for label in np.unique(classes):
        parts = [np.flatnonzero(classes == label)]
        while len(parts) < FOLDS and len(largest := max(parts, key=len)) > 1:
            parts = [part for part in parts if part is not largest] + _halves(
                places, largest, whole
            )
        for index, part in enumerate(parts if len(parts) > 1 else ()):
            fold[part] = index
    return fold


def _halves(places: np.ndarray, part: np.ndarray, whole: bool) -> list[np.ndarray]:
    """Cut across the longest axis; or at a wide gap, to keep strokes and slices `whole`."""
    own = places[part]
    orders = np.argsort(own, 0, "stable")
    gaps = np.diff(np.take_along_axis(own, orders, 0), axis=0)
    before = np.arange(1, len(part))[:, None] / len(part)
    balance = np.minimum(before, 1 - before)
    merits = balance * (0.05 * np.ptp(own, axis=0) + whole * gaps * (balance >= 0.2))
    cut, axis = np.unravel_index(merits.argmax(), merits.shape)
    return np.split(part[orders[:, axis]], [cut + 1])
