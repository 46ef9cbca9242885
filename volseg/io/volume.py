"""A volume: a source with its grid, made from what a file or an array says of itself."""

import copy
import dataclasses
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from volseg.core import regions
from volseg.core.grid import AXES, DIMS, Grid, pick, to_engine
from volseg.core.regions import Region, Shape
from volseg.core.units import format_shape
from volseg.engine.source import Channels, InMemory, Source, View
from volseg.errors import InputError, Note
from volseg.io.formats.reader import Reader, StoredImage, native, reading

MAX_AXIS_LENGTH = 2**24
MAX_VOXELS = 2**48
FEW_PLANES = 4  # an unnamed axis that is no longer than this holds channels more often than slices
_PICTURE_BANDS = re.compile(r"red|green|blue|grey|alpha|extra \d+")


class FileSource(Source):
    """A box and some channels of a reader's array, in the engine's axis order and units."""

    def __init__(self, stored: StoredImage, axes: str, name: str) -> None:
        self.reader, self.axes, self.name = stored.reader, axes, name
        self.scale = stored.scale
        self.folder, self.known_fingerprint = stored.folder, stored.fingerprint
        self.box = regions.whole(self._per_axis(self.reader.shape))
        self.picked = list(range(self.reader.shape[axes.index("c")] if "c" in axes else 1))
        self.dtype = native(self.reader.dtype)
        if self.scale != (1, 0):
            self.dtype = np.dtype(np.float64 if self.dtype == np.float64 else np.float32)
        self._derive()

    def _per_axis(self, lengths: Sequence[int]) -> Shape:
        return tuple(lengths[self.axes.index(dim)] if dim in self.axes else 1 for dim in AXES)

    def _derive(self) -> None:
        self.shape, self.channels = regions.extent(self.box), len(self.picked)
        self.chunks = self._per_axis(regions.clip(self.reader.chunks, self.reader.shape))
        self.anchor = tuple(-part.start for part in self.box)
        self.sequential = self.reader.sequential
        self.cost, self.overhead = self.reader.cost, self.reader.overhead + 2 * View.PIECE_BYTES

    def select(self, region: Region, channels: Sequence[int]) -> FileSource:
        part = copy.copy(self)
        part.box = regions.shift(region, regions.corner(self.box))
        part.picked = [self.picked[index] for index in channels]
        part._derive()
        return part

    def native(self, region: Region) -> Region:
        """The reader's region that holds a region's voxels, for a run of channels."""
        bands = slice(min(self.picked), max(self.picked) + 1)
        inside = regions.shift(region, regions.corner(self.box))
        return tuple(
            pick(dim, inside, bands)[0] if dim in DIMS else slice(0, 1) for dim in self.axes
        )

    def moved_to(self, reader: Reader) -> FileSource:
        """The same voxels, from a reader of a copy of ``native(everything)``."""
        moved = copy.copy(self)
        moved.reader, moved.box, moved.folder = reader, regions.whole(self.shape), None
        moved.picked = [index - min(self.picked) for index in self.picked]
        moved._derive()
        return moved

    def read(self, region: Region) -> np.ndarray:
        in_run = self.picked == list(range(self.picked[0], self.picked[-1] + 1))
        if in_run and self.dtype == self.reader.dtype and self.scale == (1, 0):
            return self._read_run(region)
        # Converting piece by piece never holds the region twice.
        result = np.empty((self.channels, *regions.extent(region)), self.dtype)
        bands = [index - min(self.picked) for index in self.picked]
        voxels = View.PIECE_BYTES / (max(bands) + 1) / self.reader.dtype.itemsize
        step = regions.fill(self.chunks, self.shape, voxels)
        if self.reader.sequential:
            step = self.shape
        for piece in regions.cells(region, step, self.anchor):
            target = result[:, *regions.within(piece, region)]
            target[...] = self._read_run(piece)[bands]
            if self.scale != (1, 0):
                target *= self.scale[0]
                target += self.scale[1]
        return result

    def _read_run(self, region: Region) -> np.ndarray:
        with reading(self.name):
            values = self.reader.read(self.native(region))
        kept = tuple(slice(None) if dim in DIMS else 0 for dim in self.axes)
        return to_engine(values[kept], self.axes.replace("1", ""))

    def part(self, region: Region) -> Source:
        return self if self.reader.cost else InMemory(self.read(region), region)

    @property
    def paths(self) -> tuple[Path, ...]:
        return (*self.reader.paths, *filter(None, [self.folder]))

    def fingerprint(self) -> Any:
        box = [(part.start, part.stop) for part in self.box]
        return [self.known_fingerprint or self.reader.fingerprint(), self.axes, box, self.picked]


class PaletteColours(View):
    """The colours of a palette image."""

    def __init__(self, parent: Source, palette: np.ndarray) -> None:
        super().__init__(parent)
        grey = (palette == palette[:, :1]).all()
        self.table = np.ascontiguousarray(palette.T[:1] if grey else palette.T)
        self.channels, self.dtype = len(self.table), self.table.dtype

    def compute(self, region: Region, *blocks: np.ndarray) -> np.ndarray:
        return self.table.take(blocks[0][0], axis=1, mode="clip")


@dataclass(frozen=True)
class Volume:
    source: Source
    grid: Grid
    name: str  # for messages
    stored: StoredImage | None = None
    notes: tuple[Note, ...] = ()
    array_axes: str = ""  # the order of the caller's array, which a result keeps
    folded: tuple[tuple[Any, int], ...] = ()  # its dimensions that were folded into t, with lengths

    def measurements(self) -> Volume:
        """The channels that measure something: no alpha, and colours in place of their indices."""
        source, names = self.source, self.grid.channel_names
        if self.stored and self.stored.palette is not None and source.channels == 1:
            source, names = PaletteColours(source, self.stored.palette), ()
        elif "alpha" in names and len(names) > 1 and _is_picture(names):
            kept = [index for index, name in enumerate(names) if name != "alpha"]
            source, names = Channels([source], kept), tuple(names[index] for index in kept)
        grid = dataclasses.replace(self.grid, channel_names=names)
        return dataclasses.replace(self, source=source, grid=grid, stored=None)


def _is_picture(channel_names: Sequence[Any]) -> bool:
    """Elsewhere, alpha is a name like any other: of a cell type, say."""
    return all(_PICTURE_BANDS.fullmatch(str(name)) for name in channel_names)


def name_axes(found: str, shape: Shape, given: str | None, name: str) -> tuple[str, str]:
    """A letter for every axis, or "1" for a spare one of length 1; and the letters guessed."""
    if given is not None:
        axes = "".join(filter(str.isalnum, given.lower())).replace("s", "c")
        spare = [axis for axis, length in enumerate(shape) if length == 1]
        if len(axes) == len(shape) - len(spare):
            letters = iter(axes)
            axes = "".join("1" if axis in spare else next(letters) for axis in range(len(shape)))
        named = axes.replace("1", "")
        if len(axes) != len(shape) or len(set(named) & set(DIMS)) != len(named):
            raise InputError(
                f"`axes={given!r}` does not fit {name}, which is stored as {format_shape(shape)}. "
                f"Give {len(shape)} different letters of t, c, z, y and x, in that stored order."
            )
        guessed = ""
    else:
        found = _with_one_t(found, shape, name)
        free = [dim for dim in "xyzct" if dim not in found]
        letters_found, guessed = list(found), ""
        for axis in reversed(range(len(shape))):
            if found[axis] == "?" or found[axis] in found[axis + 1 :].replace("1", ""):
                if shape[axis] == 1 and (not free or free[0] in "ct" or found.strip("?")):
                    letters_found[axis] = "1"
                elif free:
                    letters_found[axis] = free.pop(0)
                    guessed = letters_found[axis] + guessed
                else:
                    raise InputError(
                        f"{name} has more axes ({format_shape(shape)}) than t, c, z, y and x. "
                        "Save each position or angle as an image of its own."
                    )
        axes = "".join(letters_found)
    if sum(dim in axes for dim in "zyx") < 2:
        raise InputError(
            f"{name} has shape ({format_shape(shape)}), but an image needs two or three of the "
            "axes z, y and x. If it has them, name them with `axes=`."
        )
    return axes, guessed


def _with_one_t(found: str, shape: Shape, name: str) -> str:
    """Of several axes of separate images, those of length 1 are spare."""
    if found.count("t") > 1:
        pairs = zip(found, shape, strict=True)
        found = "".join("1" if (dim, length) == ("t", 1) else dim for dim, length in pairs)
    if found.count("t") > 1:
        raise InputError(
            f"{name} has several axes of separate images, such as position and time. Open it with "
            "xarray and pass that array, or name its axes with `axes=`."
        )
    return found


def check_values(dtype: np.dtype[Any], shape: Shape, name: str) -> None:
    if dtype.kind not in "buif":
        remedy = " Take its magnitude first." if dtype.kind == "c" else ""
        raise InputError(f"{name} holds {dtype} values, not real numbers.{remedy}")
    if 0 in shape:
        raise InputError(f"{name} holds no voxels: its shape is {format_shape(shape)}.")
    if max(shape, default=0) > MAX_AXIS_LENGTH or math.prod(shape) > MAX_VOXELS:
        raise InputError(
            f"{name} claims a shape of {format_shape(shape)}, past the limit of "
            f"{MAX_AXIS_LENGTH:,} voxels an axis and 2^48 in all. Check its header."
        )


def _as_typed(letters: str, stored: StoredImage) -> str:
    order = letters.replace("1", "")
    return order[::-1] if stored.format in ("NIfTI", "Analyze", "MGH") else order


def typed_axes(volume: Volume) -> str:
    """The axes as `axes=` would name them."""
    if volume.stored and isinstance(volume.source, FileSource) and not volume.array_axes:
        return _as_typed(volume.source.axes, volume.stored)
    return volume.array_axes.replace("1", "")


def volume_of(stored: StoredImage, name: str, axes: str | None = None) -> Volume:
    reader = stored.reader
    check_values(reader.dtype, reader.shape, name)
    letters, guessed = name_axes(stored.axes, reader.shape, axes, name)
    source = FileSource(stored, letters, name)
    # A spacing belongs to the stored axis, whatever the user renames it to.
    step, origin, assumed = {}, {}, set()
    for old, new in zip(stored.axes, letters, strict=True):
        old = new if old == "?" or (old in "zyx") != (new in "zyx") else old
        if math.isfinite(stored.step.get(old, 0)) and stored.step.get(old):
            step[new], origin[new] = stored.step[old], stored.origin.get(old, 0.0)
            if old in stored.assumed_spacing:
                assumed.add(new)
    for dim in set("zyx") - set(letters):  # One slice of a volume still has its place in it.
        step[dim], origin[dim] = stored.step.get(dim) or 1.0, stored.origin.get(dim, 0.0)
    notes = list(stored.notes)
    if axes is None and (guessed.strip("yx") or set(stored.assumed) & set(letters)):
        order = _as_typed(letters, stored)
        notes.append(Note("axes", f"Assumed that the axes of {name} are {order}."))
    known = [abs(step[dim]) for dim in "zyx" if dim in step and dim in letters]
    for dim in "zyx":
        if dim not in step and known:
            step[dim] = min(known)
            if min(known) != 1 or stored.unit:
                assumed.add(dim)
    assumed_spacing = "".join(d for d in "zyx" if d in assumed and source.shape[AXES.index(d)] > 1)
    notes += [
        Note("spacing", f"{name} gives no spacing along {dim}; assumed {abs(step[dim]):.6g}.")
        for dim in assumed_spacing
    ]
    grid = Grid(
        dims="".join(dim for dim in DIMS if dim in letters),
        shape=source.shape,
        step=tuple(float(step.get(dim, 1)) for dim in AXES),
        origin=tuple(float(origin.get(dim, 0)) for dim in AXES),
        unit=stored.unit,
        time_unit=stored.time_unit if "t" in letters else None,
        world=stored.world,
        channel_names=stored.channel_names if len(stored.channel_names) == source.channels else (),
        file_order=letters.replace("1", "") if stored.format == "TIFF" else "",
        assumed_spacing=assumed_spacing,
    )
    return Volume(source, grid, name, stored, tuple(notes), letters * (stored.format == "array"))
