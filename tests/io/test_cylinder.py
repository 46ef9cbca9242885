import numpy as np
import pytest
import tifffile
from scipy import ndimage
from support import noisy

import volseg
from volseg.phantom import rock

SHAPE = (30, 130, 140)
SOLID = rock(SHAPE, 0)[0] - 1.0  # Pores, 28% of the rock, are as dark as the air.
RADIUS = 48


def distances(slope, spacing=(1, 1, 1), centre=(62, 73)):
    """From each voxel to the core's axis."""
    points = (np.moveaxis(np.indices(SHAPE), 0, 3) - [15, *centre]) * spacing
    axis = np.array([1, *slope]) / np.hypot(1, np.hypot(*slope))
    return np.linalg.norm(np.cross(points, axis), axis=3)


def scan(distance, noise):
    sharp = np.where(distance < RADIUS, SOLID, 0)
    grain = np.random.default_rng(0).normal(0, noise, SHAPE)
    return (5 + ndimage.gaussian_filter(sharp, 0.6) + grain).astype(np.float32)


def assert_fits(image, distance, **options):
    inside = volseg.segment(image, classes=3, mask="cylinder", **options).label.values > 0
    assert distance[inside].max() < RADIUS + 0.5
    assert distance[~inside].min() > RADIUS - 2.5


@pytest.mark.parametrize("noise", [0.05, 0.4, 0.8])
@pytest.mark.parametrize("slope", [(0, 0), (0.1, -0.25)])
def test_a_noisy_porous_tilted_core_is_found(noise, slope):
    assert_fits(scan(distances(slope), noise), distances(slope))


def test_thick_slices_and_slices_too_large_to_hold(monkeypatch):
    monkeypatch.setattr("volseg.io.cylinder.PLANE_BYTES", 1000)
    distance = distances((0.05, 0.02), (4, 1, 1))
    assert_fits(scan(distance, 0.3), distance, spacing=(4, 1, 1))


@pytest.mark.parametrize("padding", [0, np.nan])
def test_the_padded_corners_of_a_reconstruction_are_not_the_air(padding):
    distance = distances((0, 0.1))
    image = np.where(distances((0, 0), centre=(65, 70)) < 65, scan(distance, 0.3), padding)
    assert_fits(image, distance)


def test_a_core_that_leaves_the_frame_or_ends_inside_it():
    distance = distances((0, 0), centre=(35, 73))
    image = scan(distance, 0.3)
    assert_fits(image, distance)
    image[:8] = scan(distance + 1000, 0.3)[:8]
    assert_fits(image, distance)


def test_a_core_whose_outside_was_set_to_zero():
    distance = distances((0, 0))
    two_halves = 5 + (np.arange(SHAPE[2]) > 60) + np.random.default_rng(0).normal(0, 0.1, SHAPE)
    assert_fits(two_halves * (distance < RADIUS), distance)


def test_one_slice_gives_a_disc():
    assert_fits(scan(distances((0, 0)), 0.2)[15], distances((0, 0))[15])


def test_an_image_with_no_core_is_refused(refused):
    block = np.pad(noisy((9, 60, 90)), [(0, 0), (20, 20), (20, 20)])
    for values in (noisy((9, 100, 100)), block, np.zeros((9, 50, 50))):
        tifffile.imwrite("a.tif", values)
        options = ("-o", "b.tif", "--classes", 2, "--mask", "cylinder")
        assert "no bright, round core" in refused("segment", "a.tif", *options)


def test_the_sandstone_core_is_found(data):
    folder = data / "volumes/sandstone"
    result = volseg.segment(folder / "image.tif", classes=2, mask="cylinder", slices=True)
    inside, solid = result.label.values > 0, tifffile.imread(folder / "truth.tif") > 1
    assert inside[solid].mean() > 0.98
    assert inside.mean() < 0.78
