"""What is no part of a scan never takes or costs a class."""

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw
from scenes import CUBE, SQUARE, cells, circle, dice, imaged, labels_of, phases, wrong
from scipy import ndimage

import volseg

TRUTH = phases([0.3, 0.4, 0.3])
IMAGE = imaged(TRUTH, [1000, 1200, 1400], 50).round()
INSIDE = circle(CUBE)


@pytest.fixture(scope="module")
def clean_error():
    return wrong(labels_of(IMAGE, classes=3), TRUTH)


@pytest.mark.parametrize("value", [0, -32768, 65535, 950, 1100])
def test_padding_of_any_value_has_the_label_0(clean_error, value):
    labels = labels_of(np.where(INSIDE, IMAGE, value), classes=3)
    assert np.mean(labels[~INSIDE] == 0) > 0.93  # Slivers of a value that the scan has stay.
    assert wrong(labels, TRUTH, INSIDE) < 1.25 * clean_error
    if abs(value - 1200) > 1000:
        assert np.array_equal(labels > 0, INSIDE)


def test_two_fill_values(clean_error):
    image = np.where(INSIDE, IMAGE, 0)
    image[:3] = -9999
    labels = labels_of(image, classes=3)
    assert np.array_equal(labels > 0, image > 0)
    assert wrong(labels, TRUTH, image > 0) < 1.25 * clean_error


def test_padding_under_a_field_is_still_known():
    image = np.where(INSIDE, IMAGE + np.linspace(-90, 90, CUBE[0])[:, None, None], -5)
    model = volseg.fit(image, 3)
    assert model.field and np.array_equal(labels_of(image, model) > 0, INSIDE)


def test_padding_can_be_labelled(clean_error):
    image = np.where(INSIDE, IMAGE, 0)
    joined = labels_of(image, classes=3, label_padding=True)
    assert wrong(joined, np.where(INSIDE, TRUTH, 1)) < 1.25 * clean_error
    own = labels_of(image, classes=4, label_padding=True)
    assert wrong(own, TRUTH * INSIDE + 1) < 1.25 * clean_error


def test_the_job_says_what_became_of_the_padding(cli):
    tifffile.imwrite("a.tif", np.where(INSIDE, IMAGE, 0))
    command = "segment", "a.tif", "-o", "b.tif", "--classes", 3, "--overwrite"
    assert "a flat 0 has the label 0" in cli(*command).out
    assert "a flat 0 joins class 1" in cli(*command, "--label-padding").out


@pytest.mark.parametrize("options", [{}, {"method": "msl", "filter": "gaussian:1.5"}])
def test_one_masked_object_is_a_class_beside_its_padding(options):
    ball = np.linalg.norm(np.indices(CUBE).T - [24, 30, 34], axis=3).T < 19
    image = ball * imaged(np.ones(CUBE, int), [100], 15)
    model = volseg.fit(image, 2, **options)
    assert np.array_equal(labels_of(image, model), ball + 1)
    assert (model.method.name, model.verdict) == (options.get("method", "auto"), "good")


def test_masked_objects_of_unlike_brightness_are_one_class():
    objects = cells()
    brightness = np.random.default_rng(0).choice([100, 300], objects.max())
    image = (objects > 0) * imaged(objects, brightness, 8, blur=0)
    assert np.array_equal(labels_of(image, classes=2), 1 + (objects > 0))


@pytest.mark.parametrize("padded", ["no", "frame", "circle"])
def test_a_blank_well_has_no_foreground(padded):
    y, x = np.indices(SQUARE) / 256 - 0.5
    well = 100 + np.random.default_rng(0).poisson(300 * (1 - 0.4 * (x * x + y * y)))
    well[40, 90] = 4000
    image = {"no": well, "frame": np.pad(well, 90), "circle": well * circle(SQUARE)}[padded]
    with pytest.warns(volseg.InputWarning, match="only one class"):
        labels = labels_of(image, classes=2)
    assert np.array_equal(labels, image > 0)


def test_dust_and_hot_rows_cost_no_class(clean_error):
    image, scored = IMAGE.copy(), np.ones(CUBE, bool)
    for place in (np.s_[9:12, 20:23, 40:43], np.s_[30, 17], np.s_[:, 5:60, 33]):
        image[place], scored[place] = 60000, False
    assert wrong(labels_of(image, classes=3), TRUTH, scored) < 1.5 * clean_error


@pytest.mark.parametrize(
    ("paper", "rows"), [(0, np.s_[-40:]), (255, np.s_[-40:]), (70, np.s_[:40])]
)
def test_an_information_bar_has_the_label_0(paper, rows):
    truth = phases([0.5, 0.5], (300, 400), 6)
    image = imaged(truth, [10, 170], 15).clip(0, 255).astype(np.uint8)
    bar = Image.new("L", (400, 40), paper)
    ImageDraw.Draw(bar).text((8, 10), "HV 15.0 kV  WD 9.8 mm  ___ 50 um", 255 - paper, font_size=18)
    image[rows], truth[rows] = bar, 0
    model = volseg.fit(image, 2)
    labels = labels_of(image, model, block=50)
    assert np.array_equal(labels == 0, truth == 0) and wrong(labels, truth) < 0.005
    assert labels_of(image[50:250], model).all()


@pytest.mark.parametrize(("low", "high"), [(-np.inf, 1380), (1030, np.inf), (1020, 1340)])
def test_a_clipped_class_is_a_class_with_its_true_edge(clean_error, low, high):
    image = IMAGE.clip(low, high)
    model = volseg.fit(image, 3)
    assert not model.fills and image.min() <= model.means.min() <= model.means.max() <= image.max()
    assert model.noise == pytest.approx([50], rel=0.15)
    assert wrong(labels_of(image, model), TRUTH) < 1.6 * clean_error


def test_a_rounded_background_is_no_padding():
    objects = cells() > 0
    image = imaged(objects + 1, [4, 40], 0.3, blur=1).round().astype(np.uint8)
    assert wrong(labels_of(image, classes=2), objects + 1) < 0.01


@pytest.mark.parametrize("value", [-3.4028235e38, 1e20, 9.96921e36])
def test_a_fill_value_that_swallows_every_difference(clean_error, value):
    labels = labels_of(np.where(INSIDE, IMAGE, np.float32(value)), classes=3)
    assert np.array_equal(labels > 0, INSIDE)
    assert wrong(labels, TRUTH, INSIDE) < 1.25 * clean_error


def test_the_gutters_of_a_montage_are_padding(clean_error):
    scanned = (np.indices(CUBE)[1:] % 32 >= 3).all(0)
    labels = labels_of(IMAGE * scanned, classes=3)
    assert np.array_equal(labels > 0, scanned)
    assert wrong(labels, TRUTH, scanned) < 1.25 * clean_error


@pytest.mark.parametrize("angle", [10, 25, 45])
def test_the_corners_of_a_rotated_image_are_padding(angle):
    truth = 1 + (cells() > 0)
    image, truth = (
        ndimage.rotate(part, angle, order=order, mode="grid-constant")
        for part, order in [(imaged(truth, [300, 450], 20), 1), (truth, 0)]
    )
    labels = labels_of(image.round(), classes=2)
    assert np.mean(labels[truth == 0] == 0) > 0.98
    assert dice(labels == 2, truth == 2) > 0.96


def test_clipped_air_round_a_part_is_a_class():
    part = np.pad(np.ones((150, 120), int), 40)
    image = imaged(1 + part, [-40, 200], 10, blur=1.2).clip(0).round()
    assert wrong(labels_of(image, classes=2), 1 + part) < 0.01


@pytest.mark.parametrize("count", [0.05, 0.5, 3])
@pytest.mark.parametrize("padded", [False, True])
def test_a_dark_well_has_no_foreground(count, padded):
    well = np.random.default_rng(0).poisson(count, SQUARE) * (circle(SQUARE) | (not padded))
    with pytest.warns(volseg.InputWarning, match="only one class"):
        assert labels_of(well.astype(np.uint16), classes=2).max() == 1


def test_objects_of_under_one_count_are_found():
    objects = cells() > 0
    image = np.random.default_rng(0).poisson(np.where(objects, 0.9, 0.05)).astype(np.uint16)
    assert dice(labels_of(image, classes=2) == 2, objects) > 0.8


@pytest.mark.filterwarnings("ignore:The fit to")
def test_structure_of_about_one_count_is_not_blank():
    truth = phases([0.5, 0.5], SQUARE)
    image = imaged(truth, [0, 1.2], 0.8, blur=2).round().clip(0)
    assert wrong(labels_of(image, classes=2), truth) < 0.25
