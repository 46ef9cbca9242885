"""An output is whole or says that it is not, and nothing else on disk is harmed."""

import json
import resource
import shutil
import signal
import threading

import dask
import dask.array as da
import nibabel as nib
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from support import finished_shards, labels_at, noisy, snapshot, start, wait_for, write_zarr

import volseg
from volseg.io.output.shards import ShardSink


@pytest.fixture
def scan(tmp_path):
    return write_zarr(tmp_path / "scan.zarr", noisy(), (6, 16, 16))


@pytest.fixture
def written(monkeypatch):
    """The shards that are written, in a list whose `limit` interrupts the run."""

    class Shards(list):
        limit = None

    shards, write = Shards(), ShardSink.write

    def counted(sink, shard, *arguments):
        if len(shards) == shards.limit:
            raise KeyboardInterrupt
        shards.append("-".join(str(part.start) for part in shard))
        return write(sink, shard, *arguments)

    monkeypatch.setattr(ShardSink, "write", counted)
    return shards


def assert_unfinished(cli, output):
    assert not (output / "label").exists()
    assert json.loads(cli("info", output, "--json").out)["complete"] is False
    with pytest.raises(volseg.InputError, match="unfinished"):
        volseg.open(output)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_stopped_run_resumes_with_only_the_missing_shards(cli, tmp_path, long_job, written, stop):
    output = tmp_path / "labels.zarr"
    process = start("segment", long_job.path, "-o", output, *long_job.slow, "--workers", 1)
    wait_for(lambda: finished_shards(output))
    process.send_signal(stop)
    errors = process.communicate()[1]
    assert process.returncode == (-stop if stop == signal.SIGKILL else 128 + stop)
    assert "Traceback" not in errors
    assert_unfinished(cli, output)
    done = finished_shards(output)
    cli("segment", long_job.path, "-o", output, "--classes", 3, "--memory", "600MB")
    assert written and not set(written) & set(done)
    np.testing.assert_array_equal(labels_at(output), long_job.labels)
    assert [path.name for path in tmp_path.iterdir()] == ["labels.zarr"]
    counts = json.loads(cli("info", output, "--json").out)["counts"]
    assert counts == [np.bincount(long_job.labels.ravel())[1:].tolist()]


def test_a_run_that_cannot_write_resumes_once_it_can(cli, tmp_path, long_job):
    output = tmp_path / "labels.zarr"
    command = "segment", long_job.path, "-o", output, "--classes", 3, "--workers", 1

    def little_room():  # The flat half's shards fit, and the others do not.
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    process = start(*command, preexec_fn=little_room)
    errors = process.communicate()[1]
    assert process.returncode == 2 and "same command again" in errors and "Traceback" not in errors
    assert finished_shards(output)
    assert_unfinished(cli, output)
    cli(*command)
    np.testing.assert_array_equal(labels_at(output), long_job.labels)


def test_two_live_runs_cannot_write_one_output(cli, tmp_path, long_job):
    output = tmp_path / "labels.zarr"
    command = "segment", long_job.path, "-o", output, *long_job.slow
    first = start(*command)
    wait_for(lambda: finished_shards(output))
    first.send_signal(signal.SIGSTOP)
    assert "Another run" in cli(*command, "--overwrite", status=2).err
    first.send_signal(signal.SIGCONT)
    first.communicate()
    np.testing.assert_array_equal(labels_at(output), long_job.labels)


def test_resuming_uses_the_stored_model_and_a_file_appears_only_whole(
    cli, tmp_path, long_job, written, monkeypatch
):
    command = "segment", long_job.path, "-o", "labels.nii.gz", "--classes", 3, "--workers", 1
    written.limit = 2
    cli(*command, status=130)
    assert not (tmp_path / "labels.nii.gz").exists()
    assert json.loads(cli("info", "labels.nii.gz", "--json").out)["complete"] is False
    written.limit = None
    monkeypatch.delattr("volseg.apps.segment.recipe.fit_model")
    cli(*command)
    assert len(written) == len(set(written))
    np.testing.assert_array_equal(np.asarray(nib.load("labels.nii.gz").dataobj).T, long_job.labels)
    assert [path.name for path in tmp_path.iterdir()] == ["labels.nii.gz"]


def test_changed_settings_or_input_are_not_resumed(cli, refused, tmp_path, long_job, written):
    shutil.copytree(long_job.path, tmp_path / "scan.zarr")
    command = "segment", "scan.zarr", "-o", "labels.zarr", "--workers", 1, "--classes"
    written.limit = 1
    cli(*command, 3, status=130)
    written.limit = None
    assert "classes" in refused(*command, 2)
    assert "seed" in refused(*command, 3, "--seed", 1)
    assert "outputs" in refused(*command, 3, "--probabilities")
    zarr.open_array("scan.zarr", mode="r+")[-1, -1, -1] = 7
    assert "input" in refused(*command, 3)
    cli(*command, 2, "--overwrite")
    assert labels_at("labels.zarr").max() == 2


@pytest.mark.parametrize("name", ["out.zarr", "out.nii.gz", "out.tif"])
def test_an_output_is_replaced_only_when_asked(cli, refused, scan, name):
    cli("segment", scan, "-o", name, "--classes", 3, "--probabilities")
    assert "--overwrite" in refused("segment", scan, "-o", name, "--classes", 2)
    cli("segment", scan, "-o", name, "--classes", 2, "--overwrite")
    assert volseg.open(name).values.max() == 2
    assert not list(scan.parent.rglob("*probability*"))


def test_overwrite_replaces_only_what_volseg_wrote(cli, refused, scan, tmp_path):
    (tmp_path / "notes.zarr").mkdir()
    (tmp_path / "notes.zarr" / "thesis.txt").write_text("draft")
    write_zarr(tmp_path / "other.zarr", noisy())
    nib.save(nib.Nifti1Image(noisy(), np.eye(4)), tmp_path / "drawn.nii.gz")
    for name in ("notes.zarr", "other.zarr", "drawn.nii.gz"):
        assert "did not write" in refused(
            "segment", scan, "-o", name, "--classes", 3, "--overwrite"
        )
    cli("segment", scan, "-o", "out.zarr", "--classes", 3)
    (tmp_path / "out.zarr" / "notes.txt").write_text("mine")
    cli("segment", scan, "-o", "out.zarr", "--classes", 2, "--overwrite")
    assert (tmp_path / "out.zarr" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["out.zarr", "out.nii.gz"])
def test_a_run_that_fails_before_writing_leaves_the_old_result(
    cli, refused, scan, tmp_path, written, name
):
    cli("segment", scan, "-o", name, "--classes", 3)
    write_zarr(tmp_path / "flat.zarr", np.ones((4, 5, 6)))
    assert "constant" in refused("segment", "flat.zarr", "-o", name, "--classes", 3, "--overwrite")
    before, written.limit = snapshot(tmp_path), len(written)
    cli("segment", scan, "-o", name, "--classes", 2, "--overwrite", status=130)
    assert snapshot(tmp_path) == before


def test_an_output_may_not_be_hold_or_enter_an_input(cli, refused, scan, tmp_path):
    cli("segment", scan, "-o", "out.zarr", "--classes", 3)
    (tmp_path / "link.zarr").symlink_to(scan)
    for image, output in [
        (scan, "scan.zarr"),
        (scan, "link.zarr"),
        (scan, "scan.zarr/labels.zarr"),
        ("out.zarr/label", "out.zarr"),
    ]:
        assert "input" in refused("segment", image, "-o", output, "--classes", 2, "--overwrite")
    options = "--classes", 2, "--overwrite", "--mask", "out.zarr"
    assert "input" in refused("segment", scan, "-o", "out.zarr", *options)


def delayed_read(reader, *arguments):
    """The reader runs only if the guard fails."""
    return da.from_delayed(dask.delayed(reader)(*arguments), (4, 8, 8), "u1")


def from_closure(array):
    return da.zeros(array.shape, dtype="u1").map_blocks(lambda _: array[...], dtype="u1")


GRAPHS = {
    "volseg.open": lambda path: volseg.open(path)[1:],
    "result": lambda path: volseg.denoise(path, sigma=1) * 2,
    "open_zarr": lambda path: xr.open_zarr(path).label * 2,
    "unchunked": lambda path: xr.open_dataset(path, engine="zarr").label,
    "from_zarr": lambda path: da.from_zarr(path / "label") + 1,
    "inlined": lambda path: da.from_array(zarr.open_array(path / "label"), inline_array=True) + 1,
    "optimised": lambda path: dask.optimize(da.from_zarr(path / "label")[1:] + 1)[0],
    "closure": lambda path: from_closure(zarr.open_array(path / "label")),
    "by name": lambda path: delayed_read(zarr.load, f"{path}/"),
    "beside a lock": lambda path: delayed_read(max, threading.Lock(), path),
}


@pytest.mark.parametrize("graph", GRAPHS)
def test_a_graph_is_not_saved_over_the_store_that_it_reads(scan, tmp_path, graph):
    output = tmp_path / "out.zarr"
    volseg.save(volseg.segment(scan, classes=3), output)
    before = snapshot(tmp_path)
    with pytest.raises(volseg.InputError, match="inputs are never changed"):
        volseg.save(GRAPHS[graph](output), output, overwrite=True)
    assert snapshot(tmp_path) == before


def test_a_graph_is_not_saved_over_the_file_that_it_reads(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((5, 8, 8), "u1"))
    with pytest.raises(volseg.InputError, match="inputs are never changed"):
        volseg.save(
            delayed_read(tifffile.imread, tmp_path / "a.tif"), tmp_path / "a.tif", overwrite=True
        )


def test_python_resumes_an_unmodified_result(tmp_path, long_job, written):
    written.limit = 2
    with pytest.raises(KeyboardInterrupt):
        volseg.save(
            volseg.segment(volseg.open(long_job.path), classes=3), tmp_path / "a.zarr", workers=1
        )
    written.limit = None
    volseg.save(volseg.segment(volseg.open(long_job.path), classes=3), tmp_path / "a.zarr")
    assert len(written) == len(set(written))
    np.testing.assert_array_equal(labels_at(tmp_path / "a.zarr"), long_job.labels)


def test_a_torn_shard_without_a_record_is_written_anew(cli, long_job, written, tmp_path):
    command = ("segment", long_job.path, "-o", "out.zarr", "--classes", 3, "--workers", 1)
    command += ("--label-padding",)  # The first shard is padding, and one of zeros has no file.
    written.limit = 1
    cli(*command, status=130)
    work = tmp_path / "out.zarr/.unfinished"
    (record,) = work.glob("done/0/*")
    record.unlink()
    (shard,) = (path for path in work.glob("store/label/c/**/*") if path.is_file())
    shard.write_bytes(shard.read_bytes()[:-9])
    written.limit = None
    cli(*command)
    np.testing.assert_array_equal(labels_at("out.zarr"), np.maximum(long_job.labels, 1))


def test_consolidated_metadata_follows_an_overwrite(cli, scan):
    for options, members in (("--probabilities", {"probability"}), ("--overwrite", set())):
        cli("segment", scan, "-o", "out.zarr", "--classes", 3, options)
        group = zarr.open_group("out.zarr", mode="r", use_consolidated=True)
        assert set(group) == {"label", "z", "y", "x"} | members
