import json

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from image_scores import iou
from painting import grains, labels_of, twins, weaves
from scipy import fft, ndimage
from stroke_cases import mean_dice, photographs, simulated, volume

import volseg
from volseg import InputError, InputWarning, ScribbleModel

ALL = ("label", "probability", "confidence")


def test_distance_tells_an_object_from_its_twin():
    image, truth, strokes = twins()
    model = volseg.fit(image, scribbles=strokes)
    assert model.weights["distance"] > 0.6
    found, alone = labels_of(image, strokes), volseg.segment(image, model).label.values
    assert (found == truth)[:, :80].mean() > 0.995
    assert (found[:, 80:] == 2).sum() < (truth == 2).sum() / 2 < (alone[:, 80:] == 2).sum()
    strokes[47, 110:130] = 1
    assert (labels_of(image, strokes) == truth).mean() > 0.995


def test_distance_counts_for_little_where_phases_are_spread_out():
    image, truth, strokes = grains((24, 64, 64))
    assert volseg.fit(image, scribbles=strokes).weights["texture"] > 0.5
    assert (labels_of(image, strokes) == truth).mean() > 0.92


def test_texture_tells_what_appearance_cannot():
    image, truth, strokes = weaves()
    model = volseg.fit(image, scribbles=strokes)
    assert model.weights["texture"] > 5 * model.weights["appearance"]
    other, *_ = weaves(seed=1)
    assert (volseg.segment(other, model).label.values == truth).mean() > 0.95


def test_a_compact_object_in_a_volume_is_found_from_one_slice():
    z, y, x = np.mgrid[:32, :48, :96]
    left, right = (np.linalg.norm([z - 16, y - 24, x - at], axis=0) < 13 for at in (22, 72))
    image = (left | right) + np.random.default_rng(0).normal(0, 0.2, left.shape)
    strokes = np.zeros(left.shape, np.uint8)
    strokes[16, 24, 12:32], strokes[16, 24, 44:90], strokes[16, 3, 5:90] = 2, 1, 1
    found = labels_of(image, strokes) == 2
    assert (found & left).sum() / (found | left).sum() > 0.85


@pytest.mark.parametrize("method", ["auto", "msl"])
@settings(max_examples=3)
@given(st.integers(0, 100), st.tuples(*[st.integers(7, 37)] * 3), st.booleans(), st.booleans())
def test_blocks_are_invisible(method, seed, block, flat, masked):
    image, _, strokes = grains((90, 100) if flat else (22, 30, 64), seed=seed)
    image = np.stack([image, np.roll(image, 1, -1)][: 1 + seed % 2]).astype("f")
    image[0, ..., 9, 9] = np.nan
    mask = np.indices(strokes.shape).sum(0) % 53 > 4 if masked else None
    options = {"mask": mask, "method": method, "axes": "cyx" if flat else "czyx", "outputs": ALL}
    block = (max(block[0], 11), max(block[1], 15), block[2])[flat:]
    whole, parts = (
        volseg.segment(image, scribbles=strokes, block=each, **options).compute()
        for each in (None, block)
    )
    assert whole.identical(parts)
    inside = np.isfinite(image).all(0) & (True if mask is None else mask)
    painted = inside & (strokes > 0)
    assert np.array_equal(whole.label.values > 0, inside)
    assert np.array_equal(whole.label.values[painted], strokes[painted])
    assert (whole.confidence.values[painted] == 1).all()
    np.testing.assert_allclose(whole.probability.sum("c"), inside, atol=1e-5)


def test_the_model_is_the_same_however_its_voxels_are_read(monkeypatch):
    image, _, strokes = grains((20, 70, 80))
    model = volseg.fit(image, scribbles=strokes)
    monkeypatch.setattr("volseg.apps.scribbles.image_summary.GROUP_BYTES", 2**22)
    monkeypatch.setattr("volseg.apps.scribbles.overview.READ_BYTES", 5000)
    chunked = [da.from_array(each, (7, 33, 50)) for each in (image, strokes)]
    assert volseg.fit(chunked[0], scribbles=chunked[1], workers=2) == model
    assert volseg.fit(image, scribbles=strokes, seed=1) != model


def test_labels_keep_the_strokes_values():
    image, _, strokes = grains()
    values = np.array([0, 7, 300, 40_000])
    result = volseg.segment(image, scribbles=values[strokes], outputs=ALL)
    assert result.label.dtype == np.uint16
    assert result.probability.c.values.tolist() == [7, 300, 40_000]
    assert np.array_equal(result.label, values[labels_of(image, strokes)])


def test_what_is_outside_the_mask_changes_nothing():
    image, _, strokes = grains()
    mask = np.broadcast_to(np.arange(56) < 41, image.shape)
    other = np.where(mask, image, 65535).astype(image.dtype)
    assert np.array_equal(
        labels_of(image, strokes, mask=mask), labels_of(other, strokes, mask=mask)
    )


def test_scale_offset_and_hot_pixels_matter_little():
    image, _, strokes = grains()
    expected, hot = labels_of(image, strokes), image * 1e-9 + 5
    hot[0, 0, 0] = 1e38
    assert (labels_of(hot, strokes) == expected).mean() > 0.98


@pytest.mark.parametrize("method", ["auto", "msl"])
def test_many_channels_of_which_some_are_constant_or_repeated(method):
    image, truth, strokes = grains((80, 90), noise=0.1)
    noise = np.random.default_rng(0).normal(size=(8, 80, 90))
    channels = np.stack([0 * image, image, image, -1.0 * image, *noise])
    found = labels_of(channels, strokes, axes="cyx", method=method)
    assert (found == truth).mean() > (0.9 if method == "auto" else 0.6)


def test_forty_objects_are_forty_classes():
    y, x = np.mgrid[:100, :160]
    truth = np.where((y % 20 > 3) & (x % 20 > 3), 2 + y // 20 * 8 + x // 20, 1)
    image = (truth > 1) + np.random.default_rng(0).normal(0, 0.05, truth.shape)
    strokes = truth * ((y % 20 == 12) & (abs(x % 20 - 12) < 6) | (y % 20 == 1))
    assert (labels_of(image, strokes) == truth).mean() > 0.95


def test_single_dots_and_a_speck_in_a_flat_field():
    image, strokes = np.zeros((2, 300, 400), np.uint8)
    image[100:103, 200:203], strokes[101, 201], strokes[5, 5] = 9, 2, 1
    found = labels_of(image, strokes) == 2
    assert found[image > 0].all() and found.sum() == found[99:104, 199:204].sum()


def test_slices_that_are_far_apart_do_not_mix():
    image, _, strokes = grains()
    model = volseg.fit(image, scribbles=strokes, spacing=(50, 1, 1))
    stack = volseg.segment(image, model, spacing=(50, 1, 1)).label.values
    assert np.array_equal(stack[4], volseg.segment(image[4], model).label)
    assert "distance" not in volseg.fit(image, scribbles=strokes, slices=True).weights
    with pytest.raises(InputError, match="texture of a volume"):
        volseg.segment(image[4], volseg.fit(image, scribbles=strokes))


def test_one_frame_teaches_a_time_series():
    frames = [grains((70, 80), seed=seed) for seed in range(3)]
    image, truth, strokes = map(np.stack, zip(*frames, strict=True))
    with pytest.warns(InputWarning, match="first time point"):
        found = labels_of(image, strokes[0], axes="tyx")
    assert (found == truth).mean((1, 2)).min() > 0.85
    assert np.array_equal(found[0][strokes[0] > 0], strokes[0][strokes[0] > 0])


def test_msl_is_the_papers_method():
    image, _, strokes = twins()
    colours, classes = np.moveaxis(image, -1, 0).astype(float), strokes[strokes > 0] - 1
    padded = np.pad(colours, [(0, 0), (1, 1), (1, 1)], "edge")
    gy, gx = (g[:, 1:-1, 1:-1] for g in np.gradient(padded, axis=(1, 2)))

    def window(layers):
        return ndimage.gaussian_filter(layers, 2, mode="constant", radius=6, axes=(-2, -1))

    tensors = [window(p) / window(np.ones(strokes.shape)) for p in (gy * gy, gy * gx, gx * gx)]
    model, fused = volseg.fit(image, scribbles=strokes, method="msl"), 0
    for source, confidence in zip([colours, *tensors], model.weights.values(), strict=True):
        edges = [np.linspace(each.min(), each.max(), 65) for each in source]
        bins = tuple(np.digitize(s, e[1:-1]) for s, e in zip(source, edges, strict=True))
        painted = source[:, strokes > 0].T
        counts = [np.histogramdd(painted[classes == k], edges)[0] for k in (0, 1)]
        fused += confidence * np.log([each[bins] / each.sum() + 1e-6 for each in counts])
    down, across = (2 - 2 * np.cos(np.pi * np.arange(n) / n) for n in strokes.shape)
    solved = fft.idctn(fft.dctn(fused[1] - fused[0]) / (1 + 20 * (down[:, None] + across)))
    found = volseg.segment(image, model, outputs="probability").probability.values
    assert np.abs(np.log(found[1] / found[0]) - solved).mean() < 0.05 < 1 < np.abs(solved).mean()
    assert sum(model.weights.values()) == pytest.approx(1)
    assert list(model.with_confidences({"colour": 2}).weights.values()) == [1, 0, 0, 0]
    with pytest.raises(InputError, match="tensor yy"):
        model.with_confidences({"color": 1})


@pytest.mark.parametrize("method", ["auto", "msl"])
def test_a_model_survives_json_and_refuses_damage(method):
    image, _, strokes = grains((60, 70))
    model = volseg.fit(image, scribbles=strokes, method=method)
    assert ScribbleModel.from_json(model.to_json()) == model
    with pytest.warns(InputWarning, match="far from those"):
        volseg.segment(image * 8.0, model)
    with pytest.raises(InputError, match="1 channel"):
        volseg.segment(twins()[0], model)
    fields = json.loads(model.to_json())
    for key in set(fields) - {"format", "version"}:
        for wrong in (None, [[-1]]):
            with pytest.raises(InputError, match="damaged"):
                ScribbleModel.from_dict(fields | {key: wrong})


@pytest.mark.parametrize(("strokes", "least"), [("sparse", 84), ("dense", 92)])
def test_photographs(data, strokes, least):
    cases = photographs(strokes)
    assert np.mean([iou(truth, labels_of(im, marks), 2) for _, im, marks, truth in cases]) >= least


def test_brain(data):
    case = volume("brain")
    strokes = simulated(case.truth, "brush")
    found = labels_of(case.image, strokes, mask=case.mask, spacing=case.spacing)
    assert mean_dice(case.truth, found, strokes) > 82
