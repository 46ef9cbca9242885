"""A budget that is too small is refused before any work, with a number that is then enough."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from PIL import Image
from support import noisy, write_zarr

from volseg.io import scratch

# Its pieces are large enough that decoding one takes more memory than any later step.
PLANE = np.tile(noisy((1, 100, 100))[0], (45, 45))


def write_slices():
    Path("slices").mkdir()
    for index, compression in enumerate((None, "zstd")):
        tifffile.imwrite(f"slices/{index}.tif", PLANE, compression=compression, rowsperstrip=4500)
    return "slices"


def write_stream():
    tifffile.imwrite("a.tif", PLANE, compression="zlib", rowsperstrip=4500)
    return "a.tif"


def write_picture():
    Image.fromarray(PLANE).save("a.png", compress_level=1)
    return "a.png"


def write_hdf5():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("data", data=PLANE, chunks=PLANE.shape, compression="lzf")
    return "a.h5"


def write_store():
    return write_zarr("a.zarr", PLANE, PLANE.shape)


def needed(message):
    return int(re.search(r"--memory (\d+)MB", message)[1])


@pytest.mark.parametrize(
    "write", [write_slices, write_stream, write_picture, write_hdf5, write_store]
)
def test_the_number_named_covers_unpacking(cli, refused, monkeypatch, write):
    command = ("convert", write(), "-o", "out.zarr", "--no-pyramid", "--memory")
    with monkeypatch.context() as patch:
        patch.setattr(scratch.Scratch, "__enter__", lambda _: pytest.fail("Work began."))
        enough = needed(refused(*command, "100MB"))
        assert needed(refused(*command, "100MB", "--dry-run")) == enough
    for more in (10, 50, 200, 1000):
        assert "Scratch" in cli(*command, f"{enough + more}MB", "--dry-run").out
    assert "Wrote" in cli(*command, f"{enough}MB").out


def test_a_mask_s_file_counts_too(cli, refused):
    write_zarr("a.zarr", PLANE, (256, 256))
    command = ("segment", "a.zarr", "-o", "out.zarr", "--classes", 2, "--memory")
    mask = ("--mask", write_picture())
    enough = needed(refused(*command, "100MB", *mask))
    assert enough > 320 + 3 * PLANE.nbytes / 1e6
    assert "Scratch" in cli(*command, f"{enough}MB", *mask, "--dry-run").out


@pytest.mark.parametrize("rows", [10, 4500])
def test_a_png_output_names_the_memory_to_write_it(cli, refused, rows):
    write_zarr("a.zarr", PLANE[:rows], (256, 256))
    command = ("convert", "a.zarr", "-o", "out.png", "--dry-run", "--memory")
    assert "Output" in cli(*command, f"{needed(refused(*command, '100MB'))}MB").out
