"""The default method: match both views, keep what they agree on, and fill and tidy the rest."""

from dataclasses import dataclass

import numpy as np

from volseg.blocks import regions
from volseg.blocks.regions import Region, Shape
from volseg.disparity.cascade import Canvas, Cascade, Guide, Stage, Terms
from volseg.filters.softmax import total

FEATURE_REACH = 3
# The slope along x, that along y, the census, the colour; and the cost of a match out of view.
TERMS = ((0.19, 1.0), (0.4, 0.7), (0.05, 0.5), (0.08, 0.8), (0, 2.5))
MATCHING = Cascade((Stage(1,1,.6,30,30),Stage(0,1,.6,30,30),Stage(1,2,.6,30,30),Stage(0,2,.6,30,30,.8),Stage(1,5,.6,30,20),Stage(0,4,.6,30,20,.6),Stage(1,11,.6,30,20),Stage(0,9,.6,30,20,.4),Stage(1,24,.6,30,20)))
VOTING = Cascade((Stage(1,1,1,20,20),Stage(0,2,1,20,20),Stage(1,4,1,20,20),Stage(0,6,1,20,20),Stage(1,11,1,20,20)))
STRAIGHTENING = Cascade((Stage(0,6,1,40,40,1.5),Stage(1,6,1,40,40,1.),Stage(0,3,1,40,40,1.5),Stage(1,2,1,40,40,1.),Stage(0,1,1,40,40,1.)))
TOLERANCE = 0.3
FILLED_VOTE = 0.2
VOTE_CAP = 6
VOTE_LEAD = 0.01
FIRM = 0.5
FIRM_LEAD = 5.
SURE_LEAD = 0.1


@dataclass(frozen=True)
class Matching:
    lowest: int
    count: int

    @property
    def _farthest(self) -> int:
        return max(abs(self.lowest), abs(self.lowest + self.count - 1))

    @property
    def _fill_reach(self) -> int:
        return self._farthest + 16

    @property
    def halo(self) -> Shape:
        rows, columns = np.sum([c.reach for c in (MATCHING, VOTING, STRAIGHTENING)], 0).tolist()
        columns += self._fill_reach + 40 + max(self._farthest, self.count)
        return rows + FEATURE_REACH + 1, columns + FEATURE_REACH + 1

    def workspace(self, width: int) -> int:
        return MATCHING.workspace(self.count, width)

    def __call__(self, left: np.ndarray, right: np.ndarray, keep: Region) -> dict[str, np.ndarray]:
        """From views (c, y, x) that run from 0 to 255, and are NaN where they show nothing."""
        from volseg.disparity.kernels import cross_check, fill, straighten

        shape, steps = left.shape[1:], max(s.step for s in MATCHING.stages + VOTING.stages)
        canvas = Canvas(shape, steps, max(steps, self._farthest))
        tidied = regions.widen(keep, np.add(STRAIGHTENING.reach, 1).tolist(), shape)
        voting = regions.widen(tidied, VOTING.reach, shape)
        checked = regions.widen(voting, (0, self._fill_reach + 40), shape)
        columns = checked[1].start - self.lowest - self.count, checked[1].stop - self.lowest + 1
        first = min(max(columns[0], 0), shape[1] - 1)
        matched = checked[0], slice(first, min(max(columns[1], first + 1), shape[1]))

        ours, theirs = _features(canvas, left), _features(canvas, right)
        terms = (*TERMS[:3], (TERMS[3][0] / len(left), TERMS[3][1]), TERMS[4])
        shifts = self.lowest + np.arange(self.count)
        answers, _ = MATCHING.best(theirs, ours, terms, shifts, Guide(canvas, theirs[3:]), matched)
        guide = Guide(canvas, ours[3:])
        layers, lead = MATCHING.best(ours, theirs, terms, -shifts, guide, checked)

        agreed, seen = np.zeros((2, *shape), bool)
        cross_check(layers, answers, self.lowest, TOLERANCE, agreed, seen)
        votes, filled = canvas.new(2), np.empty_like(layers)
        fill(layers, agreed, self._fill_reach, self.count - 1, filled)
        canvas.pixels(votes)[0] = filled
        canvas.pixels(votes)[1] = np.where(agreed, FILLED_VOTE + lead / (lead + VOTE_LEAD), np.float32(FILLED_VOTE))
        chosen, _ = VOTING.best(votes, votes[:0], ((0, VOTE_CAP),) * 5, shifts, guide, tidied)
        canvas.pixels(votes)[0] = chosen
        votes[0] = canvas.median(votes[:1])[0]
        canvas.pixels(votes)[1] = np.where(agreed, FIRM + lead * FIRM_LEAD, np.float32(FIRM))
        (spare,) = canvas.new(1)
        for s in STRAIGHTENING.stages:
            rule, away = np.float32(s.rule), 1 if s.axis else canvas.stride
            straighten(votes, guide.colours, guide.jumps, s.axis, away, s.step, rule, canvas.starts, spare)
            votes[0] = spare
        final = canvas.pixels(votes[0])[keep]
        confirmed = agreed[keep] & (np.abs(final - layers[keep]) <= 1)
        return {
            "disparity": final + np.float32(self.lowest),
            "confidence": np.where(confirmed, lead[keep] / (lead[keep] + SURE_LEAD), 0),
            "occlusion": ~(agreed[keep] | seen[keep] | np.isnan(final)),
        }


def _features(canvas: Canvas, view: np.ndarray) -> np.ndarray:
    """The slopes, the census, and then the view's own channels."""
    from volseg.disparity.kernels import describe

    features, grey = canvas.new(3 + len(view)), canvas.new(2)
    features[2] = 0
    canvas.pixels(features[3:])[...] = view
    canvas.pixels(grey[0])[...] = total(view) / np.float32(len(view))
    describe(grey, canvas.stride, canvas.starts, features)
    return features
