"""HDF5 and MRC."""

import json
import sys

import h5py
import hdf5plugin
import mrcfile
import numpy as np
import pytest
from support import noisy, start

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


def mrc(path, values, imod_flags=None, **fields):
    with mrcfile.new(path, values, overwrite=True) as file:
        file.voxel_size = (1, 2, 4)
        for key, value in fields.items():
            file.header[key] = value
    if imod_flags is not None:
        with path.open("r+b") as file:
            file.seek(152)
            file.write(b"IMOD" + np.int32(imod_flags).tobytes())
    return path


@pytest.mark.parametrize(
    ("dtype", "fields"),
    [
        ("u1", {"nversion": 0, "dmin": 0, "dmax": 255}),
        ("u1", {"nversion": 0, "dmin": 0, "dmax": 0}),
        ("u1", {"dmin": 3, "dmax": 250}),
        ("i1", {"nversion": 0}),
        ("i1", {"dmin": 0, "dmax": -1}),
        ("i1", {"imod_flags": 1}),
    ],
)
def test_mrc_bytes_have_the_sign_that_their_header_implies(tmp_path, dtype, fields):
    values = VALUES.astype(dtype)
    image = volseg.open(mrc(tmp_path / "a.mrc", values.view("i1"), **fields))
    assert image.dtype == dtype
    np.testing.assert_array_equal(image, values)


@pytest.mark.parametrize("top", [1, 5, 255])
def test_imod_s_signed_masks_mean_what_they_do_in_imod(tmp_path, top):
    inside = VALUES > 5800
    mask = mrc(tmp_path / "m.mrc", (inside * top - 128).astype("i1"), imod_flags=1)
    labels = volseg.segment(mrc(tmp_path / "a.mrc", VALUES), classes=2, mask=mask).label
    np.testing.assert_array_equal(labels > 0, inside)


@pytest.mark.parametrize(
    ("fields", "corner"),
    [
        ({"nxstart": -5, "nystart": 3, "nzstart": 2}, [8, 6, -5]),
        ({"nxstart": -5, "nystart": 3, "nzstart": 2, "mapc": 3, "maps": 1}, [-20, 6, 2]),
        ({"nxstart": -5, "origin": (10, 20, 30)}, [30, 20, 10]),
        ({"origin": (10, 20, 30), "nversion": 0, "imod_flags": 0}, [-30, -20, -10]),
    ],
)
def test_mrc_s_first_voxel_is_where_its_start_or_origin_says(tmp_path, fields, corner):
    image = volseg.open(mrc(tmp_path / "a.map", VALUES, **fields))
    assert [image[dim][0] for dim in "zyx"] == corner


def test_hdf5_follows_the_cf_conventions(tmp_path):
    stored = (VALUES * 6).view("i2")
    stored[0, 0, 0] = -1
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", data=stored).attrs.update(
            _Unsigned=np.bytes_("true"), _FillValue=np.int16([-1]), scale_factor=[0.5], add_offset=3
        )
    expected = stored.view("u2") * 0.5 + 3
    expected[0, 0, 0] = np.nan
    np.testing.assert_array_equal(volseg.open(tmp_path / "a.h5"), expected)


@pytest.mark.parametrize(("stated", "dtype"), [(None, "u2"), ("uint16", "u2"), ("int16", "i2")])
def test_bigdataviewer_s_values_and_voxel_size(tmp_path, stated, dtype):
    values = (VALUES * 6).view(dtype)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["s00/resolutions"] = [[1.0, 1, 1], [2, 2, 1]]
        file["t00000/s00/0/cells"] = values.view("i2")
        file["t00000/s00/1/cells"] = values.view("i2")[:, ::2, ::2]
        file["s00"].attrs.update({"dataType": stated} if stated else {})
    (tmp_path / "a.xml").write_text(
        "<SpimData><ViewSetups><ViewSetup><id>0</id><voxelSize><unit>micron</unit>"
        "<size>0.25 0.5 3</size></voxelSize></ViewSetup></ViewSetups></SpimData>"
    )
    image = volseg.open(tmp_path / "a.h5")
    np.testing.assert_array_equal(image, values)
    assert ([image[dim].step for dim in "zyx"], image.z.units) == ([3, 0.5, 0.25], "micrometer")
    coarse = volseg.open(tmp_path / "a.h5", dataset="t00000/s00/1/cells")
    assert [coarse[dim].step for dim in "zyx"] == [3, 1, 0.5]


def virtual(path, sources, key="data"):
    """VALUES, with an equal share of its slices from each (file, key)."""
    layout, depth = h5py.VirtualLayout(VALUES.shape, VALUES.dtype), len(VALUES) // len(sources)
    for index, source in enumerate(sources):
        part = h5py.VirtualSource(*source, (depth, *VALUES.shape[1:]))
        layout[index * depth : (index + 1) * depth] = part
    with h5py.File(path, "a") as file:
        file.create_virtual_dataset(key, layout)


@pytest.mark.parametrize("loss", ["file", "dataset", "slices", "contents"])
@pytest.mark.parametrize("route", ["direct", "link", "virtual"])
def test_a_source_that_cannot_be_reached_is_an_error(refused, tmp_path, route, loss):
    for name, half in zip(("first.h5", "second.h5"), np.split(VALUES, 2), strict=True):
        with h5py.File(name, "w") as file:
            file.create_dataset("data", data=half, maxshape=half.shape, chunks=True)
    sources = [("first.h5", "data"), ("second.h5", "data")]
    if route == "link":
        with h5py.File("a.h5", "w") as file:
            file["linked"] = h5py.ExternalLink(*sources[1])
        sources[1] = (".", "linked")
    elif route == "virtual":
        virtual("middle.h5", sources)
        sources = [("middle.h5", "data")]
    virtual("a.h5", sources)
    np.testing.assert_array_equal(volseg.open("a.h5", dataset="data"), VALUES)
    if loss == "file":
        (tmp_path / "second.h5").unlink()
    elif loss == "contents":
        (tmp_path / "second.h5").write_bytes(b"not HDF5")
    else:
        with h5py.File("second.h5", "a") as file:
            file.move("data", "other") if loss == "dataset" else file["data"].resize(2, 0)
    message = refused("info", "a.h5", "--dataset", "data")
    assert ("a.h5" if loss == "contents" else "second.h5") in message


def test_raw_external_storage_is_found_beside_its_file_and_must_be_whole(refused, tmp_path):
    (folder := tmp_path / "scan").mkdir()
    (folder / "voxels.raw").write_bytes(bytes(10) + VALUES.tobytes())
    with h5py.File(folder / "a.h5", "w") as file:
        storage = [("voxels.raw", 10, h5py.h5f.UNLIMITED)]
        file.create_dataset("data", VALUES.shape, VALUES.dtype, external=storage)
    np.testing.assert_array_equal(volseg.open("scan/a.h5"), VALUES)
    (folder / "voxels.raw").write_bytes(VALUES.tobytes())
    assert "voxels.raw" in refused("info", "scan/a.h5")


@pytest.mark.parametrize("opening", [{"mode": "r"}, {"mode": "r+"}, {"locking": False}])
@pytest.mark.parametrize("held", ["a.h5", "source.h5"])
def test_an_hdf5_file_that_the_caller_has_open_is_read(cli, client, opening, held):
    with h5py.File("source.h5", "w") as file:
        file["data"] = VALUES
    virtual("a.h5", [("source.h5", "data")])
    with h5py.File(held, **opening):
        for scheduler in ("threads", client):
            np.testing.assert_array_equal(volseg.open("a.h5").compute(scheduler=scheduler), VALUES)


@pytest.mark.parametrize("codec", ["Bitshuffle", "Blosc", "Zstd"])
def test_plug_in_codecs_need_no_import_by_the_user(tmp_path, codec):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", data=VALUES, **getattr(hdf5plugin, codec)())
    process = start("convert", tmp_path / "a.h5", "-o", tmp_path / "b.tif")
    assert (process.communicate()[1], process.returncode) == ("", 0)
    np.testing.assert_array_equal(volseg.open(tmp_path / "b.tif"), VALUES)


def test_an_unknown_codec_is_named(refused):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("data", (4, 4), "u1", compression=300, allow_unknown_filter=True)
    assert "filter 300" in refused("info", "a.h5")


def test_the_caller_may_store_the_labels_in_the_file_that_it_has_open(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["scan"] = VALUES
        labels = volseg.segment(tmp_path / "a.h5", classes=2).label
        file["labels"] = labels.values
    np.testing.assert_array_equal(labels, volseg.open(tmp_path / "a.h5", dataset="labels"))


@pytest.mark.filterwarnings("error")
def test_several_missing_values_and_attributes_that_only_have_cf_s_names(tmp_path):
    lost = VALUES[0, 0, :3]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", data=VALUES).attrs.update(
            _FillValue=lost[0], missing_value=lost[1:], scale_factor=[1, 2, 2], add_offset="none"
        )
    expected = np.where(np.isin(VALUES, lost), np.nan, VALUES)
    np.testing.assert_array_equal(volseg.open(tmp_path / "a.h5"), expected)
