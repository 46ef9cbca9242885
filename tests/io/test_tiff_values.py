"""A TIFF's samples open as what they stand for, the right way up, or not at all."""

import logging
import os

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from support import noisy

import volseg

VALUES = noisy((5, 36, 41))
BYTES = VALUES.astype(np.uint8)
DRAWN = VALUES[0] > 6000
NO_DATA = 42113


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def silenced():
    """tifffile reports damage only to its log, which a program may have switched off."""
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


def overwrite(path, page, tag, change):
    with tifffile.TiffFile(path, mode="r+") as file:
        found = file.pages[page].tags[tag]
        found.overwrite(change(found.value))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(
    "options", [{}, {"compression": "zlib", "tile": (16, 16)}, {"planarconfig": "separate"}]
)
def test_every_orientation_is_turned_upright(orientation, options):
    colour = BYTES[:3] if "planarconfig" in options else np.moveaxis(BYTES[:3], 0, 2)
    about = {"extratags": [(274, "H", 1, orientation, False)], "resolutionunit": "centimeter"}
    tifffile.imwrite("a.tif", colour, photometric="rgb", resolution=(10, 20), **about, **options)
    tifffile.imwrite("stack.tif", BYTES, extratags=about["extratags"], metadata=None)
    expected = []
    for plane in map(Image.fromarray, BYTES):
        plane.getexif()[274] = orientation
        expected.append(np.asarray(ImageOps.exif_transpose(plane)))
    image = volseg.open("a.tif")
    np.testing.assert_array_equal(image, expected[:3])
    assert (image.x.step, image.y.step) == ((0.1, 0.05) if orientation < 5 else (0.05, 0.1))
    part = volseg.open("stack.tif", region="z=1:4,y=3:20,x=5:9")
    np.testing.assert_array_equal(part, np.array(expected)[1:4, 3:20, 5:9])


@pytest.mark.parametrize(("values", "bits"), [(BYTES, 8), (VALUES, 16), (BYTES % 16, 4)])
def test_white_is_zero_opens_as_brightness(values, bits):
    tifffile.imwrite("a.tif", 2**bits - 1 - values, photometric="miniswhite", bitspersample=bits)
    image = volseg.open("a.tif")
    assert image.dtype == values.dtype
    np.testing.assert_array_equal(image, values)


def test_a_mask_is_inside_where_its_program_meant_it():
    tifffile.imwrite("default.tif", DRAWN)
    tifffile.imwrite("bare.tif", DRAWN, metadata=None)
    # Fiji shows a mask's 255 as black, by marking the file WhiteIsZero.
    tifffile.imwrite("fiji.tif", DRAWN * np.uint8(255), imagej=True)
    overwrite("fiji.tif", 0, "PhotometricInterpretation", lambda _: 0)
    Image.fromarray(DRAWN).save("fax.tif", compression="group4", tiffinfo={262: 0})
    for name in ("default.tif", "bare.tif", "fiji.tif", "fax.tif"):
        with tifffile.TiffFile(name) as file:
            assert file.pages.first.photometric == tifffile.PHOTOMETRIC.MINISWHITE
        labels = volseg.segment(VALUES[1], classes=2, mask=name).label
        np.testing.assert_array_equal(labels > 0, DRAWN, name)


@pytest.mark.parametrize(
    ("terms", "dtype"), [([-32768, 1], "int16"), ([-1024, 0.5], "float32"), ([1, 0, 2], "float32")]
)
def test_imagej_s_calibration_is_applied_to_a_stack_and_to_slices(tmp_path, terms, dtype):
    stored = VALUES + np.uint16(26000)
    metadata = {"cf": len(terms) - 2} | {f"c{power}": term for power, term in enumerate(terms)}
    tifffile.imwrite("a.tif", stored, imagej=True, metadata=metadata | {"axes": "ZYX"})
    (tmp_path / "slices").mkdir()
    for index, plane in enumerate(stored):
        tifffile.imwrite(f"slices/{index}.tif", plane, imagej=True, metadata=metadata)
    expected = sum(term * stored.astype(float) ** power for power, term in enumerate(terms))
    for image in map(volseg.open, ("a.tif", "slices")):
        assert image.dtype == dtype
        np.testing.assert_array_equal(image, expected.astype(dtype))


@pytest.mark.parametrize(
    ("dtype", "fill", "text"),
    [("u2", 0, "0"), ("i2", -9999, "-9999"), ("f4", np.finfo("f4").min, "-3.40282e+38")],
)
def test_gdal_s_no_data_gets_no_class(dtype, fill, text):
    stored = np.where(DRAWN, VALUES[1].astype(dtype), np.array(fill, dtype))
    tifffile.imwrite("a.tif", stored, extratags=[(NO_DATA, "s", 0, text, False)])
    np.testing.assert_array_equal(volseg.open("a.tif"), np.where(DRAWN, VALUES[1], np.nan))
    np.testing.assert_array_equal(volseg.segment("a.tif", classes=2).label > 0, DRAWN)


def test_a_tile_that_gdal_left_out_is_no_data():
    tiles = iter([VALUES[0, :16, :16], None])
    options = {"tile": (16, 16), "extratags": [(NO_DATA, "s", 0, "7", False)]}
    tifffile.imwrite("a.tif", tiles, shape=(32, 16), dtype="u2", **options)
    image = volseg.open("a.tif").values
    np.testing.assert_array_equal(image[:16], VALUES[0, :16, :16])
    assert np.isnan(image[16:]).all()


LAYOUTS = {
    "one strip": {},
    "strips": {"rowsperstrip": 10},
    "described": {"rowsperstrip": 10, "metadata": {"axes": "ZYX"}},
    "imagej": {"imagej": True, "metadata": {"axes": "ZYX"}},
    "tiles": {"tile": (16, 16)},
    "four bits": {"bitspersample": 4},
    "lzw tiles": {"compression": "lzw", "tile": (16, 16)},
    "lzw differences": {"compression": "lzw", "predictor": True, "rowsperstrip": 10},
    **{
        codec: {"compression": codec}
        for codec in ("lzw", "packbits", "zlib", "zstd", "lzma", "lerc", "png", "jpeg", "jpeg2000")
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_short_strip_or_tile_is_an_error(silenced, layout):
    values = BYTES % 16 if layout == "four bits" else BYTES
    tifffile.imwrite("a.tif", values, **{"metadata": None} | LAYOUTS[layout])
    np.testing.assert_array_equal(volseg.open("a.tif"), tifffile.imread("a.tif"))
    tag = "TileByteCounts" if "tiles" in layout else "StripByteCounts"
    overwrite("a.tif", 3, tag, lambda counts: (counts[0] * 2 // 3, *counts[1:]))
    with pytest.raises(volseg.InputError, match=r"a\.tif.*truncated"):
        volseg.open("a.tif").compute()


def test_a_short_fax_strip_is_an_error(silenced):
    Image.fromarray(DRAWN).save("a.tif", compression="group4")
    overwrite("a.tif", 0, "StripByteCounts", lambda counts: (counts[0] // 2,))
    with pytest.raises(volseg.InputError, match=r"a\.tif.*truncated"):
        volseg.open("a.tif").compute()


def test_a_strip_that_was_never_written_is_an_error(silenced):
    tifffile.imwrite("a.tif", VALUES, compression="zlib", rowsperstrip=18)
    overwrite("a.tif", 2, "StripByteCounts", lambda counts: (counts[0], 0))
    with pytest.raises(volseg.InputError, match="truncated"):
        volseg.open("a.tif").compute()


@pytest.mark.parametrize("kind", [{"metadata": None}, {}, {"imagej": True}, {"ome": True}])
@pytest.mark.parametrize("cut", [True, False])
def test_lost_pages_are_an_error(silenced, kind, cut):
    tifffile.imwrite("a.tif", VALUES, compression="zlib", **kind)
    with tifffile.TiffFile("a.tif", mode="r+") as file:
        page, following = file.pages[2], file.pages[3].offset
        # A writer that was killed has not yet pointed to its next page. Only a description tells.
        if not cut and "metadata" not in kind:
            file.filehandle.seek(page.offset + 2 + 12 * len(page.tags))
            file.filehandle.write(bytes(4))
        else:
            os.truncate("a.tif", following)
    with pytest.raises(volseg.InputError, match=r"a\.tif.*missing"):
        volseg.open("a.tif").compute()
