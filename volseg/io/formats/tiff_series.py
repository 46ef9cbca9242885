"""Finding one image among a TIFF's files, series and stage positions, with none of it lost.

tifffile fills in whatever is missing and only logs that, so the checks here read the file itself.
"""

import contextlib
import itertools
import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from volseg.errors import InputError
from volseg.io.formats.reader import RawReader, Reader, choose, truncated
from volseg.io.formats.tiff_pages import INDEXED_KINDS, PageReader
from volseg.io.formats.tiff_segments import check_uncompressed

# tifffile's axes along which planes belong to separate images: tile, mosaic, position and angle.
_POSITION_AXES = "RMPA"


@dataclass(frozen=True)
class Image:
    reader: Reader
    axes: str  # in tifffile's letters
    index: int  # of the series
    finest: Any  # the series at full resolution
    series: Any  # and at the level that is read


@contextlib.contextmanager
def open_with_metadata(path: Path, name: str) -> Iterator[Any]:
    """A part of a many-file OME-TIFF may only name the file that describes them all."""
    with tifffile.TiffFile(path) as file:
        if "BinaryOnly" not in (file.ome_metadata or ""):
            yield file
            return
        pointer = ElementTree.fromstring(file.ome_metadata or "").find("{*}BinaryOnly")
    master = path.parent / pointer.attrib["MetadataFile"] if pointer is not None else path
    if not master.exists():
        raise InputError(
            f"{name} is part of an OME-TIFF whose metadata is in {master.name}, which is missing. "
            "Keep all its files together, under their original names."
        )
    if master.suffix.lower() in (".ome", ".xml"):
        opened = tifffile.TiffFile(path, omexml=master.read_text("utf-8"))
    else:
        opened = tifffile.TiffFile(master)
    with opened as file:
        yield file


def own_series(file: Any) -> Any:
    """The series of this file's own pages, though it may describe a stack that it was cut from."""
    xml = file.ome_metadata or ""
    if "BinaryOnly" in xml or len(set(re.findall(r'FileName="([^"]*)"', xml))) > 1:
        return file.series(kind="generic")
    if file.is_ome and any(page is None for series in file.series for page in series):
        return file.series(kind="generic")
    return file.series


def files_of(path: Path) -> set[Path]:
    """All the files of the acquisition that a TIFF belongs to."""
    with open_with_metadata(path, str(path)) as file:
        if not (file.is_ome or file.is_mmstack or file.is_ndtiff):
            return {path.resolve()}
        return {_file_of(page) for series in file.series for page in series if page is not None}


def _file_of(page: Any) -> Path:
    return Path(page.parent.filehandle.path)


def check_chain(file: Any, every: Any, name: str) -> None:
    """Each page points to the next, and the last to none, unless the file was cut short."""
    if not every:
        raise truncated(name, "it holds no page")
    if every[0].kind not in INDEXED_KINDS:
        file.filehandle.seek(file.pages.next_page_offset)
        if file.filehandle.read(file.tiff.offsetsize) != struct.pack(file.tiff.offsetformat, 0):
            raise truncated(name, "some of its pages are missing")


def check_stated_size(file: Any, name: str) -> None:
    """tifffile disregards a description that promises more planes than the file holds."""
    first, stated = file.series[0], 0
    if file.is_imagej and first.kind in ("generic", "uniform"):
        stated = file.imagej_metadata.get("images", 1) * first.keyframe.size
    elif first.kind == "shaped":
        shape = tuple(file.shaped_metadata[0]["shape"])
        stated = math.prod(shape) * (shape[-first.keyframe.ndim :] == first.keyframe.shape)
    if stated > sum(series.size for series in file.series):
        raise truncated(name, "some of its pages are missing")


def pick_image(
    file: Any, every: Any, name: str, level: int, dataset: str | None, part: Path | None
) -> Image:
    """Of several images, the one that `dataset` numbers, or else the one in the file `part`."""
    if len(every) > 1 and not file.is_ome and dataset is None and not level and _is_loose(every):
        first = every[0]
        pages = sorted((page for s in every for page in s.pages), key=lambda page: page.index)
        stack = PageReader(pages, (len(pages), *first.keyframe.shape), name, first.kind)
        return Image(stack, "I" + first.keyframe.axes, 0, first, first)
    places = [(n, at) for n, series in enumerate(every) for at in np.ndindex(_positions(series))]
    numbers = list(range(len(places)))
    if dataset is None:
        # Thumbnails and slide labels are series too, but far smaller ones.
        sizes = [series.size / math.prod(_positions(series)) for series in every]
        numbers = [n for n in numbers if sizes[places[n][0]] * 8 > max(sizes)]
        if part and len(numbers) > 1 and (file.is_ome or file.is_mmstack):
            own = part.resolve()
            inside = [n for n in numbers if _lies_in(every[places[n][0]], places[n][1], own)]
            numbers = inside or numbers
    kind = "a TIFF of separate positions" if any(at for _, at in places[:1]) else "a TIFF"
    index, position = places[int(choose(list(map(str, numbers)), dataset, name, kind))]
    levels = every[index].levels
    if not 0 <= level < len(levels):
        raise InputError(f"{name} has levels 0 to {len(levels) - 1}, so no `level={level}`.")
    series = levels[level]
    kept = [n for n, axis in enumerate(series.axes) if axis not in _POSITION_AXES]
    shape, axes = tuple(series.shape[n] for n in kept), "".join(series.axes[n] for n in kept)
    reader: Reader
    if not position and series.dataoffset is not None and not series.is_multifile:
        reader = _contiguous(series, name)
    else:
        reader = PageReader(_pages_at(series, position), shape, name, series.kind)
    return Image(reader, axes, index, levels[0], series)


def _is_loose(every: Any) -> bool:
    """Whether the series are one stack that was written by appending a slice at a time."""
    key = every[0].keyframe
    return all(
        (s.size == key.size or s.kind == "generic")
        and (s.keyframe.shape, s.dtype) == (key.shape, key.dtype)
        and s.keyframe.photometric == key.photometric
        for s in every
    )


def _positions(series: Any) -> tuple[int, ...]:
    axes = zip(series.axes, series.shape, strict=True)
    return tuple(length for axis, length in axes if axis in _POSITION_AXES)


def _pages_at(series: Any, position: tuple[int, ...]) -> list[Any]:
    if not position:
        return list(series.pages)
    last = max(n for n, axis in enumerate(series.axes) if axis in _POSITION_AXES)
    numbers = np.arange(len(series)).reshape(*series.shape[: last + 1], -1)
    indices = iter(position)
    at = [next(indices) if a in _POSITION_AXES else slice(None) for a in series.axes[: last + 1]]
    return [series[number] for number in numbers[*at].flat]


def _lies_in(series: Any, position: tuple[int, ...], path: Path) -> bool:
    return any(page is not None and _file_of(page) == path for page in _pages_at(series, position))


def _contiguous(series: Any, name: str) -> RawReader:
    key = series.keyframe
    file = key.parent
    dtype = key.dtype.newbyteorder(file.byteorder)
    path = _file_of(key)
    reader = RawReader(path, series.dataoffset, series.shape, dtype, 1 + series.axes.endswith("S"))
    if not (series.is_truncated or file.filehandle.closed or series.kind in INDEXED_KINDS):
        for page in itertools.islice(series, len(file.pages)):
            # With a keyframe, tifffile would take its byte counts in place of this page's own.
            own = page if page is key else tifffile.TiffFrame(file, page.index, offset=page.offset)
            check_uncompressed(key, own.databytecounts, name)
    return reader
