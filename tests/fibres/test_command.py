import csv
import json
import shutil

import nibabel as nib
import numpy as np
import pytest
import xarray as xr

import volseg
from volseg.apps.fibres import calibration
from volseg.io.output.folder import FolderWriter


@pytest.fixture
def here(phantom, tmp_path):
    for name in ("dwi.nii.gz", "dwi.bval", "dwi.bvec", "mask.nii.gz"):
        shutil.copy(phantom.folder / name, tmp_path)
    return tmp_path


def test_a_run_resumes_with_its_calibration(cli, here, phantom, monkeypatch):
    command = ["fibres", "dwi.nii.gz", "--mask", "mask.nii.gz", "-o", "out"]

    def stop(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(FolderWriter, "_assemble", stop)
        cli(*command, status=130)
    assert "method differed" in cli(*command, "--method", "msl", status=2).err
    monkeypatch.setattr(calibration, "calibrate", None)
    assert "2 at b = 0, 32 at 2000" in cli(*command).out
    fod = nib.load(here / "out/fod.nii.gz")
    np.testing.assert_array_equal(fod.dataobj, nib.load(phantom.out / "fod.nii.gz").dataobj)
    np.testing.assert_allclose(fod.affine, phantom.affine, atol=1e-5)
    assert fod.shape == (20, 20, 20, 45)
    assert json.loads(cli("info", "out", "--json").out)["complete"]


def test_zarr_on_request_and_a_report_whose_text_stays_text(cli, here, phantom):
    (here / "dwi.nii.gz").rename(here / "a&b.nii.gz")
    tables = ["--bval", "dwi.bval", "--bvec", "dwi.bvec", "--mask", "mask.nii.gz"]
    cli("fibres", "a&b.nii.gz", *tables, "-o", "out", "--suffix", ".zarr")
    peaks = xr.open_zarr(here / "out/peaks.zarr").peaks
    np.testing.assert_array_equal(peaks.T, nib.load(phantom.out / "peaks.nii.gz").dataobj)
    report = (here / "out/report.html").read_text("utf-8")
    assert "a&amp;b.nii.gz" in report
    assert report.count("<img") == report.count("<svg") == 4


def test_a_cohort_goes_on_past_a_bad_scan(cli, here):
    for subject in ("s1", "s2"):
        (here / subject).mkdir()
        for file in here.glob("*.*"):
            shutil.copy(file, here / subject)
    (here / "s1/dwi.bval").write_text("0 1000")
    shared = ["--mask", "{folder}/mask.nii.gz", "--response", "1.7e-3,0.3e-3"]
    cli("fibres", "s*/dwi.nii.gz", "--each", *shared, "-o", "out", status=2)
    rows = list(csv.DictReader((here / "out/volumes.csv").read_text().splitlines()))
    assert [row["status"][:6] for row in rows] == ["failed", "done", "done", "done"]
    assert json.loads((here / "out/s2/dwi/response.json").read_text())["axial"] == [1.7e-3]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mask.nii.gz", "--bval", "dwi.bval", "--bvec", "dwi.bvec"], "34 b-values, but mask"),
        (["dwi.nii.gz", "--mask", "empty.nii"], "fewer than 10 voxels"),
        (["dwi.nii.gz", "--mask", "dwi.nii.gz"], "several volumes"),
        (["dwi.nii.gz", "--noise", "empty.nii"], "no value above 0"),
        (["dwi.nii.gz", "--noise", "0"], "above 0"),
        (["dwi.nii.gz", "--response", "1.7,0.3"], "in mm²/s"),
        (["dwi.nii.gz", "--response", "dwi.bval"], "not a response"),
        (["dwi.nii.gz", "--bvec", "dwi.nii.gz"], "of dwi.nii.gz|dwi.nii.gz holds"),
        (["dwi.nii.gz", "--suffix", ".png"], "must be one of"),
    ],
)
def test_bad_input_is_refused(refused, here, phantom, arguments, message):
    nib.save(nib.Nifti1Image(np.zeros((20, 20, 20), "u1"), phantom.affine), here / "empty.nii")
    found = refused("fibres", *arguments, "-o", "out")
    assert any(part in found for part in message.split("|"))


@pytest.mark.parametrize(
    "name", ["dipy_small_25", "dipy_small_64D", "dipy_small_101D", "mdt_b1k_b2k", "mdt_b6k"]
)
def test_public_scans_give_plausible_fibres(data, name):
    result = volseg.fibres(next((data / "dwi" / name).glob("dwi.nii*"))).compute()
    response = json.loads(result.attrs["response"])
    assert 1.2e-3 < response["axial"][0] < 2e-3
    assert 0.1e-3 < response["radial"][0] < 0.6e-3
    assert np.isfinite(result.fod).all()
    assert (result["count"] > 0).sum() > result["mask"].sum() / 2
