"""Other programs read the outputs as they are."""

import runpy
import shutil
import subprocess
from pathlib import Path

import dwi_phantom
import nibabel as nib
import numpy as np
import pytest

import volseg

needs_mrtrix = pytest.mark.skipif(not shutil.which("tckgen"), reason="MRtrix3 is not installed")


def mrtrix(command, folder):
    subprocess.run([*command.split(), "-quiet", "-nthreads", "0"], cwd=folder, check=True)


@pytest.fixture
def out(phantom, tmp_path):
    return shutil.copytree(phantom.out, tmp_path / "out")


def peaks_in(path):
    values = np.nan_to_num(nib.load(path).get_fdata())
    return dwi_phantom.unit(values.reshape(*values.shape[:3], -1, 3))


def check_tracks(phantom, path):
    """Most steps must run along a true fibre of their voxel."""
    tracks = [track for track in nib.streamlines.load(path).streamlines if len(track) > 5]
    steps = dwi_phantom.unit(np.vstack([np.diff(track, axis=0) for track in tracks]))
    places = np.vstack([track[1:] for track in tracks])
    voxels = np.rint(nib.affines.apply_affine(np.linalg.inv(phantom.affine), places)).clip(0, 19)
    truth = peaks_in(phantom.folder / "truth.nii.gz")[tuple(voxels.astype(int).T)]
    assert len(tracks) > 50
    assert np.median(dwi_phantom.axial_angle(truth, steps[:, None]).min(1)) < 20


@needs_mrtrix
def test_sh2peaks_finds_our_peaks_in_our_harmonics(out):
    mrtrix("sh2peaks fod.nii.gz theirs.nii -mask count.nii.gz", out)
    own, theirs = peaks_in(out / "peaks.nii.gz")[..., :1, :], peaks_in(out / "theirs.nii")
    angles = dwi_phantom.axial_angle(own, theirs).min(-1)[own.any((-1, -2))]
    assert np.median(angles) < 1.5
    assert np.mean(angles < 10) > 0.97


@needs_mrtrix
def test_tckgen_follows_our_peaks(phantom, out):
    mrtrix("tckgen -algorithm fact peaks.nii.gz fact.tck -seed_image count.nii.gz -select 99", out)
    check_tracks(phantom, out / "fact.tck")


@pytest.mark.parametrize("tracker", [pytest.param("mrtrix", marks=needs_mrtrix), "dipy"])
def test_the_workflow_tracks_along_the_bundles(phantom, tmp_path, monkeypatch, tracker):
    if tracker == "dipy":
        pytest.importorskip("dipy")
    arguments = ["", phantom.path, tmp_path, "--tracker", tracker, "--seeds", 150]
    monkeypatch.setattr("sys.argv", list(map(str, arguments)))
    runpy.run_path(str(Path(__file__).parents[2] / "workflows/tractogram.py"), run_name="__main__")
    check_tracks(phantom, tmp_path / "tracks.tck")


@needs_mrtrix
def test_anisotropic_voxels_of_a_real_head_hold_one_fibre_along_mrtrixs_tensor(data, tmp_path):
    scan = data / "dwi/prisma_pitch"
    shutil.copytree(scan, tmp_path / "scan", copy_function=shutil.copyfile)
    tables = "-fslgrad scan/dwi.bvec scan/dwi.bval"
    mrtrix(f"dwi2mask scan/dwi.nii.gz mask.nii {tables}", tmp_path)
    mrtrix(f"dwi2tensor scan/dwi.nii.gz tensor.nii -mask mask.nii {tables}", tmp_path)
    mrtrix("tensor2metric tensor.nii -fa fa.nii -vector axis.nii", tmp_path)
    chosen = nib.load(tmp_path / "fa.nii").get_fdata() > 0.7
    peaks = volseg.fibres(scan / "dwi.nii.gz").peaks.values.T[chosen].reshape(-1, 3, 3)
    assert np.mean(peaks.any(2).sum(1) == 1) >= 0.92
    axes = peaks_in(tmp_path / "axis.nii")[chosen][:, 0]
    assert np.median(dwi_phantom.axial_angle(dwi_phantom.unit(peaks[:, 0]), axes)) < 3
