"""Plans and placement on many workers. They are real ones, but share this process."""

import contextlib
import re
import threading
import time
from collections import Counter
from types import SimpleNamespace

import dask
import dask.array as da
import pytest
import zarr
from distributed import Client, LocalCluster, get_worker
from support import wait_for

from volseg.core import regions
from volseg.engine.opening import open_runner
from volseg.engine.passes import Pass
from volseg.engine.runner import BASE_BYTES
from volseg.engine.source import InGraph

GB = 10**9


@contextlib.contextmanager
def cluster_of(workers, threads):
    # Each worker would take the whole process's memory for its own.
    quiet = {f"distributed.worker.memory.{step}": False for step in ("target", "spill", "pause")}
    quiet |= {"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "1s"}
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    options |= {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        dask.config.set(quiet),
        LocalCluster(
            n_workers=workers, threads_per_worker=threads, memory_limit=2 * GB, **options
        ) as cluster,
        Client(cluster),
    ):
        yield cluster


def test_a_hundred_small_workers_all_have_a_share_in_the_plan(cli, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", shape=(8192,) * 3, chunks=(128,) * 3, dtype="uint16")

    def planned(*options):
        plan = cli("segment", "a.zarr", "-o", "out.zarr", "--classes", 3, "--dry-run", *options).out
        used, budget = re.search(r"at most (.+B) of (.+B) a worker", plan).groups()
        assert dask.utils.parse_bytes(used) <= dask.utils.parse_bytes(budget)
        return int(re.search(r"(\d+) at a time", plan)[1])

    with cluster_of(100, 8):
        slots = planned()
        assert slots >= 300 and slots % 100 == 0
        assert planned("--probabilities") >= 300
        assert planned("--memory", "16GB") == 800
        assert planned("--memory", "560MB") == 100
        assert planned("--workers", 150) == 150


def crowding(block, together):
    """How many tasks share this worker, once `together` of them have started in the cluster."""
    worker = get_worker()
    tally = worker.extensions["tally"]
    with tally.lock:
        tally.started += 1
        tally.inside[worker.address] += 1
        found = tally.inside[worker.address]
    wait_for(lambda: tally.started >= together, 60)
    time.sleep(0.02)  # Any task too many gets the time to start.
    with tally.lock:
        tally.inside[worker.address] -= 1
    return worker.address, found


@pytest.mark.parametrize(
    ("in_graph", "limit", "together", "each"),
    [(False, None, 16 * 3, 3), (True, None, 3, 3), (True, 32, 2, 2)],
)
def test_each_worker_runs_as_many_tasks_as_fit_in_its_own_memory(in_graph, limit, together, each):
    tally = SimpleNamespace(lock=threading.Lock(), started=0, inside=Counter())
    sources = {"image": InGraph(da.zeros((1,) * 5))} if in_graph else {}
    crowd = Pass("crowd", sources, crowding, workspace=GB // 3 - 8)
    with cluster_of(16, 8) as cluster, open_runner(limit, BASE_BYTES + GB) as runner:
        for worker in cluster.workers.values():
            worker.extensions["tally"] = tally
        found = list(crowd.map(runner, [regions.whole((1,) * 4)] * 100, [together] * 100))
    assert max(count for _, count in found) == each
    assert in_graph or len({worker for worker, count in found if count == 3}) == 16
