"""Classes that the user fixes, and saved models on other images."""

import numpy as np
import pytest
import tifffile
from scenes import CUBE, cells, dice, imaged, labels_of, phases, wrong

import volseg

TRUTH = phases([0.3, 0.4, 0.3])
IMAGE = imaged(TRUTH, [1000, 2000, 3000], 200)


@pytest.fixture(scope="module")
def model():
    return volseg.fit(IMAGE, 3)


def test_means_are_kept_in_their_order_and_the_rest_is_fitted():
    model = volseg.fit(IMAGE, means=[3000, 1000, 2000])
    assert model.means[:, 0].tolist() == [3000, 1000, 2000]
    assert model.noise == pytest.approx([200], rel=0.05)
    assert wrong(labels_of(IMAGE, model), np.take([0, 2, 3, 1], TRUTH)) < 0.02


@pytest.mark.parametrize("method", ["auto", "msl"])
def test_classes_meet_at_the_thresholds(method):
    ramp = imaged(np.ones((128, 256), int), [0], 3) + np.arange(256, dtype="f4")
    labels = labels_of(ramp, thresholds=[30, 200], method=method)
    edges = [np.mean((labels <= label).sum(1)) for label in (1, 2)]
    assert edges == pytest.approx([30.5, 200.5], abs=2)


def test_a_class_that_the_user_meant_for_the_padding_gets_it():
    image = np.pad(IMAGE, 6)
    assert wrong(labels_of(image, means=[0, 1000, 2000, 3000]), np.pad(TRUTH, 6) + 1) < 0.02


@pytest.mark.parametrize("given", [("--means", "-1000,0,1000"), ("--thresholds", "-500, 500")])
def test_the_command_line_takes_them(cli, given):
    tifffile.imwrite("a.tif", IMAGE - 2000)
    cli("fit", "a.tif", "-o", "model.json", *given)
    cli("segment", "a.tif", "-o", "b.tif", *given)
    cli("segment", "a.tif", "-o", "c.tif", "--model", "model.json")
    assert wrong(tifffile.imread("b.tif"), TRUTH) < 0.02
    assert np.array_equal(tifffile.imread("b.tif"), tifffile.imread("c.tif"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--means", "5"), "at least two"),
        (("--means", "5,5"), "must differ"),
        (("--means", "5,nan"), "finite"),
        (("--means", "1,2;3"), "finite"),
        (("--means", "1,2;3,4"), "2 channel"),
        (("--means", "1,2", "--classes", 3), "make 2 classes"),
        (("--means", "1,2", "--thresholds", "3"), "either"),
        (("--thresholds", "low"), "takes numbers"),
        (("--classes", 2, "--adapt"), "goes with --model"),
    ],
)
def test_classes_that_make_no_sense_are_refused(refused, options, cause):
    tifffile.imwrite("a.tif", IMAGE[0])
    assert cause in refused("segment", "a.tif", "-o", "b.tif", *options)


@pytest.mark.parametrize(("gain", "offset"), [(1 / 16, 0), (0.5, 0), (2, 0), (257, 0), (1, -1400)])
def test_a_model_on_another_scale_is_refused_or_adapted(model, gain, offset):
    image = IMAGE * gain + offset
    with pytest.raises(volseg.InputError, match="adapt=True"):
        volseg.segment(image, model)
    assert wrong(labels_of(image, model, adapt=True), labels_of(IMAGE, model)) < 0.002


@pytest.mark.parametrize("gain", [1 / 16, 16])
def test_so_is_a_model_of_sparse_cells(gain):
    objects = cells()
    means = [110, *np.random.default_rng(0).uniform(600, 2400, objects.max())]
    image = imaged(objects + 1, means, 20)
    model = volseg.fit(image, 2)
    with pytest.raises(volseg.InputError, match="another intensity scale"):
        volseg.segment(image * gain, model)
    assert dice(labels_of(image * gain, model, adapt=True) == 2, objects > 0) > 0.95


def test_a_dask_array_is_checked_when_it_is_saved(model, tmp_path):
    import dask.array as da

    result = volseg.segment(da.from_array(IMAGE / 16, chunks=32), model)
    with pytest.raises(volseg.InputError, match="another intensity scale"):
        volseg.save(result, tmp_path / "out.zarr")


def test_blank_tiles_and_crops_with_fewer_classes_run(model):
    assert (labels_of(np.zeros(CUBE), model) == 1).all()
    for label, mean in enumerate([1000, 2000, 3000], 1):
        assert wrong(labels_of(imaged(np.ones(CUBE, int), [mean], 200), model), label) < 0.001
    two = phases([0.5, 0.5])
    assert wrong(labels_of(imaged(two, [2000, 3000], 200), model), two + 1) < 0.02


def test_a_field_that_was_found_unasked_is_found_again_in_another_image():
    shading = np.linspace(-400, 400, CUBE[0], dtype="f4")[:, None, None]
    model = volseg.fit(IMAGE + shading, 3)
    assert model.field and wrong(labels_of(IMAGE + shading, model), TRUTH) < 0.02
    assert wrong(labels_of(IMAGE - shading, model), TRUTH) < 0.02
    assert wrong(labels_of((IMAGE + shading)[:20], model), TRUTH[:20]) < 0.025


@pytest.mark.parametrize("gain", [3, 4])
def test_a_gain_that_lifts_the_background_to_the_objects_is_refused(gain):
    image = imaged(1 + (cells() > 0), [100, 400], 15)
    with pytest.raises(volseg.InputError, match="another intensity scale"):
        volseg.segment(image * gain, volseg.fit(image, 2))


@pytest.mark.filterwarnings("ignore:The fit to")
def test_an_image_that_lacks_a_class_does_not_tell_its_scale(model):
    with pytest.raises(volseg.InputError, match="does not tell its scale"):
        volseg.segment(imaged(phases([0.5, 0.5]), [2000, 3000], 200), model, adapt=True)


def test_padding_that_the_model_never_saw_has_the_label_0(model):
    labels = labels_of(np.pad(IMAGE, [(0, 0), (8, 8), (8, 8)]), model)
    assert wrong(labels, np.pad(labels_of(IMAGE, model), [(0, 0), (8, 8), (8, 8)])) < 0.001


def test_means_on_another_scale_are_doubtful():
    with pytest.warns(volseg.InputWarning, match="Check their scale"):
        assert volseg.fit(IMAGE, means=[0.2, 0.5, 0.8]).verdict == "doubtful"
