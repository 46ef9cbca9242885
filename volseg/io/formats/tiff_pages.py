"""Reading regions of TIFF pages, strip by strip or tile by tile.

tifffile's own regions (``imread(selection=)``, version 2027.1) took 1.3 to 4 times the processor
time, and they fill a short or absent strip or tile with zeros instead of raising.
"""

import contextlib
import copy
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from volseg.core import regions
from volseg.core.regions import Region, Shape
from volseg.errors import InputError
from volseg.io.formats.reader import PIECE_BYTES, RAW_COST, RawReader, Reader, truncated
from volseg.io.formats.tiff_segments import (
    SegmentDecoder,
    check_uncompressed,
    may_be_sparse,
    short_segment,
)

LARGE_STRIP_BYTES = 2**25  # larger ones are decoded as a stream, where the codec allows
# Kinds of series whose planes are found by an index, whatever the chain of pages says.
INDEXED_KINDS = ("mmstack", "ndtiff", "scanimage")


class _Place(NamedTuple):
    """Where a page's tags are, and its strips too if the tags do not say so."""

    path: Path
    offset: int
    strips: tuple[Sequence[int], Sequence[int]] | None = None  # offsets and byte counts

    @classmethod
    def of(cls, page: Any, kind: str) -> _Place:
        path = Path(page.parent.filehandle.path)
        # tifffile works out these kinds' strips itself: LSM's offsets wrap at 4 GB, for one.
        if kind in ("lsm", *INDEXED_KINDS):
            return cls(path, page.keyframe.offset, (page.dataoffsets, page.databytecounts))
        return cls(path, page.offset)


class PageReader(Reader):
    """An array whose last axes are a page's, and whose others count the pages."""

    def __init__(self, pages: list[Any], shape: Shape, name: str, kind: str) -> None:
        if any(page is None or not (page.offset or any(page.dataoffsets)) for page in pages):
            raise InputError(
                f"{name} lists planes that are missing. Keep all the files of an acquisition "
                "together, under their original names."
            )
        key = pages[0].keyframe
        self.places, self.first_offset = [_Place.of(page, kind) for page in pages], pages[0].offset
        self.paths = tuple(dict.fromkeys(place.path for place in self.places))
        last = pages[-1]
        if (
            max(map(sum, zip(last.dataoffsets, last.databytecounts, strict=True)))
            > self.places[-1].path.stat().st_size
        ):
            raise truncated(name, "it ends before its last page does")
        self.shape, self.dtype = tuple(shape), key.dtype
        # A series may add or drop axes of length 1 anywhere.
        self.split = next(n for n in range(len(shape) + 1) if math.prod(shape[n:]) == key.size)
        long_axes = iter(a for a, n in zip(key.axes, key.shape, strict=True) if n > 1)
        self.page_axes = "".join(next(long_axes) if n > 1 else "1" for n in shape[self.split :])
        if math.prod(shape[: self.split]) != len(pages):
            raise truncated(name, "some of its pages are missing")
        rows, columns = (
            (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, key.imagewidth)
        )
        self.streamed = _is_streamed(key)
        if key.is_final or self.streamed:
            rows = 1
        self.sequential, self.separate_axes = self.streamed, self.split
        self.cost = RAW_COST if key.is_final else 3.0
        segment = {"Z": key.tiledepth, "Y": rows, "X": columns, "S": key.shaped[4], "1": 1}
        self.chunks = (1,) * self.split + tuple(segment[axis] for axis in self.page_axes)
        self.streams: dict[Any, Any] | None = None

    @property
    def overhead(self) -> int:
        return super().overhead + LARGE_STRIP_BYTES * self.streamed

    def fingerprint(self) -> Any:
        return [self.first_offset, super().fingerprint()]  # One file may hold several images.

    @contextlib.contextmanager
    def in_order(self) -> Iterator[Reader]:
        twin = copy.copy(self)
        twin.streams = {}
        yield twin

    def _places_of(self, region: Region) -> list[_Place]:
        indices = itertools.product(*(range(p.start, p.stop) for p in region[: self.split]))
        outer = self.shape[: self.split]
        return [self.places[np.ravel_multi_index(at, outer) if at else 0] for at in indices]

    def files_of(self, region: Region) -> Iterable[Path]:
        return {place.path for place in self._places_of(region)}

    def read(self, region: Region) -> np.ndarray:
        result = np.empty(regions.extent(region), self.dtype)
        wanted = dict(zip(self.page_axes, region[self.split :], strict=True))
        places = self._places_of(region)
        targets = iter(result.reshape(len(places), -1))
        for path, group in itertools.groupby(places, lambda place: place.path):
            with tifffile.TiffFile(path, is_ome=False, is_lsm=False, is_scanimage=False) as file:
                for place in group:
                    file.filehandle.seek(place.offset)
                    page: Any = tifffile.TiffPage(file, index=0)
                    if place.strips:
                        page.dataoffsets, page.databytecounts = place.strips
                    # tifffile's own five axes: planes of samples, depth, rows, columns, samples.
                    samples, one = wanted.get("S", slice(0, 1)), slice(0, 1)
                    planar = page.shaped[0] > 1
                    box = (
                        samples if planar else one,
                        *(wanted.get(axis, one) for axis in "ZYX"),
                        one if planar else samples,
                    )
                    self._read_page(page, path, box, next(targets).reshape(regions.extent(box)))
        return result

    def _read_page(self, page: Any, path: Path, box: Region, target: np.ndarray) -> None:
        if page.is_final and all(page.dataoffsets):
            check_uncompressed(page, page.databytecounts, path)
            dtype = page.dtype.newbyteorder(page.parent.byteorder)
            target[...] = RawReader(path, page.dataoffsets[0], page.shaped, dtype, 2).read(box)
            return
        rows, columns = (
            (page.tilelength, page.tilewidth)
            if page.is_tiled
            else (page.rowsperstrip, page.imagewidth)
        )
        segment = (1, page.tiledepth, rows, columns, page.shaped[4])
        counts, handle = regions.counts(page.shaped, segment), page.parent.filehandle
        if min(len(page.dataoffsets), len(page.databytecounts)) < math.prod(counts):
            raise truncated(path, "a page lists too few strips or tiles")
        decoder = SegmentDecoder(page, path)
        for piece in regions.cells(box, segment):
            at = [start // step for start, step in zip(regions.corner(piece), segment, strict=True)]
            index = int(np.ravel_multi_index(at, counts))
            inside = regions.shift(piece, [-n * step for n, step in zip(at, segment, strict=True)])
            place = target[regions.within(piece, box)]
            if not page.databytecounts[index]:
                if not may_be_sparse(page):
                    raise short_segment(path)
                place[...] = page.fillvalue
            elif _is_streamed(page):
                self._stream_rows(page, path, index, inside, place)
            else:
                handle.seek(page.dataoffsets[index])
                data = handle.read(page.databytecounts[index])
                if len(data) < page.databytecounts[index]:
                    raise truncated(path, "it ends before its last page does")
                place[...] = decoder.decode(data, index)[inside[1:]]

    def _stream_rows(
        self, page: Any, path: Path, index: int, inside: Region, place: np.ndarray
    ) -> None:
        from volseg.io.formats.tiff_streams import Strip  # It imports Numba.

        streams = {} if self.streams is None else self.streams
        key = path, page.dataoffsets[index]
        row_bytes = math.prod(page.shaped[3:]) * page.dtype.itemsize
        if key not in streams or streams[key].position > inside[2].start * row_bytes:
            streams.clear()
            streams[key] = Strip(*key, page.databytecounts[index], page.compression.name)
        dtype = (
            page.dtype if page.predictor == 3 else page.dtype.newbyteorder(page.parent.byteorder)
        )
        for (rows,) in regions.cells(inside[2:3], [max(PIECE_BYTES // row_bytes, 1)]):
            data = streams[key].read(rows.start * row_bytes, (rows.stop - rows.start) * row_bytes)
            values = np.frombuffer(data, dtype).reshape(-1, *page.shaped[3:]).astype(page.dtype)
            if page.predictor != 1:
                values = tifffile.TIFF.UNPREDICTORS[page.predictor](values, axis=-2)
            place[0, 0, regions.within((rows,), inside[2:3])[0]] = values[:, *inside[3:]]


def _is_streamed(page: Any) -> bool:
    strip_bytes = page.rowsperstrip * math.prod(page.shaped[3:]) * page.dtype.itemsize
    return bool(
        not page.is_tiled
        and strip_bytes > LARGE_STRIP_BYTES
        and page.compression.name in ("LZW", "DEFLATE", "ADOBE_DEFLATE", "PACKBITS")
        and page.bitspersample == 8 * page.dtype.itemsize
        and page.fillorder == 1
    )
