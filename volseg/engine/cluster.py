"""Running tasks on a ``distributed`` cluster."""

import contextlib
import itertools
import math
import sys
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import distributed

from volseg.engine.runner import BASE_BYTES, Runner, Task, delay
from volseg.engine.worker import Work, inspector
from volseg.errors import InputError
from volseg.version import __version__

# A worker starts to spill and pause as it nears its own limit.
SAFE_SHARE = 0.7
UNLIMITED_WORKER_BYTES = 2_000_000_000
SURVEY_SECONDS = 1  # between looks at which workers there are
POLL_SECONDS = 0.002


@contextlib.contextmanager
def connect(address: str | None) -> Iterator[distributed.Client | None]:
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


@dataclass(frozen=True)
class Worker:
    threads: int
    memory: int  # its budget
    paused: bool

    def slots(self, task_bytes: int) -> int:
        """How many tasks it can run at once. One that joins with too little memory tries one."""
        return max(min(self.threads, (self.memory - BASE_BYTES) // max(task_bytes, 1)), 1)


class Cluster(Runner):
    """The workers of a client. The budget is for each worker process."""

    local = False

    def __init__(
        self,
        client: distributed.Client,
        workers: int | None,
        memory: int | None,
        progress: bool,
        map_overlap: bool,
    ) -> None:
        self.client, self.limit, self.budget, self.progress = client, workers, memory, progress
        self.map_overlap = map_overlap
        # A node that has crashed stays listed for minutes. After this long, it counts as silent.
        self.patience = dask.utils.parse_timedelta(
            dask.config.get("distributed.comm.timeouts.connect")
        )
        self.survey()
        self._await_worker()
        self.check(())
        self.slots = self._slots_that_fit(0)
        self.memory = min(worker.memory for worker in self.planned)

    def survey(self) -> None:
        """Sort the workers into those that answer and those that have gone silent."""
        listed = self.client.scheduler_info(n_workers=-1)["workers"]
        latest = max((about["last_seen"] for about in listed.values()), default=0)
        self.workers: dict[str, Worker] = {}
        self.silent: list[str] = []
        for address, about in listed.items():
            if latest - about["last_seen"] > self.patience:
                self.silent.append(address)
                continue
            own = int((about["memory_limit"] or 0) * SAFE_SHARE) or UNLIMITED_WORKER_BYTES
            memory = own if self.budget is None else self.budget
            self.workers[address] = Worker(about["nthreads"], memory, about["status"] != "running")
        if self.workers:  # While a batch system replaces them all, plans go by the last ones.
            self.planned = list(self.workers.values())

    def _await_worker(self) -> None:
        if self.progress and not self.workers:
            print("Waiting for the cluster's first worker.", file=sys.stderr)
        while not self.workers:
            # An adaptive cluster starts workers only when there is work to do.
            self.client.submit(int, key=f"wait-{uuid.uuid4().hex}").result()
            self.survey()

    def task_memory(self, slots: int) -> int:
        return (self.memory - BASE_BYTES) // math.ceil(slots / len(self.planned))

    def peak_memory(self, task_bytes: int) -> int:
        smallest = min(self.planned, key=lambda worker: worker.memory)
        share = math.ceil(self.limit / len(self.planned)) if self.limit else smallest.threads
        return BASE_BYTES + min(smallest.slots(task_bytes), share) * task_bytes

    def guarded(self, function: Callable[..., Any], task_bytes: int) -> Work:
        return Work(function, task_bytes, self.peak_memory(task_bytes) - BASE_BYTES)

    def _slots_that_fit(self, task_bytes: int) -> int:
        slots = sum(worker.slots(task_bytes) for worker in self.planned)
        return min(slots, self.limit or slots)

    def check(self, paths: Iterable[Path]) -> None:
        # A folder of slices stands for its files: they are on one file system.
        names = [str(path) for path in {path.parent: path for path in paths}.values()]
        answers = self._inspect(names)
        if answers is None:  # By now, the worker that held it up counts as silent.
            answers = self._inspect(names)
        for worker, problem in (answers or {}).items():
            if problem:
                raise InputError(f"The worker at {worker} {problem}")

    def _inspect(self, paths: list[str]) -> dict[str, str | None] | None:
        """Each worker's problem, or None if one keeps the others waiting."""
        self.survey()
        with contextlib.suppress(TimeoutError):
            return self.client.run(
                inspector(),
                __version__,
                paths,
                workers=list(self.workers),
                on_error="ignore",
                callback_timeout=1.25 * self.patience,
            )
        return None

    def _execute(
        self,
        name: str,
        function: Callable[..., Any],
        tasks: Iterator[tuple[int, Task]],
        task_bytes: int,
        in_graph: bool,
        advance: Callable[[int], None],
    ) -> Iterator[tuple[int, Any]]:
        dispatch = _Dispatch(self, name, function, task_bytes)
        try:
            if in_graph:
                dispatch.submit_graph(list(tasks))
            for index, task, result in dispatch.results(tasks):
                advance(task.weight)
                yield index, result
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise _lost(type(error).__name__) from error
        finally:
            if dispatch.running and self.client.status == "running":
                self.client.cancel(list(dispatch.running))


def _lost(cause: str) -> InputError:
    return InputError(
        f"The cluster lost a task ({cause}): its scheduler went away, or its workers keep dying, "
        "as they do when short of memory. See their logs, and run the same command again, perhaps "
        "with a lower `memory=`."
    )


class _Dispatch:
    """Keeps each worker supplied with as many tasks as its own threads and memory can take."""

    def __init__(
        self, cluster: Cluster, name: str, function: Callable[..., Any], task_bytes: int
    ) -> None:
        self.cluster, self.client = cluster, cluster.client
        self.name, self.function, self.task_bytes = name, function, task_bytes
        self.running: dict[distributed.Future[Any], tuple[int, Task]] = {}  # by future
        self.sent_to: dict[
            distributed.Future[Any], str | None
        ] = {}  # by future, unless it is part of a graph
        self.load: Counter[str | None] = Counter()
        self.losses: Counter[int] = Counter()  # of each task, with its worker
        self.finished = distributed.as_completed(loop=self.client.loop)

    def _work(self, address: str | None, *bound: Any) -> Work:
        memory = self.cluster.workers[address].memory if address else self.cluster.memory
        return Work(self.function, self.task_bytes, memory - BASE_BYTES, *bound)

    def submit_graph(self, tasks: list[tuple[int, Task]]) -> None:
        """Tasks that share a user's graph go all at once, for Dask to place."""
        work = self.cluster.guarded(self.function, self.task_bytes)
        calls = [delay(self.name, work, task, *task.arguments) for _, task in tasks]
        self.running.update(zip(self.client.compute(calls), tasks, strict=True))
        self.finished.update(self.running)

    def results(self, tasks: Iterator[tuple[int, Task]]) -> Iterator[tuple[int, Task, Any]]:
        surveyed = -math.inf
        while True:
            if time.monotonic() > surveyed + SURVEY_SECONDS:
                self.cluster.survey()
                if taken_back := self._take_back_stranded():
                    tasks = itertools.chain(taken_back, tasks)
                surveyed = time.monotonic()
            self._top_up(tasks)
            if not self.running:
                return
            while not self.finished.has_ready() and time.monotonic() < surveyed + SURVEY_SECONDS:
                time.sleep(POLL_SECONDS)
            if self.finished.has_ready() and (future := next(self.finished)) in self.running:
                try:
                    result = future.result(timeout=self.cluster.patience)
                except TimeoutError:
                    if future.status == "error":  # The task's own.
                        raise
                    self.finished.add(future)
                else:
                    yield *self._forget(future), result

    def _top_up(self, tasks: Iterator[tuple[int, Task]]) -> None:
        while len(self.running) < (self.cluster.limit or math.inf):
            address = self._least_loaded()
            # With no worker to take it, one task waits at the scheduler and so asks for one.
            if (address is None and self.running) or (numbered := next(tasks, None)) is None:
                return
            index, task = numbered
            # A part of an image in memory is large, and has to travel somehow.
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
                future = self.client.submit(
                    self._work(address, task.parts(), *task.arguments),
                    # A fresh key, or the scheduler could serve an earlier run's result.
                    key=f"{self.name}-{uuid.uuid4().hex}-{index}",
                    workers=address,
                    allow_other_workers=address is not None,  # if that one dies or falls behind
                )
            self.running[future], self.sent_to[future] = numbered, address
            self.load[address] += 1
            self.finished.add(future)

    def _least_loaded(self) -> str | None:
        """None if every worker has enough."""
        shares = {}
        for address, worker in self.cluster.workers.items():
            slots = worker.slots(self.task_bytes)
            # Spare tasks hide the scheduler's latency, unless a free thread would sit on them.
            wanted = 2 * slots if slots == worker.threads else slots
            if self.load[address] < wanted and not worker.paused:
                shares[address] = self.load[address] / slots
        return min(shares, key=shares.__getitem__, default=None)

    def _take_back_stranded(self) -> list[tuple[int, Task]]:
        """Tasks on silent workers, and those that Dask keeps for a worker that has gone."""
        workers, silent = self.cluster.workers, self.cluster.silent
        orphans = {f for f, address in self.sent_to.items() if address and address not in workers}
        if not (orphans or silent):
            return []
        held = [*self.client.processing().items(), *self.client.has_what(silent).items()]
        holders = {key: address for address, keys in held for key in keys}
        stranded = [
            future
            for future in self.sent_to
            if holders.get(future.key) in silent
            or (future in orphans and future.key not in holders and not future.done())
        ]
        self.losses.update(self.running[future][0] for future in orphans.intersection(stranded))
        allowed = dask.config.get("distributed.scheduler.allowed-failures")
        if max(self.losses.values(), default=0) > allowed:
            raise _lost("KilledWorker")
        self.client.cancel(stranded)
        return [self._forget(future) for future in stranded]

    def _forget(self, future: distributed.Future[Any]) -> tuple[int, Task]:
        self.load[self.sent_to.pop(future, None)] -= 1
        return self.running.pop(future)
