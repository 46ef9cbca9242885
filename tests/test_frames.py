"""Dimensions such as well or position hold separate images, and bare shapes are not guessed at."""

import numpy as np
import pytest
import xarray as xr
from support import noisy

import volseg

OUTPUTS = ["label", "probability"]
VOLUMES = np.array([noisy((5, 20, 24), seed=seed) for seed in range(6)])


@pytest.fixture(scope="module")
def model():
    return volseg.fit(noisy(), 3)


def one_by_one(images, model, **options):
    results = [volseg.segment(image, model, outputs=OUTPUTS, **options) for image in images]
    return np.array([result.probability for result in results])


@pytest.mark.parametrize(
    "dims",
    [("well", "y", "x"), ("embryo", "Y", "X"), ("fov", "lat", "lon"), ("P", "Z", "Y", "X")],
    ids=str,
)
def test_each_image_along_a_dimension_is_segmented_alone(model, dims):
    values = VOLUMES[:3] if len(dims) == 4 else VOLUMES[:3, 0]
    image = xr.DataArray(values, {dims[0]: ["A1", "B7", "C2"]}, dims)
    result = volseg.segment(image, model, outputs=OUTPUTS, spacing=1)
    assert result.label.dims == dims and result[dims[0]].values.tolist() == ["A1", "B7", "C2"]
    np.testing.assert_array_equal(result.probability, one_by_one(values, model))


@pytest.mark.parametrize("dims", [None, ("k", "j", "i"), ("slices", "y", "x")], ids=str)
def test_other_names_still_make_a_volume(model, dims):
    found = volseg.segment(xr.DataArray(VOLUMES[0], dims=dims), model).label
    np.testing.assert_array_equal(found, volseg.segment(VOLUMES[0], model).label)


@pytest.mark.parametrize("dims", [("wavelength", "y", "x"), ("y", "x", "S")], ids=str)
def test_other_names_for_channels_are_merged(dims):
    image = xr.DataArray(VOLUMES[:2, 0], dims=(*set(dims) - {"y", "x"}, "y", "x"))
    assert volseg.fit(image.transpose(*dims), 2).channels == 2


@pytest.fixture
def plate():
    coordinates = {"P": [3, 5, 40], "z": 2.0 * np.arange(5)}
    return xr.DataArray(VOLUMES.reshape(2, 3, 5, 20, 24), coordinates, ("T", "P", "z", "y", "x"))


@pytest.mark.parametrize("order", ["TPzyx", "zPyxT"])
@pytest.mark.parametrize("lazy", [False, True])
def test_several_such_dimensions_come_back_as_they_were(model, plate, order, lazy):
    image = plate.transpose(*order)
    result = volseg.segment(image.chunk(P=2) if lazy else image, model, outputs=OUTPUTS)
    assert result.label.dims == image.dims and result.P.values.tolist() == [3, 5, 40]
    found = result.probability.transpose("T", "P", "c", ...).transpose(..., *"zyx").values
    expected = one_by_one(VOLUMES, model, spacing=(2, 1, 1))
    np.testing.assert_array_equal(found.reshape(expected.shape), expected)


def test_such_a_result_passes_through_layers_and_is_saved_as_a_series(model, plate, tmp_path):
    layers = volseg.smooth(volseg.log_likelihood(plate, model), "box:1")
    labels = volseg.decide(layers).label
    assert layers.dims == tuple("TPczyx") and labels.dims == plate.dims
    np.testing.assert_array_equal(labels, layers.argmax("c") + 1)
    np.testing.assert_array_equal(labels, volseg.decide(layers.compute()).label)
    volseg.save(labels, tmp_path / "a.zarr")
    np.testing.assert_array_equal(
        volseg.open(tmp_path / "a.zarr"), labels.values.reshape(6, 5, 20, 24)
    )


def test_a_mask_follows_those_dimensions_by_name(model, plate):
    mask = plate > 6000
    for given, inside in [
        (mask.values, mask),
        (mask.transpose("P", "T", ...), mask),
        (mask.isel(T=0), mask.isel(T=0).broadcast_like(mask)),
        (mask.values[0, 0], mask.isel(T=0, P=0, drop=True).broadcast_like(mask)),
    ]:
        np.testing.assert_array_equal(volseg.segment(plate, model, mask=given).label > 0, inside)
    with pytest.raises(volseg.InputError, match="different dimensions"):
        volseg.fit([plate, plate.transpose("P", "T", ...)], 3)


def test_a_store_s_wells_are_separate_too(cli, refused, model, plate, tmp_path):
    (tmp_path / "model.json").write_text(model.to_json())
    wells = xr.DataArray(VOLUMES[:3, 0], dims=("well", "y", "x"), name="image")
    wells.to_zarr("wells.zarr", consolidated=False)
    plate.rename("image").to_zarr("plate.zarr", consolidated=False)
    cli("segment", "wells.zarr", "-o", "out.zarr", "--model", "model.json")
    expected = one_by_one(wells.values, model).argmax(1) + 1
    np.testing.assert_array_equal(volseg.open("out.zarr"), expected)
    assert "separate images" in refused("segment", "plate.zarr", "-o", "b.zarr", "--classes", 3)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((8, 3, 20, 24), "tcyx"),
        ((2, 1, 20, 24), "tcyx"),
        ((2, 40, 40, 3), "tyxc"),
        ((40, 40, 3), "yxc"),
    ],
)
def test_a_bare_array_that_could_be_read_two_ways_is_refused(shape, axes):
    image = np.random.default_rng(0).random(shape)
    with pytest.raises(volseg.InputError, match=f"axes='{axes}'"):
        volseg.segment(image, classes=2)
    assert volseg.segment(image, classes=2, axes=axes).label.dims == tuple(axes.replace("c", ""))
