import functools
import os
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from support import labels_at, noisy, start, write_zarr

import volseg

VALUES = noisy((8, 20, 24))
SPARSE = VALUES * (np.arange(20) >= 16)[:, None].astype(VALUES.dtype)


class Bucket(SimpleHTTPRequestHandler):
    """Serves whole files and lists no folder. The server's `fault` may answer in its place."""

    def list_directory(self, path):
        self.send_error(404)

    def send_error(self, code, *details):
        super().send_error(self.server.absent if code == 404 else code)

    def send_head(self):
        fault = 403 if "private" in self.path else self.server.fault(self)
        if fault == "cut":
            with super().send_head() as file:
                self.wfile.write(file.read(10))
        elif fault and fault != "drop":
            self.send_error(fault)
        return None if fault else super().send_head()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def http(tmp_path):
    handler = functools.partial(Bucket, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as http:
        http.absent, http.fault = 404, lambda request: None
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http
        http.shutdown()


@pytest.fixture
def server(http):
    return f"http://127.0.0.1:{http.server_port}"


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


@pytest.mark.parametrize("fault", [429, 503, "drop", "cut"])
@pytest.mark.parametrize(("name", "part"), [("a.zarr", "c/1/1/0"), ("a.tif", "a.tif")])
def test_a_passing_fault_is_retried(http, server, tmp_path, name, part, fault):
    write_zarr(tmp_path / "a.zarr", VALUES, (4, 8, 8))
    tifffile.imwrite(tmp_path / "a.tif", VALUES)
    faults = [fault, fault]
    http.fault = lambda r: r.command == "GET" and r.path.endswith(part) and faults and faults.pop()
    np.testing.assert_array_equal(volseg.open(f"{server}/{name}", scratch=tmp_path), VALUES)
    assert not faults


def test_a_lasting_fault_ends_with_one_message(http, server, tmp_path):
    write_zarr(tmp_path / "a.zarr", VALUES, (2, 4, 4))
    http.fault = lambda request: "/c/3/" in request.path and 500
    process = start("convert", f"{server}/a.zarr", "-o", tmp_path / "b.zarr", "--quiet")
    (message,) = process.communicate()[1].splitlines()
    assert process.returncode == 2 and "500" in message


@pytest.mark.parametrize("absent", [403, 404])
@pytest.mark.parametrize("layout", [{}, {"zarr_format": 2}, {"shards": (4, 8, 16)}])
def test_blank_chunks_are_read_however_the_server_says_so(http, server, tmp_path, absent, layout):
    write_zarr(tmp_path / "a.zarr", SPARSE, (4, 4, 8), **layout)
    http.absent = absent
    np.testing.assert_array_equal(volseg.open(f"{server}/a.zarr"), SPARSE)
    part = volseg.open(f"{server}/a.zarr", region="y=16:,x=8:16")
    np.testing.assert_array_equal(part, SPARSE[:, 16:, 8:16])


@pytest.mark.parametrize("absent", [403, 404])
@pytest.mark.parametrize(("status", "refused"), [(403, ""), (403, "/c/"), (401, ""), (404, "/c/")])
def test_lost_access_or_lost_chunks_are_never_zeros(
    http, server, tmp_path, absent, status, refused
):
    write_zarr(tmp_path / "a.zarr", SPARSE, (4, 8, 8))
    http.absent = absent
    image = volseg.open(f"{server}/a.zarr")
    http.fault = lambda request: refused in request.path and status
    with pytest.raises(volseg.InputError, match=r"a\.zarr"):
        image.compute()


@pytest.mark.parametrize(("absent", "forbidden"), [(404, "/c/1/2/1"), (403, "/c/")])
def test_chunks_that_were_always_forbidden_are_not_blank(http, server, tmp_path, absent, forbidden):
    write_zarr(tmp_path / "a.zarr", VALUES, (4, 8, 8))
    http.absent, http.fault = absent, lambda request: forbidden in request.path and 403
    with pytest.raises(volseg.InputError, match="denied"):
        volseg.open(f"{server}/a.zarr").compute()


@pytest.mark.parametrize("fill", [0, 9])
def test_a_chunk_that_changes_between_two_reads_is_an_error(server, tmp_path, fill):
    path = write_zarr(tmp_path / "a.zarr", VALUES, (4, 8, 8))
    result = volseg.segment(f"{server}/a.zarr", classes=3)
    zarr.open_array(path)[4:, 16:, 16:] = fill  # Zarr deletes a chunk of zeros.
    with pytest.raises(volseg.InputError, match=r"changed.*c/1/2/2"):
        result.compute()


@pytest.mark.parametrize("absent", [403, 404])
def test_images_and_their_geometry_are_found_without_a_listing(http, server, tmp_path, absent):
    http.absent = absent
    root = zarr.open_group(tmp_path / "a.zarr", zarr_format=2)
    axes = [{"name": dim, "type": "space"} for dim in "zyx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [3, 1, 1]}]}
    image = root.create_group(
        "0", attributes={"multiscales": [{"axes": axes, "datasets": [level]}]}
    )
    image.create_array("0", data=VALUES)
    with pytest.raises(volseg.InputError, match="dataset="):
        volseg.open(f"{server}/a.zarr")
    root.attrs["bioformats2raw.layout"] = 3
    for found in (volseg.open(f"{server}/a.zarr"), volseg.open(f"{server}/a.zarr/0/0")):
        np.testing.assert_array_equal(found, VALUES)
        assert found.z.step == 3


@pytest.mark.parametrize("name", ["a.zarr", "a.tif"])
@pytest.mark.parametrize("keys", [{}, {"AWS_ACCESS_KEY_ID": "old", "AWS_SECRET_ACCESS_KEY": "old"}])
def test_a_public_s3_bucket_needs_no_credentials(http, server, tmp_path, name, keys):
    (tmp_path / "bucket").mkdir()
    write_zarr(tmp_path / "bucket/a.zarr", SPARSE, (4, 8, 8))
    tifffile.imwrite(tmp_path / "bucket/a.tif", SPARSE)
    http.absent, http.fault = 403, lambda request: "Authorization" in request.headers and 403
    # Only this server is asked: no profile is found, and the SDK's search for a role is off.
    environment = {key: os.environ[key] for key in ("PATH", "PYTHONPATH") if key in os.environ}
    environment |= {"HOME": str(tmp_path), "BOTO_CONFIG": os.devnull, **keys}
    environment |= {"AWS_ENDPOINT_URL": server, "AWS_EC2_METADATA_DISABLED": "true"}
    process = start("convert", f"s3://bucket/{name}", "-o", tmp_path / "b.tif", env=environment)
    assert (process.communicate()[1], process.returncode) == ("", 0)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "b.tif"), SPARSE)
