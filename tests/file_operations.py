"""Watching every operation that changes a file system, through Python's audit events."""

import contextlib
import os
import sys
import threading
from pathlib import Path

_CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.utime", "os.truncate"}
_watchers = []
_one_at_a_time = threading.RLock()


def _audit(event, arguments):
    if not _watchers:
        return
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if (writes or event in _CHANGES) and not isinstance(arguments[0], int):
        folder, call = _watchers[-1]
        path = Path(os.fsdecode(arguments[0]))
        if not path.is_absolute() or path.is_relative_to(folder):  # rmtree's names are relative.
            with _one_at_a_time:
                call(event, arguments)


sys.addaudithook(_audit)  # It can never be removed, so there is one for all tests.


@contextlib.contextmanager
def before_each_change(folder, call):
    _watchers.append((folder, call))
    try:
        yield
    finally:
        _watchers.pop()


def contents(folder):
    """The bytes of each file under a folder, and None for each folder, parents first."""
    found = {}
    for parent, folders, files in folder.walk():
        found |= dict.fromkeys(parent / name for name in folders)
        for name in files:
            with contextlib.suppress(FileNotFoundError):  # Zarr's threads rename their drafts.
                found[parent / name] = (parent / name).read_bytes()
    return found


def restore(found):
    for path, content in found.items():
        if content is None:
            path.mkdir(exist_ok=True)
        else:
            path.write_bytes(content)
