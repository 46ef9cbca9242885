"""The default fit on public scans."""

import numpy as np
import pytest
import tifffile
from scenes import dice, labels_of, wrong

import volseg


def scan(data, name, part="image"):
    return tifffile.imread(data / "tomography" / name / f"{part}.tif")


def test_bright_grains_are_never_pore(data):
    image = scan(data, "sand")
    model = volseg.fit(image, 3)
    labels = labels_of(image, model)
    assert model.means.max() <= 254 and np.mean(labels[image > 230] == 3) > 0.9
    assert not (labels[image > 170] == 1).any()


def test_fibres_show(data):
    assert 0.25 < np.mean(labels_of(scan(data, "fibres"), classes=2) == 1) < 0.4


def test_a_weave(data):
    assert wrong(labels_of(scan(data, "weave"), classes=2), scan(data, "weave", "truth")) <= 0.045


@pytest.mark.parametrize("name", ["cortical", "fiberform"])
def test_partial_volumes_and_fringes_are_no_phase(data, name):
    assert volseg.fit(scan(data, name), "auto").classes == 2


def test_a_field_does_no_harm(data):
    image, truth = scan(data, "jellyroll"), scan(data, "jellyroll", "truth")
    assert wrong(labels_of(image, classes=2, mask=truth, bias=True), truth, truth > 0) < 0.006


def test_fluorescent_nuclei(data):
    scores = []
    for path in sorted((data / "microscopy/dsb_fluo/images").iterdir())[::4]:
        truth = tifffile.imread(path.parents[1] / "truth" / path.name) > 0
        scores.append(dice(labels_of(path, classes=2) == 2, truth))
    assert np.median(scores) > 0.9 and min(scores) > 0.6


def test_bright_field_cells_are_doubtful(data):
    with pytest.warns(volseg.InputWarning, match="doubtful"):
        volseg.fit(min((data / "microscopy/dsb_brightfield/images").iterdir()), 2)


def test_noisy_nuclei_on_thick_slices(data):
    scores = []
    for path in (data / "microscopy/ovule_nuclei/images").iterdir():
        truth = tifffile.imread(path.parents[1] / "truth" / path.name) > 0
        scores.append(dice(labels_of(path, classes=2) == 2, truth))
    assert np.mean(scores) > 0.733  # Otsu's threshold


def test_anatomy_is_not_taken_for_shading(data):
    path = data / "brain/scans/eve/t1.nii.gz"
    assert volseg.fit(path, 3, mask=path).field is None


def test_the_zeros_round_a_core_are_padding_though_its_air_is_nearly_as_dark(data):
    assert volseg.fit(data / "volumes/sandstone/image.tif", 3).padding == (0,)
