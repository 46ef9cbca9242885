import nibabel
import numpy as np
import pytest
import tifffile
import xarray as xr
from scipy import ndimage, special, stats
from support import labels_at

import volseg
from volseg.apps.demo.phantom import rock
from volseg.apps.segment.methods import FLOOR

TRUTH, IMAGE = rock((10, 36, 45), 0.6)
MODEL = volseg.Model.given([5500, 6000, 6500], noise=300)


def shares(image=IMAGE):
    return special.softmax(stats.norm.logpdf(image, MODEL.means[..., None, None], 300), 0)


def floored(probability):
    return np.log((probability + FLOOR) / (1 + len(probability) * FLOOR))


def test_layers_are_normalised_floored_log_likelihoods():
    layers = volseg.log_likelihood(IMAGE, MODEL)
    assert layers.dims == ("c", "z", "y", "x")
    assert layers.chunks
    np.testing.assert_allclose(layers, floored(shares()), atol=1e-4)


def test_student_layers_match_scipy():
    model = volseg.Model.given(MODEL.means, [200, 300, 400], degrees=4)
    logs = stats.t.logpdf(
        IMAGE, 4, model.means[..., None, None], np.c_[[200, 300, 400]][..., None, None]
    )
    expected = floored(special.softmax(logs, 0))
    np.testing.assert_allclose(volseg.log_likelihood(IMAGE, model), expected, atol=1e-4)


def test_repeated_observations_multiply():
    both = np.array([IMAGE, IMAGE[::-1]])
    product = shares() * shares(IMAGE[::-1])
    layers = volseg.log_likelihood(both, MODEL, repeated=True)
    np.testing.assert_allclose(layers, floored(product / product.sum(0)), atol=1e-3)
    with pytest.raises(volseg.InputError, match="repeated=True"):
        volseg.log_likelihood(both, MODEL)


def test_a_fused_chain_equals_its_steps_through_files(tmp_path):
    mask = np.hypot(*np.ogrid[-18:18, -22:23]) < 20
    first = volseg.log_likelihood(IMAGE, MODEL, mask=mask)
    smooth = volseg.smooth(first, "gaussian:1+membrane:1")
    fused = volseg.decide(volseg.fuse([smooth, first], [0.8, 0.2]), outputs="probability", block=17)
    volseg.save(first, tmp_path / "first.zarr")
    stored = volseg.open(tmp_path / "first.zarr")
    steps = 0.8 * volseg.smooth(stored, "gaussian:1+membrane:1").values + 0.2 * stored.values
    np.testing.assert_allclose(
        fused.probability, np.nan_to_num(special.softmax(steps, 0)), atol=1e-5
    )
    assert np.array_equal(
        volseg.decide(smooth).label.values > 0, np.broadcast_to(mask, IMAGE.shape)
    )


def test_named_dims_and_coordinates_are_kept():
    image = xr.DataArray(IMAGE, {"depth": np.arange(10) * 2.0}, ("depth", "y", "x"))
    result = volseg.decide(volseg.smooth(volseg.log_likelihood(image, MODEL), volseg.Box(1)))
    assert result.label.dims == image.dims
    assert result.depth.values.tolist() == image.depth.values.tolist()


def test_an_edge_aware_filter_follows_the_image_unless_given_a_guide():
    layers = volseg.log_likelihood(IMAGE, MODEL)
    own = volseg.smooth(layers, volseg.Bilateral(1, 900))
    assert np.array_equal(own, volseg.smooth(layers.values, "bilateral:1,900", guide=IMAGE))
    with pytest.raises(volseg.InputError, match="guide"):
        volseg.smooth(layers.values, "bilateral:1,900")


def test_clamped_voxels_keep_their_layers():
    layers, clamped = volseg.log_likelihood(IMAGE, MODEL), TRUTH == 1
    smooth = volseg.smooth(layers, volseg.Membrane(2), clamped=clamped)
    np.testing.assert_allclose(smooth.values[:, clamped], layers.values[:, clamped], atol=1e-3)


@pytest.mark.parametrize(
    "form",
    [
        lambda p: p,
        lambda p: np.moveaxis(p, 0, -1),
        lambda p: 100 * p,
        lambda p: np.round(255 * p).astype(np.uint8),
        lambda p: np.log(p) + 3,
    ],
)
@pytest.mark.parametrize("flat", [False, True])
def test_a_network_s_output_is_read_however_it_was_saved(form, flat):
    probability = 0.9 * (shares()[:, 0] if flat else shares()) + 0.1 / 3
    smooth = ndimage.uniform_filter(floored(probability), [1] + [3] * (3 - flat), mode="constant")
    found = volseg.decide(volseg.smooth(form(probability), "box:1")).label.values
    assert np.mean(found != smooth.argmax(0) + 1) < 0.005


def test_a_single_layer_is_the_foreground():
    dark = shares()[0, 0]
    assert np.array_equal(volseg.decide(dark).label, 1 + (dark > 0.5))


def test_sweeps_improve_on_the_layers_that_feed_them():
    layers = volseg.smooth(volseg.log_likelihood(IMAGE, MODEL), "gaussian:0.4")
    plain, swept = (volseg.decide(layers, sweeps=n, block=20).label.values for n in (0, 4))
    assert np.mean(swept != TRUTH) < 0.6 * np.mean(plain != TRUTH)
    assert np.array_equal(swept, volseg.decide(layers, sweeps=4).label)


def test_the_command_line_smooths_and_fuses_files(cli, tmp_path):
    probability = shares().astype(np.float32)
    tifffile.imwrite(
        tmp_path / "net.tif", np.moveaxis(probability, 0, 1), imagej=True, metadata={"axes": "ZCYX"}
    )
    volseg.save(volseg.log_likelihood(IMAGE, MODEL), tmp_path / "own.zarr")
    options = "--filter", "gaussian:1", "--weights", "0.7,0.3"
    assert "Voxels" in cli("decide", "net.tif", "own.zarr", "-o", "out.zarr", *options).out
    expected = volseg.decide(volseg.smooth(probability, "gaussian:1")).label.values
    assert np.mean(labels_at(tmp_path / "out.zarr") != expected) < 1e-3


def test_the_pages_of_a_plain_tiff_can_be_the_classes(cli, tmp_path):
    tifffile.imwrite(tmp_path / "net.tif", shares()[:, 0].astype("f4"), photometric="minisblack")
    cli("decide", "net.tif", "-o", "out.zarr")
    assert np.mean(labels_at(tmp_path / "out.zarr") != shares()[:, 0].argmax(0) + 1) < 1e-3


def test_layers_that_do_not_match_are_refused():
    with pytest.raises(volseg.InputError, match="3 classes"):
        volseg.fuse([shares(), shares()[:2]])
    with pytest.raises(volseg.InputError, match="one weight"):
        volseg.fuse([shares(), shares()], [1])
    with pytest.raises(volseg.InputError, match="kind="):
        volseg.decide(np.random.default_rng(0).uniform(0, 9, (3, 4, 20, 20)))


@pytest.mark.parametrize("name", ["last.nii.gz", "last.tif"])
@pytest.mark.parametrize("form", [np.asarray, np.log])
def test_a_file_with_the_classes_last(cli, tmp_path, name, form):
    layers = form(shares()).astype("f4")
    nibabel.save(nibabel.Nifti1Image(layers.T, np.eye(4)), tmp_path / "last.nii.gz")
    tifffile.imwrite(tmp_path / "last.tif", np.moveaxis(layers, 0, -1), photometric="minisblack")
    cli("decide", name, "-o", "out.zarr")
    assert np.mean(labels_at(tmp_path / "out.zarr") != layers.argmax(0) + 1) < 1e-3


def test_a_batch_of_one():
    assert np.array_equal(volseg.decide(shares()[None]).label[0], volseg.decide(shares()).label)


def test_labels_are_not_layers(refused, tmp_path):
    volseg.save(volseg.decide(shares()), tmp_path / "labels.zarr")
    assert "holds labels" in refused("decide", "labels.zarr", "-o", "out.zarr")
