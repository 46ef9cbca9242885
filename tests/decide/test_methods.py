import nibabel
import numpy as np
import pytest
from scipy import ndimage
from support import labels_at, write_zarr

import volseg
from volseg.apps.demo.phantom import rock

TRUTH, IMAGE = rock((14, 40, 47), 0.6)
METHODS = [
    {"method": "msl"},
    {"method": "msl", "filter": "bilateral:1", "sweeps": 2},
    {"method": "msl", "family": "student", "covariance": "free"},
    {"family": "histogram", "filter": "membrane:1"},
    {"method": "gmmf"},
    {"method": "bf-gmm", "filter": "bilateral:0.7,1,guide=layer", "steps": 3},
    {"method": "gmm", "every_voxel": True},
    {"method": "gmm", "family": "student"},
    {"bias": "multiplicative"},
    {"bias": "radial", "method": "msl"},
]


@pytest.mark.parametrize("settings", METHODS, ids=str)
def test_each_method_is_accurate_stored_whole_and_blind_to_blocks(settings):
    mask = np.hypot(*np.ogrid[-20:20, -23:24]) < 24
    model = volseg.Model.from_json(volseg.fit(IMAGE, 3, mask=mask, **settings).to_json())
    outputs = "label", "probability"
    whole = volseg.segment(IMAGE, classes=3, mask=mask, outputs=outputs, **settings).compute()
    blocks = volseg.segment(IMAGE, model, mask=mask, outputs=outputs, block=(9, 23, 31)).compute()
    assert blocks.identical(whole)
    limit = {"gmm": 0.33, "bf-gmm": 0.15}.get(settings.get("method"), 0.1)
    assert np.mean(whole.label.values != TRUTH, where=mask) < limit


def test_bf_gmm_follows_its_equations():
    model, image = volseg.Model.given([5500, 6000, 6500], 300), IMAGE[0]
    likelihood = np.exp(volseg.log_likelihood(image, model).values)
    posterior, window = likelihood, ndimage.uniform_filter(np.ones(image.shape), 3, mode="constant")
    for _ in range(4):
        filtered = ndimage.uniform_filter(posterior, (1, 3, 3), mode="constant") / window
        mixing = (posterior + filtered / 0.5) / 3
        posterior = mixing * likelihood / (mixing * likelihood).sum(0)
    settings = {"method": "bf-gmm", "filter": "box:1", "temperature": 0.5, "steps": 4}
    found = volseg.segment(image, model, outputs="probability", **settings).probability
    np.testing.assert_allclose(found, mixing, atol=1e-4)


@pytest.mark.parametrize(("variance", "paper"), [(0.03, 0.51), (0.07, 1.79), (0.1, 3.06)])
def test_bf_gmm_halves_the_errors_of_the_paper_s_table(variance, paper):
    y, x = np.ogrid[-128:128, -128:128]
    truth = np.where(np.hypot(y, x) < 83, 3, 1 + (y > 0.4 * x))
    image = (truth - 1) / 2 + np.random.default_rng(0).normal(0, variance**0.5, truth.shape)
    labels = volseg.segment(image, classes=3, method="bf-gmm").label.values
    assert 100 * np.mean(labels != truth) < paper / 2


def test_gmm_is_the_likeliest_plain_mixture():
    random = np.random.default_rng(0)
    truth = ndimage.gaussian_filter(random.random((200, 200)), 4) > 0.505
    image = random.normal(np.where(truth, 4, 0), np.where(truth, 2, 1))
    mixture = volseg.fit(image, 2, method="gmm", covariance="free").mixture
    assert mixture.means.ravel() == pytest.approx([0, 4], abs=0.1)
    assert np.sqrt(mixture.covariances.ravel()) == pytest.approx([1, 2], abs=0.1)
    assert mixture.weights[1] == pytest.approx(truth.mean(), abs=0.02)


def test_student_finds_heavy_tails():
    truth = rock((1, 200, 200), 0)[0][0]
    image = truth + 0.15 * np.random.default_rng(0).standard_t(3, truth.shape)
    assert volseg.fit(image, 3, family="student").degrees in (2, 3, 5)


def test_msl_s_probabilities_are_calibrated():
    result = volseg.segment(
        IMAGE, classes=3, method="msl", outputs=["label", "confidence"]
    ).compute()
    assert float(result.confidence.mean()) == pytest.approx(
        np.mean(result.label.values == TRUTH), abs=0.02
    )


def test_a_saved_model_takes_another_method(cli, tmp_path):
    write_zarr(tmp_path / "scan.zarr", IMAGE)
    cli("fit", "scan.zarr", "-o", "model.json", "--classes", 3, "--method", "gmm")
    for name, options in {"auto": ("--method", "auto"), "msl": ("--filter", "gaussian:1")}.items():
        printed = cli(
            "segment", "scan.zarr", "-o", f"{name}.zarr", "--model", "model.json", *options
        )
        assert f"method       {name}" in printed.out
        assert np.mean(labels_at(tmp_path / f"{name}.zarr") != TRUTH) < 0.1


class Median(volseg.Filter):
    def halo(self, voxel):
        return 1, 1, 1

    def __call__(self, layers, around):
        return ndimage.median_filter(layers, (1, 3, 3, 3))


def test_a_user_s_filter_is_a_method_s(tmp_path):
    result = volseg.segment(
        IMAGE, MODEL := volseg.Model.given([5500, 6000, 6500], 300), filter=Median(), block=20
    )
    volseg.save(result, tmp_path / "out.zarr")
    expected = volseg.decide(volseg.smooth(volseg.log_likelihood(IMAGE, MODEL), Median()))
    assert np.array_equal(labels_at(tmp_path / "out.zarr"), expected.label)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "gmm", "filter": "box:1"}, "filter goes with"),
        ({"temperature": 1}, "bf-gmm"),
        ({"method": "auto", "family": "student"}, "other than auto"),
        ({"method": "bf-gmm", "filter": "gaussian:100", "steps": 50}, "limit"),
        ({"blur": -1}, "from 0 to 5"),
        ({"priors": [TRUTH == 1]}, "one a class"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, cause):
    with pytest.raises(volseg.InputError, match=cause):
        volseg.segment(IMAGE, classes=3, **settings)


def test_priors_in_one_nifti_and_a_bare_bias_before_the_image(cli, tmp_path):
    priors = np.array([ndimage.gaussian_filter((k == TRUTH) * 1.0, 1.5) for k in (3, 2, 1)])
    faded = (IMAGE * np.linspace(0.95, 1.05, IMAGE.shape[-1])).astype(np.float32)
    for name, values in {"scan.nii": faded, "priors.nii": priors}.items():
        nibabel.save(nibabel.Nifti1Image(values.T, np.eye(4)), tmp_path / name)
    options = "-o", "out.zarr", "--classes", 3, "--priors", "priors.nii"
    assert "mostly from" in cli("segment", "--bias", "scan.nii", *options).out
    assert np.mean(4 - labels_at(tmp_path / "out.zarr") != TRUTH) < 0.06
