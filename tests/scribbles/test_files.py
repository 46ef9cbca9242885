"""Strokes as other programs save them, and where they land."""

import json

import nibabel
import numpy as np
import pytest
import tifffile
from painting import grains, twins
from PIL import Image, ImageDraw, ImageOps

import volseg
from volseg import InputError, InputWarning
from volseg.apps.scribbles.files import read_scribbles, write_strokes
from volseg.core import regions
from volseg.engine.runner import Threads
from volseg.io.inputs import Inputs
from volseg.io.selection import Selection

HERE = Threads(1, None, False)


def read(strokes, image, **selection):
    selection = Selection(**selection)
    return read_scribbles(strokes, image, Inputs.open(image, selection), selection, HERE).strokes


def dense(strokes, image, **selection):
    found = read(strokes, image, **selection)
    return found.read(regions.whole(found.shape)).squeeze()


@pytest.fixture
def scan(tmp_path):
    """A calibrated store, and strokes on its grid with their coordinates."""
    image, _, strokes = grains((8, 48, 56))
    tifffile.imwrite(tmp_path / "plain.tif", image)
    opened = volseg.open(tmp_path / "plain.tif", spacing="2,0.5,0.5um")
    volseg.save(opened, tmp_path / "scan.zarr")
    return tmp_path / "scan.zarr", opened.copy(data=strokes)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32"])
def test_a_tiff_without_geometry(scan, tmp_path, dtype):
    image, strokes = scan
    tifffile.imwrite(tmp_path / "strokes.tif", strokes.values.astype(dtype))
    assert np.array_equal(dense(tmp_path / "strokes.tif", image), strokes)
    found = dense(tmp_path / "strokes.tif", image, region="z=1:7,x=10:30", spacing="3,1,1mm")
    assert np.array_equal(found, strokes[1:7, :, 10:30])


@pytest.mark.parametrize("box", [np.s_[1:7, 10:40, 5:50], np.s_[:4, :24, :28], np.s_[6, 3:, :]])
@pytest.mark.parametrize("suffix", [None, ".zarr", ".tif"])
def test_a_crop_is_placed_by_its_geometry(scan, tmp_path, box, suffix):
    image, strokes = scan
    crop, expected = strokes[box], np.zeros(strokes.shape)
    expected[box] = crop
    if suffix:
        volseg.save(crop, tmp_path / f"crop{suffix}")
        crop = tmp_path / f"crop{suffix}"
    assert np.array_equal(dense(crop, image), expected)
    assert np.array_equal(dense(crop, image, spacing="1,1,1mm"), expected)


def test_a_crop_of_an_image_without_units(scan, tmp_path):
    opened = volseg.open(tmp_path / "plain.tif")
    strokes = opened.copy(data=scan[1].values)
    found = dense(strokes[:4, :24, :28], opened)
    assert np.array_equal(found[:4, :24, :28], strokes[:4, :24, :28])
    assert found.sum() == strokes[:4, :24, :28].sum()


def test_a_coarser_level_whole_or_cropped(scan, tmp_path):
    image, strokes = scan
    coarse = strokes.coarsen(y=2, x=2).max()
    expected = coarse.values.repeat(2, 1).repeat(2, 2)
    tifffile.imwrite(tmp_path / "coarse.tif", coarse.values)
    assert np.array_equal(dense(tmp_path / "coarse.tif", image), expected)
    assert np.array_equal(dense(coarse, image), expected)
    expected[:, :10] = 0
    assert np.array_equal(dense(coarse[:, 5:], image), expected)


def test_strokes_finer_than_the_image_keep_their_place(scan):
    image, strokes = scan
    coarse = volseg.open(image).coarsen(y=2, x=2).mean()
    assert np.array_equal(dense(strokes, coarse) > 0, strokes.coarsen(y=2, x=2).max() > 0)


def test_nifti_is_placed_in_scanner_space(tmp_path):
    image, _, strokes = grains()
    affine = np.array([[0, -1.5, 0, 30], [2, 0, 0, -8], [0, 0, 1, 4], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(image.T, affine), tmp_path / "t1.nii.gz")
    whole = nibabel.Nifti1Image(strokes.T, affine)
    nibabel.save(whole.slicer[::-1, 4:, :], tmp_path / "flipped.nii.gz")
    nibabel.save(whole.as_reoriented([[1, 1], [0, 1], [2, 1]]), tmp_path / "turned.nii.gz")
    strokes[:, :4] = 0
    assert np.array_equal(dense(tmp_path / "flipped.nii.gz", tmp_path / "t1.nii.gz"), strokes)
    with pytest.raises(InputError, match=r"turned\.nii\.gz.*axes are turned"):
        read(tmp_path / "turned.nii.gz", tmp_path / "t1.nii.gz")


@pytest.mark.parametrize("paper", [None, "white", "black"])
def test_coloured_strokes_with_soft_edges(tmp_path, paper):
    layer = Image.new("RGBA", (640, 384))
    ImageDraw.Draw(layer).line([(40, 40), (600, 90)], "red", 24)
    ImageDraw.Draw(layer).line([(300, 10), (340, 370)], "blue", 24)
    layer = layer.resize((160, 96), Image.Resampling.BILINEAR)
    if paper:
        layer = Image.alpha_composite(Image.new("RGBA", layer.size, paper), layer).convert("RGB")
    layer.save(tmp_path / "layer.png")
    assert read(tmp_path / "layer.png", twins()[0]).names == {1: "#0000ff", 2: "#ff0000"}
    found = dense(tmp_path / "layer.png", twins()[0])
    assert found[[12, 48, 80], [30, 80, 20]].tolist() == [2, 1, 0]


def test_palette_grey_and_black_strokes(tmp_path):
    image, _, strokes = twins()
    indexed = Image.fromarray(strokes * 3)
    indexed.putpalette([0, 0, 0, *range(30, 60)])
    indexed.save(tmp_path / "indexed.png")
    Image.fromarray(strokes * 3).convert("RGB").save(tmp_path / "grey.png")
    for name in ("indexed.png", "grey.png"):
        assert np.array_equal(dense(tmp_path / name, image), strokes * 3)
    edited = Image.fromarray((strokes + 2) % 3)  # Black paint is index 0, and 2 is transparent.
    edited.putpalette([0, 0, 0, 255, 255, 255, 9, 9, 9])
    edited.save(tmp_path / "edited.png", transparency=2)
    assert np.array_equal(dense(tmp_path / "edited.png", image), strokes)
    assert np.array_equal(
        dense(np.asarray(Image.open(tmp_path / "edited.png").convert("RGBA")), image), strokes
    )


def test_a_turned_photograph_lines_up_with_upright_strokes(tmp_path):
    image, truth, strokes = twins()
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(image)).save(tmp_path / "photo.jpg", exif=exif, quality=95)
    found = volseg.segment(tmp_path / "photo.jpg", scribbles=strokes).label.values
    upright = np.asarray(ImageOps.exif_transpose(Image.open(tmp_path / "photo.jpg")))
    np.testing.assert_array_equal(found, volseg.segment(upright, scribbles=strokes).label)
    # The twin on the right has no stroke, and is partly taken for the object, turned or not (96%).
    assert (found == truth)[:, :80].mean() > 0.99


@pytest.mark.parametrize(
    "name", ["strokes.json", "strokes.ome.zarr", "strokes.nii.gz", "strokes.tif"]
)
def test_saved_strokes_come_back_with_their_names(scan, tmp_path, name):
    image, painted = scan
    strokes, inputs = read(painted, image), Inputs.open(image)
    strokes.names = {1: "pore", 3: "<b>grain</b>"}
    write_strokes(strokes, inputs, tmp_path / name, False, HERE)
    assert np.array_equal(dense(tmp_path / name, image), painted)
    assert read(tmp_path / name, image).names == strokes.names
    with pytest.raises(InputError, match="already exists"):
        write_strokes(strokes, inputs, tmp_path / name, False, HERE)


def test_strokes_that_cannot_be_placed(scan, tmp_path):
    image, strokes = scan
    for wrong in (strokes.values[:, 5:40], strokes.values[2], np.ones((9, 48, 56), int)):
        with pytest.raises(InputError, match="need its position"):
            read(wrong, image)
    with pytest.raises(InputError, match="lies outside"):
        read(strokes.assign_coords(x=strokes.x + 1000), image)
    only_left = strokes.where((strokes != 2) | (strokes.x < 10), 0)
    with pytest.warns(InputWarning, match="class 2"):
        read(only_left, image, region="x=30:56")
    (tmp_path / "other.json").write_text(json.dumps({"boxes": []}))
    with pytest.raises(InputError, match="not a file of strokes"):
        read(tmp_path / "other.json", image)


def test_what_is_no_strokes(tmp_path, monkeypatch):
    image, _, strokes = twins()
    Image.fromarray(strokes).save(tmp_path / "strokes.jpg")
    noise = np.random.default_rng(0).integers(1000, size=strokes.shape)
    for wrong, cause in [
        (tmp_path / "strokes.jpg", "JPEG"),
        (image, "looks like a picture"),
        (strokes / 4, "whole numbers"),
        (strokes - 1.0, "whole numbers"),
        (noise, "limit is 255 classes"),
    ]:
        with pytest.raises(InputError, match=cause):
            read(wrong, image)
    monkeypatch.setattr("volseg.apps.scribbles.files.MAX_RUNS", 1000)
    with pytest.raises(InputError, match="runs of paint"):
        read(noise, image)
