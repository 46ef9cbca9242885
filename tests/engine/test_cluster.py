"""A real ``dask scheduler`` and ``dask worker`` processes, on loopback."""

import os
import platform
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest
from distributed import Client
from support import finished_shards, labels_at, noisy, start, wait_for, write_zarr

import volseg
from volseg.engine.opening import open_runner
from volseg.engine.passes import Pass

ROOT = Path(volseg.__file__).parents[1]


class Cluster:
    def __init__(self, folder):
        self.file, self.folder, self.processes = folder / "scheduler.json", folder, []
        self.dask("scheduler", "--port", "0")
        self.client = Client(scheduler_file=self.file, set_as_default=False, timeout=120)
        self.address = self.client.scheduler.address

    def dask(self, *arguments, path=ROOT):
        command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", self.file]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        environment = os.environ | {"PYTHONPATH": str(path)}
        self.processes.append(
            subprocess.Popen(command, cwd=self.folder, env=environment, stderr=subprocess.DEVNULL)
        )
        return self.processes[-1]

    def worker(self, *options, **where):
        before = set(self.client.nthreads())
        process = self.dask("worker", "--no-nanny", "--nthreads", "1", *options, **where)
        wait_for(lambda: set(self.client.nthreads()) - before)
        return process


@pytest.fixture
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.client.close()
    for process in cluster.processes:
        process.kill()
        process.wait()


def test_a_run_waits_for_workers_and_outlives_them(cluster, long_job, tmp_path):
    output = tmp_path / "labels.zarr"
    options = *long_job.slow, "--scheduler", cluster.address
    # The workers' current folder is another one.
    run = start("segment", long_job.path, "-o", output.name, *options, cwd=tmp_path)
    assert "Waiting" in run.stderr.readline()
    first = cluster.worker()
    wait_for(lambda: finished_shards(output))
    names = cluster.client.run_on_scheduler(
        lambda dask_scheduler: set(dask_scheduler.task_prefixes)
    )
    first.kill()
    cluster.worker()
    errors = run.communicate()[1]
    assert run.returncode == 0, errors
    assert "segment" in names
    np.testing.assert_array_equal(labels_at(output), long_job.labels)


def test_a_silent_worker_holds_up_neither_the_check_nor_its_tasks(cluster, tmp_path):
    cluster.worker()
    silent = cluster.worker()

    def freeze_once(block, process):
        if os.getpid() == process and not (tmp_path / "frozen").exists():
            (tmp_path / "frozen").touch()
            os.kill(process, signal.SIGSTOP)
        return os.getpid()

    with (
        dask.config.set({"distributed.comm.timeouts.connect": "3s"}),
        open_runner(scheduler=cluster.address) as runner,
    ):
        ran = list(Pass("freeze", {}, freeze_once).map(runner, [()] * 6, [silent.pid] * 6))
        assert len(ran) == 6 and silent.pid not in ran and (tmp_path / "frozen").exists()
        silent.send_signal(signal.SIGCONT)
        wait_for(lambda: runner.survey() or not runner.silent)
        silent.send_signal(signal.SIGSTOP)
        with pytest.raises(volseg.InputError, match="cannot see"):
            runner.check([tmp_path / "absent"])


def test_a_worker_that_cannot_see_the_input_is_named_before_any_work(cluster, refused, tmp_path):
    store = write_zarr(tmp_path / "scan.zarr", noisy())
    # The same path leads each process to its own current folder.
    elsewhere = Path("/proc/self/cwd")
    if not elsewhere.exists():
        pytest.skip("needs Linux")
    cluster.worker()
    options = "--classes", 3, "--scheduler", cluster.file
    for image, output in [(elsewhere / store.name, "out.zarr"), (store, elsewhere / "out.zarr")]:
        assert f"cannot see {elsewhere}" in refused("segment", image, "-o", output, *options)


def test_a_worker_with_another_version_is_refused(cluster, refused, tmp_path, tmp_path_factory):
    other = tmp_path_factory.mktemp("other")
    shutil.copytree(ROOT / "volseg", other / "volseg", ignore=shutil.ignore_patterns("__pycache__"))
    (other / "volseg" / "version.py").write_text('__version__ = "0.0.1"\n')
    cluster.worker(path=other)
    store = write_zarr(tmp_path / "scan.zarr", noisy())
    options = "--classes", 3, "--scheduler", cluster.address
    assert "has volseg 0.0.1" in refused("segment", store, "-o", "out.zarr", *options)


def test_the_caller_s_client_is_used_and_left_open(client, tmp_path):
    result = volseg.segment(write_zarr(tmp_path / "scan.zarr", noisy()), classes=3)
    volseg.save(result, tmp_path / "out.nii.gz")
    names = client.run_on_scheduler(lambda dask_scheduler: set(dask_scheduler.task_prefixes))
    assert {"sample", "segment"} <= names and client.status == "running"


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="asks glibc")
def test_a_worker_s_allocator_is_left_as_it_was(client):
    def returns_freed_memory():
        process, block = psutil.Process(), np.ones(2**24, np.uint8)
        before = process.memory_info().rss
        del block
        return before - process.memory_info().rss > 2**23

    with open_runner() as runner:
        list(Pass("nothing", {}, lambda block: None).map(runner, [()] * 4))
    assert all(client.run(returns_freed_memory).values())


def test_the_cluster_script_listens_on_loopback_alone(long_job, tmp_path):
    output = tmp_path / "labels.zarr"
    script = ROOT / "workflows" / "cluster.py"
    command = [sys.executable, script, long_job.path, output, "--classes", "3", "--workers", "1"]
    run = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert "http://127.0.0.1:" in run.stdout.readline()
    family = [psutil.Process(run.pid), *psutil.Process(run.pid).children(recursive=True)]
    sockets = [socket for process in family for socket in process.net_connections()]
    assert {socket.laddr.ip for socket in sockets if socket.status == "LISTEN"} == {"127.0.0.1"}
    run.communicate()
    np.testing.assert_array_equal(labels_at(output), long_job.labels)
