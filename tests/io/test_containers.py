"""HDF5 and MRC."""

import json
import sys

import h5py
import mrcfile
import numpy as np
import pytest
from support import noisy

import volseg

VALUES = noisy((6, 20, 23))


def test_hdf5_datasets_are_listed_and_picked(refused, tmp_path):
    with h5py.File("a.h5", "w") as file:
        file["entry/data"] = VALUES
        file["entry/angles"] = np.arange(6)
        file["entry/notes"] = np.array([[b"a", b"b"]])
    np.testing.assert_array_equal(volseg.open("a.h5"), VALUES)
    with h5py.File("b.nxs", "w") as file:
        file["dark"], file["flat"] = VALUES[:2]
        file["scan"] = h5py.ExternalLink("a.h5", "entry/data")
    assert "--dataset: dark, flat, scan" in refused("info", "b.nxs")
    np.testing.assert_array_equal(volseg.open("b.nxs", dataset="/scan"), VALUES)
    (tmp_path / "a.h5").unlink()
    assert "a.h5, which is missing" in refused("info", "b.nxs", "--dataset", "scan")


def test_hdf5_axes_and_sizes_from_ilastik_and_fiji(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        array = file.create_dataset("data", data=np.stack([VALUES, VALUES], 3), compression="gzip")
        array.attrs["axistags"] = json.dumps({"axes": [{"key": key} for key in "zyxc"]})
        array.attrs["element_size_um"] = np.float32([2, 0.1, 0.25])
    image = volseg.open(tmp_path / "a.h5")
    np.testing.assert_array_equal(image, [VALUES, VALUES])
    assert [image[dim].step for dim in "zyx"] == [2, 0.1, 0.25]


def test_a_virtual_dataset_without_its_source_is_not_read_as_zeros(refused, tmp_path):
    with h5py.File("frames.h5", "w") as file, h5py.File("a.h5", "w") as master:
        file["data"] = VALUES
        layout = h5py.VirtualLayout(VALUES.shape, VALUES.dtype)
        layout[:] = h5py.VirtualSource("frames.h5", "data", VALUES.shape)
        master.create_virtual_dataset("data", layout)
    np.testing.assert_array_equal(volseg.open("a.h5"), VALUES)
    (tmp_path / "frames.h5").unlink()
    assert "frames.h5" in refused("info", "a.h5")


@pytest.mark.parametrize("dtype", ["i1", ">i2", "u2", "f2", "f4"])
@pytest.mark.parametrize("name", ["a.mrc", "a.map.gz"])
def test_mrc_keeps_values_and_voxel_size(tmp_path, dtype, name):
    values = (VALUES % 100).astype(dtype)
    compression = "gzip" if name.endswith("gz") else None
    with mrcfile.new(tmp_path / name, values, compression) as file:
        file.voxel_size = (1.5, 2, 4)
        file.set_extended_header(np.zeros(100, "V1"))
    image = volseg.open(tmp_path / name)
    np.testing.assert_array_equal(image, values)
    assert [image[dim].step for dim in "zyx"] == [4, 2, 1.5]
    assert image.x.units == "angstrom"


def test_mrc_axis_order_and_imod_s_unsigned_bytes(tmp_path):
    values = (VALUES % 256).astype(np.uint8)
    with mrcfile.new(tmp_path / "a.rec", values.view(np.int8)) as file:
        file.header.mapc, file.header.maps = 3, 1
    with (tmp_path / "a.rec").open("r+b") as file:
        file.seek(152)
        file.write(b"IMOD")
    np.testing.assert_array_equal(volseg.open(tmp_path / "a.rec"), values.T)


def test_a_missing_extra_is_named(refused, monkeypatch):
    mrcfile.write("a.mrc", VALUES)
    monkeypatch.setitem(sys.modules, "mrcfile", None)
    assert "pip install mrcfile" in refused("info", "a.mrc")
