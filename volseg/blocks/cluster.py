"""Running tasks on a ``distributed`` cluster."""

import contextlib
import ctypes
import functools
import itertools
import os
import platform
import sys
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import distributed

from volseg.blocks.runner import BASE_BYTES, Runner, Task, delay, single_threaded_blas
from volseg.errors import InputError
from volseg.version import __version__

# A worker starts to spill and pause as it nears its own limit.
SAFE_SHARE = 0.7
UNLIMITED_WORKER_BYTES = 2_000_000_000


@contextlib.contextmanager
def connect(address: str | None) -> Iterator[Any]:
    """A new client of a scheduler's address or file; else the caller's client, or None."""
    if address is None:
        try:
            client = distributed.default_client()
        except ValueError:
            client = None
        yield client
        return
    where = "scheduler_file" if Path(address).is_file() else "address"
    try:
        client = distributed.Client(**{where: address}, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} ({error}). "
            "Give the address that `dask scheduler` printed, such as tcp://host:8786."
        ) from error
    with client:
        yield client


class Cluster(Runner):
    """The workers of a client. The budget is for each worker process."""

    local = False

    def __init__(self, client: Any, workers: int | None, memory: int | None, progress: bool):
        self.client, self.limit, self.progress = client, workers, progress
        self.paths: set[Path] = set()
        self._await_worker()
        known = self._workers()
        self.slots = self._count_slots()
        self.threads = max(worker["nthreads"] for worker in known)
        limits = [int(w["memory_limit"] * SAFE_SHARE) for w in known if w["memory_limit"]]
        self.memory = min(limits, default=UNLIMITED_WORKER_BYTES) if memory is None else memory
        self.check(())

    def _workers(self) -> list[dict[str, Any]]:
        return list(self.client.scheduler_info(n_workers=-1)["workers"].values())

    def _count_slots(self) -> int:
        threads = max(sum(self.client.nthreads().values()), 1)
        return min(threads, self.limit or threads)

    def _await_worker(self) -> None:
        if self.client.nthreads():
            return
        if self.progress:
            print("Waiting for the cluster's first worker.", file=sys.stderr)
        # An adaptive cluster starts workers only when there is work to do.
        self.client.submit(int, key=f"wait-{uuid.uuid4().hex}").result()

    def task_memory(self, slots: int) -> int:
        return (self.memory - BASE_BYTES) // min(self.threads, slots)

    def memory_needed(self, task_bytes: int) -> int:
        return BASE_BYTES + task_bytes

    def check(self, paths: Iterable[Path]) -> None:
        # A folder of slices stands for its files: they are on one file system.
        folders = {path.parent: path for path in paths}
        self.paths |= set(folders.values())
        names = [str(path) for path in folders.values()]
        for worker, problem in self.client.run(_inspector(), __version__, names).items():
            if problem:
                raise InputError(f"The worker at {worker} {problem}")

    def _execute(
        self,
        name: str,
        function: Callable[..., Any],
        tasks: Iterator[tuple[int, Task]],
        slots: int,
        in_graph: bool,
        advance: Callable[[int], None],
    ) -> Iterator[tuple[int, Any]]:
        # Fresh keys, or the scheduler could serve the results of an earlier run on changed files.
        token = uuid.uuid4().hex
        running: dict[Any, tuple[int, int]] = {}
        finished = distributed.as_completed(loop=self.client.loop)
        throttled = slots < self.slots  # by memory, so no worker may be given more
        counted = time.monotonic()
        try:
            if in_graph:
                every = list(tasks)
                calls = [
                    delay(name, _call, t, function, t.arguments, __version__) for _, t in every
                ]
                for (index, task), future in zip(every, self.client.compute(calls), strict=True):
                    running[future] = index, task.weight
                    finished.add(future)
            while True:
                if not throttled and time.monotonic() > counted + 1:
                    slots, counted = self._count_slots(), time.monotonic()
                window = slots if throttled or self.limit else 2 * slots + 2
                for index, task in itertools.islice(tasks, max(window - len(running), 0)):
                    work = _Work(task.parts(), function, task.arguments)
                    with warnings.catch_warnings():
                        # A part of an image in memory is large, and has to travel somehow.
                        warnings.filterwarnings("ignore", "Sending large graph")
                        future = self.client.submit(work, key=f"{name}-{token}-{index}")
                    running[future] = index, task.weight
                    finished.add(future)
                if not running:
                    return
                future = next(finished)
                index, weight = running.pop(future)
                result = future.result()
                advance(weight)
                yield index, result
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise InputError(
                f"The cluster lost a task ({type(error).__name__}): its scheduler went away, or "
                "its workers keep dying, as they do when short of memory. See their logs, and "
                "run the same command again, perhaps with a lower --memory."
            ) from error
        finally:
            if running and self.client.status == "running":
                self.client.cancel(list(running))


class _Work:
    """A task as an opaque value, which Dask neither searches for keys nor rebuilds."""

    def __init__(self, parts: list[Any], function: Callable[..., Any], arguments: Any) -> None:
        self.call = parts, function, arguments, __version__

    def __call__(self) -> Any:
        return _call(*self.call)


def _call(parts: list[Any], function: Callable[..., Any], arguments: Any, version: str) -> Any:
    # Workers that join later have missed the check at the start.
    if problem := _inspector()(version, []):
        raise InputError(f"A worker that joined the cluster {problem}")
    _keep_freed_memory()
    with single_threaded_blas():
        return function(parts, *arguments)


@functools.cache
def _keep_freed_memory() -> None:
    """Give glibc back the limits that it would reach by itself.

    Dask's nanny sets one of them, which stops both from growing. Every array then comes fresh from
    the operating system, and a third of a worker's time goes on page faults.
    """
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
        ctypes.CDLL(None).mallopt(trim_threshold, 2**26)


def _inspector() -> Callable[[str, list[str]], str | None]:
    """A nested function is pickled by value, so it runs on a worker that lacks volseg."""

    def inspect(version: str, paths: list[str]) -> str | None:
        from pathlib import Path

        try:
            from volseg import __version__ as found
        except ImportError:
            return f"has no volseg. Install volseg {version} on every worker."
        if found != version:
            return f"has volseg {found}, not {version}. Install the same version everywhere."
        for path in paths:
            if not Path(path).exists():
                return (
                    f"cannot see {path}. The input, the output and --scratch must be on a file "
                    "system that every worker mounts at the same path."
                )
        return None

    return inspect
