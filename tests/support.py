"""Small images and process helpers that many tests share."""

import hashlib
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import zarr

from volseg.apps.demo.phantom import rock


def noisy(shape=(12, 30, 41), noise=0.4, seed=0):
    """A uint16 image with three classes."""
    return rock(shape, noise, seed)[1]


def write_zarr(path, values, chunks="auto", **options):
    zarr.create_array(path, data=values, chunks=chunks, **options)
    return path


def labels_at(store):
    return np.asarray(zarr.open_array(Path(store, "label"), mode="r"))


def snapshot(folder):
    """Every path under a folder, with a digest of each file."""
    return {
        path: path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest()
        for path in Path(folder).rglob("*")
    }


def start(*arguments, **options):
    """The command line in a process of its own."""
    command = [sys.executable, "-m", "volseg", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A test run in the background would pass on its own deafness to Ctrl-C.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, **pipes | options)
    finally:
        signal.signal(signal.SIGINT, before)


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return found


def finished_shards(output):
    """The records of an unfinished output's shards, with the time of each."""
    work = Path(output, ".unfinished") if output.suffix == ".zarr" else Path(f"{output}.unfinished")
    return {path.name: path.stat().st_mtime_ns for path in work.glob("done/0/*")}
