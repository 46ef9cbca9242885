"""Layers keep their classes' names and numbers, and their class axis is found or asked for."""

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage, special

import volseg


def logits(shape, seed=0):
    """Smooth within each plane, as a network's are, and unrelated between planes."""
    noise = np.random.default_rng(seed).normal(0, 10, shape)
    return ndimage.gaussian_filter(noise, 2, axes=(-2, -1)).astype(np.float32)


CHANCES = special.softmax(logits((3, 20, 24)), 0)
NAMES = [["gap", "alpha", "β <cell>"], [7, 2, 300], [1, 2, 3]]


def named(names, values=CHANCES, dim="c"):
    return xr.DataArray(values, {dim: names}, (dim, "y", "x"))


@pytest.mark.parametrize("names", NAMES, ids=str)
@pytest.mark.parametrize("name", ["a.zarr", "a.tif", "a.ome.tif", "a.nii.gz"])
def test_names_survive_smoothing_saving_and_opening(tmp_path, names, name):
    layers = volseg.smooth(named(names), "box:1")
    volseg.save(layers, tmp_path / name)
    opened = volseg.open(tmp_path / name)
    assert layers.c.values.tolist() == opened.c.values.tolist() == names
    np.testing.assert_array_equal(opened.sel(c=names[1]).squeeze(), layers[1])
    assert volseg.smooth(opened, "box:1").c.values.tolist() == names


@pytest.mark.parametrize("ome_version", ["0.4", "0.5"])
def test_names_given_late_are_saved_and_xarray_sees_them(tmp_path, ome_version):
    layers = volseg.smooth(CHANCES, "box:1").assign_coords(c=NAMES[0])
    assert volseg.smooth(layers, "box:1").c.values.tolist() == NAMES[0]
    volseg.save(layers, tmp_path / "a.zarr", ome_version=ome_version, pyramid=True)
    assert volseg.open(tmp_path / "a.zarr", level=1).c.values.tolist() == NAMES[0]
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "a.zarr").image.sel(c="alpha"), layers[1])


def test_a_spacing_given_late_is_used():
    layers = volseg.smooth(CHANCES, "box:0")
    spaced = layers.assign_coords({d: (d, 2.0 * layers[d].values, {"units": "mm"}) for d in "yx"})
    expected = volseg.smooth(layers, "gaussian:1")
    np.testing.assert_allclose(volseg.smooth(spaced, "gaussian:2mm"), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("names", "labels"), list(zip(NAMES, [[1, 2, 3], *NAMES[1:]], strict=True))
)
@pytest.mark.parametrize("name", ["a.zarr", "a.nii.gz", "a.tif"])
def test_a_decision_keeps_numbers_as_labels_and_names_its_probabilities(
    tmp_path, names, labels, name
):
    result = volseg.decide(named(names), outputs=["label", "probability"])
    volseg.save(result, tmp_path / name)
    found = volseg.open(tmp_path / name).squeeze()
    np.testing.assert_array_equal(found, np.array(labels)[CHANCES.argmax(0)])
    beside = "a.zarr/probability" if name == "a.zarr" else name.replace("a.", "a_probability.")
    assert volseg.open(tmp_path / beside).c.values.tolist() == names


@pytest.mark.parametrize("names", [*NAMES, [0, 1, 2]], ids=str)
def test_fusion_matches_classes_by_name(names):
    other = named(names, special.softmax(logits(CHANCES.shape, 1), 0))
    expected = volseg.fuse([CHANCES, other.values], [0.4, 0.6])
    fused = volseg.fuse([named(names), other[[1, 2, 0]]], [0.4, 0.6])
    assert fused.c.values.tolist() == names
    np.testing.assert_allclose(fused, expected, atol=1e-5)


def test_the_command_fuses_files_by_name(cli):
    volseg.save(named(NAMES[0]), "a.zarr")
    volseg.save(named(NAMES[0])[[2, 0, 1]], "b.nii.gz")
    cli("decide", "a.zarr", "b.nii.gz", "-o", "out.zarr", "--weights", "0.1,0.9")
    np.testing.assert_array_equal(volseg.open("out.zarr"), CHANCES.argmax(0) + 1)


def test_other_names_are_refused_and_names_of_another_kind_go_by_order():
    with pytest.raises(volseg.InputError, match=r"gap, alpha.*a, b, c"):
        volseg.fuse([named(NAMES[0]), named(list("abc"))])
    with pytest.raises(volseg.InputError, match="7, 2, 300"):
        volseg.fuse([named(NAMES[1]), named(NAMES[2])])
    parts = [CHANCES, named(NAMES[0]), named([1, 2, 3]), named([0, 1, 2]), named([1, 2, 3])[::-1]]
    fused = volseg.fuse(parts)
    assert fused.c.values.tolist() == NAMES[0]
    np.testing.assert_allclose(fused, volseg.fuse([CHANCES]), atol=1e-5)


@pytest.mark.parametrize("batch", [1, 2, 3, 9])
@pytest.mark.parametrize("classes", [2, 6])
@pytest.mark.parametrize("form", [special.softmax, special.log_softmax])
def test_a_batch_is_known_by_its_sums(batch, classes, form):
    layers = form(logits((batch, classes, 20, 24)), 1)
    found = volseg.decide(volseg.smooth(layers, "box:1")).label
    alone = [volseg.decide(volseg.smooth(image, "box:1", axes="cyx")).label for image in layers]
    assert found.dims == ("t", "y", "x")
    np.testing.assert_array_equal(found, alone)


@pytest.mark.parametrize(
    ("layers", "axes"),
    [
        *((logits((n, k, 20, 24)), "tcyx") for n, k in [(1, 2), (1, 6), (2, 3), (2, 21), (8, 1)]),
        (
            np.array([CHANCES[:2] / CHANCES[:2].sum(0), 1 - CHANCES[:2] / CHANCES[:2].sum(0)]),
            "tcyx",
        ),
        (np.moveaxis(special.softmax(logits((6, 3, 20, 24)), 1), 1, -1), "tyxc"),
        (special.expit(ndimage.gaussian_filter1d(logits((12, 20, 24)), 2, 0)), "zyx"),
    ],
)
def test_layers_that_could_be_read_two_ways_are_refused(layers, axes):
    with pytest.raises(volseg.InputError, match=f"axes=.*{axes}"):
        volseg.decide(layers)
    assert volseg.decide(layers, axes=axes).label.dims == tuple(axes.replace("c", ""))


@pytest.mark.parametrize("classes", [1, 3])
def test_a_volume_s_logits_are_known_by_their_like_slices(classes):
    layers = ndimage.gaussian_filter1d(logits((classes, 12, 20, 24)), 2, 1)
    expected = volseg.decide(layers, axes="czyx").label
    np.testing.assert_array_equal(volseg.decide(layers).label, expected)


def test_logits_with_the_classes_last():
    batch = np.moveaxis(logits((2, 3, 20, 24)), 1, -1)
    np.testing.assert_array_equal(volseg.decide(batch[:1]).label, batch[:1].argmax(-1) + 1)
    with pytest.raises(volseg.InputError, match="tyxc"):
        volseg.decide(batch)


def test_a_dimension_of_any_name_can_hold_the_classes_but_wells_do_not():
    tissues = named(NAMES[0], dim="tissue").expand_dims(embryo=2)
    smooth = volseg.smooth(tissues, "box:1")
    assert smooth.dims == ("embryo", "c", "y", "x") and smooth.c.values.tolist() == NAMES[0]
    assert volseg.decide(np.log(tissues[0]) + logits((20, 24))).label.dims == ("y", "x")
    foreground = special.expit(logits((3, 20, 24)))
    wells = volseg.decide(named(["A1", "A2", "A3"], foreground, "well"))
    np.testing.assert_array_equal(wells.label, 1 + (foreground > 0.5))
    with pytest.raises(volseg.InputError, match="embryo of the layers"):
        volseg.decide(named([1, 2, 3], foreground, "embryo"))


def test_an_empty_mask_is_refused_by_every_step(refused):
    nothing, model = np.zeros(CHANCES.shape[1:], bool), volseg.Model.given([0, 1], noise=0.3)
    for step in (
        lambda: volseg.log_likelihood(CHANCES[0], model, mask=nothing),
        lambda: volseg.smooth(CHANCES, "box:1", mask=nothing),
        lambda: volseg.decide(CHANCES, mask=nothing),
    ):
        with pytest.raises(volseg.InputError, match="mask is empty"):
            step()
    volseg.save(named([1, 2, 3]), "a.zarr")
    volseg.save(nothing.astype(np.uint8), "mask.tif")
    assert "mask.tif is empty" in refused("decide", "a.zarr", "-o", "b.zarr", "--mask", "mask.tif")
