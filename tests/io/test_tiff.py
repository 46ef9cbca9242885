import json

import numpy as np
import pytest
import tifffile
import xarray as xr
from PIL import Image
from support import noisy

import volseg

VALUES = noisy((6, 36, 41))
BYTES = (VALUES // 12 - 380).astype(np.uint8)
COLOUR = np.moveaxis(BYTES[:3], 0, 2)


def facts(cli, *arguments):
    return json.loads(cli("info", *arguments, "--json").out)


@pytest.mark.parametrize(("depth", "imagej"), [(2, False), (3, False), (4, False), (6, True)])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_bare_stack_is_a_volume_however_few_its_slices(tmp_path, depth, imagej):
    tifffile.imwrite(tmp_path / "a.tif", VALUES[:depth], imagej=imagej)
    image = volseg.open(tmp_path / "a.tif")
    assert image.dims == tuple("zyx")
    np.testing.assert_array_equal(image, VALUES[:depth])


def test_a_short_bare_imagej_stack_is_said_to_be_taken_for_channels(cli):
    tifffile.imwrite("a.tif", VALUES[:2], imagej=True)
    assert "axes of a.tif are cyx" in cli("info", "a.tif").out


def test_named_channels_stay_channels(tmp_path):
    for depth, hint in ((2, {}), (6, {"Labels": list("abcdef")}), (5, {"Ranges": (0, 9) * 5})):
        metadata = {"axes": "CYX", "mode": "composite"} | hint
        tifffile.imwrite(tmp_path / "a.tif", VALUES[:depth], imagej=True, metadata=metadata)
        assert volseg.open(tmp_path / "a.tif").dims == tuple("cyx")
        volseg.save(volseg.open(tmp_path / "a.tif"), tmp_path / f"{depth}.tif")
        assert volseg.open(tmp_path / f"{depth}.tif").dims == tuple("cyx")


def test_stacks_written_a_slice_at_a_time(tmp_path):
    for index, plane in enumerate(VALUES):
        tifffile.imwrite(tmp_path / "appended.tif", plane, append=True)
        options = {"compression": "lzw" if index % 2 else None, "metadata": None}
        tifffile.imwrite(tmp_path / "mixed.tif", plane, append=True, **options)
    first, *others = map(Image.fromarray, VALUES)
    first.save(tmp_path / "pillow.tif", save_all=True, append_images=others, compression="tiff_lzw")
    tifffile.imwrite(tmp_path / "one_header.tif", VALUES, imagej=True, truncate=True)
    for name in ("appended", "pillow", "one_header", "mixed"):
        np.testing.assert_array_equal(volseg.open(tmp_path / f"{name}.tif"), VALUES, name)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("1", "group4"), ("1", "raw"), ("RGB", "jpeg"), ("RGBA", "packbits"), ("F", "tiff_lzw")],
)
def test_pillow_s_codecs_read_as_pillow_reads_them(tmp_path, mode, compression):
    Image.fromarray(COLOUR).convert(mode).save(tmp_path / "a.tif", compression=compression)
    found = volseg.open(tmp_path / "a.tif").transpose("y", "x", ...)
    with Image.open(tmp_path / "a.tif") as picture:
        np.testing.assert_allclose(found.astype(float), np.asarray(picture).astype(float), atol=2)


@pytest.mark.parametrize(
    ("options", "spacing", "unit"),
    [
        ({}, [1, 1, 1], None),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, [1, 1, 1], None),
        ({"resolution": (28.35, 28.35), "resolutionunit": 3}, [1, 1, 1], None),
        ({"resolution": (5e3, 4e3), "resolutionunit": 3}, [2e-4, 2.5e-4, 2e-4], "centimeter"),
        (
            {"imagej": True, "resolution": (4, 2), "metadata": {"spacing": 3, "unit": "micron"}},
            [3, 0.5, 0.25],
            "micrometer",
        ),
        (
            {"imagej": True, "resolution": (2, 2), "metadata": {"axes": "ZYX", "unit": "nm"}},
            [1, 0.5, 0.5],
            "nanometer",
        ),
        (
            {
                "ome": True,
                "metadata": {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25}
                | {"PhysicalSizeZ": 300, "PhysicalSizeZUnit": "nm"},
            },
            [0.3, 0.25, 0.5],
            "micrometer",
        ),
    ],
)
def test_the_voxel_size_is_found_and_carried(cli, options, spacing, unit):
    tifffile.imwrite("a.tif", VALUES, **options)
    names = ["a.tif", "b.tif", "c.ome.tif"]
    for name in names[1:]:
        cli("convert", "a.tif", "-o", name)
        # Without volseg's own tag, this is what other programs see.
        with tifffile.TiffFile(name, mode="r+") as file:
            file.filehandle.seek(file.pages.first.tags[65481].offset)
            file.filehandle.write(b"\xfe\xfe")
    for name in names:
        found = facts(cli, name)
        assert (list(found["spacing"].values()), found["unit"]) == (pytest.approx(spacing), unit)


@pytest.mark.parametrize("axes", ["TZCYX", "CZYX", "ZCYX", "ZTYX", "TCZYX", "XYZ"])
def test_a_copy_and_its_labels_keep_the_axis_order(cli, axes):
    sizes = {"T": 2, "C": 2, "Z": 5, "Y": 12, "X": 13}
    values = np.resize(VALUES, [sizes[axis] for axis in axes])
    tifffile.imwrite("a.tif", values, photometric="minisblack", metadata={"axes": axes})
    cli("convert", "a.tif", "-o", "b.tif")
    cli("segment", "a.tif", "-o", "c.tif", "--classes", 2, "--probabilities")
    with tifffile.TiffFile("b.tif") as copy, tifffile.TiffFile("c.tif") as labels:
        assert (copy.series[0].axes, labels.series[0].axes) == (axes, axes.replace("C", ""))
        np.testing.assert_array_equal(copy.asarray(), values)
    chances = volseg.open("c_probability.tif")
    np.testing.assert_array_equal(
        chances.values.argmax(chances.dims.index("c")) + 1, volseg.open("c.tif")
    )


@pytest.mark.parametrize("dtype", ["?", "i1", "i2", "u4", "i8", "f2", "f4", "f8"])
def test_every_dtype_is_written_with_its_spacing(tmp_path, dtype):
    values = (BYTES[:3] // 2 % 7).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", values, photometric="minisblack")
    volseg.save(volseg.open(tmp_path / "a.tif", spacing="3,2,1nm"), tmp_path / "b.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "b.tif"), values)
    assert volseg.open(tmp_path / "b.tif").z.attrs == {"step": 3, "units": "nanometer"}


def test_a_large_output_is_a_bigtiff(cli, monkeypatch):
    monkeypatch.setattr("volseg.io.formats.tiff._MAX_CLASSIC_BYTES", 100)
    monkeypatch.setattr("volseg.io.formats.tiff._STRIP_BYTES", 400)
    volseg.save(VALUES, "a.tif")
    with tifffile.TiffFile("a.tif") as file:
        assert file.is_bigtiff
        np.testing.assert_array_equal(file.asarray(), VALUES)


def test_colour_stays_colour_and_channel_names_reach_the_ome_header(cli):
    tifffile.imwrite("a.tif", COLOUR)
    cli("convert", "a.tif", "-o", "b.tif")
    with Image.open("b.tif") as picture:
        np.testing.assert_array_equal(picture, COLOUR)
    names = ['H&E <"1">', "β-tubulin"]
    volseg.save(xr.DataArray(VALUES[:2], {"c": names}, tuple("cyx")), "d.ome.tif")
    pixels = tifffile.xml2dict(tifffile.tiffcomment("d.ome.tif"))["OME"]["Image"]["Pixels"]
    assert [channel["Name"] for channel in pixels["Channel"]] == names


def test_series_and_levels_are_picked(cli, refused):
    with tifffile.TiffWriter("a.ome.tif") as file:
        metadata = {"axes": "ZYX", "PhysicalSizeX": 2, "PhysicalSizeY": 2, "PhysicalSizeZ": 5}
        file.write(VALUES[..., :40], subifds=1, tile=(16, 16), metadata=metadata)
        file.write(VALUES[:, ::2, :40:2], subfiletype=1, tile=(16, 16))
        file.write(BYTES, metadata={"axes": "ZYX"})
    assert "--dataset: 0, 1" in refused("info", "a.ome.tif")
    np.testing.assert_array_equal(volseg.open("a.ome.tif", dataset="1"), BYTES)
    coarse = volseg.open("a.ome.tif", dataset="0", level=1)
    np.testing.assert_array_equal(coarse, VALUES[:, ::2, :40:2])
    assert (coarse.x[:2].values.tolist(), coarse.z[1]) == ([1, 5], 5)
    assert "levels 0 to 1" in refused("info", "a.ome.tif", "--dataset", 0, "--level", 2)


def test_a_thumbnail_is_not_the_image(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(COLOUR[:7, :7], subfiletype=1, metadata=None)
        file.write(VALUES[0], metadata=None)
    np.testing.assert_array_equal(volseg.open(tmp_path / "a.tif"), VALUES[0])


def test_one_slice_cut_from_an_imagej_stack_keeps_its_pixel_size(cli):
    # Programs that split a stack often copy its description into every file.
    description = "ImageJ=1.53t\nunit=um\nspacing=2\n"
    tifffile.imwrite("a.tif", VALUES[0], description=description, metadata=None, resolution=(4, 4))
    assert facts(cli, "a.tif")["spacing"] == {"y": 0.25, "x": 0.25}


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_another_series_of_one_file_is_another_input(cli, compression):
    with tifffile.TiffWriter("a.ome.tif") as file:
        for values in (VALUES, VALUES[::-1]):
            file.write(values, photometric="minisblack", compression=compression)
    command = ("segment", "a.ome.tif", "--each", "-o", "out", "--classes", 2, "--dataset")
    cli(*command, 0)
    assert "already finished" in cli(*command, 0).out
    assert "input differed" in cli(*command, 1, status=2).err


def test_a_pixel_too_small_for_the_resolution_tag_is_written(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noisy())
    volseg.save(volseg.open(tmp_path / "a.tif", spacing="2e-10m"), tmp_path / "b.tif")
    assert volseg.open(tmp_path / "b.tif").x.attrs == {"step": 2e-10, "units": "meter"}
    with tifffile.TiffFile(tmp_path / "b.tif") as file:
        assert 'PhysicalSizeX="2e-10"' in file.ome_metadata
