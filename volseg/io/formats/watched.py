"""Noticing that an input's files have vanished or changed since it was opened."""

from pathlib import Path

import numpy as np

from volseg.core.regions import Region, whole
from volseg.errors import InputError
from volseg.io.formats.reader import Reader, ReaderWrapper


class WatchedReader(ReaderWrapper):
    """A reader that checks the size and time of the files behind each region that it reads."""

    def __init__(self, parent: Reader, name: str, archive: Path | None = None) -> None:
        super().__init__(parent)
        self.name, self.archives = name, [archive] if archive else []
        self.versions = {path: version(path) for path in (*parent.paths, *self.archives)}

    def read(self, region: Region) -> np.ndarray:
        try:
            return self.parent.read(region)
        finally:  # A change is also the better explanation of a read that failed.
            self._check(region)

    def check_unchanged(self) -> None:
        self._check(whole(self.shape))

    def _check(self, region: Region) -> None:
        for path in (*self.files_of(region), *self.archives):
            if (found := version(path)) != self.versions[path]:
                raise changed(self.name, path.name, vanished=found is None)


def version(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError, NotADirectoryError:
        return None
    return status.st_size, status.st_mtime_ns


def changed(name: str, part: str, vanished: bool) -> InputError:
    how = "is missing" if vanished else "has been modified"
    return InputError(
        f"{name} changed while it was being read: {part} {how}. "
        "Start again once it is whole and nothing writes to it."
    )
