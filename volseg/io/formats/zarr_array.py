"""Reading a Zarr array within bounded memory."""

import contextlib
import hashlib
import itertools
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from volseg.core import regions
from volseg.core.regions import Region
from volseg.io.formats.reader import PIECE_BYTES, Reader
from volseg.io.formats.zarr_local import MAX_CHECKED_FILES, WatchedStore, statuses

REMOTE_PIECES = 8  # chunks in flight at once hide a network's latency
ANY_CHUNK_GRID = {"array.rectilinear_chunks": True}  # Zarr opens uneven grids only if asked
_FUSED_PIPELINE = {"codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline"}
_configuring = threading.Lock()  # Zarr's settings are the whole process's


@contextlib.contextmanager
def fused_pipeline() -> Iterator[None]:
    """Local arrays that are opened here keep Zarr's fused pipeline, also on a worker.

    It reads chunks of 32³ in about half the processor time of the default one, and those of 128³
    in about the same.
    """
    with _configuring, zarr.config.set(_FUSED_PIPELINE | ANY_CHUNK_GRID):
        yield


class ZarrArray(Reader):
    """With a `name` for messages, the array is an input, which must not change from now on."""

    def __init__(self, array: zarr.Array[Any], name: str | None = None) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        try:
            self.chunks = array.chunks
        except NotImplementedError:  # The chunks differ in size.
            self.chunks = tuple(max(sizes, default=1) for sizes in array.read_chunk_sizes)
        store = array.store
        if isinstance(store, LocalStore):
            self.paths = (store.root.absolute() / array.path,)
            place = WatchedStore(self.paths[0], name) if name else self.paths[0]
            with fused_pipeline():
                self.array = zarr.open_array(
                    place, mode="r", zarr_format=array.metadata.zarr_format
                )
        elif name and hasattr(store, "watch"):
            store.watch(array, name)

    @property
    def overhead(self) -> int:
        return super().overhead * (1 if self.paths else REMOTE_PIECES)

    def read(self, region: Region) -> np.ndarray:
        # Zarr would decode many chunks at once, whatever the budget.
        voxels = self.overhead / 3 / self.dtype.itemsize
        step = regions.grow(self.chunks, self.shape, max(voxels, PIECE_BYTES / self.dtype.itemsize))
        if self.paths and not self.paths[0].exists():  # Missing chunks would read as zeros.
            raise FileNotFoundError(f"this machine cannot see {self.paths[0]}")
        pieces = list(regions.cells(region, step))
        if len(pieces) == 1:
            return self.array[region]
        result = np.empty(regions.extent(region), self.dtype)
        for piece in pieces:
            result[regions.within(piece, region)] = self.array[piece]
        return result

    def check_unchanged(self) -> None:
        if isinstance(self.array.store, WatchedStore):
            self.array.store.check_unchanged()

    def fingerprint(self) -> Any:
        """The sizes and times of the first files; `changed_since` looks at all of them."""
        digest = hashlib.sha256(repr((self.shape, self.dtype, self.chunks)).encode())
        if not self.paths:
            digest.update(
                str(self.array.store_path).encode()
                + self.read(regions.whole(regions.clip(self.chunks, self.shape))).tobytes()
            )
        for path in self.paths:
            for status in itertools.islice(statuses(path), MAX_CHECKED_FILES):
                digest.update(repr((status.st_size, status.st_mtime_ns)).encode())
        return digest.hexdigest()


def changed_since(folder: Path, moment: float) -> bool:
    """Whether a store that is too large for its fingerprint has a file newer than `moment`."""
    unchecked = itertools.islice(statuses(folder), MAX_CHECKED_FILES, None)
    return any(status.st_mtime > moment for status in unchecked)
