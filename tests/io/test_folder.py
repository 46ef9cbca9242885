import dataclasses
import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import xarray as xr

import volseg
from volseg.blocks import regions
from volseg.blocks.job import Job, Output
from volseg.blocks.runner import open_runner
from volseg.cli import cohort, run
from volseg.cli.options import Running
from volseg.io import folder
from volseg.io.destination import Storage
from volseg.io.inputs import Inputs
from volseg.saving import Saving

VALUES = np.random.default_rng(0).random((5, 6, 7), np.float32)


@dataclasses.dataclass(frozen=True)
class Halves:
    inputs: Inputs
    level: float = 0.5
    documents: tuple[str, ...] = ("notes.txt",)
    outputs = (
        Output("label", np.dtype("uint8"), "label", classes=(1, 2)),
        Output("share", np.dtype("float32"), "fraction"),
    )

    @property
    def grid(self):
        return self.inputs.grid

    def settings(self):
        return {"level": self.level}

    def details(self):
        return {}

    def resumed(self, record):
        return self

    def prepared(self, inputs, runner):
        return dataclasses.replace(self, inputs=inputs)

    def job(self):
        return Job("halve", self.inputs.sources(), self.split, self.outputs)

    def split(self, blocks, keep):
        return {"label": 1 + (blocks[0] > self.level), "share": blocks[0]}

    def compose(self, record, results, runner):
        share = results["share"].read(regions.whole(self.grid.shape))
        return dict.fromkeys(self.documents, f"{share.mean():.2f}")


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
    with pytest.raises(volseg.InputError, match="Add --overwrite"):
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


@pytest.mark.parametrize("suffix", [".nii.gz", ".zarr"])
@pytest.mark.parametrize("last", ["moving", "notes.txt"])
def test_a_run_stopped_while_finishing_resumes(scan, tmp_path, monkeypatch, capsys, suffix, last):
    place, commit = tmp_path / "out", folder.commit
    save(scan, place, suffix)

    def stop_after(draft, target):
        commit(draft, target)
        if target.name == last:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(folder, "commit", stop_after)
        save(scan, place, suffix, overwrite=True, level=0.2)
    assert not is_complete(place, capsys)
    with pytest.raises(volseg.InputError, match="level differed"):
        save(scan, place, suffix, level=0.3)
    monkeypatch.setattr(Halves, "split", None)
    save(scan, place, suffix, level=0.2)
    assert is_complete(place, capsys)
    assert names(place) == {f"label{suffix}", f"share{suffix}", "notes.txt", "volseg.json"}
    np.testing.assert_array_equal(volseg.open(place / f"label{suffix}").T, 1 + (VALUES > 0.2))


def test_a_second_run_is_kept_out_and_a_folder_never_used_is_removed(scan, tmp_path):
    place = tmp_path / "new" / "out"
    locked = folder.Folder(place, [], False, ".nii").locked()
    with locked, pytest.raises(volseg.InputError, match="Another run"):
        save(scan, place)
    assert names(tmp_path) == {"scan.nii"}


def test_each_gives_every_image_a_folder_and_skips_finished_ones(scan, tmp_path, capsys):
    nib.save(nib.load(scan), tmp_path / "sub.01.nii.gz")
    images, place = [str(scan), str(tmp_path / "sub.01.nii.gz")], tmp_path / "out"
    with open_runner(1, None, False) as runner:

        def prepare(paths, mask, target):
            return Saving.to(target, Halves(Inputs.open(paths)), runner, Storage())

        for _ in range(2):
            assert cohort.run_each(images, None, str(place), None, prepare, Running(), True) == 0
    assert capsys.readouterr().out.count("already finished") == 2
    assert names(place) == {"scan", "sub.01", "volumes.csv"}
    assert cohort.folder_names(["a.nii", "a.nii.gz"]) == [Path("a_nii"), Path("a_nii_gz")]
