import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps
from support import noisy

import volseg

DEEP = np.moveaxis(noisy((4, 36, 41)), 0, 2).copy()
COLOUR = (DEEP[..., :3] // 12 - 380).astype(np.uint8)


def pixels(path):
    return volseg.open(path).transpose("y", "x", ...).values


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_every_exif_orientation_is_turned_upright(tmp_path, suffix):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    for orientation in range(1, 9):
        exif[274] = orientation
        Image.fromarray(COLOUR).save(path, exif=exif)
        with Image.open(path) as picture:
            np.testing.assert_array_equal(pixels(path), ImageOps.exif_transpose(picture))


@pytest.mark.parametrize("bands", [0, slice(2), slice(3), slice(4)])
def test_16_bit_png_keeps_its_depth_in_and_out(cli, tmp_path, bands):
    values = DEEP[..., bands].copy()
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values))
    np.testing.assert_array_equal(pixels("a.png"), values)
    cli("convert", "a.png", "-o", "b.tif")
    np.testing.assert_array_equal(pixels("b.tif"), values)


@pytest.mark.parametrize("suffix", ["png", "bmp", "tif"])
def test_a_palette_is_opened_as_indices_and_segmented_as_colours(tmp_path, suffix):
    picture = Image.fromarray(COLOUR).quantize(40)
    picture.save(path := tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(pixels(path), picture)
    expected = volseg.segment(np.asarray(picture.convert("RGB")), classes=3).label
    assert (volseg.segment(path, classes=3).label != expected).mean() < 0.002


def test_a_copy_of_a_palette_picture_is_said_to_hold_indices(cli):
    Image.fromarray(COLOUR).quantize(40).save("a.png")
    assert "indices" in cli("convert", "a.png", "-o", "b.zarr").err
    np.testing.assert_array_equal(pixels("b.zarr"), pixels("a.png"))


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_alpha_is_not_a_feature(cli, suffix):
    alpha = np.random.default_rng(0).integers(1, 255, COLOUR.shape[:2], np.uint8)
    Image.fromarray(np.dstack([COLOUR, alpha])).save(f"a.{suffix}")
    expected = volseg.segment(COLOUR, classes=3).label
    cli("convert", f"a.{suffix}", "-o", "b.zarr")
    cli("convert", f"a.{suffix}", "-o", "c.tif")
    for name in (f"a.{suffix}", "b.zarr", "c.tif"):
        np.testing.assert_array_equal(volseg.segment(name, classes=3).label, expected)


def test_odd_but_valid_pictures_are_read(tmp_path):
    for mode, name, options in [
        ("CMYK", "a.jpg", {}),
        ("RGB", "b.JPEG", {"progressive": True}),
        ("RGB", "c.png", {"format": "JPEG"}),
        ("RGB", "d.bmp", {}),
    ]:
        Image.fromarray(COLOUR).convert(mode).save(tmp_path / name, **options)
        with Image.open(tmp_path / name) as picture:
            np.testing.assert_array_equal(pixels(tmp_path / name), picture.convert("RGB"))


def test_the_size_limit_is_volseg_s_own(refused, monkeypatch):
    Image.fromarray(COLOUR).save("a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    np.testing.assert_array_equal(pixels("a.png"), COLOUR)
    monkeypatch.setattr("volseg.io.formats.picture.MAX_PIXELS", 1000)
    assert "tiled TIFF" in refused("info", "a.png")


def test_png_holds_labels_with_probabilities_beside_them(cli):
    Image.fromarray(COLOUR).save("a.png")
    cli("segment", "a.png", "-o", "b.png", "--classes", 3, "--probabilities")
    with Image.open("b.png") as labels:
        np.testing.assert_array_equal(labels, volseg.segment(COLOUR, classes=3).label)
        np.testing.assert_array_equal(pixels("b_probability.tif").argmax(2) + 1, labels)
    cli("convert", "a.png", "-o", "c.png", "--spacing", "0.5mm")
    np.testing.assert_array_equal(pixels("c.png"), COLOUR)
    assert volseg.open("c.png").x.attrs == {"step": 0.5, "units": "millimeter"}


def test_what_a_picture_cannot_hold_is_refused(refused):
    volseg.save(noisy(), "a.tif")
    assert "2-D" in refused("segment", "a.tif", "-o", "b.png", "--classes", 3)
    assert ".png" in refused("segment", "a.tif", "-o", "b.jpg", "--classes", 3)


def test_a_drawing_on_the_upright_photograph_lines_up(cli):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(COLOUR)).save("a.jpg", exif=exif)
    drawn = np.zeros((*COLOUR.shape[:2], 4), np.uint8)
    drawn[2:20, 5:30, 3] = 255
    Image.fromarray(drawn).save("m.png")
    cli("segment", "a.jpg", "-o", "b.png", "--classes", 2, "--mask", "m.png")
    np.testing.assert_array_equal(pixels("b.png") > 0, drawn[..., 3] > 0)


@pytest.mark.parametrize("kind", ["grey", "deep grey", "colour", "deep colour", "with a still"])
def test_an_animated_png_keeps_its_frames(tmp_path, kind):
    frames = noisy((5, 36, 41)) if "deep" in kind else noisy((5, 36, 41)).astype(np.uint8)
    if "colour" in kind:
        frames = np.stack([frames, frames // 2, frames // 3], 3)
    frames[3, 4:] = frames[2, 4:]  # Such a frame is stored as its difference.
    path = tmp_path / "a.png"
    if "deep" in kind:
        path.write_bytes(imagecodecs.apng_encode(frames))
    else:
        still = [frames[4]] * (kind == "with a still")
        first, *others = map(Image.fromarray, [*still, *frames])
        first.save(path, save_all=True, append_images=others, default_image=bool(still))
    np.testing.assert_array_equal(volseg.open(path).transpose("z", "y", "x", ...), frames)
    later = volseg.open(path, region="z=3:")
    np.testing.assert_array_equal(later.transpose("z", "y", "x", ...), frames[3:])
