"""What holds for every format and every way of laying out its bytes."""

import pickle
import shutil

import h5py
import mrcfile
import nibabel as nib
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import labels_at, noisy, write_zarr

import volseg
from volseg.io.opening import open_stored

VALUES = noisy((7, 37, 43))
COLOUR = np.stack([VALUES, VALUES // 2, VALUES // 3], 3)


def tiff(values=VALUES, **options):
    return lambda path: tifffile.imwrite(path, values, **options), values


def nifti(path):
    nib.save(nib.Nifti1Image(VALUES.T, np.eye(4)), path)


def hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=VALUES, chunks=(2, 9, 9), compression="gzip")


def folder(path):
    path.mkdir()
    for index, plane in enumerate(VALUES):
        tifffile.imwrite(path / f"{index}.tif", plane, compression="lzw")


PLANAR = {"values": np.moveaxis(COLOUR, 3, 1), "photometric": "rgb", "planarconfig": "separate"}
FILES = {
    "a.nii": (nifti, VALUES),
    "a.nii.gz": (nifti, VALUES),
    "raw.tif": tiff(byteorder=">"),
    "imagej.tif": tiff(imagej=True, metadata={"axes": "ZYX"}),
    "imagej_deflate.tif": tiff(imagej=True, metadata={"axes": "ZYX"}, compression="zlib"),
    "strips.tif": tiff(compression="zstd", rowsperstrip=5, metadata=None),
    "tiles.ome.tif": tiff(tile=(16, 32), bigtiff=True, metadata={"axes": "ZYX"}),
    "cubes.tif": tiff(tile=(4, 16, 16), volumetric=True, compression="zlib"),
    "colour.tif": tiff(COLOUR, photometric="rgb"),
    "planar.tif": tiff(**PLANAR, compression="zlib", rowsperstrip=8),
    # These strips are past the lowered limit, and so are decoded as streams.
    "lzw.tif": tiff(compression="lzw", predictor=True, byteorder=">"),
    "deflate.tif": tiff(COLOUR, photometric="rgb", compression="zlib", predictor=True),
    "packbits.tif": tiff(**PLANAR, compression="packbits"),
    "float.tif": tiff(VALUES / np.float32(7), compression="zlib", predictor=True),
    "float_big_endian.tif": tiff(VALUES / 7, compression="lzw", predictor=True, byteorder=">"),
    "folder": (folder, VALUES),
    "a.png": (lambda path: Image.fromarray(VALUES[0]).save(path), VALUES[0]),
    "a.h5": (hdf5, VALUES),
    "a.mrc": (lambda path: mrcfile.write(path, VALUES), VALUES),
    "a.mrc.gz": (lambda path: mrcfile.write(path, VALUES), VALUES),
    "two.zarr": (
        lambda path: write_zarr(path, VALUES, (2, 9, 9), zarr_format=2, order="F"),
        VALUES,
    ),
    "three.zarr": (lambda path: write_zarr(path, VALUES, (2, 9, 9), shards=(4, 18, 18)), VALUES),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("formats")
    for name, (write, _) in FILES.items():
        write(root / name)
    return root


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("volseg.io.formats.tiff_pages.LARGE_STRIP_BYTES", 2000)
    monkeypatch.setattr("volseg.io.formats.tiff_streams._INPUT_BYTES", 701)
    for module in ("reader", "tiff_pages", "zarr_array"):
        monkeypatch.setattr(f"volseg.io.formats.{module}.PIECE_BYTES", 1000)


def spans(length):
    ends = st.lists(st.integers(0, length), min_size=2, max_size=2, unique=True)
    return st.just(slice(0, length)) | ends.map(lambda pair: slice(*sorted(pair)))


@pytest.mark.parametrize("name", FILES)
def test_any_region_equals_numpy_s_slice(files, small_pieces, name):
    values = FILES[name][1]
    reader = pickle.loads(pickle.dumps(open_stored(files / name).reader))
    with reader.in_order() as streaming:

        @given(st.tuples(*map(spans, values.shape)))
        def check(region):
            for either in (reader, streaming):
                np.testing.assert_array_equal(either.read(region), values[region])

        check()


@pytest.mark.parametrize("compression", ["lzw", "zlib", "packbits"])
def test_a_long_strip_of_noise_and_blanks_is_streamed(tmp_path, monkeypatch, compression):
    monkeypatch.setattr("volseg.io.formats.tiff_pages.LARGE_STRIP_BYTES", 2000)
    values = np.zeros((4500, 4000), np.uint8)  # more than the decoder's buffer holds
    values[:300] = np.random.default_rng(0).integers(0, 256, (300, 4000))
    values[-1] = 7
    tifffile.imwrite(tmp_path / "a.tif", values, compression=compression, rowsperstrip=4500)
    reader = open_stored(tmp_path / "a.tif").reader
    assert reader.sequential
    assert np.array_equal(reader.read(np.s_[0:4500, 0:4000]), values)


def test_worker_processes_give_the_same_labels(files, client, tmp_path):
    model = volseg.fit(VALUES, 3)
    expected = volseg.segment(VALUES, model).label.values
    for name in ("a.nii.gz", "tiles.ome.tif", "folder", "a.h5", "a.mrc", "three.zarr"):
        result = volseg.segment(files / name, model)
        np.testing.assert_array_equal(result.label, expected, name)
        volseg.save(result, tmp_path / f"{name}.zarr")
        np.testing.assert_array_equal(labels_at(tmp_path / f"{name}.zarr"), expected, name)


@pytest.mark.parametrize("name", [n for n in FILES if "." in n and "zarr" not in n])
def test_a_truncated_file_is_named_and_never_misread(files, tmp_path, name):
    data, path = (files / name).read_bytes(), tmp_path / name
    whole = volseg.open(files / name).values
    for length in (0, 3, 100, *np.linspace(400, len(data) - 30, 12, dtype=int)):
        path.write_bytes(data[:length])
        try:
            values = volseg.open(path).values
        except volseg.InputError as error:
            assert name in str(error)
            assert "truncated" in str(error) or "empty" in str(error), length
        else:  # Only trailing metadata was lost.
            np.testing.assert_array_equal(values, whole, str(length))


@pytest.mark.parametrize("name", ["a.nii.gz", "lzw.tif", "a.png"])
def test_a_truncated_file_leaves_no_output(files, refused, tmp_path, name):
    data = (files / name).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 9 // 10])
    assert name in refused("segment", name, "-o", "out.zarr", "--classes", 3)


def test_names_with_spaces_accents_and_links_are_read(files, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copy(files / "raw.tif", tmp_path / "MD5E-checksum")
    (tmp_path / "grès [50%] #2.TIF").symlink_to("MD5E-checksum")
    shutil.copytree(files / "three.zarr", tmp_path / "grès [50%] #2")
    for name in ("~/grès [50%] #2.TIF", "~/grès [50%] #2"):
        np.testing.assert_array_equal(volseg.open(name), VALUES)


def test_an_unknown_format_lists_those_that_are_read(refused, tmp_path):
    (tmp_path / "a.czi").write_bytes(b"ZISRAWFILE")
    assert "Zarr, NIfTI" in refused("info", "a.czi")


@pytest.mark.parametrize("name", [name for name in FILES if "zarr" not in name])
def test_a_file_that_is_rewritten_or_removed_is_an_error(tmp_path, name):
    FILES[name][0](path := tmp_path / name)
    image = volseg.open(path)
    file = path / "3.tif" if path.is_dir() else path
    data = file.read_bytes()
    file.write_bytes(data[:-200] + bytes(200))
    with pytest.raises(volseg.InputError, match=f"changed.*{file.name} has been modified"):
        image.compute()
    file.unlink()
    with pytest.raises(volseg.InputError, match=f"changed.*{file.name} is missing"):
        image.compute()
