from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import noisy

import volseg

VALUES = noisy((12, 20, 23))


def write(pattern, values=VALUES, **options):
    for index, plane in enumerate(values):
        path = Path(pattern.format(index, index - 5, index * 0.25))
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower().startswith(".tif"):
            tifffile.imwrite(path, plane, **options)
        else:
            Image.fromarray(plane).save(path)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "pattern",
    ["s{}.tif", "Scan 2_{:04}.TIFF", "{}.png", "z_{1}.tif", "core-{}.tif", "at_{2}mm.tif"],
)
def test_slices_are_in_numerical_order(cli, pattern):
    write("scan [1]/" + pattern)
    for name in ("scan [1]", "scan [1]/", "scan [1]/*", "**/*.*"):
        np.testing.assert_array_equal(volseg.open(name), VALUES)
    assert not cli("info", "scan [1]").err


def test_what_a_scanner_leaves_beside_its_slices_is_left_out(cli):
    write("scan/rec{:04}.tif")
    for name in ("rec.log", "._rec0001.tif", "Thumbs.db", "preview.jpg"):
        Path("scan", name).write_text("not a slice")
    tifffile.imwrite("scan/rec_spr.tif", VALUES[0, :5])
    assert "rec_spr.tif" in cli("convert", "scan", "-o", "a.tif").err
    np.testing.assert_array_equal(tifffile.imread("a.tif"), VALUES)


def test_an_odd_slice_is_named(refused):
    write("scan/s{}.tif")
    for odd in (VALUES[0, 1:], VALUES[0].astype(np.float32)):
        tifffile.imwrite("scan/s0.tif", odd)
        assert "s0.tif is" in refused("info", "scan")
    write("scan/s{}.tif")
    Path("scan/s7.tif").write_bytes(Path("scan/s7.tif").read_bytes()[:500])
    assert "s7.tif" in refused("info", "scan")


def test_a_gap_in_the_numbering_is_warned_of(cli):
    write("scan/s{}.tif")
    Path("scan/s4.tif").unlink()
    assert "from s3.tif to s5.tif" in cli("info", "scan").err


@pytest.mark.parametrize("names", [("dapi_{}", "gfp_{}"), ("z{}_c0", "z{}_c1")])
def test_two_series_in_a_folder_need_a_glob_each(cli, refused, names):
    for name in names:
        write(f"scan/{name}.tif")
    assert "glob" in refused("info", "scan")
    cli("convert", *(f"scan/{name.format('*')}.tif" for name in names), "-o", "a.zarr")
    np.testing.assert_array_equal(volseg.open("a.zarr"), [VALUES, VALUES])
    Path(f"scan/{names[1].format(11)}.tif").unlink()
    assert "glob" in refused("info", "scan")


def test_colour_slices_and_whole_stacks_get_the_right_axes():
    colours = np.stack([(VALUES >> shift).astype(np.uint8) for shift in (8, 7, 6)], 3)
    write("colour/{}.png", colours)
    np.testing.assert_array_equal(volseg.open("colour"), np.moveaxis(colours, 3, 0))
    write("frames/t{}.tif", [VALUES, VALUES // 2], imagej=True, metadata={"axes": "ZYX"})
    frames = volseg.open("frames")
    assert frames.dims == tuple("tzyx")
    np.testing.assert_array_equal(frames, [VALUES, VALUES // 2])
    write("flat/{}.tif", VALUES[:, None])
    assert volseg.open("flat").dims == tuple("zyx")


def test_slices_with_palettes_of_their_own_give_their_colours():
    greys = (VALUES // 200 - 20).astype(np.uint8) * 12
    Path("scan").mkdir()
    for index, plane in enumerate(greys):
        used, indices = np.unique(plane, return_inverse=True)
        picture = Image.fromarray(((indices + index) % len(used)).astype(np.uint8))
        picture.putpalette(np.roll(used, index).repeat(3).tobytes())
        picture.save(f"scan/{index}.png")
    expected = volseg.segment(greys, classes=3).label
    np.testing.assert_array_equal(volseg.segment("scan", classes=3).label, expected)


def test_the_pixel_size_is_kept_and_the_slice_distance_is_said_to_be_assumed(cli):
    write("scan/{}.tif", imagej=True, resolution=(4, 4), metadata={"unit": "um"})
    assert "no spacing along z; assumed 0.25" in cli("info", "scan").out


def test_slices_that_carry_their_stack_s_description_are_read():
    write("scan/{}.tif", description="ImageJ=1.53t\nimages=12\nslices=12\n", metadata=None)
    np.testing.assert_array_equal(volseg.open("scan"), VALUES)


def test_an_empty_folder_or_glob_says_so(refused):
    Path("scan").mkdir()
    assert "no TIFF" in refused("info", "scan")
    assert "No file matches" in refused("info", "scan/*.tif")
