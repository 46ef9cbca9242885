"""What a cluster's worker does around each task."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import distributed

from volseg.engine.runner import single_threaded_blas
from volseg.errors import InputError
from volseg.version import __version__


class Work:
    """A call as an opaque value, which Dask neither searches for keys nor rebuilds."""

    def __init__(
        self, function: Callable[..., Any], task_bytes: int, room: int, *bound: Any
    ) -> None:
        """`room` is the memory that all the tasks on one worker may use together."""
        self.function, self.task_bytes, self.room, self.bound = function, task_bytes, room, bound
        self.version = __version__

    def __call__(self, *arguments: Any) -> Any:
        # Workers that join later have missed the check at the start.
        if problem := inspector()(self.version, []):
            raise InputError(f"A worker that joined the cluster {problem}")
        gate = _gates.setdefault(distributed.get_worker(), _MemoryGate())
        with gate.admitted(self.task_bytes, self.room), single_threaded_blas():
            return self.function(*self.bound, *arguments)


class _MemoryGate:
    """Makes a task wait for its memory. Dask starts one whenever it has a free thread."""

    def __init__(self) -> None:
        self.used = 0
        self.freed = threading.Condition()

    @contextlib.contextmanager
    def admitted(self, task_bytes: int, room: int) -> Iterator[None]:
        with self.freed:
            self.freed.wait_for(lambda: not self.used or self.used + task_bytes <= room)
            self.used += task_bytes
        try:
            yield
        finally:
            with self.freed:
                self.used -= task_bytes
                self.freed.notify_all()


_gates: weakref.WeakKeyDictionary[Any, _MemoryGate] = weakref.WeakKeyDictionary()


def inspector() -> Callable[[str, list[str]], str | None]:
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
                    f"cannot see {path}. The input, the output and `scratch=` must be on a file "
                    "system that every worker mounts at the same path."
                )
        return None

    return inspect
