import inspect
import json
from typing import Any

import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from support import labels_at, noisy, write_zarr

import volseg
from volseg.apps.demo.phantom import rock


@pytest.fixture(scope="module")
def model():
    return volseg.fit(noisy(), 3)


def test_every_kind_of_array_gives_the_same_labels(model, tmp_path):
    image = noisy()
    expected = volseg.segment(image, model).label.values
    store = write_zarr(tmp_path / "a.zarr", image)
    fixed = image.copy()
    fixed.flags.writeable = False
    for kind in (
        da.from_array(image, 9),
        zarr.open_array(store),
        zarr.array(image),
        xr.DataArray(image, dims=("z", "y", "x")),
        volseg.open(store),
        np.asfortranarray(image),
        image.astype(">u2"),
        image.astype(float),
        fixed,
    ):
        np.testing.assert_array_equal(volseg.segment(kind, model).label, expected)


def test_a_result_keeps_the_caller_s_axis_order_and_coordinates(model):
    image = xr.DataArray(noisy(), {"x": 5 + np.arange(41.0)}, ("z", "y", "x"))
    turned = volseg.segment(image.transpose("x", "z", "y"), model).label
    assert turned.dims == ("x", "z", "y")
    xr.testing.assert_equal(turned.x, image.x)
    np.testing.assert_array_equal(turned.transpose(*image.dims), volseg.segment(image, model).label)


def test_a_changed_result_is_saved_as_changed(model, tmp_path):
    result = volseg.segment(write_zarr(tmp_path / "a.zarr", noisy()), model)
    changes = result.isel(z=slice(2, 7)), result.isel(x=slice(None, None, -1)), 4 - result
    for index, changed in enumerate(changes):
        volseg.save(changed, tmp_path / f"{index}.zarr")
        np.testing.assert_array_equal(labels_at(tmp_path / f"{index}.zarr"), changed.label)
        np.testing.assert_allclose(volseg.open(tmp_path / f"{index}.zarr").z, changed.z)


def test_frames_and_slices_are_segmented_apart_with_one_model(model):
    frames = np.stack([noisy(seed=seed) for seed in (1, 2)])
    series = volseg.segment(frames, model, axes="tzyx").label.values
    for frame, labels in zip(frames, series, strict=True):
        np.testing.assert_array_equal(volseg.segment(frame, model).label, labels)
    stack = volseg.segment(frames[0], model, slices=True).label.values
    np.testing.assert_array_equal(stack[5], volseg.segment(frames[0, 5], model).label)


def test_non_finite_voxels_are_outside_and_spread_to_no_neighbour(model):
    image = noisy().astype(np.float32)
    image[3, 4, 5], image[6, 7, 8], image[9, 9, 9] = np.nan, np.inf, 1e30
    result = volseg.segment(image, model, outputs=["label", "probability", "confidence"]).compute()
    finite = np.isfinite(image)
    np.testing.assert_array_equal(result.label > 0, finite)
    np.testing.assert_allclose(result.probability.sum("c"), finite, atol=1e-5)
    np.testing.assert_array_equal(result.confidence, result.probability.max("c"))
    np.testing.assert_array_equal(result.label, volseg.segment(image, model, mask=finite).label)


@pytest.mark.parametrize(("scale", "shift"), [(1e-7, 0), (1, 3e7), (1e12, -1e15)])
def test_units_do_not_change_the_labels(scale, shift):
    image = noisy().astype(float)
    moved = volseg.segment(image * scale + shift, classes=3).label
    assert (moved != volseg.segment(image, classes=3).label).mean() < 1e-3


def test_padding_outside_the_mask_changes_nothing():
    image, pad = noisy(), ((3, 1), (9, 0), (0, 20))
    padded = volseg.segment(np.pad(image, pad), classes=3, mask=np.pad(image > 0, pad)).label
    np.testing.assert_array_equal(padded, np.pad(volseg.segment(image, classes=3).label, pad))


def test_constant_and_duplicated_channels_still_fit():
    truth, image = rock((20, 40, 40), 0.4)
    for channels in ([image, image], [image, np.zeros_like(image)]):
        assert (volseg.segment(channels, classes=3).label != truth).mean() < 0.06


def test_channels_that_each_miss_a_class_find_it_together():
    truth = rock((20, 40, 40), 0)[0]
    noise = np.random.default_rng(0).normal(0, 0.3, (2, *truth.shape))
    image = np.stack([(truth > 1) + 0.1 * truth, truth > 2]) + noise
    for covariance in ("tied", "free"):
        assert (
            volseg.segment(image, classes=3, covariance=covariance).label != truth
        ).mean() < 0.04


def test_a_model_survives_json_and_refuses_what_is_not_one(model):
    assert volseg.Model.from_json(model.to_json()) == model
    fields = json.loads(model.to_json())
    for text, cause in [
        ("{", "not JSON"),
        ("[]", "not a volseg model"),
        (json.dumps(fields | {"version": 99}), "newer"),
        (json.dumps(fields | {"mixture": fields["mixture"] | {"weights": [1]}}), "damaged"),
    ]:
        with pytest.raises(volseg.InputError, match=cause):
            volseg.Model.from_json(text)
    with pytest.raises(volseg.InputError, match="1 channel"):
        volseg.segment([noisy(), noisy()], model)


@pytest.mark.parametrize("form", [np.asarray, da.from_array])
def test_a_given_model_does_not_excuse_an_empty_mask(model, form):
    with pytest.raises(volseg.InputError, match="mask is empty"):
        volseg.segment(noisy(), model, mask=form(np.zeros(noisy().shape, bool)))


@pytest.mark.filterwarnings("error::volseg.InputWarning")
@pytest.mark.parametrize("function", [volseg.segment, volseg.log_likelihood])
def test_a_model_on_another_scale_does_not_pass_in_silence(model, function):
    with pytest.raises((volseg.InputError, volseg.InputWarning), match="scale"):
        function(noisy() * 0.001, model)


def test_save_spares_the_strokes_that_a_result_was_made_from(tmp_path):
    truth, image = rock((1, 40, 48), 0.3)
    volseg.save(truth[0] * (np.arange(48) % 6 == 0), tmp_path / "strokes.zarr")
    result = volseg.segment(image[0], scribbles=tmp_path / "strokes.zarr")
    with pytest.raises(volseg.InputError, match="holds the input"):
        volseg.save(result, tmp_path / "strokes.zarr", overwrite=True)


@pytest.mark.parametrize("value", [80, -0.5, np.nan])
def test_values_that_are_no_fractions_are_not_wrapped_into_bytes(tmp_path, value):
    confidence = xr.DataArray([[0.5, value]] * 2, dims=("y", "x"), name="confidence")
    with pytest.raises(volseg.InputError, match="precision='float32'"):
        volseg.save(confidence, tmp_path / "a.zarr")
    volseg.save(confidence, tmp_path / "a.zarr", precision="float32")
    np.testing.assert_array_equal(volseg.open(tmp_path / "a.zarr"), confidence)


def test_public_functions_have_named_and_typed_keywords():
    functions = filter(inspect.isfunction, (getattr(volseg, name) for name in volseg.__all__))
    for function in set(functions) - {volseg.plot}:  # which only passes them on to segment
        signature = inspect.signature(function)
        for parameter in signature.parameters.values():
            assert parameter.kind != parameter.VAR_KEYWORD, function
            assert parameter.annotation not in (Any, parameter.empty), (function, parameter)
        assert signature.return_annotation is not Any


def test_a_model_has_a_short_repr():
    assert repr(volseg.Model.given([10, 80.5], 3)) == "<Model: 2 classes at [10. , 80.5]; auto>"
    assert len(repr(volseg.Model.given(np.arange(600).reshape(200, 3), 1))) < 300
