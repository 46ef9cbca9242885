"""Reading a Zarr array within bounded memory."""

import hashlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.core.sync import sync
from zarr.storage import LocalStore

from volseg.blocks import regions
from volseg.blocks.regions import Region
from volseg.io.reader import PIECE_BYTES, Reader
from volseg.io.zarr_inline import run_here

MAX_STAMPED_FILES = 20_000
REMOTE_PIECES = 8  # chunks in flight at once hide a network's latency


class ZarrArray(Reader):
    def __init__(self, array: zarr.Array[Any]) -> None:
        self.array = array
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks
        store = array.store
        if isinstance(store, LocalStore):
            root = store.root.absolute()
            self.paths = (root / array.path,)
            self.array = zarr.open_array(
                self.paths[0], mode="r", zarr_format=array.metadata.zarr_format
            )

    @property
    def overhead(self) -> int:
        return super().overhead * (1 if self.paths else REMOTE_PIECES)

    def read(self, region: Region) -> np.ndarray:
        # Zarr would decode ten chunks at once, whatever the budget.
        voxels = self.overhead / 3 / self.dtype.itemsize
        step = regions.grow(self.chunks, self.shape, max(voxels, PIECE_BYTES / self.dtype.itemsize))
        if self.paths and not self.paths[0].exists():  # Missing chunks would read as zeros.
            raise FileNotFoundError(f"this machine cannot see {self.paths[0]}")
        run, pieces = run_here if self.paths else sync, list(regions.cells(region, step))
        if len(pieces) == 1:
            return run(self.array.async_array.getitem(region))
        result = np.empty(regions.extent(region), self.dtype)
        for piece in pieces:
            result[regions.within(piece, region)] = run(self.array.async_array.getitem(piece))
        return result

    def stamp(self) -> Any:
        """The sizes and times of the first files; `changed_since` looks at all of them."""
        digest = hashlib.sha256(repr((self.shape, self.dtype, self.chunks)).encode())
        if not self.paths:
            digest.update(
                str(self.array.store_path).encode()
                + self.read(regions.whole(regions.clip(self.chunks, self.shape))).tobytes()
            )
        for path in self.paths:
            for status in itertools.islice(_statuses(path), MAX_STAMPED_FILES):
                digest.update(repr((status.st_size, status.st_mtime_ns)).encode())
        return digest.hexdigest()


def changed_since(folder: Path, moment: float) -> bool:
    """Whether a store that is too large for its stamp to cover has a file newer than `moment`."""
    unstamped = itertools.islice(_statuses(folder), MAX_STAMPED_FILES, None)
    return any(status.st_mtime > moment for status in unstamped)


def _statuses(folder: Path) -> Iterator[os.stat_result]:
    for parent, folders, files in os.walk(folder):
        folders.sort()
        # File managers drop their own files into folders that they show.
        names = sorted(set(files) - {".DS_Store", "Thumbs.db"})
        yield from (Path(parent, name).stat() for name in names)
