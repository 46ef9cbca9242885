"""Each kind of image that defeats a plain mixture, with no option but the count of classes."""

import numpy as np
import pytest
from scipy import ndimage

import volseg
from volseg.apps.demo.phantom import rock

SHAPE = 48, 64, 64


def field(width, shape=SHAPE, seed=1):
    white = np.random.default_rng(seed).standard_normal(shape)
    return ndimage.gaussian_filter(white, width, mode="wrap")


def seen(truth, noise, blur=0.6, grain=0):
    grains = field(grain, truth.shape, seed=2)
    return ndimage.gaussian_filter(truth * 1.0, blur) + noise * grains / grains.std()


def error(image, truth, where=True, **options):
    options.setdefault("classes", int(truth.max()))
    return np.mean(volseg.segment(image, **options).label.values != truth, where=where)


@pytest.fixture(scope="module")
def stone():
    return rock(SHAPE, 0.5, seed=3)


def test_the_imaging_is_measured():
    truth, _ = rock((64, 64, 64), 0)
    model = volseg.fit(100 * seen(truth, 0.3, blur=(1.1, 0.6, 0.6), grain=(0, 0, 0.6)), 3)
    assert model.means[:, 0] == pytest.approx([100, 200, 300], abs=5)
    assert model.noise == pytest.approx([30], rel=0.05)
    assert model.blur == pytest.approx([1.1, 0.6, 0.6], abs=0.2)
    assert model.correlation == pytest.approx([0, 0, 0.45], abs=0.05)


def test_probabilities_are_calibrated():
    truth, image = rock(SHAPE, 0.9)
    result = volseg.segment(image, classes=3, outputs=["label", "confidence"]).compute()
    for level in (0.7, 0.9):
        near = abs(result.confidence.values - level) < 0.03
        assert np.mean(result.label.values == truth, where=near) == pytest.approx(level, abs=0.04)


def test_a_class_of_one_percent_is_found():
    blobs = field(3)
    truth = 1 + (blobs > np.quantile(blobs, 0.99))
    assert error(seen(truth, 0.5), truth) < 0.003


def test_thin_sheets_survive():
    truth = np.full(SHAPE, 2)
    truth[:, 10:12], truth[:, :, 40:42] = 1, 1
    assert error(seen(truth, 0.4), truth, where=truth == 1) < 0.05


@pytest.mark.parametrize("shape", [SHAPE, (256, 256)])
def test_classes_that_differ_only_in_variance(shape):
    truth = 1 + (field(8 if len(shape) == 3 else 16, shape) > 0)
    image = np.random.default_rng(0).standard_normal(shape) * np.where(truth == 1, 1, 2.5)
    wrong = error(image, truth)
    assert min(wrong, 1 - wrong) < 0.06


def test_noise_that_grows_with_the_signal(stone):
    truth, _ = stone
    counts = np.random.default_rng(0).poisson(
        ndimage.gaussian_filter(np.array([0, 1, 5, 12.0])[truth], 0.6)
    )
    assert error(counts.astype(np.uint8), truth) < 0.05


def test_very_noisy_large_regions_get_more_sweeps():
    truth = 1 + (field(20, (256, 256)) > 0)
    image = seen(truth, 2.0)
    assert volseg.fit(image, 2).sweeps.count > 3
    assert error(image, truth) < 0.04


def test_clipping_costs_little(stone):
    truth, image = stone
    assert error(image.clip(5500, 6500), truth) < 1.4 * error(image, truth)


def test_a_saturated_class_is_a_class(stone):
    truth, _ = stone
    image = seen(np.take([0, 40, 110, 400], truth), 12).clip(0, 255).astype(np.uint8)
    assert volseg.fit(image, 3).padding == ()
    assert error(image, truth) < 0.06


@pytest.mark.parametrize("share", [1e-4, 5e-3])
def test_hot_pixels_cost_little(stone, share):
    truth, image = stone
    hot = np.where(np.random.default_rng(0).random(SHAPE) < share, 65535, image).astype(np.uint16)
    assert error(hot, truth) < 1.25 * error(image, truth)


def test_thick_slices_are_no_worse_than_separate_ones():
    truth, _ = rock((128, 96, 96), 0)
    truth = truth[::4]
    image = seen(truth, 0.6, blur=(0, 0.6, 0.6))
    assert error(image, truth, spacing=(4, 1, 1)) < 1.02 * error(image, truth, slices=True)


@pytest.mark.parametrize("levels", [(0, 1, 2), (0, 1, 200), (-1e-6, 0, 3e-6)])
def test_noise_free_input_comes_back_unchanged(levels):
    truth = np.random.default_rng(0).integers(1, 4, (9, 20, 30))
    assert error(np.take(levels, truth - 1), truth) == 0
    assert error(np.take(levels, truth - 1), truth, classes="auto") == 0


def test_nearly_noise_free_input_keeps_single_voxels(stone):
    truth = stone[0].copy()
    truth[::7, ::7, ::7] = 3
    assert error(seen(truth, 0.03, blur=0), truth) < 1e-4
    assert volseg.fit(seen(stone[0], 0.03, blur=0), 3).sweeps.count == 0


@pytest.mark.parametrize(("count", "noise"), [(2, 0.6), (3, 0.2), (3, 0.7), (5, 0.4)])
def test_the_count_of_classes_is_found(count, noise):
    truth = 1 + np.argmax([field(5, seed=seed) for seed in range(3, 3 + count)], 0)
    model = volseg.fit(seen(truth, noise), "auto")
    assert model.classes == count
    assert model.evidence[count - 2] > 0.15 > model.evidence[count - 1]


@pytest.mark.parametrize("bias", ["multiplicative", True, None])
def test_a_gain_that_decays_with_depth_is_undone(stone, bias):
    truth, _ = stone
    image, (z, y, _) = seen(truth, 0.3), np.ogrid[0:1:48j, -1:1:64j, :1]
    faded = image * np.exp(-1.1 * z - 0.2 * y**2)
    assert error(faded, truth, bias=False) > 0.2
    assert error(faded, truth, bias=bias) < 1.25 * error(image, truth)


@pytest.mark.parametrize("bias", ["radial", None])
@pytest.mark.parametrize("mask", ["cylinder", None])
def test_a_cupped_core_has_one_porosity(mask, bias):
    truth, _ = rock((32, 160, 160), 0)
    radius = np.broadcast_to(np.hypot(*np.ogrid[-78:82, -83:77]) / 72, truth.shape)
    truth = np.where(radius <= 1, truth + 1, 2)
    image = seen(truth, 0.4) + (radius <= 1) * (0.5 * radius**2 + 0.4 * radius**6)
    pores = volseg.segment(image, classes=3, mask=mask, bias=bias).label.values == 1
    for ring in (radius < 0.5, abs(radius - 0.9) < 0.06):
        assert pores[ring].mean() == pytest.approx((truth[ring] == 2).mean(), abs=0.01)


def test_priors_name_the_classes_and_help(stone):
    truth, _ = stone
    image, order = seen(truth, 1.5), (3, 1, 2)
    priors = [ndimage.gaussian_filter((truth == label) * 1.0, 2) for label in order]
    labels = volseg.segment(image, classes=3, priors=priors).label.values
    assert np.mean(np.take(order, labels - 1) != truth) < error(image, truth)
    stacked = volseg.segment(image, classes=3, priors=np.array(priors)).label.values
    assert np.array_equal(labels, stacked)


def test_each_setting_can_be_overridden(stone):
    given = {"noise": 300, "blur": (1, 0.5, 0.5), "correlation": 0.2, "coupling": 3, "sweeps": 5}
    model = volseg.fit(stone[1], 3, covariance="free", **given)
    assert (model.blur, model.correlation) == ((1, 0.5, 0.5), (0.2, 0.2, 0.2))
    assert (model.sweeps.coupling, model.sweeps.count, model.mixture.tied) == (3, 5, False)
    assert model.noise == pytest.approx([300])
    assert volseg.Model.from_json(model.to_json()) == model


def test_every_voxel_gives_the_shares_of_the_whole_image(stone):
    truth, image = stone
    shares = volseg.fit(image, 3, every_voxel=True).mixture.weights
    assert shares == pytest.approx(np.bincount(truth.ravel())[1:] / truth.size, abs=0.01)
