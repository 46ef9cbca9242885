"""Locks that the operating system frees the moment their process dies."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout


def try_lock(path: Path) -> BaseFileLock | None:
    """The held lock, or None if a live process has it."""
    lock = FileLock(path, blocking=False, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        return None
    return lock


def give_up(lock: BaseFileLock) -> None:
    """Release a lock and remove its file."""
    try:
        with contextlib.suppress(OSError):  # Windows deletes it on release instead.
            Path(lock.lock_file).unlink()
    finally:
        lock.release()


@contextlib.contextmanager
def waiting_for(path: Path) -> Iterator[None]:
    """Hold a lock, as soon as it is free."""
    lock = FileLock(path)
    lock.acquire()
    try:
        yield
    finally:
        give_up(lock)
