"""An input that vanishes or changes once it is open is an error, and never zeros."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import zarr
from support import noisy, write_zarr

import volseg
from volseg.io.inputs import Inputs

VALUES = noisy((8, 20, 24))
LAYOUTS = [{}, {"zarr_format": 2}, {"shards": (4, 10, 24)}]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("change", ["one chunk goes", "all go", "rewritten", "filled in"])
def test_a_store_that_changes_is_an_error_but_a_blank_chunk_is_not(tmp_path, layout, change):
    values = VALUES * (np.arange(20) < 10)[:, None].astype(VALUES.dtype)
    path = write_zarr(tmp_path / "a.zarr", values, (4, 10, 12), **layout)
    image = volseg.open(path)
    np.testing.assert_array_equal(image, values)
    chunks = [file for file in sorted(path.rglob("*0")) if file.is_file()]
    if change in ("rewritten", "filled in"):
        zarr.open_array(path)[:, 0 if change == "rewritten" else 15] = 1
    else:
        for chunk in chunks[: 1 if change == "one chunk goes" else None]:
            chunk.unlink()
    with pytest.raises(volseg.InputError, match=r"a\.zarr changed"):
        image.compute()


def test_workers_notice_too_and_publish_nothing(tmp_path, client):
    path = write_zarr(tmp_path / "a.zarr", np.tile(VALUES, (8, 8, 8)), (32, 80, 96))
    result = volseg.segment(path, classes=3)
    shutil.rmtree(path / "c/1")
    with pytest.raises(volseg.InputError, match="changed"):
        volseg.save(result, tmp_path / "out.zarr")
    assert not (tmp_path / "out.zarr/label").exists()


def test_a_virtual_dataset_s_source_is_watched(tmp_path):
    with h5py.File(tmp_path / "frames.h5", "w") as file, h5py.File(tmp_path / "a.h5", "w") as top:
        layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
        layout[:] = h5py.VirtualSource(file.create_dataset("data", data=VALUES))
        top.create_virtual_dataset("data", layout)
    image = volseg.open(tmp_path / "a.h5")
    (tmp_path / "frames.h5").unlink()
    with pytest.raises(volseg.InputError, match=r"frames\.h5 is missing"):
        image.compute()


def test_a_changed_file_can_be_opened_again(tmp_path):
    for values in (VALUES, VALUES[::-1]):
        tifffile.imwrite(tmp_path / "a.tif", values)
        write_zarr(tmp_path / "a.zarr", values, overwrite=True)
        for name in ("a.tif", "a.zarr"):
            np.testing.assert_array_equal(volseg.open(tmp_path / name), values)


@pytest.mark.parametrize("name", ["a.tif", "a.zarr"])
def test_a_change_after_the_last_read_is_an_error_too(cli, monkeypatch, tmp_path, name):
    volseg.save(VALUES, name)
    load = Inputs.cached

    def load_and_change(*arguments):
        loaded = load(*arguments)
        for file in (path for path in (Path(name), *Path(name).rglob("*")) if path.is_file()):
            file.write_bytes(file.read_bytes())
        return loaded

    with monkeypatch.context() as patch:
        patch.setattr(Inputs, "cached", load_and_change)
        command = ("segment", name, "-o", "out.nii", "--classes", 3)
        assert f"{name} changed" in cli(*command, status=2).err
    assert not (tmp_path / "out.nii").exists()
    assert "input differed" in cli(*command, status=2).err


def test_an_array_that_the_caller_opened_is_watched(tmp_path):
    array = zarr.open_array(write_zarr(tmp_path / "a.zarr", VALUES, (4, 10, 12)))
    result = volseg.segment(array, classes=3)
    (tmp_path / "a.zarr/c/1/1/1").unlink()
    with pytest.raises(volseg.InputError, match="changed"):
        result.compute()
