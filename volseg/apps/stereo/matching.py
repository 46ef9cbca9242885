"""The default method: match both views, keep what they agree on, and fill and tidy the rest.

A *layer* is one disparity. A pixel's *lead* is the margin in cost between its best layer and the
best one that is not next to it. The constants were tuned on the first four Middlebury scenes of
docs/stereo.md and on rendered scenes.
"""

from dataclasses import dataclass

import numpy as np

from volseg.apps.stereo.canvas import Canvas, Guide
from volseg.apps.stereo.cascade import Cascade, FilterStep, halo_of
from volseg.core import regions
from volseg.core.regions import Region, Shape
from volseg.stats.softmax import total

Y, X = 0, 1
# The factor and the cap of a difference in: the slope along x, that along y, the census and the
# colour. Last comes the cost of a match that is out of view.
TERMS = ((0.2, 1.0), (0.3, 0.7), (0.05, 0.5), (0.08, 0.8), (0, 2.5))
# Each step gives its axis, length, weight, path and contrast.
# Windows are wider than tall, because floors make disparity change fastest along y.
MATCHING = Cascade(
    (
        FilterStep(X, 1, 1.2, 55, 22),
        FilterStep(Y, 1, 1.2, 110, 22),
        FilterStep(X, 2, 0.6, 55, 22, cap=0.8),
        FilterStep(X, 5, 0.6, 400, 15),
        FilterStep(Y, 4, 0.3, 110, 15, cap=0.6, slant=2, penalty=0.1),
        FilterStep(X, 11, 0.6, 400, 7.5, slant=1, penalty=0.05),
        FilterStep(Y, 9, 0.6, 55, 15, cap=0.4, slant=4, penalty=0.025),
        FilterStep(X, 24, 1.2, 110, 7.5, slant=2, penalty=0.04),
        FilterStep(X, 50, 0.6, 150, 7),
    )
)
# A weighted median, as a vote over the layers.
VOTING = Cascade(
    (
        FilterStep(X, 1, 2, 20, 20),
        FilterStep(Y, 2, 0.25, 40, 20),
        FilterStep(X, 4, 1, 20, 20),
        FilterStep(Y, 6, 1, 10, 20, slant=3, penalty=0.15),
        FilterStep(X, 11, 1, 40, 20),
    )
)
# These act on the disparity itself, and the cap is the bend past which they leave it alone.
STRAIGHTENING = (
    FilterStep(Y, 12, 1, 30, 40, cap=3),
    FilterStep(X, 16, 1, 30, 40, cap=1.5),
    FilterStep(Y, 6, 2, 15, 40, cap=3),
    FilterStep(X, 6, 1, 15, 40, cap=0.5),
    FilterStep(Y, 3, 0.5, 15, 40, cap=0.75),
    FilterStep(X, 2, 0.25, 30, 40, cap=1),
    FilterStep(Y, 1, 1, 30, 40, cap=1),
)
TOLERANCE = 0.3  # pixels, within which the views agree
FILLED_VOTE, VOTE_LEAD = 0.2, 0.02  # a vote's least weight, and the lead that adds a half to it
VOTE_CAP = 3.0  # layers, past which a vote costs no more
FIRMNESS, FIRMNESS_PER_LEAD = 0.33, 5.0  # a pixel's own weight while it is straightened
SURE_LEAD = 0.1  # gives a confidence of a half
SLOPE_SPAN = 40  # pixels of a surface from which its slope is taken
FEATURE_HALO = 3
STAGES = (*MATCHING.stages, *VOTING.stages, *STRAIGHTENING)
TALLEST_STEP, LONGEST_STEP = (max(s.step for s in STAGES if s.axis == axis) for axis in (Y, X))


@dataclass(frozen=True)
class CascadeMatcher:
    lowest: int
    count: int

    @property
    def _farthest(self) -> int:
        return max(abs(self.lowest), abs(self.lowest + self.count - 1))

    @property
    def _longest_gap(self) -> int:
        """The width of the widest occlusion: by another surface, or by the edge of the view."""
        return max(self._farthest, self.count) + 16

    @property
    def halo(self) -> Shape:
        rows, columns = halo_of(STAGES)
        # A right pixel that checks ours has looked at left pixels up to `count` away from it.
        columns += self._longest_gap + SLOPE_SPAN + max(self._farthest, self.count) + 1
        return rows + FEATURE_HALO + 1, columns + FEATURE_HALO + 1

    def workspace(self, width: int, channels: int) -> int:
        margins = (2 * TALLEST_STEP + 2) * width * self.workspace_per_pixel(width, channels)
        return MATCHING.workspace(self.count, width) + margins

    def workspace_per_pixel(self, width: int, channels: int) -> int:
        narrowest = min(width, 2 * self.halo[1])
        return round(
            4 * (15 + 3 * channels) * (1 + (max(self._farthest, LONGEST_STEP) + 96) / narrowest)
        )

    def __call__(self, left: np.ndarray, right: np.ndarray, keep: Region) -> dict[str, np.ndarray]:
        """From views (c, y, x) that run from 0 to 255, and are NaN where they show nothing."""
        from volseg.apps.stereo.rows_kernel import cross_check, fill

        shape = left.shape[1:]
        canvas = Canvas(shape, TALLEST_STEP, max(LONGEST_STEP, self._farthest))
        tidied = regions.widen(keep, [1 + halo for halo in halo_of(STRAIGHTENING)], shape)
        voting = regions.widen(tidied, VOTING.halo, shape)
        checked = regions.widen(voting, (0, self._longest_gap + SLOPE_SPAN), shape)
        layers, lead, answers, guide = self._match(canvas, left, right, checked)

        agreed, seen = np.zeros((2, *shape), bool)
        cross_check(layers, answers, self.lowest, TOLERANCE, agreed, seen)
        filled, lead = np.empty_like(layers), np.where(agreed, lead, 0)
        fill(layers, agreed, self._longest_gap, SLOPE_SPAN, self.count - 1, filled)

        votes = canvas.holding([filled, FILLED_VOTE + lead / (lead + VOTE_LEAD)])
        voted = VOTING.voted(votes, VOTE_CAP, self.count, guide, tidied)
        final = _straightened(voted, FIRMNESS + FIRMNESS_PER_LEAD * lead, guide)[keep]
        lead = np.where(np.abs(final - layers[keep]) <= 1, lead[keep], 0)
        return {
            "disparity": final + np.float32(self.lowest),
            "confidence": lead / (lead + SURE_LEAD),
            "occlusion": ~(agreed[keep] | seen[keep] | np.isnan(final)),
        }

    def _match(
        self, canvas: Canvas, left: np.ndarray, right: np.ndarray, wanted: Region
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, Guide]:
        """The left view's best layers and their leads, the right view's, and the left guide."""
        rows, columns = wanted
        first = min(max(columns.start - self.lowest - self.count, 0), canvas.shape[1] - 1)
        last = min(max(columns.stop - self.lowest + 1, first + 1), canvas.shape[1])
        ours, theirs = _features(canvas, left), _features(canvas, right)
        terms = (*TERMS[:3], (TERMS[3][0] / len(left), TERMS[3][1]), TERMS[4])
        shifts, opposite = self.lowest + np.arange(self.count), (rows, slice(first, last))
        answers, _ = MATCHING.best(theirs, ours, terms, shifts, Guide(canvas, theirs[3:]), opposite)
        guide = Guide(canvas, ours[3:])
        layers, lead = MATCHING.best(ours, theirs, terms, -shifts, guide, wanted)
        return layers, lead, answers, guide


def _features(canvas: Canvas, view: np.ndarray) -> np.ndarray:
    """The slopes, the census, and then the view's own channels."""
    from volseg.apps.stereo.kernels import describe

    features, grey = canvas.new(3 + len(view)), canvas.new(2)
    features[2] = 0
    canvas.voxels(features[3:])[...] = view
    canvas.voxels(grey[0])[...] = total(view) / np.float32(len(view))
    describe(grey, canvas.stride, canvas.starts, features)
    return features


def _straightened(layers: np.ndarray, firmness: np.ndarray, guide: Guide) -> np.ndarray:
    """Smooth out the stairs that whole disparities make of a slanted surface. Planes stay."""
    from volseg.apps.stereo.kernels import straighten

    canvas = guide.canvas
    maps, (spare,) = canvas.holding([layers, firmness]), canvas.new(1)
    maps[:1] = canvas.median(maps[:1])
    for stage in STRAIGHTENING:
        along = stage.axis, 1 if stage.axis == X else canvas.stride, stage.step
        settings = np.array(stage.settings, np.float32)
        straighten(maps, guide.colours, guide.jumps, *along, settings, canvas.starts, spare)
        maps[0] = spare
    return canvas.voxels(maps[0])
