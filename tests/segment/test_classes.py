"""Which classes the fit finds, how many, and its verdict on them."""

import csv
from pathlib import Path

import numpy as np
import pytest
import tifffile
from awkward import best_threshold_loss, loss, make, summary
from hypothesis import given
from hypothesis import strategies as st
from scenes import CUBE, SQUARE, cells, dice, imaged, labels_of, phases, wrong
from scipy import ndimage

import volseg
from volseg.apps.segment.brightness import RADIUS, local_maximum
from volseg.apps.segment.fit.clustering.dips import Dips
from volseg.apps.segment.fit.sample.censoring import imputed
from volseg.stats.padding import dilated, eroded

TRUTH = phases([0.3, 0.4, 0.3])
IMAGE = imaged(TRUTH, [50, 120, 200], 14).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("mean", [0, 300, 1000])
def test_a_class_of_a_thousandth_gets_a_class_that_is_left_and_no_other(mean):
    truth, rare = phases([0.5, 0.5], (80,) * 3), phases([0.999, 0.001], (80,) * 3, seed=5) == 2
    image = imaged(np.where(rare, 3, truth), [100, 200, mean], 10)
    assert dice(labels_of(image, classes=3) == (3 if mean else 1), rare) > 0.7
    assert wrong(labels_of(image, classes=2), truth) < 0.01


@pytest.mark.parametrize("mean", [1500, 4000])
def test_a_class_in_one_corner_of_a_large_volume_is_found(mean):
    image = np.tile(imaged(phases([0.5, 0.5]), [1000, 2000], 60).astype(np.uint16), (8, 5, 5))
    image[-24:, :24, :24] = np.random.default_rng(0).normal(mean, 60, (24,) * 3)
    assert volseg.fit(image, 3).means[:, 0] == pytest.approx(sorted([1000, 2000, mean]), abs=100)


@pytest.mark.parametrize("shape", [SQUARE, CUBE])
def test_objects_may_differ_fourfold_in_brightness(shape):
    objects = cells(shape, 7)
    image = imaged(
        objects + 1,
        [
            100,
            *100
            + 60
            * np.geomspace(1, 4, objects.max())[
                np.random.default_rng(0).permutation(objects.max())
            ],
        ],
        8,
        blur=1,
    )
    model = volseg.fit(image, 2)
    labels = labels_of(image, model)
    found = np.bincount(objects.ravel(), labels.ravel() == 2) / np.bincount(objects.ravel())
    assert model.brightness and found[1:].min() > 0.6 and dice(labels == 2, objects > 0) > 0.95
    assert np.array_equal(labels_of(image, model, block=21), labels)
    assert volseg.Model.from_json(model.to_json()) == model


def test_dense_thin_structure_is_not_noise():
    truth = phases([0.4, 0.6], width=(6, 1.2, 1.2))
    grain = ndimage.gaussian_filter(np.random.default_rng(1).standard_normal(CUBE), 1)
    labels = labels_of(imaged(truth, [0, 1], 0, blur=0.8) + 0.15 * grain / grain.std(), classes=2)
    assert np.mean(labels == 1) == pytest.approx(0.4, abs=0.04) and wrong(labels, truth) < 0.13


def test_bleaching_is_undone_and_an_even_image_is_left_alone():
    series = np.stack([IMAGE * gain for gain in np.linspace(1, 0.55, 4, dtype="f4")])
    errors = [wrong(frame, TRUTH) for frame in labels_of(series, classes=3, axes="tzyx")]
    assert max(errors) < 1.3 * wrong(labels_of(IMAGE, classes=3), TRUTH)
    assert volseg.fit(IMAGE, 3, bias=True) == volseg.fit(IMAGE, 3, bias=False)


def test_layers_are_classes_and_no_field():
    truth = np.broadcast_to(1 + np.arange(256)[:, None] // 86, SQUARE)
    image = imaged(truth, [100, 130, 160], 20)
    model = volseg.fit(image, 3)
    assert model.field is None and wrong(labels_of(image, model), truth) < 0.01


def test_the_dtype_empty_channels_and_the_seed_change_nothing():
    labels = labels_of(IMAGE, classes=3)
    assert np.array_equal(labels_of(IMAGE, classes=3, seed=7), labels)
    for other in (IMAGE.astype("u2") * 257, IMAGE / 255):
        assert wrong(labels_of(other, classes=3), labels) < 0.002
    assert wrong(labels_of(np.array([0 * IMAGE, IMAGE, 0 * IMAGE]), classes=3), labels) < 0.01


def test_another_sample_moves_no_share():
    image = imaged(phases([0.3, 0.4, 0.3], (128, 256, 256)), [50, 120, 200], 25)
    first, second = (np.bincount(labels_of(image, classes=3, seed=seed).ravel()) for seed in (0, 1))
    assert abs(first - second).max() < 0.003 * image.size


def test_auto_invents_no_phase_from_thin_parts():
    truth = phases([0.7, 0.3], width=1.5)
    assert volseg.fit(imaged(truth, [0, 100], 1, blur=1), "auto").classes == 2


def test_the_preset_for_photographs_is_recorded_and_ignores_the_dtype():
    regions = phases([0.3, 0.4, 0.3], SQUARE, 20)
    texture = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(0, 120, (3, *SQUARE)), (0, 2, 2)
    )
    colours = np.array([[0, 0, 0], [60, 140, 70], [120, 90, 160], [190, 170, 90]])
    picture = (colours.T[:, regions] + texture).clip(0, 255).astype(np.uint8)
    for values in (picture, picture.astype("u2") * 257):
        assert volseg.fit(values, 3, axes="cyx").preset == "photograph"
    assert volseg.fit(picture, 3, axes="cyx", preset="none").preset is None
    assert volseg.fit(picture[0], 2, preset="photograph").preset == "photograph"


def test_the_verdict_is_in_the_terminal_the_result_the_report_and_the_table(cli):
    texture = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(SQUARE), 4)
    tifffile.imwrite("clear.tif", IMAGE)
    tifffile.imwrite("vague.tif", texture.astype("f4"))
    printed = cli("segment", "vague.tif", "-o", "a.tif", "--classes", 2, "--report", "a.html")
    assert "is doubtful" in printed.err and "Verdict: doubtful. The histogram" in printed.out
    assert "Verdict: doubtful" in Path("a.html").read_text()
    cli("segment", "clear.tif", "vague.tif", "-o", "all", "--each", "--classes", 3)
    rows = csv.DictReader(Path("all/volumes.csv").read_text("utf-8-sig").splitlines())
    found = {(row["image"], row["verdict"], bool(row["doubts"])) for row in rows}
    assert found == {("clear.tif", "good", False), ("vague.tif", "doubtful", True)}
    assert volseg.segment(IMAGE, classes=3).attrs["verdict"] == "good"


def test_too_few_classes_are_doubtful():
    with pytest.warns(volseg.InputWarning, match="more than 2 classes"):
        assert volseg.fit(IMAGE, 2).verdict == "doubtful"


def test_awkward_images():
    rows = []
    for case in map(make, range(15)):
        labels = labels_of(case.image, classes=case.classes)
        rows.append((loss(case.truth, labels), best_threshold_loss(case.image, case.truth)))
    found = summary(*np.transpose(rows))
    assert found["failures"] == 0 and found["ratio"] <= 0.75


@pytest.mark.parametrize(
    ("draw", "valley", "shoulder"),
    [
        (lambda r: r.normal(size=9000), False, False),
        (lambda r: r.uniform(size=9000), False, False),
        (lambda r: r.gamma(2, size=9000), False, False),
        (lambda r: np.append(r.normal(size=9000), r.normal(9, 1, 60)), True, True),
        (lambda r: np.append(r.normal(size=9000), r.exponential(6, 2000)), False, True),
    ],
)
def test_one_class_has_no_dip(draw, valley, shoulder):
    values = draw(np.random.default_rng(0))
    dips = Dips.of(values, np.ones(len(values)), values.min(), values.max(), (1, 2, 4, 8, 16))
    assert (dips.valley.max() > 0.15, dips.shoulder.max() > 0.15) == (valley, shoulder)


def test_imputation_recovers_a_clipped_class():
    values = np.random.default_rng(0).normal(1, 2, (1, 20000)).astype("f4")
    levels = np.array([[-np.inf], [0.5]])
    found = imputed(values.clip(None, 0.5), np.ones_like(values), np.zeros((1, 1)), levels)
    assert (found.mean(), found.std()) == pytest.approx((1, 2), abs=0.06)


@given(st.tuples(*[st.integers(1, 9)] * 3), st.integers(0, 3), st.integers(0, 99))
def test_box_filters_equal_scipy_s(shape, radius, seed):
    values = np.random.default_rng(seed).random(shape, np.float32)
    box, flags = (1, 2 * radius + 1, 2 * radius + 1), values > 0.3
    assert np.array_equal(dilated(~flags, radius), ndimage.maximum_filter(~flags, box))
    assert np.array_equal(eroded(flags, radius), ndimage.minimum_filter(flags, box))
    assert np.array_equal(
        local_maximum(values, (1, 1, 1)), ndimage.maximum_filter(values, 2 * RADIUS + 1)
    )


def test_slight_cupping_is_undone_for_the_sake_of_a_rare_class():
    truth = phases([0.003, 0.987, 0.01], (48, 96, 96), width=4)
    cupping = 6 * np.square(np.indices(truth.shape)[1:] / 48 - 1).sum(0)
    image = imaged(truth, [100, 200, 300], 8) + cupping
    model = volseg.fit(image, 3)
    assert model.field
    assert np.mean(labels_of(image, model) == 1) == pytest.approx(0.003, rel=0.2)
