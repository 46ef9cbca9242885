import nibabel as nib
import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage
from support import noisy

import volseg

VALUES = noisy((8, 40, 48))
OUTLINE = np.zeros((40, 48), bool)
OUTLINE[8:32, 16:40] = True
INSIDE = OUTLINE & (np.arange(8) >= 2)[:, None, None]
WHITE = OUTLINE.astype(np.uint8) * 255
AFFINE = nib.affines.from_matvec([[0, -1.5, 0], [1, 0, 0], [0, 0, 3]], [5, 6, 7])
MICRONS = {"imagej": True, "metadata": {"axes": "ZYX", "unit": "um", "spacing": 3}}


@pytest.fixture
def inside(cli):
    """The voxels that get a label under a mask."""
    tifffile.imwrite("a.tif", VALUES, resolution=(2, 2), **MICRONS)
    nifti("a.nii", VALUES)

    def segment(mask, *options, image="a.tif"):
        options = ("--classes", 2, "--overwrite", *options)
        cli("segment", image, "-o", "out.tif", "--mask", mask, *options)
        return tifffile.imread("out.tif") > 0

    return segment


def nifti(name, values, affine=AFFINE):
    nib.save(nib.Nifti1Image(values.T.astype("f4"), affine), name)
    return name


def every_slice(outline=OUTLINE):
    return np.broadcast_to(outline, VALUES.shape)


@pytest.mark.parametrize(
    "values",
    [
        INSIDE,
        INSIDE * np.uint8(255),
        INSIDE * (1 + VALUES % 5),
        INSIDE * np.float32(255),
        np.where(INSIDE, 1, np.nan),
        np.where(INSIDE, 0.9999, 1e-6),
        np.where(INSIDE, 254.99, 1e-6),
        np.where(INSIDE, 1, -1).astype(np.int8),
    ],
)
def test_plain_values_mean_inside(inside, values):
    tifffile.imwrite("m.tif", values)
    np.testing.assert_array_equal(inside("m.tif"), INSIDE)


def test_a_softened_mask_is_cut_at_half_and_a_vague_one_is_refused(inside, refused):
    for top in (1, 255):
        soft = ndimage.gaussian_filter(INSIDE * 1.0, 0.7)
        np.testing.assert_array_equal(
            inside(nifti("m.nii", soft * top), image="a.nii"), soft >= 0.5
        )
    nifti("m.nii", np.random.default_rng(0).random(VALUES.shape))
    assert "fractions" in refused(
        "segment", "a.nii", "-o", "b.nii", "--classes", 2, "--mask", "m.nii"
    )


def test_an_image_with_its_background_removed_is_a_mask(inside):
    np.testing.assert_array_equal(inside(nifti("m.nii", VALUES * INSIDE / 25)), INSIDE)


def indexed(indices, *colours, **info):
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(np.ravel(colours).tolist())
    picture.info |= info
    return picture


BLACK, RED, PAPER = (0, 0, 0), (200, 0, 0), (255, 255, 255)
OUTLINES = {
    "bits.png": Image.fromarray(OUTLINE),
    "grey.png": Image.fromarray(WHITE),
    "grey.jpg": Image.fromarray(WHITE),
    "colour.jpg": Image.fromarray(WHITE).convert("RGB"),
    "dark_red.jpg": Image.fromarray(np.dstack([WHITE // 3, 0 * WHITE, 0 * WHITE])),
    "blue.bmp": Image.fromarray(np.dstack([0 * WHITE, 0 * WHITE, WHITE])),
    "opaque.png": Image.fromarray(WHITE).convert("RGBA"),
    "black_on_clear.png": Image.fromarray(np.dstack([~WHITE] * 3 + [WHITE // 2])),
    "black_on_clear.tif": Image.fromarray(np.dstack([0 * WHITE, WHITE])),
    "palette.png": indexed(OUTLINE, BLACK, RED),
    "palette.tif": indexed(OUTLINE, (68, 1, 84), RED),
    "palette_white_first.png": indexed(~OUTLINE, PAPER, BLACK),
    "palette_clear_last.png": indexed(~OUTLINE, RED, PAPER, transparency=1),
}


@pytest.mark.parametrize("name", OUTLINES)
def test_one_outline_serves_every_slice(inside, name):
    OUTLINES[name].save(name)
    np.testing.assert_array_equal(inside(name), every_slice())


def test_a_drawing_program_s_print_resolution_is_no_voxel_size(inside):
    Image.fromarray(WHITE).save("m.tif", dpi=(300, 300))
    np.testing.assert_array_equal(inside("m.tif"), every_slice())


def test_a_mask_that_lacks_only_the_slice_distance_fits(inside, tmp_path):
    (tmp_path / "m").mkdir()
    for index, plane in enumerate(INSIDE.astype(np.uint8)):
        options = {"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um"}}
        tifffile.imwrite(f"m/{index}.tif", plane, **options)
    np.testing.assert_array_equal(inside("m"), INSIDE)


def test_a_coarser_mask_is_stretched(inside):
    tifffile.imwrite("m.tif", INSIDE[::2, ::8, ::8], photometric="minisblack")
    np.testing.assert_array_equal(inside("m.tif"), INSIDE)
    coarse = AFFINE @ nib.affines.from_matvec(np.diag([4.0, 4, 2]), [1.5, 1.5, 0.5])
    nifti("m.nii", INSIDE[::2, ::4, ::4], coarse)
    np.testing.assert_array_equal(inside("m.nii", image="a.nii"), INSIDE)


def test_a_mask_may_cover_the_region_or_the_whole_image(inside, cli):
    region, box = ("--region", "z=1:6,y=5:30"), np.s_[1:6, 5:30]
    cli("convert", nifti("whole.nii", INSIDE), "-o", "part.nii", *region)
    tifffile.imwrite("part.tif", INSIDE[box])
    for mask in ("whole.nii", "part.nii", "part.tif"):
        np.testing.assert_array_equal(inside(mask, *region, image="a.nii"), INSIDE[box])


def test_a_mask_of_half_the_image_is_not_stretched_over_all_of_it(inside):
    tifffile.imwrite("m.tif", INSIDE[:, :20])
    np.testing.assert_array_equal(inside("m.tif", "--region", "y=:20"), INSIDE[:, :20])


def test_one_mask_serves_every_frame(inside):
    tifffile.imwrite("b.tif", np.stack([VALUES, VALUES]), metadata={"axes": "TZYX"})
    tifffile.imwrite("m.tif", INSIDE)
    np.testing.assert_array_equal(inside("m.tif", image="b.tif"), [INSIDE, INSIDE])


@pytest.mark.parametrize(
    ("values", "move", "cause"),
    [
        (INSIDE, nib.affines.from_matvec(np.diag([-1, 1, 1]), [47, 0, 0]), "flipped"),
        (INSIDE, nib.affines.from_matvec(np.eye(3), [0, 1, 0]), "position"),
        (INSIDE, np.diag([1, 1, 1.2, 1]), "voxel size"),
        (INSIDE[1:], np.eye(4), ""),
        (INSIDE.swapaxes(1, 2), np.eye(4), ""),
    ],
)
def test_a_mask_or_channel_elsewhere_is_refused_naming_both(inside, refused, values, move, cause):
    nifti("m.nii", values, AFFINE @ move)
    for role in (["--mask", "m.nii"], ["m.nii"]):
        message = refused("segment", "a.nii", *role, "-o", "b.nii", "--classes", 2)
        assert all(word in message for word in ("a.nii", "m.nii", cause))


def test_a_slightly_smaller_mask_is_not_taken_for_a_coarser_one(inside, refused):
    tifffile.imwrite("m.tif", INSIDE[:, 1:].astype(np.uint8), resolution=(2, 2), **MICRONS)
    assert "39" in refused("segment", "a.tif", "-o", "b.tif", "--classes", 2, "--mask", "m.tif")


def test_an_empty_mask_is_named(inside, refused):
    nifti("m.nii", 0 * INSIDE)
    assert "m.nii" in refused("segment", "a.nii", "-o", "b.nii", "--classes", 2, "--mask", "m.nii")


def test_an_earlier_result_is_a_mask(inside, cli):
    cli("segment", "a.nii", "-o", "first.zarr", "--classes", 2, "--mask", nifti("m.nii", INSIDE))
    np.testing.assert_array_equal(inside("first.zarr", image="a.nii"), INSIDE)
    found = volseg.segment(volseg.open("a.nii"), classes=2, mask=volseg.open("first.zarr"))
    np.testing.assert_array_equal(found.label > 0, INSIDE)
