"""The kernels against plain twins."""

import numpy as np
import pytest
from scipy import ndimage

from volseg.apps.stereo import cascade, matching
from volseg.apps.stereo.canvas import Canvas, Guide
from volseg.apps.stereo.rows_kernel import cross_check, fill
from volseg.core import regions

SHAPE = (21, 75)


def moved(array, axis, step):
    """The value `step` pixels further along y or x, or NaN."""
    shift = [0] * (array.ndim - 2) + [-step * (axis == 0), -step * (axis == 1)]
    return ndimage.shift(array, shift, order=0, cval=np.nan)


def near(array, axis, step):
    return np.where(np.isnan(other := moved(array, axis, step)), array, other)


def plain_features(view):
    grey = view.mean(0)
    blurred = (near(grey, 1, -1) + near(grey, 1, 1)) / 4 + grey / 2
    census = [moved(moved(blurred, 0, y - 2), 1, x - 2) > blurred for y, x in np.ndindex(5, 5)]
    slopes = [near(grey, axis, 1) - near(grey, axis, -1) for axis in (1, 0)]
    return *slopes, np.array(census, float), view


def plain_costs(left, right, disparity):
    pairs = zip(plain_features(left), plain_features(right), strict=True)
    x, y, census, colour = (np.abs(ours - moved(theirs, 1, -disparity)) for ours, theirs in pairs)
    gaps = x, y, census.sum(0), colour.mean(0)
    cost = sum(np.minimum(g * k, cap) for g, (k, cap) in zip(gaps, matching.TERMS, strict=False))
    return np.nan_to_num(cost, nan=matching.TERMS[4][1])


def plain_weight(guide, stage, side):
    line = [moved(guide, stage.axis, side * step) for step in range(stage.step + 1)]
    path, ends = np.abs(np.diff(line, axis=0)).mean(1).sum(0), np.abs(line[-1] - guide).mean(0)
    return np.nan_to_num(stage.weight * np.exp(-path / stage.path - ends / stage.contrast))


def plain_best(costs, guide, stages):
    for stage in stages:
        weights = [plain_weight(guide, stage, side) for side in (-1, 1)]
        behind, ahead = (
            weight * np.nan_to_num(moved(costs, stage.axis, side * stage.step))
            for side, weight in zip((-1, 1), weights, strict=True)
        )
        pairs = behind + ahead
        for layer in range(stage.slant, len(costs) - stage.slant) if stage.slant else ():
            for slant in (stage.slant, -stage.slant):
                slanted = (
                    behind[layer - slant] + ahead[layer + slant] + stage.penalty * sum(weights)
                )
                pairs[layer] = np.minimum(pairs[layer], slanted)
        costs = (costs + pairs) / (1 + sum(weights))
        costs = np.minimum(costs - costs.min(0), stage.cap) if stage.cap else costs
    place, best = costs.argmin(0), costs.min(0)
    padded = np.pad(costs, ((1, 1), (0, 0), (0, 0)), constant_values=np.nan)
    before, after = (np.take_along_axis(padded, place[None] + n, 0)[0] for n in (0, 2))
    offset = np.nan_to_num((before - after) / (np.maximum(before, after) - best) / 2)
    distant = np.abs(np.arange(len(costs))[:, None, None] - place) > 1
    return place + offset, np.where(distant, costs, np.inf).min(0) - best


def pair(channels):
    random = np.random.default_rng(channels)
    scene = ndimage.gaussian_filter(random.normal(0, 60, (channels, 21, 90)), (0, 1, 1))
    left, right = (random.normal(scene[..., at : at + 75], 1).astype("f4") for at in (5, 8))
    left[:, 9, 30:33] = np.nan
    return left, right


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_matching_equals_its_plain_twin(channels, monkeypatch):
    monkeypatch.setattr(cascade, "STRIP_COLUMNS", 30)
    (left, right), canvas = pair(channels), Canvas(SHAPE, 12, 50)
    *found, _, guide = matching.CascadeMatcher(-2, 9)._match(
        canvas, left, right, regions.whole(SHAPE)
    )
    costs = np.array([plain_costs(left, right, disparity) for disparity in range(-2, 7)])
    expected = plain_best(costs, canvas.voxels(guide.colours), matching.MATCHING.stages)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs + 0 * left[0], atol=2e-3)


def test_the_median_voting_and_straightening_equal_their_plain_twins():
    canvas, random, (_, view) = Canvas(SHAPE, 12, 50), np.random.default_rng(0), pair(3)
    guide = Guide(canvas, canvas.holding(view))
    colours = canvas.voxels(guide.colours)
    inner = np.s_[:, 1:-1, 1:-1]
    np.testing.assert_array_equal(colours[inner], ndimage.median_filter(view, (1, 3, 3))[inner])

    votes, weights = random.uniform(1, 5, SHAPE), random.uniform(0.2, 1, SHAPE)
    flat = canvas.holding([votes, weights])
    found = matching.VOTING.voted(flat, 3, 7, guide, regions.whole(SHAPE))
    costs = np.minimum(np.abs(np.arange(7)[:, None, None] - votes), 3) * weights
    np.testing.assert_allclose(found, plain_best(costs, colours, matching.VOTING.stages)[0], 1e-3)

    expected = canvas.voxels(canvas.median(flat))[0]
    for stage in matching.STRAIGHTENING:
        middle = sum(moved(expected, stage.axis, side * stage.step) for side in (-1, 1)) / 2
        bend = np.nan_to_num(middle - expected)
        pull = np.minimum(plain_weight(colours, stage, 1), plain_weight(colours, stage, -1))
        pull = pull * np.exp(-((bend / stage.cap) ** 2))
        expected = expected + bend * pull / (pull + weights)
    np.testing.assert_allclose(matching._straightened(votes, weights, guide), expected, 1e-3)


def test_a_row_is_checked_against_the_other_view():
    left, right = np.float32([[0, 0, 0, 2, 2, 0, 1.4]]), np.float32([[2, 2, 0, 0, 0, 0, 0]])
    agreed, seen = np.zeros((2, 1, 7), bool)
    cross_check(left, right, 1, 0.3, agreed, seen)
    assert agreed.tolist() == [[False, False, False, True, True, True, False]]
    assert seen.tolist() == [[False, False, False, True, True, True, True]]


def test_a_gap_takes_the_farther_surface_and_its_slope():
    row = np.concatenate([10 + 0.1 * np.arange(80), np.full(40, 30)])[None].astype("f4")
    agreed = np.ones(row.shape, bool)
    agreed[0, :20] = agreed[0, 65:80] = False
    filled = np.empty_like(row)
    fill(np.where(agreed, row, np.float32(3)), agreed, 16, 40, 63, filled)
    np.testing.assert_allclose(filled[0, 4:], row[0, 4:], atol=0.31)
    assert (filled[0, :4] == 3).all()  # out of reach
