"""The default method: three cues (appearance, texture and distance), weighted, added and smoothed.

Its constants, and those of the cues, were tuned on the 25 GrabCut photographs of docs/scribbles.md
and on other seeds of its simulated strokes in volumes. A pair of values is for classes that are
spread out and for compact objects: see `CueScores.between`.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.apps.scribbles import appearance, distance
from volseg.apps.scribbles.appearance import SparseHistogram
from volseg.apps.scribbles.components import PrincipalComponents
from volseg.apps.scribbles.distance import Interpolated
from volseg.apps.scribbles.image_summary import ImageSummary
from volseg.apps.scribbles.network import Network
from volseg.apps.scribbles.overview import Overview
from volseg.apps.scribbles.texture import ROW_PADDING, Scales, ScaleSpace
from volseg.apps.scribbles.weighing import CueScores, Examples, cross_validate
from volseg.core import regions
from volseg.core.regions import Region, Shape
from volseg.filters.base import Halo, Surroundings, Voxel
from volseg.filters.path import Path
from volseg.stats.histogram import MAX_CHANNELS
from volseg.stats.softmax import in_pieces, normalised

EXAMPLES = 2**15  # of each class
MAX_PENALTY = 4.0  # the most by which a class's log-likelihood may trail the best
SHARE_POWER = 0.7  # of the classes' priors; below 1, since a small class loses more by a miss
SHARE_STEPS = 20  # of EM for those priors
LEAST_SHARE = 0.01  # EM underrates a class that is rarer than the mistakes of the others
ROUNDS = {False: 6, True: 2}  # of learning the colours again, in a plane and in a volume
EFFORTS = 1.0, 0.5  # the network's training steps, relative to its default
REACHES = {False: (2.0, 6.0), True: (0.8, 1.5)}  # of the path filter, in a plane and in a volume
CONTRAST = 2.2  # of the path filter, in mean changes of colour between near voxels
SHARPNESS = 1.5  # the factor on the fused log-likelihoods


@dataclass(frozen=True)
class FusedClassifier:
    pca: PrincipalComponents
    scales: Scales
    histogram: SparseHistogram
    network: Network
    skills: CueScores
    contrast: float

    @classmethod
    def learnt(
        cls, summary: ImageSummary, sample: np.ndarray, examples: Examples, seed: int
    ) -> FusedClassifier:
        """Fit to the stroked voxels. `sample` holds the features at the summary's places."""
        count = min(len(summary.pca.matrix), MAX_CHANNELS)
        colours = np.concatenate([sample[:, :count], examples.features[::8, :count]])
        limits = np.quantile(colours, [2e-4, 1 - 2e-4], 0)
        skills = cross_validate(summary, examples, limits, seed)
        levels, effort = summary.scales.feature_levels(summary.pca), skills.between(*EFFORTS)
        # Texture's features include the colours, so if it predicts worse it has overfitted.
        noise_scale = float(np.clip(skills.appearance / max(skills.texture, 0.01), 1, 1.5)) ** 2
        features, classes = examples.features, examples.classes
        network = Network.trained(features, classes, levels, seed, effort, noise_scale)
        # An object's colours are too few in its strokes for its size to be told from them.
        power = SHARE_POWER * (1 - skills.trust)
        network = network.shifted(
            power * np.log(_class_shares(network.scores(sample)) + LEAST_SHARE)
        )
        return cls(
            summary.pca,
            summary.scales,
            examples.histogram(limits),
            network,
            skills,
            summary.contrast,
        )

    @property
    def classes(self) -> int:
        return self.network.second.shape[1]

    def guided(
        self, overview: Overview | None, points: np.ndarray, classes: np.ndarray, shape: Shape
    ) -> tuple[Scorer, Interpolated | None]:
        """A scorer for the painted image, and the distance cue, which needs an overview."""
        if overview is None:
            return self.unguided(), None
        seeds = [overview.cells_of(points[classes == label]) for label in range(self.classes)]
        rounds = 1 + round((ROUNDS[overview.shape[0] > 1] - 1) * self.skills.trust)
        near, table = distance.alternate(overview, self.histogram, seeds, rounds)
        near = overview.unflattened(near - near.max(0)) * np.float32(
            self.skills.weights["distance"]
        )
        return Scorer(self, table), Interpolated(near, overview.cell, shape)

    def unguided(self) -> Scorer:
        """A scorer without the distance cue, for any image."""
        alone = dataclasses.replace(
            self, skills=CueScores(self.skills.appearance, self.skills.texture)
        )
        return Scorer(alone, appearance.shares(self.histogram.counts(self.classes)))

    def to_dict(self) -> dict[str, Any]:
        return {
            "aspect": self.scales.aspect,
            "skills": vars(self.skills),
            "contrast": self.contrast,
            "mixing": self.pca.to_dict(),
            "tally": self.histogram.to_dict(),
            "network": self.network.to_dict(),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any], classes: int) -> FusedClassifier:
        pca, network = PrincipalComponents(**fields["mixing"]), Network(**fields["network"])
        scales, histogram = Scales.checked(fields["aspect"]), SparseHistogram(**fields["tally"])
        skills, contrast = CueScores(**fields["skills"]), float(fields["contrast"])
        shares = skills.trust, skills.appearance, skills.texture, skills.distance or 0
        if not (all(0 <= value <= 1 for value in shares) and 0 < contrast < 1e6):
            raise ValueError("a setting is out of range")
        pca.check()
        histogram.check(classes, len(pca.matrix))
        network.check(len(scales.feature_levels(pca)), classes)
        return cls(pca, scales, histogram, network, skills, contrast)


def _class_shares(scores: np.ndarray) -> np.ndarray:
    """The classes' shares of the image, by EM on a sample's log-likelihoods (K, n)."""
    likelihood, shares = normalised(scores), np.ones(len(scores))
    for _ in range(SHARE_STEPS):
        shares = shares * (likelihood @ (1 / (shares @ likelihood))) / scores.shape[1] + 1e-4
    return shares


def smoothing(scales: Scales, skills: CueScores, contrast: float) -> Path:
    reach = skills.between(*REACHES[scales.solid])
    reaches = tuple(round(reach * part, 3) for part in scales.aspect)
    depth, *across = (round(1.6 * each) for each in reaches)
    # A slice's preview must score every plane that the filter reaches.
    return Path(reaches, CONTRAST * contrast, (min(depth, 1), *across))


def widest_halo(scales: Scales, voxel: Voxel) -> Halo:
    """The largest halo of any model with these scales."""
    filtered = smoothing(scales, CueScores(1, 1, 1, 1), 1).halo(voxel)
    return tuple(np.add(scales.halo, filtered).tolist())


def voxel_bytes(scales: Scales, classes: int, components: int, shape: Shape) -> int:
    """For each voxel of a block, while its texture is scored or while its layers are smoothed."""
    # Layers leave out texture's halo, which is much of even the largest block of a large volume.
    share = 0.65 if scales.solid and min(shape[1:3]) > 256 else 1.0
    levels = scales.voxel_bytes(components) * (1 + ROW_PADDING / min(shape[3], 256))
    scored, smoothed = 4 * (3 * classes + 2 * components), 5 * (5 * classes + 4 * components + 3)
    return math.ceil(max(levels + share * scored, share * smoothed))


@dataclass(frozen=True)
class Scorer:
    """A block's smoothed layers, under a model and its classes' shares (K, bins) of each colour."""

    model: FusedClassifier
    table: np.ndarray

    @property
    def filter(self) -> Path:
        return smoothing(self.model.scales, self.model.skills, self.model.contrast)

    def __call__(
        self, image: np.ndarray, around: Surroundings, keep: Region, near: np.ndarray | None
    ) -> np.ndarray:
        if self.model.scales.aspect[0] or len(around.inside) == 1:
            return self._block(image, around, keep, near)
        # Slices that share nothing go one by one, in memory that the last has just used.
        layers = np.empty((self.model.classes, *regions.extent(keep)), np.float32)
        for index, z in enumerate(range(keep[0].start, keep[0].stop)):
            plane = slice(z, z + 1)
            own = dataclasses.replace(around, inside=around.inside[plane])
            layers[:, index : index + 1] = self._block(
                image[:, plane],
                own,
                (slice(0, 1), *keep[1:]),
                None if near is None else near[:, plane],
            )
        return layers

    def _block(
        self, image: np.ndarray, around: Surroundings, keep: Region, near: np.ndarray | None
    ) -> np.ndarray:
        wanted = regions.widen(keep, self.filter.halo(around.voxel), around.inside.shape)
        space = ScaleSpace(image, around.inside, self.model.pca, self.model.scales, wanted)
        fused = self.fused(space, wanted, None if near is None else near[:, *wanted])
        del space  # It is the largest thing held.
        return self.smoothed(*fused, around.voxel)[:, *regions.within(keep, wanted)]

    def smoothed(self, layers: np.ndarray, colours: np.ndarray, voxel: Voxel) -> np.ndarray:
        inside = ~np.isnan(colours[0])
        layers *= inside
        return self.filter.apply(layers, Surroundings(inside, voxel, colours))

    def fused(
        self, space: ScaleSpace, wanted: Region, near: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The weighted sum of the cues in a region of the block, and the colours there."""
        model, colours = self.model, space.colours[:, *wanted].copy()
        by_colour, by_texture = (
            np.float32(model.skills.weights[name]) for name in ("appearance", "texture")
        )
        table = by_colour * np.log(self.table + np.float32(np.exp(-MAX_PENALTY)))

        def fuse(colours: np.ndarray, scores: np.ndarray, *near: np.ndarray) -> np.ndarray:
            total = sum(near, _capped(scores) * by_texture)
            total += table.take(model.histogram.cells(colours), 1)
            return _capped(total) * np.float32(SHARPNESS)

        scores = space.scores(model.network.first, model.network.second, wanted)
        layers = in_pieces(fuse, model.classes, colours, scores, *([] if near is None else [near]))
        return layers, colours


def _capped(layers: np.ndarray) -> np.ndarray:
    """Layers relative to the best, floored at `MAX_PENALTY`. NaN becomes that floor."""
    return np.fmax(layers - layers.max(0), np.float32(-MAX_PENALTY))
