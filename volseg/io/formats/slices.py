"""A folder or glob of slices as one volume."""

import contextlib
import copy
import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from volseg.core import regions
from volseg.core.regions import Region
from volseg.core.units import format_shape
from volseg.errors import InputError
from volseg.io.formats.reader import Reader, StoredImage, reading
from volseg.io.formats.slice_names import image_files, one_series
from volseg.io.paths import format_module, split_suffix


def _is_tiff(path: Path) -> bool:
    return split_suffix(path.name)[2] == "tiff"


def _open_slice(path: Path) -> StoredImage:
    with reading(str(path)):
        read = format_module("tiff").read_slice if _is_tiff(path) else format_module("picture").read
        stored: StoredImage = read(path, str(path))
    return stored


class _SliceReader(Reader):
    """One file for each index of the first axis. The slowest to decode sets the cost."""

    def __init__(self, paths: list[Path], hardest: Reader, greys: dict[int, np.ndarray]) -> None:
        self.paths, self.dtype = tuple(paths), hardest.dtype.newbyteorder("=")
        self.greys = greys  # by slice, the grey that each index of its palette stands for
        self.shape = (len(paths), *hardest.shape)
        self.chunks = (1, *hardest.chunks)
        self.sequential, self.separate_axes = hardest.sequential, 1 + hardest.separate_axes
        self.cost, self._overhead = hardest.cost, hardest.overhead
        self.current: tuple[int, Reader] | None = None
        self.closing: contextlib.ExitStack | None = None

    @property
    def overhead(self) -> int:
        return self._overhead

    @contextlib.contextmanager
    def in_order(self) -> Iterator[Reader]:
        twin = copy.copy(self)
        with contextlib.ExitStack() as twin.closing:
            yield twin

    def _slice(self, index: int) -> Reader:
        if self.closing is None:
            return _open_slice(self.paths[index]).reader
        if self.current is None or self.current[0] != index:
            self.closing.close()
            self.current = None
            reader = _open_slice(self.paths[index]).reader
            self.current = index, self.closing.enter_context(reader.in_order())
        return self.current[1]

    def files_of(self, region: Region) -> Iterable[Path]:
        return self.paths[region[0]]

    def read(self, region: Region) -> np.ndarray:
        result = np.empty(regions.extent(region), self.dtype)
        for plane, index in zip(result, range(region[0].start, region[0].stop), strict=True):
            with reading(str(self.paths[index])):
                plane[...] = self._slice(index).read(region[1:])
            if index in self.greys:
                plane[...] = self.greys[index].take(plane, mode="clip")
        return result


def read(path: Path, name: str, level: int = 0, dataset: str | None = None) -> StoredImage:
    stored = read_files(list(path.iterdir()), name, level, dataset)
    stored.folder = path
    return stored


def read_files(candidates: list[Path], name: str, level: int, dataset: str | None) -> StoredImage:
    images = image_files(candidates, name)
    if tiff := _one_acquisition(images):
        stored: StoredImage = format_module("tiff").read(tiff, name, level, dataset, whole_set=True)
        return stored
    if level or dataset is not None:
        raise InputError(f"{name} is one stack of slices, so it has no `level=` or `dataset=`.")
    paths = one_series(images, name)
    first = _open_slice(paths[0])
    if len(paths) == 1:
        return first
    kinds, palettes, hardest = [], [], first.reader
    for path in paths:
        each = _open_slice(path)
        kinds.append(f"{format_shape(each.reader.shape)} {each.reader.dtype.name}")
        palettes.append(each.palette)
        hardest = max(hardest, each.reader, key=lambda r: (r.sequential, r.overhead, r.cost))
    usual = Counter(kinds).most_common(1)[0][0]
    for path, kind in zip(paths, kinds, strict=True):
        if kind != usual:
            raise InputError(
                f"{path} is {kind}, but the other slices in {name} are {usual}. "
                "Move it away, or pick the slices with a quoted glob such as 'folder/slice*.tif'."
            )
    axes = "".join(
        "1" if length == 1 and dim not in "yx" else dim
        for dim, length in zip(first.axes, first.reader.shape, strict=True)
    )
    axes = "t" + axes if "z" in axes or "?" in axes else "?" + axes
    step = {
        dim: size
        for dim, size in first.step.items()
        if dim != "z" or first.record is None or "z" in axes
    }
    greys = _greys(palettes, name)
    return dataclasses.replace(
        first,
        reader=_SliceReader(paths, hardest, greys),
        axes=axes,
        step=step,
        palette=None if greys else first.palette,
        record=None,
        assumed="t",
    )


def _one_acquisition(images: list[Path]) -> Path | None:
    """One of the TIFFs, if its metadata puts them all together, as a many-file OME-TIFF's does."""
    if not (tiffs := list(filter(_is_tiff, images))) or len(tiffs) * 2 < len(images):
        return None
    with reading(str(tiffs[0])):
        files = format_module("tiff_series").files_of(tiffs[0])
    return tiffs[0] if files == {path.resolve() for path in tiffs} else None


def _greys(palettes: list[Any], name: str) -> dict[int, np.ndarray]:
    """Programs that shrink PNGs give each its own palette, so that indices cannot be compared."""
    if all(np.array_equal(palette, palettes[0]) for palette in palettes):
        return {}
    tables = {index: table for index, table in enumerate(palettes) if table is not None}
    if any((table != table[:, :1]).any() for table in tables.values()):
        raise InputError(f"The slices in {name} have different palettes. Save them as RGB or grey.")
    return {
        index: (table[:, 0] >> 8 * (table.itemsize - 1)).astype(np.uint8)
        for index, table in tables.items()
    }
