import json

import dask.array as da
import dwi_phantom
import nibabel as nib
import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

import volseg


def stored(folder, name):
    return np.asarray(nib.load(folder / f"{name}.nii.gz").dataobj)


@pytest.mark.parametrize(("shells", "seed"), [([700], 21), ([3000], 22), ([1000, 3000], 23)])
def test_noisy_phantoms_are_resolved(tmp_path, shells, seed):
    dwi_phantom.make(tmp_path, seed, shells, 9, 64 // len(shells))
    scores = {}
    for method in ("pooled", "msl"):
        result = volseg.fibres(tmp_path / "dwi.nii.gz", method=method)
        volseg.save(result.peaks, tmp_path / f"{method}.nii")
        scores[method] = dwi_phantom.score(tmp_path, tmp_path / f"{method}.nii")
    assert result.attrs["noise"] == pytest.approx(1000 / 9, rel=0.06)
    assert scores["pooled"]["success"] >= 97.5
    assert scores["pooled"]["angular_error"] <= 3.2
    assert scores["pooled"]["false_fibres"] < 3
    assert scores["msl"]["success"] >= 88


@pytest.mark.parametrize("method", ["pooled", "msl", "gmmf"])
@pytest.mark.parametrize("masked", [True, False])
def test_blocks_are_invisible(phantom, method, masked):
    options = {"method": method, "mask": phantom.mask[:, 7:12] if masked else None}
    signal = phantom.signal[:, 7:12]
    blocked = phantom.run(signal, block=(9, 3, 11), **options).compute()
    xr.testing.assert_identical(blocked, phantom.run(signal, **options).compute())


def test_files_arrays_graphs_and_clusters_agree(phantom, client, tmp_path):
    graph = phantom.run(da.from_array(phantom.signal, (10, 20, 20, 9)))
    np.testing.assert_array_equal(graph.peaks, phantom.result.peaks)
    opened = volseg.fibres(
        volseg.open(phantom.path), phantom.b, phantom.vectors, mask=phantom.mask_path
    )
    volseg.save(opened, tmp_path, block=11)
    for name, expected in phantom.result.items():
        np.testing.assert_array_equal(stored(tmp_path, name), stored(phantom.out, name))
        assert np.mean(np.abs(stored(tmp_path, name) - expected.values) > 0.01) < 1e-3


def test_a_scan_that_is_unpacked_first_gives_the_same(phantom, tmp_path, monkeypatch):
    monkeypatch.setattr("volseg.io.scratch.LOADED_BYTES", 0)
    monkeypatch.setattr("volseg.io.scratch.BAND_BYTES", 20_000)
    volseg.save(volseg.fibres(phantom.path, mask=phantom.mask_path), tmp_path)
    np.testing.assert_array_equal(stored(tmp_path, "fod"), stored(phantom.out, "fod"))


def test_outputs_are_consistent(phantom):
    result, mask = phantom.result, phantom.mask
    lengths = np.linalg.norm(result.peaks.values.reshape(*mask.shape, 3, 3), axis=-1)
    fibre = result.fibre_fraction.values
    np.testing.assert_array_equal(result["mask"], mask)
    np.testing.assert_array_equal(result["count"], (lengths > 0).sum(-1))
    np.testing.assert_allclose(fibre + result.isotropic_fraction.values.sum(-1), mask, atol=1e-5)
    np.testing.assert_allclose(result.fod[..., 0] * np.sqrt(4 * np.pi), fibre, atol=1e-5)
    assert (np.diff(lengths) <= 1e-6).all()
    assert (lengths.sum(-1) <= fibre + 1e-5).all()


@pytest.mark.parametrize("turn", [[[0, -1], [1, 1], [2, 1]], [[2, 1], [0, -1], [1, 1]]])
@pytest.mark.parametrize("method", ["pooled", "msl"])
def test_the_order_of_the_stored_axes_does_not_matter(phantom, tmp_path, turn, method):
    image = nib.load(phantom.path).as_reoriented(np.array(turn))
    nib.save(image, tmp_path / "dwi.nii")

    def fsl_axes(affine):
        return affine[:3, :3] / 2 * [-np.sign(np.linalg.det(affine)), 1, 1]

    swap = np.rint(fsl_axes(image.affine).T @ fsl_axes(phantom.affine))
    np.savetxt(tmp_path / "dwi.bvec", swap @ phantom.vectors)
    original = volseg.fibres(phantom.path, method=method).peaks.values.T
    expected = nib.apply_orientation(original, turn)
    found = volseg.fibres(tmp_path / "dwi.nii", phantom.b, method=method)
    np.testing.assert_array_equal(found.peaks.values.T, expected)
    table = np.c_[phantom.vectors.T @ fsl_axes(phantom.affine).T, phantom.b]
    found = volseg.fibres(tmp_path / "dwi.nii", grad=table, method=method).peaks.values.T
    assert np.mean(np.abs(np.abs(found) - np.abs(expected)).max(-1) > 0.01) < 2e-3


@pytest.mark.parametrize("scale", [2.0**-40, 2.0**40])
def test_the_signals_unit_does_not_matter(phantom, scale):
    found = phantom.run(phantom.signal * np.float32(scale))
    np.testing.assert_allclose(found.fod, phantom.result.fod, atol=1e-3)


def test_bad_voxels_stay_out_and_do_not_spread(phantom):
    signal = phantom.signal.copy()
    signal[10, 10, 10, 5], signal[8, 8, 8, 0], signal[12, 9, 9] = np.nan, np.inf, 0
    signal[9, 12, 9, 2:] = -50
    result = phantom.run(signal).compute()
    assert all(np.isfinite(values).all() for values in result.values())
    assert result["mask"].sum() == phantom.mask.sum() - 3
    assert phantom.score(result)["success"] > phantom.score(phantom.result)["success"] - 1


def test_the_automatic_mask_is_the_tissue(phantom):
    assert np.mean(phantom.run(mask=None)["mask"].values != phantom.mask) < 0.03


def test_a_denoised_and_interpolated_scan_comes_out_right(phantom):
    rows = phantom.signal[phantom.mask]
    components = np.linalg.svd(rows, full_matrices=False)[2][:16]
    signal = phantom.signal @ components.T @ components
    signal = ndimage.gaussian_filter(signal, (0.45, 0.45, 0.45, 0))
    result = phantom.run(signal)
    assert result.attrs["noise"] < phantom.result.attrs["noise"] / 2
    assert phantom.score(result)["success"] > 93
    assert phantom.score(result)["false_fibres"] < 10


def test_a_real_valued_scan_is_recognised(phantom, tmp_path):
    signal = phantom.signal + np.random.default_rng(0).normal(0, 150, phantom.signal.shape)
    assert phantom.run(signal).peaks.equals(phantom.run(signal, rician=False).peaks)
    assert phantom.run(signal).attrs["noise"] == pytest.approx(np.hypot(150, 1000 / 12), rel=0.08)


def test_a_noise_map_acts_where_it_says(phantom):
    given = {"response": phantom.result.attrs["response"]}
    sigma = np.where(np.arange(20)[:, None, None] < 12, 80.0, 800) * np.ones(phantom.mask.shape)
    sigma[0] = np.nan
    mapped, even = (phantom.run(noise=noise, **given).fod.values for noise in (sigma, 80))
    np.testing.assert_allclose(mapped[4:9], even[4:9], atol=0.02)
    assert np.abs(mapped[13:] - even[13:]).max() > 0.1


def test_responses_are_shared_and_averaged(phantom):
    own = json.loads((phantom.out / "response.json").read_text())
    result = phantom.run(response=[phantom.out, (2e-3, 1e-4)])
    assert json.loads(result.attrs["response"])["axial"] == [(own["axial"][0] + 2e-3) / 2]
    assert phantom.run(response=phantom.result.attrs["response"]).fod.equals(phantom.result.fod)
