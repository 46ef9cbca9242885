import json
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image
from support import labels_at, noisy, write_zarr

import volseg


@pytest.fixture
def scan(tmp_path):
    return write_zarr(tmp_path / "scan.zarr", noisy())


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (np.full((5, 6, 7), 3), "constant"),
        (np.arange(210).reshape(5, 6, 7) % 2, "only 2 distinct"),
        (np.full((5, 6, 7), np.nan), "no finite voxel"),
        (np.arange(50), "two or three"),
        (np.ones((5, 6, 7), complex), "not real"),
    ],
)
@pytest.mark.parametrize("output", ["new/folder/out.zarr", "out.nii.gz"])
def test_an_unusable_image_is_refused_by_name(refused, tmp_path, values, cause, output):
    write_zarr(tmp_path / "scan.zarr", values)
    message = refused("segment", "scan.zarr", "-o", output, "--classes", 3)
    assert cause in message and "scan.zarr" in message


def test_an_empty_mask_is_refused_with_or_without_a_model(cli, refused, scan, tmp_path):
    write_zarr(tmp_path / "mask.zarr", np.zeros(noisy().shape, np.uint8))
    cli("fit", scan, "-o", "model.json", "--classes", 3)
    for choice in (("--classes", 3), ("--model", "model.json")):
        message = refused("segment", scan, "-o", "out.zarr", "--mask", "mask.zarr", *choice)
        assert "mask.zarr is empty" in message


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.zarr -o out.zarr --classes 3", "missing.zarr does not exist"),
        ("scan.zarr -o out.zarr", "--classes"),
        ("scan.zarr -o out.zarr --classes 1", "from 2 to 255"),
        ("scan.zarr -o out.zarr --classes three", "--classes"),
        ("scan.zarr -o out.jpg --classes 3", "suffix"),
        ("scan.zarr -o out.png --classes 3", "2-D"),
        ("scan.zarr -o out.zarr --model missing.json", "missing.json does not exist"),
        ("scan.zarr -o out.zarr --classes 3 --workers 0", "at least 1"),
        ("scan.zarr -o out.zarr --classes 3 --block 0", "at least 1"),
        ("scan.zarr -o out.zarr --classes 3 --memory lots", "2GB"),
        ("scan.zarr -o out.zarr --classes 3 --save-model scan.zarr/zarr.json", "input"),
    ],
)
def test_a_mistake_on_the_command_line_is_explained(refused, scan, arguments, cause):
    assert cause in refused("segment", *arguments.split())


def test_a_saved_model_or_a_result_gives_the_same_labels_again(cli, scan):
    cli("segment", scan, "-o", "a.zarr", "--classes", 3, "--save-model", "model.json")
    for name, model in (("b.zarr", "model.json"), ("c.zarr", "a.zarr")):
        cli("segment", scan, "-o", name, "--model", model)
        np.testing.assert_array_equal(labels_at(name), labels_at("a.zarr"))
    np.testing.assert_array_equal(labels_at("a.zarr"), volseg.segment(noisy(), classes=3).label)


def test_the_closing_table_gives_physical_volumes(cli, scan):
    out = cli("segment", scan, "-o", "a.zarr", "--classes", 3, "--spacing", "2,0.5,0.5um").out
    assert "µm³" in out
    counts = np.bincount(labels_at("a.zarr").ravel())[1:]
    for row, count in zip(out.splitlines()[-3:], counts, strict=True):
        assert float(row.split()[-1].replace(",", "")) == count / 2
    assert cli("segment", scan, "-o", "b.zarr", "--classes", 3, "--quiet").out == ""


def test_several_images_are_channels(cli, tmp_path):
    pair = np.stack(
        [noisy(), noisy() // 2 + np.random.default_rng(0).integers(99, size=(12, 30, 41))]
    )
    for index, values in enumerate(pair):
        tifffile.imwrite(tmp_path / f"{index}.tif", values)
    cli("segment", "0.tif", "1.tif", "-o", "out.tif", "--classes", 3)
    np.testing.assert_array_equal(tifffile.imread("out.tif"), volseg.segment(pair, classes=3).label)


def test_the_demo_beats_a_threshold_and_draws_it(cli, tmp_path):
    out = cli("demo").out
    assert float(out.partition("error is ")[2].partition("%")[0]) < 5
    assert Image.open(tmp_path / "volseg-demo" / "demo.png").width > 1000
    facts = json.loads(cli("info", "volseg-demo/labels.zarr", "--json").out)
    assert facts["complete"] and facts["dims"] == ["z", "y", "x"] and facts["unit"] == "micrometer"


def test_help_imports_no_heavy_library():
    code = "import sys, volseg.cli as c; c.run(['segment', '--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "--classes" in loaded and not {"numpy", "numba", "dask", "zarr"} & set(loaded)
