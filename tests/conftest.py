import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from support import noisy, snapshot, write_zarr

import volseg
from volseg.cli import run

settings.register_profile(
    "quick",
    deadline=None,
    derandomize=True,
    database=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of public evaluation data."""
    folder = os.environ.get("VOLSEG_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("VOLSEG_DATA names no folder of evaluation data")
    return Path(folder)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in `tmp_path`, check its exit status, and return what it printed."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        capsys.readouterr()
        found = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert found == status, err
        return SimpleNamespace(out=out, err=err)

    return call


@pytest.fixture
def refused(cli, tmp_path):
    """Run a command that must fail briefly and change no file. Returns the message."""

    def call(*arguments):
        before = snapshot(tmp_path)
        message = cli(*arguments, status=2).err
        assert snapshot(tmp_path) == before
        message = message[message.index("Error: ") :]
        assert len(message.splitlines()) <= 2
        return message

    return call


@pytest.fixture(scope="session")
def worker_processes():
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster:
        yield cluster


@pytest.fixture
def client(worker_processes):
    """The current client, of two worker processes."""
    with worker_processes.get_client() as client:
        yield client


@pytest.fixture(scope="session")
def long_job(tmp_path_factory):
    """A store with several shards, options that make it slow to segment, and its labels."""
    values = np.tile(noisy((64, 128, 128)), (4, 1, 4))
    values[:128] = values.min()
    path = write_zarr(tmp_path_factory.mktemp("long") / "scan.zarr", values, (64, 64, 128))
    labels = volseg.segment(path, classes=3).label.values
    return SimpleNamespace(path=path, labels=labels, slow=("--classes", 3, "--block", 24))
