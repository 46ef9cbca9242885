"""Scratch space, and copying into it an image whose file gives no quick random access."""

import contextlib
import dataclasses
import functools
import hashlib
import math
import os
import re
import shutil
import socket
import tempfile
import threading
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import psutil

from volseg.core import regions
from volseg.core.regions import Region, Shape
from volseg.core.units import format_bytes
from volseg.engine.block import Block
from volseg.engine.passes import Pass
from volseg.engine.plan import suits_tiles
from volseg.engine.runner import Runner, tick
from volseg.errors import InputError
from volseg.io.formats.reader import RAW_COST, ArrayReader, RawReader, Reader, native, reading
from volseg.io.locks import try_lock
from volseg.io.paths import Location, local_path
from volseg.io.volume import FileSource, Volume

PREFIX = "volseg-scratch-"
_OWNER = re.compile(PREFIX + r"(?P<host>[0-9a-f]{8})-(?P<process>\d{1,9})-[0-9a-f]{8}")
HEARTBEAT_SECONDS, ABANDONED_SECONDS = 60, 3600
LOADED_BYTES = 2**26  # a smaller image is simply read into memory
BAND_BYTES = 2**25
FEW_CHANNELS = 12


class Scratch:
    """A folder that is made when first needed and removed on closing, or by a later run.

    Some shared file systems keep locks local to each node, so a free lock does not show that a
    folder is abandoned. Its name tells the host and the process, and its time is a heartbeat.
    """

    def __init__(self, parent: Location | None) -> None:
        self.parent = local_path(parent or tempfile.gettempdir())
        self.root: Path | None = None

    def __enter__(self) -> Self:
        self._remove_abandoned()
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def folder(self, size: int, name: str) -> Path:
        """A new folder with room for `size` bytes of the image called `name`."""
        if self.root is None:
            self._remove_abandoned()
            root = self.parent / f"{PREFIX}{_host()}-{os.getpid()}-{uuid.uuid4().hex[:8]}"
            root.mkdir(0o700, parents=True)
            self.lock, self.closed = try_lock(root / "lock"), threading.Event()
            self.root = root
            threading.Thread(target=_beat, args=(root, self.closed), daemon=True).start()
        self._check_room(size, name)
        return Path(tempfile.mkdtemp(dir=self.root))

    def _check_room(self, size: int, name: str) -> None:
        if (free := shutil.disk_usage(self.parent).free) < size:
            raise InputError(
                f"{name} needs a scratch copy of {format_bytes(size)}, but {self.parent} has "
                f"{format_bytes(free)} free. Name another folder with `scratch=`."
            )

    def _remove_abandoned(self) -> None:
        for folder in self.parent.glob(f"{PREFIX}*"):
            with contextlib.suppress(OSError):  # It is another user's, or has just been removed.
                if _owner_is_gone(folder) and (lock := try_lock(folder / "lock")):
                    lock.release()
                    shutil.rmtree(folder, ignore_errors=True)

    def close(self) -> None:
        if self.root is not None:
            self.closed.set()
            if self.lock:
                self.lock.release()
            shutil.rmtree(self.root, ignore_errors=True)
            self.root = None


def _host() -> str:
    return hashlib.sha256(socket.gethostname().encode()).hexdigest()[:8]


def _beat(folder: Path, closed: threading.Event) -> None:
    while not closed.wait(HEARTBEAT_SECONDS):
        with contextlib.suppress(OSError):  # The next beat may get through.
            os.utime(folder)


def _owner_is_gone(folder: Path) -> bool:
    if not (owner := _OWNER.fullmatch(folder.name)):
        return False
    if owner["host"] == _host() and not psutil.pid_exists(int(owner["process"])):
        return True
    return time.time() - folder.stat().st_mtime > ABANDONED_SECONDS


class ResumableScratch(Scratch):
    """Scratch space inside an unfinished output, where a copy can be resumed too."""

    def folder(self, size: int, name: str) -> Path:
        folder = self.parent / f"unpacked-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"
        if not folder.exists():
            self._check_room(size, name)
            folder.mkdir()
        return folder


def _stored_bytes(source: FileSource) -> int:
    return regions.size(source.native(regions.whole(source.shape))) * source.reader.dtype.itemsize


def _is_small(source: FileSource, runner: Runner) -> bool:
    return _stored_bytes(source) <= min(LOADED_BYTES, runner.task_memory(1) / 8)


def _is_loaded(source: FileSource, runner: Runner) -> bool:
    return _is_small(source, runner) and (runner.local or not suits_tiles(source))


def scratch_bytes(volume: Volume, runner: Runner) -> int:
    """The size of the copy that `cache` would write, before compression."""
    source = volume.source
    if not isinstance(source, FileSource) or _is_small(source, runner):
        return 0
    return 0 if suits_tiles(source, runner.task_memory(runner.slots)) else _stored_bytes(source)


def caching_memory(volume: Volume, runner: Runner) -> int:
    """The bytes that one task of `cache` needs."""
    source = volume.source
    if not isinstance(source, FileSource) or not source.cost:
        return 0
    if not scratch_bytes(volume, runner):
        return source.overhead if _is_loaded(source, runner) else 0
    reader, shape = source.reader, regions.extent(source.native(regions.whole(source.shape)))
    band = _layout(source, shape)[1]
    unit = _unit(reader, shape, band)
    held = 0 if reader.sequential or unit == band else math.prod(regions.clip(unit, shape))
    return reader.overhead + (held + 4 * math.prod(band)) * reader.dtype.itemsize


def as_if_cached(volume: Volume, runner: Runner) -> Volume:
    source = volume.source
    if not isinstance(source, FileSource) or not (
        scratch_bytes(volume, runner) or _is_loaded(source, runner)
    ):
        return volume
    shape = regions.extent(source.native(regions.whole(source.shape)))
    reader = ArrayReader(np.broadcast_to(np.zeros((), source.reader.dtype), shape))
    if scratch_bytes(volume, runner):
        reader.cost = RAW_COST if _stays_raw(source) else 1.0
        reader.chunks = _layout(source, shape)[0]
    return dataclasses.replace(volume, source=source.moved_to(reader))


def cache(volume: Volume, runner: Runner, scratch: Scratch) -> Volume:
    """The same volume, with a source from which any tile is quick to read."""
    source = volume.source
    runner.check(source.paths)
    if not isinstance(source, FileSource) or not source.cost:
        return volume
    box, needed = source.native(regions.whole(source.shape)), caching_memory(volume, runner)
    runner.slots_for(needed, f"unpack {volume.name}")
    if size := scratch_bytes(volume, runner):
        folder = scratch.folder(size, volume.name)
        runner.check([folder])
        moved = source.moved_to(_copy(source, box, folder, runner, needed))
    elif _is_loaded(source, runner):
        with reading(volume.name):
            moved = source.moved_to(ArrayReader(source.reader.read(box)))
    else:
        return volume
    return dataclasses.replace(volume, source=moved)


def _stays_raw(source: FileSource) -> bool:
    """A stream of many whole volumes: a tile would need a chunk of each, but needs only rows."""
    one_stream = source.reader.sequential and not source.reader.separate_axes
    return one_stream and source.channels > FEW_CHANNELS and source.axes.endswith("x")


def _layout(source: FileSource, shape: Shape) -> tuple[Shape, Shape]:
    """A copy's chunks, and its bands: as many whole planes, or else rows, as are quick to hold."""
    itemsize = source.reader.dtype.itemsize
    reach = regions.fill((1,) * len(shape), shape, BAND_BYTES / itemsize)
    band = [
        n if n == full else 2 ** (n.bit_length() - 1) for n, full in zip(reach, shape, strict=True)
    ]
    widest = {"t": 1, "z": 64, "y": 256, "x": 256}
    if _stays_raw(source):
        widest = dict.fromkeys("tczy", 1)
    chunks = tuple(min(n, widest.get(dim, n)) for dim, n in zip(source.axes, band, strict=True))
    return chunks, tuple(
        n * count for n, count in zip(chunks, regions.counts(band, chunks), strict=True)
    )


def _unit(reader: Reader, shape: Shape, band: Shape) -> Shape:
    """What one task copies: all the bands that come from one stream, or from one chunk."""
    unit = [n * count for n, count in zip(band, regions.counts(reader.chunks, band), strict=True)]
    if reader.sequential:
        unit[reader.separate_axes :] = shape[reader.separate_axes :]
    return tuple(unit)


def _copy(source: FileSource, box: Region, folder: Path, runner: Runner, needed: int) -> Any:
    """Copy bands in the file's own order, each to one shard of a Zarr array or to a raw file."""
    import zarr

    from volseg.io.formats.zarr_array import ZarrArray, fused_pipeline

    reader, shape = source.reader, regions.extent(box)
    chunks, band = _layout(source, shape)
    codecs = [zarr.codecs.BytesCodec(), zarr.codecs.BloscCodec(cname="lz4")]
    array: Any = folder / "copy.raw"
    if _stays_raw(source):
        array.touch()
    else:
        with fused_pipeline():
            array = zarr.open_array(
                folder / "copy.zarr",
                mode="a",
                shape=shape,
                dtype=native(reader.dtype),
                chunks=band,
                codecs=[zarr.codecs.ShardingCodec(chunk_shape=chunks, codecs=codecs)],
            )
    units = regions.cells(regions.whole(shape), _unit(reader, shape, band))
    left = [unit for unit in units if not _marker(folder, unit).exists()]
    # These cells are in the file's own axes, so the function reads for itself.
    copying = functools.partial(_copy_bands, source, box, band, array, folder)
    list(Pass("unpack", {}, copying, workspace=needed).map(runner, left))
    return (
        RawReader(array, 0, shape, native(reader.dtype)) if _stays_raw(source) else ZarrArray(array)
    )


def _marker(folder: Path, unit: Region) -> Path:
    return folder / "-".join(["copied", *map(str, regions.corner(unit))])


def _copy_bands(
    source: FileSource, box: Region, band: Sequence[int], array: Any, folder: Path, block: Block
) -> None:
    piece, marker = block.cell, _marker(folder, block.cell)
    with contextlib.ExitStack() as stack:
        with reading(source.name):
            reader, offset = stack.enter_context(source.reader.in_order()), regions.corner(box)
            if not reader.sequential:
                reader = ArrayReader(reader.read(regions.shift(piece, offset)))
                offset = tuple(-start for start in regions.corner(piece))
        for part in regions.cells(piece, band):
            with reading(source.name):
                values = reader.read(regions.shift(part, offset))
            if not marker.parent.exists():
                raise InputError(f"A worker cannot see the scratch folder {marker.parent}.")
            if isinstance(array, Path):
                # Each band has its own place, because a task may run twice at once.
                start = np.ravel_multi_index(regions.corner(part), regions.extent(box))
                with array.open("rb+") as file:
                    file.seek(int(start) * values.dtype.itemsize)
                    file.write(np.ascontiguousarray(values, native(values.dtype)).data)
            else:
                array[part] = values
            tick(values.size)
    marker.touch()
