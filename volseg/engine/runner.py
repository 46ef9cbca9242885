"""Where tasks run: the interface, and local threads."""

import contextlib
import functools
import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent import futures
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from volseg.core.progress import meter
from volseg.core.regions import Region
from volseg.core.units import format_bytes
from volseg.engine.block import Sources
from volseg.engine.limits import usable_cores, usable_memory
from volseg.engine.source import Source
from volseg.errors import InputError

# Python, the libraries, the compiler and the allocator's slack, in each process.
BASE_BYTES = 320_000_000

_listener: ContextVar[Callable[[int], None] | None] = ContextVar("listener", default=None)


def tick(voxels: int = 0) -> None:
    """From inside a task: report finished work, and stop here if the run has been interrupted."""
    if listener := _listener.get():
        listener(voxels)


@dataclass(frozen=True)
class Task:
    """One call ``function(sources, *arguments)``, which reads no more of them than `region`."""

    sources: Sources
    region: Region
    arguments: tuple[Any, ...]
    weight: int = 1  # its share of the progress bar
    round: int = 0  # all the tasks of one round end before those of the next begin

    def parts(self) -> dict[str, Any]:
        return {name: source.part(self.region) for name, source in self.sources.items()}


class Runner(ABC):
    """Runs tasks within a number of cores and a memory budget."""

    slots: int  # how many tasks can run at once, in all processes together
    memory: int  # for each process
    progress: bool
    local: bool
    map_overlap: bool  # whether jobs go through Dask's `map_overlap`, or are streamed

    @abstractmethod
    def task_memory(self, slots: int) -> int:
        """The bytes that each task may use when `slots` of them run at once."""

    @abstractmethod
    def peak_memory(self, task_bytes: int) -> int:
        """The most that one process uses while it runs tasks of this size."""

    @abstractmethod
    def _slots_that_fit(self, task_bytes: int) -> int: ...

    @abstractmethod
    def check(self, paths: Iterable[Path]) -> None:
        """Raise unless every worker can see these files and folders."""

    @abstractmethod
    def _execute(
        self,
        name: str,
        function: Callable[..., Any],
        tasks: Iterator[tuple[int, Task]],
        task_bytes: int,
        in_graph: bool,
        advance: Callable[[int], None],
    ) -> Iterator[tuple[int, Any]]: ...

    def guarded(self, function: Callable[..., Any], task_bytes: int) -> Callable[..., Any]:
        """A function to put in a Dask graph, where it keeps to the same limits as a task."""
        return function

    def slots_for(self, task_bytes: int, purpose: str) -> int:
        """How many tasks of this size fit at once. Raises if not even one does."""
        if task_bytes <= self.task_memory(1):
            return self._slots_that_fit(task_bytes)
        needed = -(-(BASE_BYTES + task_bytes) // 10**7) * 10
        raise InputError(
            f"A memory budget of {format_bytes(self.memory)} is too small to {purpose}. "
            f"Give at least `memory='{needed}MB'`."
        )

    @contextlib.contextmanager
    def run(
        self,
        name: str,
        function: Callable[..., Any],
        tasks: Iterable[Task],
        total: int,
        task_bytes: int = 0,
    ) -> Iterator[Iterator[tuple[int, Any]]]:
        """Yield an iterator of each task's number and result, in the order they finish.

        Tasks are drawn as slots come free, so there may be millions. Leaving the block stops
        whatever is still running.
        """
        self.slots_for(task_bytes, name)

        def in_rounds(advance: Callable[[int], None]) -> Generator[tuple[int, Any]]:
            for _, numbered in itertools.groupby(enumerate(tasks), lambda pair: pair[1].round):
                first = next(numbered)
                in_graph = any(source.in_graph for source in first[1].sources.values())
                every = itertools.chain([first], numbered)  # noqa: B031 (it goes on after `first`)
                yield from self._execute(name, function, every, task_bytes, in_graph, advance)

        with (
            meter(name.capitalize(), total, self.progress) as advance,
            contextlib.closing(in_rounds(advance)) as results,
        ):
            yield results


class _Stopped(Exception):
    pass


class Threads(Runner):
    """Threads of this process."""

    local = True

    def __init__(
        self, workers: int | None, memory: int | None, progress: bool, map_overlap: bool = False
    ) -> None:
        self.slots = workers or usable_cores()
        self.memory = usable_memory() // 2 if memory is None else memory
        self.progress, self.map_overlap = progress, map_overlap

    def task_memory(self, slots: int) -> int:
        return (self.memory - BASE_BYTES) // slots

    def peak_memory(self, task_bytes: int) -> int:
        return BASE_BYTES + self._slots_that_fit(task_bytes) * task_bytes

    def _slots_that_fit(self, task_bytes: int) -> int:
        return min(self.slots, self.task_memory(1) // task_bytes) if task_bytes else self.slots

    def check(self, paths: Iterable[Path]) -> None:
        """Threads see what their process sees."""

    def _execute(
        self,
        name: str,
        function: Callable[..., Any],
        tasks: Iterator[tuple[int, Task]],
        task_bytes: int,
        in_graph: bool,
        advance: Callable[[int], None],
    ) -> Iterator[tuple[int, Any]]:
        slots, stop = self._slots_that_fit(task_bytes), threading.Event()

        def call(parts: Sources, arguments: tuple[Any, ...], left: int) -> Any:
            def listen(voxels: int) -> None:
                nonlocal left
                if stop.is_set():
                    raise _Stopped
                left -= voxels
                advance(voxels)

            _listener.set(listen)
            tick()
            result = function(parts, *arguments)
            advance(left)
            return result

        with single_threaded_blas(), futures.ThreadPoolExecutor(slots, f"volseg-{name}") as pool:
            try:
                if in_graph:
                    import dask

                    calls = [
                        delay(name, call, task, task.arguments, task.weight) for _, task in tasks
                    ]
                    yield from enumerate(dask.compute(*calls, scheduler="threads", pool=pool))
                    return
                running: dict[futures.Future[Any], int] = {}
                while True:
                    for index, task in itertools.islice(tasks, 2 * slots - len(running)):
                        future = pool.submit(call, task.parts(), task.arguments, task.weight)
                        running[future] = index
                    if not running:
                        return
                    # The timeout lets Ctrl-C through on Windows, where a wait is not interrupted.
                    for future in futures.wait(running, 1, futures.FIRST_COMPLETED).done:
                        yield running.pop(future), future.result()
            finally:
                stop.set()


def delay(name: str, function: Callable[..., Any], task: Task, *arguments: Any) -> Any:
    """A Delayed of ``function(task's sources, *arguments)``."""
    import dask

    names = list(task.sources)

    def call(*parts: Source) -> Any:
        # As a closure, the arguments are kept from Dask, which would rebuild every dataclass.
        return function(dict(zip(names, parts, strict=True)), *arguments)

    call.__name__ = name
    return dask.delayed(call, pure=False)(*task.parts().values())


class _BlasLimit:
    """The limit is the whole process's, so the first task in sets it and the last out lifts it."""

    def __init__(self) -> None:
        self.lock, self.holders = threading.Lock(), 0
        self.limit = contextlib.ExitStack()

    @functools.cached_property
    def _libraries(self) -> Any:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController()  # Finding the libraries takes far longer than limiting them.

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self.lock:
            if not self.holders:
                self.limit.enter_context(self._libraries.select(user_api="blas").limit(limits=1))
            self.holders += 1
        try:
            yield
        finally:
            with self.lock:
                self.holders -= 1
                if not self.holders:
                    self.limit.close()


single_threaded_blas = _BlasLimit().held
