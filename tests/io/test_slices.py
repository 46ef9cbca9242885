import json
import re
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


@pytest.mark.parametrize("pattern", ["s{}.tif", "s_{1}.png", "at_{2}mm.tif", "run2_{0}_of_12.tif"])
def test_a_gap_in_the_numbering_is_refused(refused, pattern):
    write("scan/" + pattern)
    before, lost, after = (pattern.format(n, n - 5, n * 0.25) for n in (3, 4, 5))
    Path("scan", lost).unlink()
    assert f"from {before} to {after}" in refused("info", "scan")


def test_positions_that_drift_apart_are_refused(refused):
    for position, plane in zip((0, 10, 20, 32, 42), VALUES, strict=False):
        write(f"scan/{position}um.tif", [plane])
    assert "from 20um.tif to 32um.tif" in refused("info", "scan")


@pytest.mark.parametrize(
    "names",
    [
        [f"s{5 * n}" for n in range(12)],
        [f"scan2.{n}" for n in range(12)],
        [f"depth_{round(n * 100 / 3)}" for n in range(12)],
        [f"s{n}_at_{1000 + n**2}ms" for n in range(12)],
        [f"10h{n * 23 // 60}m{n * 23 % 60}s" for n in range(12)],
    ],
)
def test_even_steps_and_times_in_the_names_are_no_gap(names):
    for name, plane in zip(names, VALUES, strict=True):
        write(f"scan/{name}.tif", [plane])
    np.testing.assert_array_equal(volseg.open("scan"), VALUES)


@pytest.mark.parametrize(
    ("many", "few"),
    [
        ("scan_{:04}.tif", "scan_rec{:04}.tif"),
        ("scan_{:04}.tif", "scan_rec{:04}.bmp"),
        ("s{}.tif", "s{}_mask.tif"),
        ("projection{}.png", "z{}.tif"),
    ],
)
def test_a_short_series_beside_a_long_one_is_refused_with_a_glob_for_each(refused, many, few):
    series = [np.tile(VALUES, (4, 1, 1)).astype(np.uint8), VALUES[:4].astype(np.uint8)]
    for pattern, values in zip((many, few), series, strict=True):
        write("scan/" + pattern, values)
    choices = re.findall(r"'(\S+)' \((\d+) files\)", refused("info", "scan"))
    assert [count for _, count in choices] == ["48", "4"]
    for (pattern, _), values in zip(choices, series, strict=True):
        np.testing.assert_array_equal(volseg.open(f"scan/{pattern}"), values)


def test_two_scans_of_unlike_lengths_are_not_joined(refused):
    write("scan/run1_{}.tif")
    write("scan/run2_{}.tif", VALUES[:2])
    assert "count along 2 axes" in refused("info", "scan")


def test_a_preview_of_every_slice_is_no_second_series():
    write("scan/s{}.tif")
    write("scan/s{}.jpg", VALUES.astype(np.uint8))
    np.testing.assert_array_equal(volseg.open("scan"), VALUES)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_file_for_each_time_point_keeps_its_channels_apart(kind):
    frames = VALUES.reshape(2, 3, 2, 20, 23)
    write("scan/t{}.tif", frames, metadata={"axes": "ZCYX"}, **{kind: True})
    np.testing.assert_array_equal(volseg.open("scan"), frames.swapaxes(1, 2))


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


@pytest.mark.parametrize("pixels_per_unit", [1, 4])
@pytest.mark.parametrize("name", ["a.zarr", "a.tif", "a.ome.tif", "a.nii.gz"])
def test_outputs_and_their_tables_say_that_the_slice_distance_is_assumed(
    cli, name, pixels_per_unit
):
    write("scan/{}.tif", imagej=True, resolution=[pixels_per_unit] * 2, metadata={"unit": "um"})
    assert "(µm³, z spacing assumed)" in cli("segment", "scan", "-o", name, "--classes", 2).out
    volseg.save(volseg.open(name)[2:], "cropped.zarr")
    for output in (name, "cropped.zarr"):
        assert json.loads(cli("info", output, "--json").out)["assumed_spacing"] == ["z"]
        assert volseg.open(output).z.assumed
    assert "assumed" not in volseg.open(name, spacing="z=2").z.attrs


def test_a_pixel_size_given_alone_leaves_the_slice_distance_assumed():
    write("scan/{}.tif")
    assert "assumed" not in volseg.open("scan").z.attrs
    assert volseg.open("scan", spacing="y=2,x=2um").z.assumed


def test_slices_that_carry_their_stack_s_description_are_read():
    write("scan/{}.tif", description="ImageJ=1.53t\nimages=12\nslices=12\n", metadata=None)
    np.testing.assert_array_equal(volseg.open("scan"), VALUES)


def test_an_empty_folder_or_glob_says_so(refused):
    Path("scan").mkdir()
    assert "no TIFF" in refused("info", "scan")
    assert "No file matches" in refused("info", "scan/*.tif")
