import csv

import nibabel
import numpy as np
import pytest
from scipy import ndimage

import volseg

SHAPE, AFFINE = (60, 72, 60), np.diag([2.5, 2.5, 2.5, 1])
T1, T2 = np.array([0, 30, 80, 115.0]), np.array([0, 200, 100, 70.0])


def head():
    """Tissue labels of a folded ball with ventricles, and each voxel's distance from its middle."""
    radius = np.sqrt(sum(part**2 for part in np.ogrid[[slice(-1, 1, n * 1j) for n in SHAPE]]))
    folds = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(SHAPE), 2)
    depth = radius + 0.09 * folds / folds.std()
    labels = np.where(depth < 0.58, 3, np.where(depth < 0.8, 2, 1))
    return np.where(radius < 0.16, 1, labels) * (radius < 0.8), radius


TRUTH, RADIUS = head()
GAIN = np.exp(np.linspace(-0.2, 0.2, SHAPE[0]))[:, None, None]


def scan(levels=T1, gain=GAIN):
    clean = ndimage.gaussian_filter(levels[np.where(TRUTH > 0, TRUTH, 1)], 0.5) * gain
    return (abs(clean + np.random.default_rng(1).normal(0, 5, SHAPE)) * (TRUTH > 0)).astype("f4")


def write(path, values):
    image = nibabel.Nifti1Image(values, AFFINE)
    image.header.set_xyzt_units("mm")
    nibabel.save(image, path)


def read(path):
    return np.asarray(nibabel.load(path).dataobj)


def test_the_command_writes_every_map_and_the_volumes(cli, tmp_path):
    write(tmp_path / "t1.nii.gz", scan())
    assert "white matter" in cli("brain", "t1.nii.gz", "-o", "out").out
    out, inside = tmp_path / "out", TRUTH > 0
    assert np.mean(read(out / "label.nii.gz") != TRUTH, where=inside) < 0.05
    assert np.array_equal(nibabel.load(out / "bias.nii.gz").affine, AFFINE)
    field = read(out / "bias.nii.gz")
    np.testing.assert_allclose(read(out / "corrected.nii.gz") * field, scan(), rtol=1e-5)
    assert np.std((field / GAIN)[inside]) < 0.03
    maps = {
        kind: np.array([read(out / f"{kind}_{name}.nii.gz") for name in ("csf", "grey", "white")])
        for kind in ("probability", "fraction")
    }
    for layers in maps.values():
        np.testing.assert_allclose(layers.sum(0), inside, atol=1e-5)
    mixed = ndimage.gaussian_filter((TRUTH == 3) * 1.0, 0.5)
    assert (
        abs(maps["fraction"][2] - mixed).mean() < 0.8 * abs(maps["probability"][2] - mixed).mean()
    )
    rows = list(csv.DictReader((out / "volumes.csv").read_text().splitlines()))
    for column in ("volume", "partial_volume"):
        found = [float(row[column]) for row in rows]
        assert found == pytest.approx(np.bincount(TRUTH.ravel())[1:] * 2.5**3, rel=0.1)
    assert rows[0]["unit"] == "mm^3"
    assert "grey matter" in (out / "report.html").read_text()


def test_blocks_are_invisible():
    whole, blocks = (volseg.brain(scan(), block=edge).compute() for edge in (100, 27))
    assert whole.identical(blocks)


def test_tissues_are_named_from_the_contrast():
    for image, contrast in (scan(T2), "t2"), ([scan(), scan(T2)], None):
        labels = volseg.brain(image, contrast=contrast).label.values
        assert np.mean(labels != TRUTH, where=TRUTH > 0) < 0.06
    with pytest.raises(volseg.InputError, match="contrast='t2'"):
        volseg.brain(scan(T2))


def test_priors_name_the_tissues_in_any_contrast():
    priors = [ndimage.gaussian_filter((label == TRUTH) * 1.0, 2) for label in (1, 2, 3)]
    labels = volseg.brain(scan(T2), priors=priors).label.values
    assert np.mean(labels != TRUTH, where=TRUTH > 0) < 0.06


@pytest.mark.parametrize("air", [0, 3])
def test_a_skull_is_refused_unless_masked(cli, refused, tmp_path, air):
    outside = np.select([RADIUS < 0.88, RADIUS < 0.97], [10, 130], air) * (TRUTH == 0)
    write(tmp_path / "head.nii", scan() + outside.astype("f4"))
    assert "skull" in refused("brain", "head.nii", "-o", "out")
    write(tmp_path / "mask.nii", (TRUTH > 0).astype(np.uint8))
    cli("brain", "head.nii", "-o", "out", "--mask", "mask.nii")
    assert np.mean(read(tmp_path / "out" / "label.nii.gz") != TRUTH) < 0.02


def test_a_cohort_goes_on_past_a_failure(cli, tmp_path):
    write(tmp_path / "sub-01_T1w.nii.gz", np.zeros(SHAPE, "f4"))
    write(tmp_path / "sub-02_T1w.nii.gz", scan())
    cli("brain", "sub-*_T1w.nii.gz", "-o", "out", "--each", status=2)
    rows = list(csv.DictReader((tmp_path / "out" / "volumes.csv").read_text().splitlines()))
    assert [row["status"][:4] for row in rows] == ["fail", "done", "done", "done"]
    assert (tmp_path / "out" / "sub-02_T1w" / "label.nii.gz").exists()


def test_white_matter_in_a_real_scan(data):
    folder = data / "brain" / "ibsr" / "IBSR_16"
    found = volseg.brain(folder / "t1.nii.gz").label.values == 3
    truth = volseg.open(folder / "truth.nii.gz").values == 3
    assert 2 * (found & truth).sum() / (found.sum() + truth.sum()) > 0.86


@pytest.mark.parametrize("map_overlap", [False, True])
def test_some_of_the_maps_can_be_saved_alone(tmp_path, map_overlap):
    write(tmp_path / "t1.nii", scan())
    result = volseg.brain(tmp_path / "t1.nii")
    some = result[["label", "fraction_grey"]]
    volseg.save(some, tmp_path / "some.nii", map_overlap=map_overlap)
    assert len(list(tmp_path.iterdir())) == 3
    for name, variable in (
        ("some.nii", some.label),
        ("some_fraction_grey.nii", some.fraction_grey),
    ):
        np.testing.assert_array_equal(volseg.open(tmp_path / name), variable)
