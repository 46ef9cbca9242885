import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import xarray as xr
from halves import Halves

import volseg
from volseg.cli import cohort, jobs, options, run
from volseg.engine.opening import open_runner
from volseg.io.inputs import Inputs
from volseg.io.output import folder
from volseg.io.output.storage import Storage
from volseg.run import Saving

VALUES = np.random.default_rng(0).random((5, 6, 7), np.float32)


@pytest.fixture
def scan(tmp_path):
    nib.save(nib.Nifti1Image(VALUES, np.eye(4)), tmp_path / "scan.nii")
    return tmp_path / "scan.nii"


def save(scan, place, suffix=None, overwrite=False, **fields):
    with open_runner(1, None, False) as runner:
        recipe = Halves(Inputs.open(scan), **fields)
        return Saving.to(place, recipe, runner, Storage(), overwrite=overwrite, suffix=suffix).run()


def names(place):
    return {path.name for path in place.iterdir()}


def is_complete(place, capsys):
    assert run(["info", str(place), "--json"]) == 0
    return json.loads(capsys.readouterr().out)["complete"]


@pytest.mark.parametrize("suffix", [".nii.gz", ".zarr"])
def test_a_folder_gets_an_image_an_output_and_may_hold_the_input(scan, suffix, capsys):
    place = scan.parent
    save(scan, place, suffix)
    images = {f"label{suffix}", f"share{suffix}"}
    assert names(place) == {"scan.nii", "notes.txt", "volseg.json", *images}
    np.testing.assert_array_equal(volseg.open(place / f"label{suffix}").T, 1 + (VALUES > 0.5))
    np.testing.assert_allclose(volseg.open(place / f"share{suffix}").T, VALUES, atol=1 / 500)
    assert (place / "notes.txt").read_text() == f"{VALUES.mean():.2f}"
    assert is_complete(place, capsys)
    if suffix == ".zarr":
        assert xr.open_zarr(place / "share.zarr").share.shape == VALUES.T.shape


def test_overwrite_replaces_the_whole_old_result_and_nothing_else(scan, tmp_path):
    place = tmp_path / "out"
    save(scan, place, ".zarr")
    (place / "mine.txt").write_text("mine")
    with pytest.raises(volseg.InputError, match="Add `overwrite=True`"):
        save(scan, place)
    save(scan, place, overwrite=True, documents=("other.txt",))
    assert names(place) == {"label.nii.gz", "share.nii.gz", "other.txt", "mine.txt", "volseg.json"}


@pytest.mark.parametrize("name", ["notes.txt", "label.nii.gz", "volseg.json"])
def test_a_file_that_the_user_changed_is_never_replaced(scan, tmp_path, name):
    save(scan, tmp_path / "out")
    (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(volseg.InputError, match="not as volseg wrote it"):
        save(scan, tmp_path / "out", overwrite=True)
    assert (tmp_path / "out" / name).read_text() == "mine"


def test_a_second_run_is_kept_out_and_a_folder_never_used_is_removed(scan, tmp_path):
    place = tmp_path / "new" / "out"
    locked = folder.Folder(place, [], False, ".nii").locked()
    with locked, pytest.raises(volseg.InputError, match="Another run"):
        save(scan, place)
    assert names(tmp_path) == {"scan.nii"}


def test_each_gives_every_image_a_folder_and_skips_finished_ones(scan, tmp_path, capsys):
    nib.save(nib.load(scan), tmp_path / "sub.01.nii.gz")
    images, place = [str(scan), str(tmp_path / "sub.01.nii.gz")], tmp_path / "out"
    shared = options.Writes(cohort=options.Cohort(each=True))
    for _ in range(2):
        status = jobs.save(
            lambda case: Halves(case.inputs()),
            images,
            str(place),
            shared,
            table=cohort.VOLUMES,
            folders=True,
        )
        assert status == 0
    assert capsys.readouterr().out.count("already finished") == 2
    assert names(place) == {"scan", "sub.01", "volumes.csv"}
    assert cohort.folder_names(["a.nii", "a.nii.gz"]) == [Path("a_nii"), Path("a_nii_gz")]
