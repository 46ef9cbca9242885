import numpy as np
import pytest
import tifffile
from scipy import ndimage
from support import noisy

import volseg
from volseg.apps.demo.phantom import rock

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
    monkeypatch.setattr("volseg.apps.segment.cylinder.PLANE_BYTES", 1000)
    distance = distances((0.05, 0.02), (4, 1, 1))
    assert_fits(scan(distance, 0.3), distance, spacing=(4, 1, 1))


@pytest.mark.parametrize("padding", [0, np.nan])
def test_the_padded_corners_of_a_reconstruction_are_not_the_air(padding):
    distance = distances((0, 0.1))
    image = np.where(distances((0, 0), centre=(65, 70)) < 65, scan(distance, 0.3), padding)
    assert_fits(image, distance)


def test_a_core_that_leaves_the_frame():
    distance = distances((0, 0), centre=(35, 73))
    assert_fits(scan(distance, 0.3), distance)


@pytest.mark.parametrize(("first", "last"), [(8, 29), (1, 25), (6, 17)])
def test_the_mask_stops_at_the_core_s_ends(first, last):
    distance = distances((0, 0))
    distance[:first] = distance[last + 1 :] = 1000
    inside = volseg.segment(scan(distance, 0.3), classes=3, mask="cylinder").label.values > 0
    planes = np.flatnonzero(inside.any((1, 2)))
    assert first <= planes[0] <= first + 1 and last - 1 <= planes[-1] <= last
    assert distance[inside].max() < RADIUS + 0.5


@pytest.mark.parametrize(("inner", "outer"), [(55, 59), (58, 200)])
def test_a_bright_sleeve_or_rim_is_no_part_of_the_core(inner, outer):
    distance = distances((0, 0), centre=(65, 70))
    rim = (distance > inner) & (distance < outer)
    assert_fits(scan(distance, 0.3) + np.float32(1.5) * rim, distance)


def test_a_blurred_wall_is_left_out():
    distance = distances((0, 0))
    image = ndimage.gaussian_filter((distance < RADIUS) * 1.0, 1.6)
    image += np.random.default_rng(0).normal(0, 0.02, SHAPE)
    inside = volseg.segment(image, thresholds=0.5, mask="cylinder").label.values > 0
    assert image[inside].min() > 0.8 and distance[~inside].min() > RADIUS - 5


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
