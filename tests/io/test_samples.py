"""Public files from many programs read as their own libraries report them."""

import csv

import numpy as np
import pytest

import volseg
from volseg.core.units import unit_name


@pytest.mark.parametrize("folder", ["nifti", "tiff", "zarr", "png", "jpeg"])
def test_every_sample_reads_as_expected(data, folder):
    with (data / "formats/expected.tsv").open(encoding="utf-8") as file:
        rows = [r for r in csv.DictReader(file, delimiter="\t") if r["file"].startswith(folder)]
    assert rows
    for row in rows:
        image = volseg.open(data / "formats" / row["file"])
        dims = row["axes"].lower().replace("s", "c")
        sizes = dict(zip(dims, map(int, row["shape"].split(",")), strict=True))
        assert {d: n for d, n in image.sizes.items() if n > 1} == {
            d: n for d, n in sizes.items() if n > 1
        }, row
        dtype = "float32" if "functional" in row["file"] else row["dtype"]
        assert image.dtype == np.dtype(dtype).newbyteorder("="), row
        tolerance = 1e-3 if folder == "jpeg" else 1e-5
        assert image.values.mean(dtype=float) == pytest.approx(float(row["mean"]), tolerance), row
        steps = [image[dim].attrs["step"] for dim in dims if dim in "zyx"]
        expected = row["voxel_size"].replace("-", ",".join("1" * len(steps))).split(",")
        assert steps == pytest.approx(list(map(float, expected)), 1e-5), row
        assert image.x.attrs.get("units") == unit_name(row["unit"]), row


def test_a_turned_photograph_lines_up_with_the_upright_one(data):
    upright, turned = (volseg.open(data / f"formats/jpeg/Landscape_{n}.jpg") for n in (1, 6))
    assert np.abs(upright.values.astype(int) - turned.values).mean() < 4
