"""A local Zarr store that notices a change to its chunks. Zarr reads a lost one as blank."""

import itertools
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from zarr.storage import LocalStore

from volseg.io.formats.watched import changed, version

MAX_CHECKED_FILES = 20_000


class WatchedStore(LocalStore):
    """One array's folder, in which nothing that is read may be newer than the opening."""

    def __init__(self, root: Path, name: str) -> None:
        super().__init__(root, read_only=True)
        self.name, self.fingerprint = name, _fingerprint(root)
        found = itertools.islice(statuses(root, with_folders=True), MAX_CHECKED_FILES)
        times = [status.st_mtime_ns for status in found]
        # The files' own times are safer than this machine's clock, which a file server's may lead.
        self.opened = max(*times, time.time_ns() if len(times) == MAX_CHECKED_FILES else 0)

    def check_unchanged(self) -> None:
        """For chunks that have already been read."""
        if _fingerprint(self.root) != self.fingerprint:
            raise changed(self.name, "the store", vanished=not self.root.exists())

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        return self._checked(key, await super().get(key, prototype, byte_range))

    def get_sync(self, key: str, **options: Any) -> Any:
        return self._checked(key, super().get_sync(key, **options))

    def _checked(self, key: str, value: Any) -> Any:
        # A blank chunk may never have been written. Removing one changes a folder above it.
        places = [Path(key)] if value is not None else list(Path(key).parents)
        versions = [version(self.root / place) for place in places]
        if versions[-1] is None or max(found[1] for found in versions if found) > self.opened:
            raise changed(self.name, f"its chunk {key}", vanished=value is None)
        return value


def _fingerprint(folder: Path) -> int:
    found = itertools.islice(statuses(folder), MAX_CHECKED_FILES)
    return hash(tuple((status.st_size, status.st_mtime_ns) for status in found))


def statuses(folder: Path, with_folders: bool = False) -> Iterator[os.stat_result]:
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders.sort()
        # File managers drop their own files into folders that they show.
        names = ["."] * with_folders + sorted(set(files) - {".DS_Store", "Thumbs.db"})
        yield from (Path(parent, name).stat() for name in names)
