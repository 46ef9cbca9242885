"""Each kernel against a plain twin."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra
from scipy.special import softmax

from volseg.apps.scribbles import distance, paper
from volseg.apps.scribbles.appearance import BLURS, FLOOR, shares
from volseg.apps.scribbles.components import PrincipalComponents
from volseg.apps.scribbles.network import Network
from volseg.apps.scribbles.network_kernel import train
from volseg.apps.scribbles.overview import Overview
from volseg.apps.scribbles.strokes import Strokes, runs
from volseg.apps.scribbles.texture import Scales, ScaleSpace
from volseg.apps.scribbles.weighing import folds
from volseg.core import regions
from volseg.engine.runner import Threads
from volseg.engine.source import InMemory
from volseg.filters.base import Voxel

SEEDS = st.integers(0, 1000)


def unmixed(channels):
    return PrincipalComponents(np.zeros(channels), np.eye(channels), np.array(0))


def change(layer, step):
    """To the neighbour at a step, or 0 if there is none."""
    padded = np.pad(layer, 32, constant_values=np.nan)
    moved = padded[*(slice(32 + by, 32 + by + n) for by, n in zip(step, layer.shape, strict=True))]
    return np.where(np.isnan(moved), layer, moved) - layer


def naive_features(colours, scales):
    def bend(layer, step):
        return change(layer, step) + change(layer, -step)

    def blur(layer, level):
        for step, gain in zip(np.diag(scales.steps[level]), scales.gains[level], strict=True):
            layer = layer + min(gain**2 / 4, 1 / 3) * bend(layer, step)
        return layer

    levels = [list(colours.astype(float))]
    for level in range(len(scales.steps)):
        levels.append([blur(layer, level) for layer in levels[-1]])
    features = [layer for level in levels for layer in level]
    rough = np.linalg.norm(np.subtract(levels[0], levels[1]), axis=0)
    for level in range(1, len(scales.steps)):
        rough = blur(rough, level)
        features.append(np.sqrt(rough))
    for layers, steps, gains in zip(levels[1:], scales.steps, scales.gains, strict=True):
        steps = np.diag(steps)
        for layer in layers:
            slopes = [(change(layer, s) - change(layer, -s)) for s in steps]
            rows = [[bend(layer, a + b) - bend(layer, a - b) for a in steps] for b in steps]
            hessian = np.array(rows) / 4
            for axis, step in enumerate(steps):
                hessian[axis, axis] = bend(layer, step)
            hessian = np.moveaxis(hessian, (0, 1), (3, 4)) * np.outer(gains, gains)
            values = np.linalg.eigvalsh(np.nan_to_num(hessian))
            odd = values - values.mean(-1, keepdims=True)
            spread = (odd**2).sum(-1)
            slope = np.linalg.norm(np.stack(slopes, -1) * gains, axis=-1)
            features += [slope, values.sum(-1), np.sqrt(spread), odd.prod(-1) / (spread + 1e-12)]
    return np.stack(features, -1)


@pytest.mark.parametrize(
    ("shape", "spacing"),
    [
        ((1, 37, 70), (1, 1, 1)),
        ((9, 14, 33), (1, 1, 1)),
        ((7, 12, 5), (3, 1, 1.5)),
        ((3, 1, 2), (1, 1, 1)),
    ],
)
def test_features_and_scores(shape, spacing):
    random = np.random.default_rng(0)
    image, inside = random.normal(size=(2, *shape)), random.random(shape) > 0.1
    scales = Scales.of(Voxel(spacing, None, tuple(n > 1 for n in shape)))
    space = ScaleSpace(image, inside, unmixed(2), scales, regions.whole(shape))
    expected = naive_features(np.where(inside, image, np.nan), scales)[inside]
    np.testing.assert_allclose(space.at(np.argwhere(inside)), expected, atol=2e-5)
    network = Network(random.normal(size=(expected.shape[1] + 1, 8)), random.normal(size=(9, 3)))
    scores = space.scores(network.first, network.second, regions.whole(shape))
    np.testing.assert_allclose(scores[:, inside], network.scores(expected), atol=1e-3)


def test_training_is_adam():
    random = np.random.default_rng(0)
    features, noise = (
        random.normal(size=(50, 5)).astype("f"),
        random.normal(size=(7, 5)).astype("f"),
    )
    labels, batches = random.integers(3, size=50), random.integers(50, size=(6, 16))
    found = random.normal(0, 0.3, (5 + 1 + 3, 32)).astype("f")
    weights, mean, square = found.astype(float), 0, 0
    for step, batch in enumerate(batches):
        rows = features[batch] + noise[(step * 16 + 1 + np.arange(16)) % 7]
        rows = np.column_stack([rows, np.ones(16)])
        hidden = np.maximum(rows @ weights[:6], 0)
        errors = softmax(hidden @ weights[6:].T, 1) - np.eye(3)[labels[batch]]
        slope = np.vstack([rows.T @ (errors @ weights[6:] * (hidden > 0)), errors.T @ hidden])
        mean, square = 0.9 * mean + 0.1 * slope, 0.99 * square + 0.01 * slope**2
        rate = 0.02 * (1 - step / 6)
        unbiased = np.sqrt(1 - 0.99 ** (step + 1)) / (1 - 0.9 ** (step + 1))
        weights = weights * (1 - rate * 0.1) - rate * unbiased * mean / (np.sqrt(square) + 1e-4)
    train(features, labels, batches, noise, found, 0.02, 0.1)
    np.testing.assert_allclose(found, weights, atol=1e-4)


@pytest.mark.parametrize(("shape", "spacing"), [((1, 44, 52), (1, 1, 1)), ((8, 20, 24), (2, 1, 1))])
def test_distances_are_dijkstras(shape, spacing, monkeypatch):
    monkeypatch.setattr(distance, "PASSES", {False: 40, True: 40})
    random = np.random.default_rng(1)
    image = InMemory(random.normal(size=(2, 1, *shape)))
    overview = Overview.of({"image": image}, unmixed(2), Voxel(spacing), Threads(1, None, False))
    colours = overview.unflattened(overview.samples.mean(1))
    likeness = random.random((34, overview.samples.shape[2])).astype("f")  # more maps than lanes
    seeds = random.integers(overview.shape, size=(34, 2, 3))
    near = distance.nearness(
        overview, likeness, [overview.cells_of(s * overview.cell) for s in seeds]
    )
    cells = np.array(list(np.ndindex(overview.shape)))
    a, b = np.nonzero(np.triu(np.abs(cells[:, None] - cells).max(2) == 1))
    lengths = np.linalg.norm((cells[a] - cells[b]) * overview.cell * spacing, axis=1) / 4
    jumps = np.linalg.norm(colours[:, *cells[a].T] - colours[:, *cells[b].T], axis=0)
    plain, foreign, changed, jumped = distance.COSTS
    for index in (0, 33):
        p = overview.unflattened(likeness)[index].ravel()
        costs = lengths * (plain + foreign * (1 - (p[a] + p[b]) / 2) ** 4)
        costs += changed * np.abs(p[a] - p[b]) + jumped * jumps / jumps.mean()
        graph = sparse.csr_matrix((costs, (a, b)), (len(p), len(p)))
        starts = np.ravel_multi_index(seeds[index].T, overview.shape)
        expected = -np.log(dijkstra(graph, False, starts, min_only=True) + distance.NEAR)
        np.testing.assert_allclose(overview.unflattened(near)[index].ravel(), expected, atol=1e-4)


def test_interpolation_between_cells():
    layers = np.random.default_rng(0).random((2, 3, 4, 5)).astype("f")
    source, region = (
        distance.Interpolated(layers, (1, 4, 6), (1, 3, 15, 26)),
        np.s_[0:1, 1:3, 5:15, 2:26],
    )
    centres = (np.mgrid[region[1:]] + 0.5) / np.reshape((1, 4, 6), (3, 1, 1, 1)) - 0.5
    expected = [
        ndimage.map_coordinates(layer, centres, order=1, mode="nearest") for layer in layers
    ]
    np.testing.assert_allclose(source.read(region)[:, 0], expected, atol=1e-6)
    assert np.array_equal(source.part(region).read(region), source.read(region))


def test_shares_are_blurred_and_floored_histograms():
    counts = np.random.default_rng(0).poisson(0.2, (3, 64, 64)).astype("f")
    blurred = ndimage.gaussian_filter(counts, BLURS[2], mode="constant", radius=2, axes=(1, 2))
    likelihood = blurred / blurred.sum((1, 2), keepdims=True) + FLOOR / 64**2
    np.testing.assert_allclose(
        shares(counts), (likelihood / likelihood.sum(0)).reshape(3, -1), 1e-4
    )


def test_confidence_leaves_each_voxel_out():
    random = np.random.default_rng(0)
    bins, classes = random.integers(12, size=60), random.integers(3, size=60)
    expected = 0
    for at, own in enumerate(classes):
        same = (bins == bins[at]) & (np.arange(60) != at)
        shares = np.array([same[classes == k].mean() + 1e-6 for k in range(3)])
        expected += shares[own] / shares.sum() / (classes == own).sum()
    counts = np.array([np.bincount(bins[classes == k], minlength=12) for k in range(3)])
    assert paper.confidence(counts[:, bins], classes) == pytest.approx(expected)


@given(SEEDS)
def test_boxes_behave_as_an_array(seed):
    random, shape = np.random.default_rng(seed), (2, 4, 9, 11)

    def box():
        return tuple(
            slice(*np.sort(random.choice(n + 1, 2, replace=False)).tolist()) for n in shape
        )

    coarse = random.integers(4, size=(2, 2, 3, 4))
    strokes = Strokes(coarse.shape, runs(coarse, (0,) * 4))
    strokes = strokes.placed([(1 / n, 0.5 / n) for n in (1, 2, 3, 3)], shape)
    dense = coarse.repeat(2, 1).repeat(3, 2).repeat(3, 3)[..., :11]
    for region in (box() for _ in range(3)):
        dense[region] = random.integers(4, size=regions.extent(region))
        strokes = strokes.replaced(region, dense[region])
    region = box()
    assert np.array_equal(strokes.part(region).read(region)[0], dense[region])
    places, labels = strokes.sample(10**6, 0)
    assert np.array_equal(places, np.flatnonzero(dense))
    assert np.array_equal(labels, dense[dense > 0])
    again = Strokes(shape, runs(dense, (0,) * 4))
    assert np.array_equal(strokes.sample(20, seed), again.sample(20, seed))


def test_a_vast_stroke_is_sampled_all_over():
    strokes = Strokes((1, 4000, 4000, 4000), [[0, 0, 0, 0, 1, 2000, 4000, 4000, 5]])
    z, y, x = np.unravel_index(strokes.sample(1000, 0)[0], strokes.shape)[1:]
    assert len(z) == 1000 and 1900 < z.max() < 2000
    assert len({*zip(z // 1000, y // 2000, x // 2000, strict=True)}) == 8


def test_folds_keep_slices_whole_and_every_class_in_training():
    places = np.array([*itertools.product((0, 30, 50, 90), range(40), [0]), (7, 7, 7)], float)
    fold = folds(places, np.array([0] * 160 + [1]), whole=True)
    assert fold[-1] == -1
    assert sorted(map(set, fold[:160].reshape(4, 40).tolist()), key=min) == [{0}, {1}, {2}, {3}]
