import gzip

import nibabel as nib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import noisy

import volseg
from volseg.errors import InputWarning

VALUES = noisy((6, 20, 23))
AFFINE = nib.affines.from_matvec(
    Rotation.from_euler("xyz", [0.3, -0.2, 0.5]).as_matrix() @ np.diag([-0.7, 1.1, 2.5]),
    [31.5, -20, 7],
)


def save(path, values=VALUES, affine=AFFINE, kind=nib.Nifti1Image):
    image = kind(values.T, affine)
    if isinstance(image.header, nib.Nifti1Header):
        image.set_qform(affine, 1)
        image.set_sform(affine, 4)
        image.header.set_xyzt_units("mm", "sec")
    nib.save(image, path)
    return path


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.nii", nib.Nifti1Image),
        ("A.NII.GZ", nib.Nifti1Image),
        ("a.nii.gz", nib.Nifti2Image),
        ("a.hdr", nib.Nifti1Pair),
        ("a.img.gz", nib.Nifti1Pair),
        ("a.img", nib.AnalyzeImage),
        ("a.mgz", nib.MGHImage),
        ("a.mgh", nib.MGHImage),
    ],
)
def test_each_variant_keeps_its_values_and_affine(cli, tmp_path, name, kind):
    values = (VALUES // 2).astype(np.int16)
    source = nib.load(save(tmp_path / name, values, kind=kind))
    np.testing.assert_array_equal(volseg.open(name), values)
    cli("convert", name, "-o", "out.nii")
    np.testing.assert_allclose(nib.load("out.nii").affine, source.affine, atol=1e-4)


@pytest.mark.parametrize("via", ["b.zarr", "b.tif", "b.ome.tif", "b.nii.gz"])
@pytest.mark.parametrize("crop", ["z=:", "z=2:5,y=3:,x=7:20", "z=4"])
def test_an_oblique_flipped_volume_keeps_its_geometry(cli, tmp_path, via, crop):
    source = nib.load(save(tmp_path / "a.nii"))
    cli("convert", "a.nii", "-o", via, "--region", crop)
    cli("convert", via, "-o", "c.nii.gz")
    boxes = {"z=:": np.s_[:], "z=4": np.s_[:, :, 4:5]}
    expected, found = source.slicer[boxes.get(crop, np.s_[7:20, 3:, 2:5])], nib.load("c.nii.gz")
    np.testing.assert_array_equal(np.atleast_3d(found.dataobj), expected.dataobj)
    for form, code in ((found.get_sform(coded=True), 4), (found.get_qform(coded=True), 1)):
        np.testing.assert_allclose(form[0], expected.affine, atol=1e-4)
        assert form[1] == code
    assert found.header.get_xyzt_units()[0] == "mm"


def test_labels_and_probabilities_get_fresh_headers(cli, tmp_path):
    source = nib.Nifti1Image(VALUES.T / 7, AFFINE, dtype="int16")
    source.header["cal_max"] = 900
    nib.save(source, "a.nii.gz")
    image = volseg.open("a.nii.gz")
    assert image.dtype == image.values.dtype == np.float32
    np.testing.assert_allclose(image, nib.load("a.nii.gz").get_fdata().T, rtol=1e-5)
    cli("segment", "a.nii.gz", "-o", "b.nii.gz", "--classes", 3, "--probabilities")
    labels, chances = nib.load("b.nii.gz"), nib.load("b_probability.nii.gz")
    assert (labels.get_data_dtype(), chances.get_data_dtype()) == (np.uint8, np.float32)
    assert labels.header.get_intent()[0] == "label"
    assert (labels.dataobj.slope, labels.header["cal_max"]) == (1, 0)
    np.testing.assert_array_equal(labels.dataobj, volseg.segment(image, classes=3).label.T)
    np.testing.assert_array_equal(chances.get_fdata().argmax(3) + 1, labels.dataobj)
    np.testing.assert_allclose(chances.affine, AFFINE, atol=1e-5)
    assert volseg.open("b_probability.nii.gz").dims == tuple("czyx")


def test_a_big_endian_file_gives_the_same_labels(tmp_path):
    header = nib.Nifti1Header(endianness=">")
    nib.save(nib.Nifti1Image(VALUES.T, AFFINE, header, dtype=">u2"), tmp_path / "a.nii")
    labels = volseg.segment(tmp_path / "a.nii", classes=3).label
    np.testing.assert_array_equal(
        labels, volseg.segment(VALUES, classes=3, spacing=(2.5, 1.1, 0.7)).label
    )


def test_a_fourth_axis_is_time_unless_it_is_spare_or_renamed(cli, tmp_path):
    assert volseg.open(save(tmp_path / "one.nii", VALUES[None])).dims == tuple("zyx")
    two = save(tmp_path / "two.nii", np.stack([VALUES, VALUES // 2]))
    assert volseg.open(two).dims == tuple("tzyx")
    assert "axes of two.nii are xyzt" in cli("info", "two.nii").out
    renamed = volseg.open(two, axes="xyzc")
    assert renamed.dims == tuple("czyx")
    np.testing.assert_array_equal(renamed[1], VALUES // 2)


def test_a_time_series_keeps_its_interval(cli):
    image = nib.Nifti1Image(np.stack([VALUES, VALUES]).T, AFFINE)
    image.header.set_xyzt_units("mm", "msec")
    image.header["pixdim"][4] = 720
    nib.save(image, "a.nii")
    cli("convert", "a.nii", "-o", "b.tif")
    cli("convert", "b.tif", "-o", "c.nii")
    header = nib.load("c.nii").header
    assert (header.get_zooms()[3], header.get_xyzt_units()) == (720, ("mm", "msec"))


def test_colour_voxels_are_channels(tmp_path):
    colours = np.random.default_rng(0).integers(0, 255, (4, 5, 6, 3), np.uint8)
    packed = colours.view([(name, "u1") for name in "RGB"])[..., 0]
    np.testing.assert_array_equal(
        volseg.open(save(tmp_path / "a.nii", packed)), np.moveaxis(colours, 3, 0)
    )


def test_doubtful_orientations_are_warned_of(tmp_path):
    image = nib.Nifti1Image(VALUES.T, AFFINE)
    image.set_qform(np.diag([0.7, 1.1, 2.5, 1]), 2, update_affine=False)
    nib.save(image, tmp_path / "a.nii")
    with pytest.warns(InputWarning, match="disagree"):
        volseg.save(volseg.open(tmp_path / "a.nii"), tmp_path / "b.nii")
    np.testing.assert_allclose(nib.load(tmp_path / "b.nii").affine, AFFINE, atol=1e-5)
    np.testing.assert_allclose(nib.load(tmp_path / "b.nii").get_qform(), image.get_qform())
    nib.save(nib.Nifti1Image(VALUES.T, None), tmp_path / "c.nii")
    with pytest.warns(InputWarning, match="no orientation"):
        volseg.save(volseg.open(tmp_path / "c.nii"), tmp_path / "d.nii")
    header = nib.load(tmp_path / "d.nii").header
    assert header["sform_code"] == header["qform_code"] == 0


def test_a_spacing_in_another_unit_moves_nothing(cli, tmp_path):
    save(tmp_path / "a.nii")
    cli("convert", "a.nii", "-o", "b.nii", "--spacing", "2500,1100,700um")
    assert nib.load("b.nii").header.get_xyzt_units()[0] == "micron"
    np.testing.assert_allclose(nib.load("b.nii").affine[:3] / 1000, AFFINE[:3], atol=1e-4)


def test_a_long_axis_switches_to_nifti_2(tmp_path):
    values = np.arange(80_000).reshape(2, 40_000) % 3 == 0
    volseg.save(values, tmp_path / "a.nii")
    image = nib.load(tmp_path / "a.nii")
    assert isinstance(image, nib.Nifti2Image)
    np.testing.assert_array_equal(image.dataobj, values.T)


def test_a_wrong_checksum_is_noticed(refused, tmp_path):
    data = bytearray(gzip.compress(save(tmp_path / "a.nii").read_bytes(), 0))
    data[-100] ^= 1
    (tmp_path / "b.nii.gz").write_bytes(data)
    assert "b.nii.gz" in refused("segment", "b.nii.gz", "-o", "out.nii", "--classes", 3)


def test_half_of_a_pair_names_the_missing_half(refused, tmp_path):
    for kept, lost in (("a.hdr", "a.img"), ("b.img", "b.hdr")):
        save(tmp_path / kept, kind=nib.Nifti1Pair)
        (tmp_path / lost).unlink()
        message = refused("info", kept)
        assert lost in message
        assert "damaged" not in message


def test_complex_values_are_refused_with_a_remedy(refused, tmp_path):
    save(tmp_path / "a.nii", VALUES.astype(np.complex64))
    assert "magnitude" in refused("info", "a.nii")


@pytest.mark.parametrize("dtype", ["bool", "float16", "int64"])
def test_dtypes_that_nibabel_rejects_are_written(tmp_path, dtype):
    values = (VALUES % 3).astype(dtype)
    volseg.save(values, tmp_path / "a.nii")
    np.testing.assert_array_equal(nib.load(tmp_path / "a.nii").dataobj, values.T)


def test_colours_are_never_scaled(tmp_path):
    colours = np.full((4, 5, 6), 100, [(band, "u1") for band in "RGB"])
    nib.save(nib.Nifti1Image(colours, np.eye(4)), path := tmp_path / "a.nii")
    with path.open("r+b") as file:
        file.seek(nib.nifti1.header_dtype.fields["scl_slope"][1])
        file.write(np.float32([3, 1]).tobytes())
    assert (volseg.open(path) == 100).all()
