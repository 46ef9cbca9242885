"""Locks that the operating system frees the moment their process dies."""

from pathlib import Path
from typing import Any


def try_lock(path: Path) -> Any:
    """The held lock, or None if a live process has it."""
    import filelock

    lock = filelock.FileLock(path, blocking=False, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        return None
    return lock
