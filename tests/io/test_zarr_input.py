import shutil

import ngff_zarr
import numpy as np
import pytest
import xarray as xr
import zarr
from support import noisy, write_zarr

import volseg

VALUES = noisy((8, 20, 24))
UNEVEN = [[3, 5], [5, 15], [8, 16]]


def ome(path, version="0.4", **extra):
    """A hand-made image, with a level that is not called 0."""
    group = zarr.open_group(path, mode="w", zarr_format=2)
    group.create_array("full", data=VALUES)
    transforms = [
        {"type": "scale", "scale": [2, 1, 1]},
        {"type": "translation", "translation": [1, 2, 3]},
    ]
    image = {
        "version": version,
        "axes": [{"name": dim, "type": "space", "unit": "nanometer"} for dim in "zyx"],
        "datasets": [{"path": "full", "coordinateTransformations": transforms}],
    }
    group.attrs["multiscales"] = [image | extra]
    return path


@pytest.mark.parametrize("version", ["0.4", "0.5", "0.6"])
def test_every_level_of_an_ome_zarr_has_its_geometry(refused, tmp_path, version):
    image = ngff_zarr.to_ngff_image(
        VALUES,
        dims=tuple("zyx"),
        scale={"z": 2, "y": 0.5, "x": 0.25},
        translation={"z": 10, "y": 20, "x": -3},
        axes_units=dict.fromkeys("zyx", "micrometer"),
    )
    ngff_zarr.to_ngff_zarr("a.zarr", ngff_zarr.to_multiscales(image, [2]), version=version)
    theirs = ngff_zarr.from_ngff_zarr("a.zarr")
    for level, expected in enumerate(theirs.images):
        path = f"a.zarr/{theirs.metadata.datasets[level].path}"
        for found in (volseg.open("a.zarr", level=level), volseg.open(path)):
            np.testing.assert_array_equal(found, expected.data)
            for dim in "zyx":
                assert found[dim][0] == expected.translation[dim]
                assert found[dim].attrs == {"step": expected.scale[dim], "units": "micrometer"}
    assert "levels 0 to 1" in refused("info", "a.zarr", "--level", 2)


def test_the_level_s_and_the_image_s_transforms_are_composed(tmp_path):
    outer = [{"type": "scale", "scale": [10, 10, 5]}]
    image = volseg.open(ome(tmp_path / "a.zarr", coordinateTransformations=outer))
    assert (image.z[:2].values.tolist(), image.x[:2].values.tolist()) == ([10, 30], [15, 20])


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.filterwarnings("ignore")
def test_xarray_stores_read_as_xarray_reads_them(tmp_path, zarr_format):
    values = np.stack([VALUES, VALUES // 2], 3) / np.float32(100)
    values[1, 2, 3] = np.nan
    coordinates = {
        "x": ("x", 5 + 0.5 * np.arange(8), {"units": "mm"}),
        "y": ("y", 3 - 0.1 * np.arange(20, dtype=np.float32), {"units": "mm"}),
        "channel": ["dapi", "gfp"],
    }
    array = xr.DataArray(values, coordinates, ("x", "y", "z", "channel"), "scan")
    packed = {"dtype": "int32", "scale_factor": 0.01, "add_offset": 3.0}
    encodings = [
        {},
        {"_FillValue": -1.0},
        packed | {"_FillValue": -999},
        packed | {"_FillValue": 0},
        packed | {"missing_value": -999},
        {"missing_value": -1.0},
        {"dtype": "int16", "_Unsigned": "true", "scale_factor": 0.002, "_FillValue": -1},
        {"dtype": "uint16", "_Unsigned": "false", "add_offset": 65.0, "_FillValue": 32767},
    ]
    for index, encoding in enumerate(encodings):
        path = tmp_path / f"{index}.zarr"
        array.to_zarr(path, zarr_format=zarr_format, encoding={"scan": encoding})
        expected = xr.open_zarr(path).scan.transpose("channel", "z", "y", "x")
        for found in (volseg.open(path), volseg.open(path / "scan")):
            np.testing.assert_allclose(found, expected, rtol=1e-6)
            np.testing.assert_allclose(found.y, expected.y, atol=1e-6)
            assert (list(found.c), found.x.units) == (["dapi", "gfp"], "millimeter")


@pytest.mark.filterwarnings("ignore")
def test_xarray_s_booleans_dates_and_auxiliary_coordinates(tmp_path):
    coordinates = {
        "time": np.datetime64("2020-01-01") + np.arange(8) * np.timedelta64(2, "h"),
        "depth_map": (("y", "x"), VALUES[0]),
    }
    xr.DataArray(VALUES > 6000, coordinates, ("time", "y", "x"), "a").to_zarr(tmp_path / "a.zarr")
    found = volseg.open(tmp_path / "a.zarr")
    assert found.dims == tuple("tyx")
    np.testing.assert_array_equal(found, VALUES > 6000)


@pytest.mark.filterwarnings("ignore")
def test_uneven_coordinates_are_refused(refused):
    xr.DataArray(VALUES, {"z": np.arange(8) ** 2}, tuple("zyx"), "a").to_zarr("a.zarr")
    assert "not evenly spaced" in refused("info", "a.zarr")


def test_a_group_lists_its_images_and_dataset_picks_one(refused):
    group = zarr.open_group("a.zarr", mode="w")
    assert "no array" in refused("info", "a.zarr")
    group.create_array("raw/scan", data=VALUES)
    np.testing.assert_array_equal(volseg.open("a.zarr"), VALUES)
    group.create_array("dark", data=VALUES[0])
    assert "--dataset: dark, raw/scan" in refused("info", "a.zarr")
    assert "no image 'flat'" in refused("info", "a.zarr", "--dataset", "flat")
    np.testing.assert_array_equal(volseg.open("a.zarr", dataset="/raw/scan"), VALUES)
    assert "--level" in refused("info", "a.zarr", "--dataset", "dark", "--level", 1)


def test_the_labels_inside_an_image_are_found(data):
    path = data / "formats/zarr/v05_tczyx_labels.zarr"
    expected = zarr.open_array(path / "labels/nuclei/0", mode="r")[:]
    for dataset in ("labels/nuclei", "labels"):
        np.testing.assert_array_equal(volseg.open(path, dataset=dataset), expected)


def test_what_is_not_one_image_is_described(refused, tmp_path):
    zarr.open_group("plate.zarr", mode="w").attrs["ome"] = {"plate": {"wells": [{"path": "B/3"}]}}
    assert "plate.zarr/B/3/0" in refused("info", "plate.zarr")
    assert "OME-Zarr 0.7" in refused("info", ome(tmp_path / "new.zarr", "0.7"))
    assert "does not exist" in refused("info", "typo.zarr")
    (tmp_path / "empty.zarr").mkdir()
    assert "no Zarr array" in refused("info", "empty.zarr")
    shutil.rmtree(ome(tmp_path / "lost.zarr") / "full")
    assert "lost.zarr" in refused("info", "lost.zarr")


@pytest.mark.parametrize("inside", [".", "a.zarr"])
def test_a_zipped_store_is_read_in_place(cli, tmp_path, inside):
    ome(tmp_path / "a.zarr")
    shutil.make_archive("a.zarr", "zip", "a.zarr" if inside == "." else ".", inside)
    cli("convert", "a.zarr.zip", "-o", "b.tif")
    xr.testing.assert_equal(volseg.open("b.tif"), volseg.open("a.zarr"))


def test_a_torn_chunk_names_the_store(refused, tmp_path):
    chunk = write_zarr(tmp_path / "a.zarr", VALUES, (4, 20, 24)) / "c/1/0/0"
    chunk.write_bytes(chunk.read_bytes()[:100])
    assert "a.zarr" in refused("segment", "a.zarr", "-o", "b.zarr", "--classes", 3)


@pytest.mark.filterwarnings("ignore:Consolidated")
def test_stale_consolidated_metadata_hides_no_array(tmp_path):
    path = tmp_path / "a.zarr"
    zarr.open_group(path, mode="w").create_array("first", data=VALUES)
    zarr.consolidate_metadata(path)
    write_zarr(path / "later", VALUES[::-1])
    np.testing.assert_array_equal(volseg.open(path, dataset="later"), VALUES[::-1])


def test_version_0_6_follows_a_plain_scale_but_stays_out_of_an_atlas(tmp_path):
    def system(name, unit):
        return {"name": name, "axes": [{"name": d, "type": "space", "unit": unit} for d in "zyx"]}

    group = zarr.open_group(tmp_path / "a.zarr", mode="w")
    group.create_array("full", data=VALUES)
    level = {"type": "scale", "scale": [4, 2, 2], "output": {"name": "own"}}
    ends = {"input": {"name": "own"}, "output": {"name": "other"}}
    for onward, expected in [
        ({"type": "scale", "scale": [5, 5, 5]}, {"step": 20, "units": "nanometer"}),
        ({"type": "rotation", "rotation": np.eye(3).tolist()}, {"step": 4, "units": "micrometer"}),
    ]:
        image = {
            "coordinateSystems": [system("other", "nanometer"), system("own", "micrometer")],
            "datasets": [{"path": "full", "coordinateTransformations": [level]}],
            "coordinateTransformations": [onward | ends],
        }
        group.attrs["ome"] = {"version": "0.6", "multiscales": [image]}
        assert volseg.open(tmp_path / "a.zarr").z.attrs == expected


@pytest.mark.parametrize("layout", [{"chunks": UNEVEN}, {"chunks": (1, 5, 8), "shards": UNEVEN}])
def test_chunks_of_unlike_sizes_are_read_here_and_by_workers(cli, client, layout):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        zarr.create_array("a.zarr", shape=VALUES.shape, dtype=VALUES.dtype, **layout)[:] = VALUES
    np.testing.assert_array_equal(volseg.open("a.zarr", region="z=2:5"), VALUES[2:5])
    cli("convert", "a.zarr", "-o", "b.zarr")
    np.testing.assert_array_equal(volseg.open("b.zarr"), VALUES)
    assert not zarr.config.get("array.rectilinear_chunks")


@pytest.mark.filterwarnings("ignore")
def test_packed_coordinates_are_unpacked(tmp_path):
    array = xr.DataArray(VALUES, {"z": 0.25 * np.arange(8)}, tuple("zyx"), "a")
    array.to_zarr(tmp_path / "a.zarr", encoding={"z": {"dtype": "i2", "scale_factor": 0.125}})
    assert volseg.open(tmp_path / "a.zarr").z.step == 0.25
