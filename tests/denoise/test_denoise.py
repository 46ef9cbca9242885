import json

import dask.array as da
import numpy as np
import pytest
import tifffile
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import volseg
from volseg import InputError, InputWarning
from volseg.engine import sample
from volseg.io.arrays import origin_of


def scene(shape, seed=0):
    """Smooth patches of four levels, from 40 to 190."""
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 5)
    return 40.0 + 50 * np.digitize(field, np.quantile(field, [0.25, 0.5, 0.75]))


def noised(clean, sigma=15, seed=1):
    return np.random.default_rng(seed).normal(clean, sigma).astype(np.float32)


def error(result, clean):
    return np.sqrt(np.mean((np.asarray(result, float) - clean) ** 2))


@settings(max_examples=20)
@given(
    shape=st.sampled_from([(1, 50, 71), (1, 3, 90), (23, 26, 31), (2, 30, 33), (25, 1, 40)]),
    channels=st.integers(1, 3),
    block=st.tuples(*[st.integers(9, 30)] * 3),
    spacing=st.sampled_from([(1, 1, 1), (3, 1, 1), (1, 3, 1), (1, 1, 9), (9, 1, 1)]),
    kind=st.sampled_from(["gaussian", "poisson", "rician", "paper"]),
    masked=st.booleans(),
)
def test_blocks_equal_the_whole(shape, channels, block, spacing, kind, masked):
    image = np.stack([np.abs(noised(scene(shape), seed=seed)) for seed in range(channels)])
    image[0, 0, 0, 5] = np.nan
    options = {"method": kind} if kind == "paper" else {"family": kind}
    options |= {"gain": 2} if kind == "poisson" else {}
    options |= {"axes": "czyx", "spacing": spacing, "mask": scene(shape) > 50 if masked else None}
    whole = volseg.denoise(image, block=999, **options)
    np.testing.assert_array_equal(volseg.denoise(image, block=block, **options), whole)
    assert (whole.values != image).mean() > 0.5


def test_the_papers_halo_suffices():
    image = noised(scene((70, 90)))
    whole, cut = (volseg.denoise(image, method="paper", block=block) for block in (99, 33))
    np.testing.assert_array_equal(cut, whole)
    assert error(whole, scene((70, 90))) < 13


@pytest.mark.parametrize(
    ("shape", "sigma", "left"),
    [
        ((120, 130), 25, 0.55),
        ((30, 40, 50), 25, 0.55),
        ((120, 130), 3, 0.7),
        ((30, 40, 50), 3, 0.6),
    ],
)
def test_the_noise_is_found_and_removed(shape, sigma, left):
    """Of weak noise beside steps of 50, the passes leave 0.68 and 0.58 even if they are told it."""
    result = volseg.denoise(noised(scene(shape), sigma))
    assert result.attrs["sigma"] == [pytest.approx(sigma, rel=0.08)]
    assert error(result, scene(shape)) < left * sigma


def test_a_volume_gains_from_its_neighbours_unless_told_not_to():
    clean = scene((24, 40, 40))
    image = noised(clean, 30)
    flat = volseg.denoise(image, 30, slices=True)
    assert error(volseg.denoise(image, 30), clean) < 0.9 * error(flat, clean)
    np.testing.assert_array_equal(volseg.denoise(image, 30, spacing=(20, 1, 1)), flat)
    np.testing.assert_allclose(flat[7], volseg.denoise(image[7], 30), atol=0.01)


def test_poisson_noise_with_an_offset():
    clean = np.kron(scene((60, 60)), np.ones((4, 4))) - 30
    image = 100 + 3.0 * np.random.default_rng(0).poisson(clean / 3)
    result = volseg.denoise(image, family="poisson")
    assert result.attrs["gain"] == [pytest.approx(3, rel=0.15)]
    assert float(result.values[clean == 10].mean()) == pytest.approx(110, abs=0.7)
    assert error(result, clean + 100) < error(volseg.denoise(image), clean + 100)


def test_rician_bias_is_removed():
    clean = np.kron(scene((40, 40)), np.ones((4, 4))) - 20
    image = np.hypot(noised(clean, 20), noised(0 * clean, 20, seed=2))
    result = volseg.denoise(image, family="rician")
    assert result.attrs["sigma"] == [pytest.approx(20, rel=0.08)]
    assert image[clean == 20].mean() > 30
    assert result.values[clean == 20].mean() == pytest.approx(20, abs=3)


def test_noise_that_neighbours_share_is_removed_too():
    clean = np.kron(scene((40, 40)), np.ones((4, 4)))
    noise = ndimage.gaussian_filter(noised(0 * clean, 50), 1)
    # The estimate is right, but the passes take noise as white, and so leave 0.72 of it.
    result = volseg.denoise(clean + noise)
    assert result.attrs["sigma"] == [pytest.approx(noise.std(), rel=0.08)]
    assert error(result, clean) < 0.75 * noise.std()
    assert error(volseg.denoise(clean + noise, 1.5 * noise.std()), clean) < 0.65 * noise.std()


def test_channels_have_their_own_noise_and_may_be_constant_or_repeated():
    clean = scene((90, 90))
    first, second = noised(clean, 10), noised(1000 * clean, 30000, seed=2)
    result = volseg.denoise([first, first, second, np.full_like(first, 7)])
    assert result.attrs["sigma"] == pytest.approx([10, 10, 30000, 0], rel=0.1)
    assert (result[3] == 7).all()
    assert error(result[0], clean) < 1.1 * error(volseg.denoise(first), clean)
    # The cleaner channel guides the noisy one. That gives 0.75, and 0.78 with the true sigmas.
    assert error(result[2] / 1000, clean) < 0.8 * error(volseg.denoise(second) / 1000, clean)


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1, 1e10), (-1e12, 0)])
def test_units_do_not_matter(scale, offset):
    image = noised(scene((50, 60))).astype(float)
    result = (volseg.denoise(image * scale + offset) - offset) / scale
    assert error(result, volseg.denoise(image).values) < 0.3


@pytest.mark.parametrize("dtype", ["uint8", "int16", ">u2", "float16", "float32"])
def test_dtype_and_range_are_kept(dtype):
    image = noised(scene((50, 60))).clip(45, 180).astype(dtype)
    result = volseg.denoise(image, 15).values
    assert result.dtype.name == image.dtype.name
    assert result.min() >= 45 and result.max() <= 180
    clean = scene((50, 60)).clip(45, 180)
    assert error(result, clean) < 0.8 * error(image, clean)


def test_an_object_that_the_sample_missed_is_not_clipped(monkeypatch):
    monkeypatch.setattr(sample, "SAMPLE_VALUES", 2**15)
    clean = np.zeros((600, 700))
    clean[:30, :30] = 500
    image = noised(clean, 10)
    whole, cut = (volseg.denoise(image, block=block)[:40, :40].values for block in (700, 100))
    assert error(whole[:30, :30], 500) < 4
    np.testing.assert_array_equal(whole, cut)


def test_what_is_outside_or_not_finite_stays_and_affects_nothing():
    image, mask = noised(scene((60, 70))), scene((60, 70), seed=3) > 50
    image[np.where(mask)[0][99], np.where(mask)[1][99]] = np.inf
    result = volseg.denoise(image, mask=mask).values
    np.testing.assert_array_equal(result[~mask], image[~mask])
    np.testing.assert_array_equal(np.isfinite(result), np.isfinite(image))
    other = volseg.denoise(np.where(mask, image, 9999), mask=mask).values
    np.testing.assert_array_equal(other[mask], result[mask])


def test_a_blank_background_does_not_lower_the_estimate():
    image = np.pad(noised(scene((70, 70))), 150)
    assert volseg.denoise(image).attrs["sigma"] == [pytest.approx(15, rel=0.1)]


def test_a_constant_image_is_returned_with_a_warning():
    with pytest.warns(InputWarning, match="no noise"):
        assert (volseg.denoise(np.full((20, 20), 3, np.uint8)) == 3).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 2), (3, 3, 3)])
def test_tiny_images(shape):
    image = noised(np.zeros(shape), 1)
    assert np.abs(volseg.denoise(image, 1).values).max() <= np.abs(image).max()


def test_dask_input_and_saving_on_a_cluster(client, tmp_path):
    image = noised(scene((2, 12, 40, 50)))
    result = volseg.denoise(image, axes="tzyx")
    volseg.save(volseg.denoise(da.from_array(image, 17), axes="tzyx"), tmp_path / "out.zarr")
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "out.zarr").image, result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sigma": 0}, "above 0"),
        ({"sigma": float("nan")}, "above 0"),
        ({"sigma": [1, 2]}, "1 channel"),
        ({"gain": 2}, "Poisson"),
        ({"family": "pink"}, "one of"),
        ({"method": "best"}, "auto or paper"),
        ({"method": "paper", "family": "rician"}, "Gaussian"),
        ({"mask": np.zeros((20, 20))}, "covers no voxel"),
        ({"image": np.full((9, 9), np.nan)}, "no finite voxel"),
        ({"image": np.eye(9) > 0}, "binary"),
        ({"image": np.zeros((200, 4, 4)), "axes": "cyx"}, "limit is 128"),
        ({"mask": np.eye(20)}, "Give `sigma=`"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        volseg.denoise(**{"image": noised(np.zeros((20, 20)))} | options)


def test_the_command_keeps_alpha_and_geometry(cli, refused, tmp_path):
    picture = noised(scene((40, 50))[..., None] + np.zeros(4)).clip(0, 255).astype(np.uint8)
    Image.fromarray(picture).save(tmp_path / "in.png")
    assert "Gaussian noise: sigma 1" in cli("denoise", "in.png", "-o", "out.png").out
    written = np.asarray(Image.open(tmp_path / "out.png"))
    np.testing.assert_array_equal(written[..., 3], picture[..., 3])
    np.testing.assert_array_equal(written[..., :3], volseg.denoise(picture[..., :3]))
    assert "above 0" in refused("denoise", "in.png", "-o", "new.png", "--sigma", "much")
    assert "--memory" in refused("denoise", "in.png", "-o", "new.png", "--memory", "20MB")

    volume = noised(scene((8, 30, 30))).clip(0).astype(np.uint16)
    tifffile.imwrite(tmp_path / "in.tif", volume)
    cli(
        "denoise", "in.tif", "-o", "out.nii.gz", "--spacing", "3,1,1mm", "--sigma", 15, "--block", 9
    )
    result = volseg.open(tmp_path / "out.nii.gz")
    assert result.dtype == np.uint16 and result.z[1] - result.z[0] == 3
    np.testing.assert_array_equal(result, volseg.denoise(volume, 15, spacing=(3, 1, 1)))


def test_set12_reaches_its_figure(data):
    scores = []
    for seed, path in enumerate(sorted(data.glob("denoise/set12/*.png"))):
        clean = np.asarray(Image.open(path))
        result = volseg.denoise(noised(clean, 25, seed)).values.clip(0, 255)
        scores.append(20 * np.log10(255 / error(result, clean)))
    assert np.mean(scores) > 29.4


def test_a_resumed_run_has_the_same_noise():
    image = [np.abs(noised(scene((60, 60)), seed=seed)) for seed in (1, 2)]
    fitted = origin_of(volseg.denoise(image, family="rician")).maker.fitted
    stored = json.loads(json.dumps(fitted.record(), allow_nan=False))
    assert fitted.recipe.restore(stored, None) == fitted.model
