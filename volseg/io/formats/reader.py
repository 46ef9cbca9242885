"""What a format's module gives: the stored array in its own axis order, and its description."""

import contextlib
import copy
import hashlib
import importlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from isal import igzip

from volseg.core import regions
from volseg.core.grid import World
from volseg.core.regions import Region, Shape
from volseg.core.units import LENGTHS, TIMES, format_bytes, unit_name, unit_ratio
from volseg.errors import InputError, Note

PIECE_BYTES = 2**22
RAW_COST = 0.15


class Reader(ABC):
    """An array in a file. It holds paths, never open files, so it can be sent to a worker."""

    shape: Shape
    dtype: np.dtype[Any]
    chunks: Shape
    cost: float = 1.0  # the time to read a voxel, relative to that in a Zarr array
    sequential: bool = False  # whether reaching a voxel means decoding all those before it
    separate_axes: int = 0  # leading axes along which that does not hold
    paths: tuple[Path, ...] = ()

    @property
    def overhead(self) -> int:
        """Bytes that a read needs besides its result: a piece, coded and decoded."""
        return 3 * max(math.prod(self.chunks) * self.dtype.itemsize, PIECE_BYTES)

    @abstractmethod
    def read(self, region: Region) -> np.ndarray: ...

    @contextlib.contextmanager
    def in_order(self) -> Iterator[Reader]:
        """A reader of the same array, which is fast for regions that come in the file's order."""
        yield self

    def files_of(self, region: Region) -> Iterable[Path]:
        """Those of `paths` whose change would mean that a region has changed."""
        return self.paths

    def check_unchanged(self) -> None:  # noqa: B027 (only readers of inputs have anything to check)
        """Refuse an input that is no longer as it was when it was opened."""

    def fingerprint(self) -> Any:
        """JSON that changes when the voxels do. It decides whether a run may resume."""
        return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, self.paths)]


class ReaderWrapper(Reader):
    """A reader that changes or checks what another reads."""

    def __init__(self, parent: Reader) -> None:
        self.parent, self.paths, self.cost = parent, parent.paths, parent.cost
        self.shape, self.dtype, self.chunks = parent.shape, parent.dtype, parent.chunks
        self.sequential, self.separate_axes = parent.sequential, parent.separate_axes

    @property
    def overhead(self) -> int:
        return self.parent.overhead

    @contextlib.contextmanager
    def in_order(self) -> Iterator[Reader]:
        twin = copy.copy(self)
        with self.parent.in_order() as twin.parent:
            yield twin

    def files_of(self, region: Region) -> Iterable[Path]:
        return self.parent.files_of(region)

    def check_unchanged(self) -> None:
        self.parent.check_unchanged()

    def fingerprint(self) -> Any:
        return self.parent.fingerprint()


class ArrayReader(Reader):
    """An array that is already in memory, or any object that NumPy's slicing works on."""

    cost = 0.0

    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.dtype = array, array.shape, array.dtype
        self.chunks = (1,) * len(self.shape)

    def read(self, region: Region) -> np.ndarray:
        return self.array[region]

    def fingerprint(self) -> Any:
        digest = hashlib.sha256()
        step = regions.fill(self.chunks, self.shape, PIECE_BYTES)
        for piece in regions.cells(regions.whole(self.shape), step):
            digest.update(np.ascontiguousarray(self.array[piece]).data)
        return digest.hexdigest()


@dataclass
class StoredImage:
    """An image as its file describes it. Axes are letters of "tczyx", or "?" when unnamed."""

    reader: Reader
    axes: str
    format: str
    step: dict[str, float] = field(default_factory=dict)
    origin: dict[str, float] = field(default_factory=dict)
    unit: str | None = None
    time_unit: str | None = None
    world: World | None = None
    channel_names: tuple[Any, ...] = ()
    scale: tuple[float, float] = (1.0, 0.0)  # value = stored * scale[0] + scale[1]
    palette: np.ndarray | None = None  # (indices, 3), when values are indices of colours
    transparent: tuple[int, ...] = ()  # the palette's indices that show nothing
    lossy: bool = False
    labels: bool = False  # whether the file says that its values are labels
    assumed: str = ""  # axes whose names are a convention, not the file's word
    assumed_spacing: str = ""  # axes whose step nobody measured
    notes: tuple[Note, ...] = ()  # what else the user should know was assumed
    record: dict[str, Any] | None = None  # what volseg stored with its own output
    folder: Path | None = None  # the store or the folder of slices, which no output may enter
    fingerprint: Any = None  # of the original, when the reader's file is a copy


class RawReader(Reader):
    """Uncompressed values in C order, at an offset in a file."""

    cost = RAW_COST

    def __init__(self, path: Path, offset: int, shape: Shape, dtype: Any, row_axes: int = 1):
        self.paths, self.offset, self.shape, self.dtype = (path,), offset, shape, np.dtype(dtype)
        self.chunks = (1,) * (len(shape) - row_axes) + shape[len(shape) - row_axes :]
        self.end = offset + math.prod(shape) * self.dtype.itemsize
        if not self.sequential and (found := path.stat().st_size) < self.end:
            raise truncated(path, f"it has {format_bytes(found)} of {format_bytes(self.end)}")

    def fingerprint(self) -> Any:
        return [self.offset, super().fingerprint()]  # One file may hold several images.

    def _open(self) -> contextlib.AbstractContextManager[BinaryIO]:
        return self.paths[0].open("rb")

    def read(self, region: Region) -> np.ndarray:
        result = np.empty(regions.extent(region), self.dtype)
        # Read runs of whole rows, which are contiguous in the file, and crop each.
        step = list(self.chunks)
        for axis in reversed(range(len(step))):
            room = PIECE_BYTES // (math.prod(step) * self.dtype.itemsize)
            if step[axis] < self.shape[axis]:
                step[axis] = max(min(room, self.shape[axis]), 1)
                if min(step[axis], result.shape[axis]) < self.shape[axis]:
                    break
        rows = tuple(
            slice(0, n) if chunk > 1 else part
            for part, chunk, n in zip(region, self.chunks, self.shape, strict=True)
        )
        crop = tuple(p if c > 1 else slice(None) for p, c in zip(region, self.chunks, strict=True))
        with self._open() as file:
            for run in regions.cells(rows, step, regions.corner(rows)):
                values = np.empty(regions.extent(run), self.dtype)
                start = int(np.ravel_multi_index(regions.corner(run), self.shape))
                file.seek(self.offset + start * self.dtype.itemsize)
                if file.readinto(values.reshape(-1).view(np.uint8)) < values.nbytes:  # type: ignore[attr-defined]
                    raise truncated(self.paths[0], "it ends before its last voxel")
                result[regions.within(run, rows)] = values[crop]
            if self.sequential and file.tell() == self.end:
                file.read(PIECE_BYTES)  # The checksum is tested only at the stream's end.
        return result


class GzipReader(RawReader):
    sequential = True
    cost = 3.0
    _file: BinaryIO | None = None

    def _open(self) -> contextlib.AbstractContextManager[BinaryIO]:
        return contextlib.nullcontext(self._file) if self._file else igzip.open(self.paths[0])

    @contextlib.contextmanager
    def in_order(self) -> Iterator[Reader]:
        twin = GzipReader(self.paths[0], self.offset, self.shape, self.dtype)
        with self._open() as twin._file:
            yield twin


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """In this machine's byte order, and not as C's long long, which Zarr does not know."""
    return np.dtype(dtype.newbyteorder("=").str)


def truncated(path: Path | str, detail: str) -> InputError:
    return InputError(f"{path} is truncated: {detail}. Copy or export the file again.")


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn whatever a format's library raises into a message that names the file."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except ExceptionGroup as group:  # from the parts of a shard, which Zarr fetches together
        with reading(name):
            raise group.exceptions[0] from group
    except EOFError as error:
        raise truncated(name, "it ends before its last voxel") from error
    except PermissionError as error:
        raise InputError(f"No permission to read {error.filename or name}.") from error
    except Exception as error:
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        if "://" in name:
            raise InputError(
                f"Cannot read {name}: {detail}. Check the address, your access and the file."
            ) from error
        if isinstance(error, FileNotFoundError):
            raise InputError(f"A part of {name} is missing: {detail}.") from error
        raise InputError(
            f"Cannot read {name}: {detail}. The file may be damaged or truncated; "
            "copy or export it again."
        ) from error


def even_step(
    values: np.ndarray, attributes: Mapping[str, Any], dim: str, name: str
) -> tuple[float, float, object, bool]:
    """The last arguments of `set_axis`, from an axis's coordinates as xarray holds them."""
    unit = attributes.get("units") or attributes.get("unit")
    assumed = bool(attributes.get("assumed"))
    if len(values) == 1:
        return float(values[0]), float(attributes.get("step", 1)), unit, assumed
    precision = np.finfo(values.dtype if values.dtype.kind == "f" else float).eps
    values = values.astype(float)
    step = (values[-1] - values[0]) / (len(values) - 1)
    tolerance = 0.05 * abs(step) + 4 * precision * np.abs(values).max()
    if dim != "t" and not (step and np.abs(np.diff(values) - step).max() <= tolerance):
        raise InputError(
            f"The {dim} coordinates of {name} are not evenly spaced. Resample it, or drop them."
        )
    return float(values[0]), float(f"{step:.12g}") or 1.0, unit, assumed


def set_axis(
    stored: StoredImage,
    dim: str,
    origin: float,
    step: float,
    unit_text: object,
    assumed: bool = False,
) -> None:
    """Place one axis. Lengths are converted to the unit of the first axis that has one."""
    unit, ratio = unit_name(unit_text), 1.0
    if dim == "t":
        stored.time_unit = unit if unit in TIMES else None
    elif unit in LENGTHS:
        stored.unit = stored.unit or unit
        ratio = unit_ratio(unit, stored.unit)
    stored.step[dim], stored.origin[dim] = step * ratio, origin * ratio
    if assumed:
        stored.assumed_spacing += dim


def choose(names: list[str], wanted: str | None, name: str, kind: str) -> str:
    """The one image that a container holds, or the one that the user asked for."""
    if wanted is not None and wanted.strip("/") in names:
        return wanted.strip("/")
    if wanted is None and len(names) == 1:
        return names[0]
    if not names:
        raise InputError(f"{name} is {kind} that holds no array of two or more dimensions.")
    listed = ", ".join(names[:8]) + (", ..." if len(names) > 8 else "")
    problem = f"has no image {wanted!r}" if wanted else f"is {kind} with {len(names)} images"
    raise InputError(f"{name} {problem}. Pick one with `volseg.open(dataset=)`: {listed}.")


def optional_module(module: str, extra: str, path: Path) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"Reading {path.name} needs {module}, which is volseg's extra [{extra}]. "
            f"Run: pip install {module}"
        ) from error
