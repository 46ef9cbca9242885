"""Results that volseg 0.1.0 wrote open whole, and later runs can use and replace them."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import volseg

HERE = Path(__file__).parent
WRITTEN = runpy.run_path(str(HERE / "write_results.py"))
LABELS, AFFINE = WRITTEN["LABELS"], WRITTEN["AFFINE"]
RESULTS = {  # each result's labels and probabilities
    "labels.zarr": ("labels.zarr", "labels.zarr/probability"),
    "labels_0.4.zarr": ("labels_0.4.zarr", None),
    "labels.tif": ("labels.tif", "labels_probability.tif"),
    "labels.nii.gz": ("labels.nii.gz", "labels_probability.nii.gz"),
    "folder": ("folder/label.nii.gz", "folder/probability.nii.gz"),
}


@pytest.fixture(autouse=True)
def _copies(cli, tmp_path):
    shutil.copytree(HERE / "results", tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_opens_with_its_values_geometry_and_record(cli, name):
    labels, probability = RESULTS[name]
    np.testing.assert_array_equal(volseg.open(labels), LABELS)
    if probability:
        fractions = volseg.open(probability).sel(c=[1, 2, 3])
        np.testing.assert_allclose(fractions, [k == LABELS for k in (1, 2, 3)], atol=0.01)
    for path in name, labels:
        facts = json.loads(cli("info", path, "--json").out)
        assert facts["complete"] and facts["classes"] == [1, 2, 3]
        assert facts["counts"] == [[96, 96, 96]]
        assert facts["spacing"] == {"z": 2, "y": 0.5, "x": 0.25} and facts["unit"] == "millimeter"
        np.testing.assert_allclose(facts["affine"], AFFINE, atol=1e-6)


def test_a_pyramid_s_level_opens():
    np.testing.assert_array_equal(volseg.open("labels_0.4.zarr", level=1), LABELS[..., ::2])


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_serves_as_a_model(cli, name):
    volseg.save(100.0 * LABELS + np.random.default_rng(1).normal(0, 5, LABELS.shape), "scan.zarr")
    cli("segment", "scan.zarr", "-o", "new.zarr", "--model", name)
    np.testing.assert_array_equal(volseg.open("new.zarr"), LABELS)


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_is_replaced_whole_and_only_when_asked(name):
    labels, probability = RESULTS[name]
    new = volseg.decide(np.where(LABELS > 1, 0.9, 0.1), axes="zyx")
    suffix = ".nii.gz" if name == "folder" else None
    with pytest.raises(volseg.InputError, match="overwrite=True"):
        volseg.save(new, name, suffix=suffix)
    volseg.save(new, name, suffix=suffix, overwrite=True)
    np.testing.assert_array_equal(volseg.open(labels), 1 + (LABELS > 1))
    assert not Path(probability or f"{name}/s1").exists()
