"""The reading options as people type them, and `volseg info`."""

import json
import shlex

import numpy as np
import pytest
import tifffile
from support import noisy

import volseg
from volseg.core.units import parse_bytes

VALUES = noisy((3 * 3 * 5, 12, 14)).reshape(3, 3, 5, 12, 14)


@pytest.fixture(autouse=True)
def _image(cli):
    metadata = {"axes": "TCZYX", "Channel": {"Name": ["DAPI", "Alexa 488", "561"]}}
    metadata |= {"PhysicalSizeZ": 3, "PhysicalSizeY": 1, "PhysicalSizeX": 1}
    tifffile.imwrite("a.ome.tif", VALUES, photometric="minisblack", metadata=metadata)


@pytest.mark.parametrize(
    ("typed", "index"),
    [
        ("--channels 2,0", np.s_[:, [2, 0]]),
        ("--channels '0, 2'", np.s_[:, [0, 2]]),
        ("--channels '[0 2]'", np.s_[:, [0, 2]]),
        ("--channels 1:", np.s_[:, 1:]),
        ("--channels -1", np.s_[:, 2:]),
        ("--channels 'alexa 488,dapi'", np.s_[:, [1, 0]]),
        ("--channels 561,DAPI", np.s_[:, [2, 0]]),
        ("--time 1", np.s_[1:2]),
        ("--time -1", np.s_[2:]),
        ("--time :2", np.s_[:2]),
        ("--region z=1:3,x=-4:", np.s_[:, :, 1:3, :, -4:]),
        ("--region 'Z = 1:3, Y = :5'", np.s_[:, :, 1:3, :5]),
        ("--region '[1:3, :, 2:9]'", np.s_[:, :, 1:3, :, 2:9]),
        ("--region t=1,z=2 --channels 1", np.s_[1:2, 1:2, 2:3]),
    ],
)
def test_a_part_is_picked(cli, typed, index):
    cli("convert", "a.ome.tif", "-o", "b.zarr", *shlex.split(typed))
    np.testing.assert_array_equal(volseg.open("b.zarr"), VALUES[index])


@pytest.mark.parametrize(
    ("typed", "sizes", "unit"),
    [
        ("2,0.5,.5um", [2, 0.5, 0.5], "micrometer"),
        ("2, 0.5, 0.5 µm", [2, 0.5, 0.5], "micrometer"),
        ("2 x 0.5 x 0.5 mm", [2, 0.5, 0.5], "millimeter"),
        ("2×1×1 microns", [2, 1, 1], "micrometer"),
        ("(2, 1, 1)", [2, 1, 1], "micrometer"),
        ("2 1 1", [2, 1, 1], "micrometer"),
        ("4.5 nm", [4.5] * 3, "nanometer"),
        ("1e-6m", [1e-6] * 3, "meter"),
        ("1um,250nm,250nm", [1000, 250, 250], "nanometer"),
        ("z=500nm", [500, 1000, 1000], "nanometer"),
        ("x=0.5 y=0.25 z=2", [2, 0.25, 0.5], "micrometer"),
        ("x=0.5um y=0.25um z=2um", [2, 0.25, 0.5], "micrometer"),
        ("z=2 um x=0.5 um", [2, 1, 0.5], "micrometer"),
        ("2um x 1um x 1um", [2, 1, 1], "micrometer"),
    ],
)
def test_a_spacing_is_understood(cli, typed, sizes, unit):
    facts = json.loads(cli("info", "a.ome.tif", "--spacing", typed, "--json").out)
    assert (list(facts["spacing"].values()), facts["unit"]) == (pytest.approx(sizes), unit)


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("--spacing 0,5", "Decimals take a point"),
        ("--spacing 0,1,1", "above 0"),
        ("--spacing 2furlong", "unit of length"),
        ("--channels 3", "0 to 2"),
        ("--channels gfp", "DAPI, Alexa 488"),
        ("--channels 0-1", "0:2"),
        ("--time 1-2", "START:STOP"),
        ("--region z=3:9", "0 to 4"),
        ("--region z=3:3", "empty"),
        ("--region w=1:2", "no axis w"),
        ("--region 1:2", "z, y, x"),
        ("--axes zyx", "3 × 3 × 5 × 12 × 14"),
        ("--axes zzcyx", "different letters"),
        ("--level -1", "levels 0 to 0"),
        ("--dataset 4", "no image '4'"),
    ],
)
def test_a_mistake_is_explained(refused, typed, words):
    assert words in refused("info", "a.ome.tif", *shlex.split(typed))


def test_python_takes_numbers_slices_and_arrays():
    image = volseg.open(
        "a.ome.tif",
        channels=np.array([2, 0]),
        time=slice(1, None),
        region={"z": (1, 4), "x": np.int64(3)},
        spacing=np.array([4, 2, 2]),
        unit="mm",
    )
    np.testing.assert_array_equal(image, VALUES[1:, [2, 0], 1:4, :, 3:4])
    assert (image.z.values.tolist(), image.z.units) == ([4, 8, 12], "millimeter")


@pytest.mark.parametrize("typed", ["ZCYX", "z,c,y,x", "z c y x"])
def test_unnamed_axes_are_assumed_aloud_until_they_are_named(cli, typed):
    tifffile.imwrite("b.tif", VALUES[0], photometric="minisblack")
    assert "axes of b.tif are czyx" in cli("info", "b.tif").out
    assert "Assumed" not in cli("convert", "b.tif", "-o", "c.zarr", "--axes", typed).out
    np.testing.assert_array_equal(volseg.open("c.zarr"), VALUES[0].swapaxes(0, 1))


def test_frames_renamed_to_slices_do_not_take_the_interval_for_a_distance(cli):
    metadata = {"axes": "TYX", "finterval": 30, "unit": "um"}
    tifffile.imwrite("b.tif", VALUES[0, 0], imagej=True, resolution=(2, 2), metadata=metadata)
    assert "no spacing along z" in cli("info", "b.tif", "--axes", "zyx").out
    assert volseg.open("b.tif", axes="zyx").z.step == 0.5


def test_slices_are_segmented_as_pictures_with_one_model(cli):
    options = ("--time", 0, "--channels", 0, "--classes", 3, "--save-model", "m.json")
    cli("segment", "a.ome.tif", "-o", "b.tif", "--slices", *options)
    tifffile.imwrite("one.tif", VALUES[0, 0, 2])
    cli("segment", "one.tif", "-o", "c.tif", "--model", "m.json")
    np.testing.assert_array_equal(tifffile.imread("b.tif")[2], tifffile.imread("c.tif"))


def test_info_describes_an_image_and_a_result(cli):
    assert json.loads(cli("info", "a.ome.tif", "--json").out) == {
        "format": "TIFF",
        "shape": [3, 3, 5, 12, 14],
        "dims": list("tczyx"),
        "dtype": "uint16",
        "spacing": {"z": 3, "y": 1, "x": 1},
        "unit": "micrometer",
        "channels": ["DAPI", "Alexa 488", "561"],
    }
    assert "3 × 1 × 1 µm" in cli("info", "a.ome.tif").out
    for name in ("b.zarr", "b.nii.gz", "b.tif"):
        table = cli("segment", "a.ome.tif", "-o", name, "--classes", 2).out.splitlines()[-2:]
        facts = json.loads(cli("info", name, "--json").out)
        assert (facts["complete"], facts["dims"]) == (True, list("tzyx"))
        assert cli("info", name).out.splitlines()[-2:] == table
        assert "Of the whole result" in cli("info", name, "--region", "z=:2").out


def test_sizes_in_bytes():
    typed = ("2GB", "1.5 g", "512MiB", "100", 1e6)
    assert list(map(parse_bytes, typed)) == [2e9, 1.5e9, 2**29, 100, 1e6]
    with pytest.raises(volseg.InputError, match="like 2GB"):
        parse_bytes("lots")
