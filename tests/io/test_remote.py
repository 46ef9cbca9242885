import functools
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pytest
import tifffile
import xarray as xr
from support import labels_at, noisy, write_zarr

import volseg

VALUES = noisy((8, 20, 24))


class Bucket(SimpleHTTPRequestHandler):
    """Serves files and lists no folder, as object stores do."""

    def list_directory(self, path):
        self.send_error(404)

    def do_GET(self):
        if "private" in self.path:
            self.send_error(403)
        else:
            super().do_GET()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path):
    handler = functools.partial(Bucket, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


@pytest.mark.filterwarnings("ignore:Consolidated")
def test_stores_and_files_are_read_over_http(server, tmp_path):
    write_zarr(tmp_path / "plain.zarr", VALUES, (4, 8, 8))
    image = volseg.open(tmp_path / "plain.zarr", spacing="2,1,1mm")
    image.to_dataset(name="scan").to_zarr(tmp_path / "xarray.zarr")
    volseg.save(image, tmp_path / "ome.zarr", ome_version="0.4")
    for name in ("a.tif", "a.nii.gz"):
        volseg.save(image, tmp_path / name)
    np.testing.assert_array_equal(volseg.open(f"{server}/plain.zarr/"), VALUES)
    for name in ("xarray.zarr", "ome.zarr", "a.tif", "a.tif?download=1", "a.nii.gz"):
        xr.testing.assert_equal(volseg.open(f"{server}/{name}", scratch=tmp_path), image)


def test_a_bad_address_is_not_called_a_damaged_file(server, refused):
    for url in (f"{server}/a.zarr", f"{server}/a.tif", f"{server}/private.zarr", "nope://a.zarr"):
        message = refused("info", url)
        assert url in message
        assert "damaged" not in message


def test_a_damaged_download_is_named_by_its_address(server, cli, tmp_path):
    (tmp_path / "a.tif").write_text("<html>Please sign in</html>")
    assert f"{server}/a.tif" in cli("info", f"{server}/a.tif", status=2).err


def test_workers_read_urls(server, client, cli, tmp_path):
    write_zarr(tmp_path / "a.zarr", VALUES, (4, 8, 8))
    tifffile.imwrite("a.tif", VALUES)
    shutil.make_archive("both", "zip", ".", "a.zarr")
    fsspec.filesystem("memory").put("a.zarr", "/remote/a.zarr", recursive=True)
    expected = volseg.segment(VALUES, classes=3).label.values
    urls = (
        f"{server}/a.zarr",
        f"{server}/a.tif",
        "zip://a.zarr::both.zip",
        "memory://remote/a.zarr",
        (tmp_path / "a.zarr").as_uri(),
    )
    for index, url in enumerate(urls):
        np.testing.assert_array_equal(volseg.open(url, scratch=tmp_path), VALUES, url)
        volseg.save(volseg.segment(url, classes=3, scratch=tmp_path), f"{index}.zarr")
        np.testing.assert_array_equal(labels_at(f"{index}.zarr"), expected, url)
