"""Files without random access are unpacked once, and the copy never outlives its use."""

import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import tifffile
from support import labels_at, noisy, wait_for

import volseg
from volseg.io import scratch
from volseg.io.formats import reader, tiff_streams

VALUES = noisy((10, 50, 60))
SEGMENT = ("-o", "out.zarr", "--classes", 3, "--block", 24, "--scratch", "space")


@pytest.fixture(autouse=True)
def _everything_is_large(cli, monkeypatch):
    monkeypatch.setattr(scratch, "LOADED_BYTES", 0)
    monkeypatch.setattr(scratch, "BAND_BYTES", 4000)
    monkeypatch.setattr("volseg.io.formats.tiff_pages.LARGE_STRIP_BYTES", 2000)
    Path("space").mkdir()
    nib.save(nib.Nifti1Image(VALUES.T, np.eye(4)), "a.nii.gz")
    tifffile.imwrite("a.tif", VALUES, compression="lzw")
    Path("slices").mkdir()
    for index, plane in enumerate(VALUES):
        tifffile.imwrite(f"slices/{index}.tif", plane, compression="zlib")


@pytest.fixture
def streams(monkeypatch):
    """One entry for each time that a compressed stream is begun."""
    begun = []
    for owner, name in ((tiff_streams, "_coded"), (reader.GzipReader, "in_order")):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, call=original: begun.append(a) or call(*a))
    return begun


def leftovers():
    return list(Path().rglob(f"{scratch.PREFIX}*"))


@pytest.mark.parametrize(("name", "count"), [("a.nii.gz", 1), ("a.tif", 10), ("slices", 10)])
def test_each_stream_is_decoded_once_and_the_copy_is_removed(cli, streams, name, count):
    assert "up to 60 kB in" in cli("segment", name, *SEGMENT, "--dry-run").out
    assert not streams
    cli("segment", name, *SEGMENT)
    assert len(streams) == count
    np.testing.assert_array_equal(labels_at("out.zarr"), volseg.segment(VALUES, classes=3).label)
    assert not leftovers()


def test_only_the_region_and_channels_are_copied(cli):
    values = np.stack([VALUES, VALUES // 2, VALUES // 3])
    nib.save(nib.Nifti1Image(values.T, np.eye(4)), "b.nii.gz")
    options = ("-o", "c.tif", "--axes", "xyzc", "--channels", "2,1", "--region", "3:8,5:45,10:")
    assert "up to 40 kB" in cli("convert", "b.nii.gz", *options, "--dry-run").out
    cli("convert", "b.nii.gz", *options)
    np.testing.assert_array_equal(volseg.open("c.tif"), values[[2, 1], 3:8, 5:45, 10:])


def test_each_channel_s_file_gets_a_copy_of_its_own(cli):
    nib.save(nib.Nifti1Image(VALUES.T // 2, np.eye(4)), "b.nii.gz")
    cli("convert", "a.nii.gz", "b.nii.gz", "-o", "c.zarr")
    np.testing.assert_array_equal(volseg.open("c.zarr"), [VALUES, VALUES // 2])


def test_a_file_with_random_access_needs_no_scratch(cli):
    tifffile.imwrite("raw.tif", VALUES)
    plan = cli("segment", "raw.tif", *SEGMENT, "--dry-run").out
    assert ["Scratch", "none"] in [line.split() for line in plan.splitlines()]


def test_worker_processes_unpack_too(cli, client):
    volseg.save(volseg.segment("a.nii.gz", classes=3, scratch="space"), "out.zarr")
    np.testing.assert_array_equal(labels_at("out.zarr"), volseg.segment(VALUES, classes=3).label)
    assert not leftovers()


def test_an_error_leaves_nothing(refused):
    Path("a.nii.gz").write_bytes(Path("a.nii.gz").read_bytes()[:-2000])
    assert "a.nii.gz is truncated" in refused("segment", "a.nii.gz", *SEGMENT)


def test_too_little_room_is_refused_with_both_sizes(refused, monkeypatch):
    usage = scratch.shutil.disk_usage(".")._replace(free=5000)
    monkeypatch.setattr(scratch.shutil, "disk_usage", lambda path: usage)
    message = refused("segment", "a.nii.gz", *SEGMENT)
    assert all(part in message for part in ("60 kB", "5 kB", "--scratch"))


def test_a_killed_run_s_copy_is_removed_by_the_next_but_a_live_one_s_is_not(cli):
    code = (
        "import pathlib; from volseg.io.scratch import Scratch; "
        "space = Scratch(pathlib.Path('space')); print(space.folder(0, ''), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as other:
        theirs = Path(other.stdout.readline().strip())
        cli("segment", "a.nii.gz", *SEGMENT)
        assert theirs.exists()
        other.kill()
    tifffile.imwrite("raw.tif", VALUES)
    cli("segment", "raw.tif", *SEGMENT, "--overwrite")
    assert not leftovers()


def test_another_node_s_copy_stays_while_its_heart_beats(monkeypatch):
    """Where locks are local to a node, this node gets the lock and knows no such process."""
    monkeypatch.setattr(scratch, "HEARTBEAT_SECONDS", 0.01)
    Path("space/volseg-scratch-mine").mkdir()
    os.utime("space/volseg-scratch-mine", (0, 0))
    theirs = scratch.Scratch(Path("space"))
    with monkeypatch.context() as other_node:
        other_node.setattr(socket, "gethostname", lambda: "another node")
        other_node.setattr(os, "getpid", lambda: 2**29)
        other_node.setattr(scratch, "try_lock", lambda path: None)
        copy = theirs.folder(0, "")
    os.utime(theirs.root, (0, 0))
    wait_for(lambda: theirs.root.stat().st_mtime)
    with scratch.Scratch(Path("space")):
        assert copy.exists()
    theirs.closed.set()  # The node has crashed.
    monkeypatch.setattr(scratch, "ABANDONED_SECONDS", -1)
    with scratch.Scratch(Path("space")):
        assert leftovers() == [Path("space/volseg-scratch-mine")]


def test_a_late_twin_of_an_unpacking_task_does_no_harm(cli, monkeypatch):
    values = np.stack([VALUES + channel for channel in range(scratch.FEW_CHANNELS + 1)])
    nib.save(nib.Nifti1Image(values.T, np.eye(4)), "b.nii.gz")
    copy = scratch._copy_bands

    def stop(voxels):
        raise InterruptedError

    def with_a_straggler(*arguments):
        copy(*arguments)
        monkeypatch.setattr(scratch, "tick", stop)
        with pytest.raises(InterruptedError):  # It has come as far as its first band.
            copy(*arguments)

    monkeypatch.setattr(scratch, "_copy_bands", with_a_straggler)
    cli("convert", "b.nii.gz", "-o", "c.zarr", "--axes", "xyzc")
    np.testing.assert_array_equal(volseg.open("c.zarr"), values)


def test_an_interrupted_convert_unpacks_only_what_is_left(cli, streams, monkeypatch):
    def interrupt(voxels):
        if len(streams) == 7:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(scratch, "tick", interrupt)
        cli("convert", "slices", "-o", "out.zarr", "--workers", 1, status=130)
    assert "no: run the same command" in cli("info", "out.zarr").out
    streams.clear()
    cli("convert", "slices", "-o", "out.zarr", "--workers", 2)
    assert 1 <= len(streams) <= 4
    np.testing.assert_array_equal(volseg.open("out.zarr"), VALUES)
    assert not list(Path("out.zarr").rglob("copy.zarr"))


def test_slices_are_unpacked_side_by_side(cli, monkeypatch):
    both, copy = threading.Barrier(2, timeout=60), scratch._copy_bands

    def in_pairs(*arguments):
        both.wait()
        copy(*arguments)

    monkeypatch.setattr(scratch, "_copy_bands", in_pairs)
    cli("convert", "slices", "-o", "out.zarr", "--workers", 2)
    np.testing.assert_array_equal(volseg.open("out.zarr"), VALUES)
