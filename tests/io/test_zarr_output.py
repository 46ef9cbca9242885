"""Other projects' readers open the stores that volseg writes."""

import json

import ngff_zarr
import numpy as np
import pytest
import xarray as xr
import yaozarrs
import zarr
from napari_ome_zarr import napari_get_reader
from ome_zarr.io import parse_url
from ome_zarr.reader import Reader
from support import noisy

import volseg
from volseg.io.output import shards, zarr_output

SPACING, ORIGIN = {"z": 2.0, "y": 1.5, "x": 1.5}, {"z": 10.0, "y": -3.0, "x": 0.5}


@pytest.fixture(params=["0.4", "0.5"])
def saved(request, tmp_path, monkeypatch):
    """A source and its result, each in ragged shards and with three coarser levels."""
    monkeypatch.setattr(shards, "CHUNK_BYTES", 2**12)
    monkeypatch.setattr(zarr_output, "TOP_VOXELS", 400)
    values = noisy((21, 45, 70))
    coordinates = {
        dim: (dim, ORIGIN[dim] + step * np.arange(length), {"units": "um"})
        for (dim, step), length in zip(SPACING.items(), values.shape, strict=True)
    }
    source, output = tmp_path / "scan.ome.zarr", tmp_path / "labels.ome.zarr"
    options = {"pyramid": True, "ome_version": request.param}
    volseg.save(xr.DataArray(values, coordinates, tuple(SPACING)), source, **options)
    mask = np.ones(values.shape, bool)
    mask[:17, :33] = False
    result = volseg.segment(
        source, classes=3, mask=mask, outputs=["label", "probability", "confidence"]
    )
    volseg.save(result, output, **options)
    return source, output, result.compute()


def test_xarray_reads_labels_and_fractions_with_their_coordinates(saved):
    _, output, result = saved
    stored = xr.open_zarr(output)
    assert stored.label.dtype == np.uint8 and (stored.label == 0).any()
    xr.testing.assert_equal(stored.label, result.label)
    for name in ("probability", "confidence"):
        fractions = xr.open_zarr(output, group=name)[name]
        xr.testing.assert_allclose(fractions, result[name], atol=0.51 / 255)


def test_ome_readers_find_every_level(saved):
    source, output, result = saved
    for path in (source, output, output / "probability"):
        yaozarrs.validate_zarr_store(str(path))
    levels = next(iter(Reader(parse_url(output))())).data
    images = ngff_zarr.from_ngff_zarr(str(output)).images
    assert len(levels) == len(images) == 4
    assert images[0].scale == SPACING and images[0].translation == ORIGIN
    for index, (level, image) in enumerate(zip(levels, images, strict=True)):
        nearest = result.label.values[:: 2**index, :: 2**index, :: 2**index]
        np.testing.assert_array_equal(level, nearest)
        np.testing.assert_array_equal(image.data, nearest)


def test_a_coarser_image_holds_means_at_their_centres(saved):
    fine, coarse = (volseg.open(saved[0], level=level) for level in (0, 1))
    means = fine[:20, :44].coarsen(z=2, y=2, x=2).mean()
    xr.testing.assert_allclose(coarse[:10, :22].astype(float), means, atol=0.5, rtol=0)
    np.testing.assert_allclose(coarse.x, means.x)


def test_napari_gets_a_multiscale_labels_layer_that_lines_up(saved):
    source, output, result = saved
    ((_, image, _),) = napari_get_reader(str(source))(str(source))
    ((levels, labels, kind),) = napari_get_reader(str(output))(str(output))
    assert kind == "labels" and len(levels) == 4
    np.testing.assert_array_equal(levels[0], result.label)
    assert list(labels["scale"]) == list(image["scale"]) == list(SPACING.values())
    assert labels["units"] == image["units"]
    # napari-ome-zarr 0.11 passes no translation on, for the image or for the labels.
    for placement in ("affine", "translate"):
        np.testing.assert_equal(labels.get(placement), image.get(placement))


def test_metadata_is_strict_json_and_carries_the_model(saved):
    _, output, result = saved
    files = [
        path for path in output.rglob("*") if path.name == "zarr.json" or path.name[:2] == ".z"
    ]
    for path in files:
        json.loads(path.read_text(), parse_constant=pytest.fail)
    record = zarr.open_group(output, mode="r").attrs["volseg"]
    assert record["complete"] and record["format_version"] == 1
    assert record["model"] == json.loads(result.attrs["model"])


def test_float_probabilities_are_stored_bit_for_bit(tmp_path):
    result = volseg.segment(noisy(), classes=3, outputs="probability")
    volseg.save(result, tmp_path / "out.zarr", precision="float32")
    stored = xr.open_zarr(tmp_path / "out.zarr", group="probability")
    np.testing.assert_array_equal(stored.probability, result.probability)
    assert not (tmp_path / "out.zarr" / "label").exists()
    np.testing.assert_array_equal(volseg.open(tmp_path / "out.zarr"), result.probability)


def test_only_a_large_image_gets_a_pyramid_unasked():
    from volseg.core.grid import Grid

    assert zarr_output.pyramid_factors(Grid("zyx", (1, 512, 512, 512)), None) == []
    thick = Grid("zyx", (1, 100, 8192, 8192), (1, 4, 1, 1))
    assert zarr_output.pyramid_factors(thick, None)[:3] == [
        (1, 1, 2, 2),
        (1, 1, 2, 2),
        (1, 2, 2, 2),
    ]
