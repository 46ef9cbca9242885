"""Every application takes its mask by one road."""

from collections import Counter

import numpy as np
import pytest
import tifffile
from support import labels_at, noisy, write_zarr
from test_brain import scan, write

import volseg
from volseg.io import inputs, masks


@pytest.fixture
def steps(monkeypatch):
    """How often a file called mask has been opened, placed and interpreted."""
    counts = Counter()

    def count(module, name):
        function = getattr(module, name)

        def counted(mask, *arguments, **keywords):
            counts[name] += getattr(mask, "name", mask).startswith("mask.")
            return function(mask, *arguments, **keywords)

        monkeypatch.setattr(module, name, counted)

    count(inputs, "open_uncropped")
    count(masks, "placement_on")
    count(masks, "inside_rule")
    return counts


@pytest.mark.parametrize(
    "command",
    [
        "segment scan.nii -o out.zarr --classes 3 --report report.html",
        "fit scan.nii -o model.json --classes 3 --report report.html",
        "brain scan.nii -o out",
        "denoise scan.nii -o out.zarr",
        "decide scan.nii -o out.zarr --kind log --filter gaussian:1",
    ],
)
def test_a_command_opens_and_places_its_mask_once(cli, tmp_path, steps, command):
    write(tmp_path / "scan.nii", scan())
    write(tmp_path / "mask.nii", (scan() > 0).astype(np.float32))
    cli(*command.split(), "--mask", "mask.nii")
    assert list(steps.values()) == [1, 1, 1]


def test_fitting_and_then_saving_opens_and_places_it_once(cli, steps):
    tifffile.imwrite("mask.tif", np.tri(30, 41, dtype=np.float32))
    volseg.save(volseg.segment(noisy(), classes=3, mask="mask.tif"), "out.zarr")
    assert list(steps.values()) == [1, 1, 1]
    assert (labels_at("out.zarr").any(0) == np.tri(30, 41)).all()


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_decide_finds_a_cylinder_whichever_class_the_air_has(cli, tmp_path, order):
    random = np.random.default_rng(0)
    radius = np.hypot(*np.indices((8, 80, 80))[1:] - 41.0)
    solid = (radius < 30) & (random.random(radius.shape) > 0.05)
    share = np.clip(0.1 + 0.8 * solid + random.normal(0, 0.05, solid.shape), 0, 1)
    layers = np.array([1 - share, share], np.float32)[order]
    write_zarr(tmp_path / "layers.zarr", layers, dimension_names=list("czyx"))
    cli("decide", "layers.zarr", "-o", "out.zarr", "--mask", "cylinder")
    labels = labels_at("out.zarr")
    assert labels[radius < 27].all() and not labels[radius > 30].any()
    np.testing.assert_array_equal(volseg.decide("layers.zarr", mask="cylinder").label, labels)


def test_a_later_mask_does_not_change_what_an_earlier_filter_saw():
    model = volseg.Model.given([0, 1], noise=0.5)
    image = np.random.default_rng(0).normal(0.5, 0.7, (30, 41))
    first, second = np.tri(30, 41, 9), np.indices(image.shape)[1] % 3
    layers = volseg.smooth(volseg.log_likelihood(image, model, mask=first), "gaussian:2")
    expected = volseg.decide(layers).label.values * (second > 0)
    np.testing.assert_array_equal(volseg.decide(layers, mask=second, block=8).label, expected)
