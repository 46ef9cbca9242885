"""Reading regions of TIFF pages, strip by strip or tile by tile."""

import contextlib
import copy
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from volseg.blocks import regions
from volseg.blocks.regions import Region, Shape
from volseg.errors import InputError
from volseg.io.reader import PIECE_BYTES, RAW_COST, Raw, Reader, truncated

LARGE_STRIP_BYTES = 2**25  # larger ones are decoded as a stream, where the codec allows


class Pages(Reader):
    """An array whose last axes are a page's, and whose others count the pages."""

    def __init__(self, pages: list[Any], shape: Shape, name: str) -> None:
        if any(page is None for page in pages):
            raise InputError(
                f"{name} lists planes that are missing. Keep all the files of an OME-TIFF "
                "together, under their original names."
            )
        key = pages[0].keyframe
        self.places = [(Path(page.parent.filehandle.path), page.offset) for page in pages]
        self.paths = tuple(dict.fromkeys(path for path, _ in self.places))
        last = pages[-1]
        if (
            max(map(sum, zip(last.dataoffsets, last.databytecounts, strict=True)))
            > self.places[-1][0].stat().st_size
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

    def stamp(self) -> Any:
        return [self.places[0][1], super().stamp()]  # One file may hold several images.

    @contextlib.contextmanager
    def in_order(self) -> Iterator[Reader]:
        twin = copy.copy(self)
        twin.streams = {}
        yield twin

    def read(self, region: Region) -> np.ndarray:
        result = np.empty(regions.extent(region), self.dtype)
        outer = region[: self.split]
        wanted = dict(zip(self.page_axes, region[self.split :], strict=True))
        indices = itertools.product(*(range(part.start, part.stop) for part in outer))
        places = [
            self.places[np.ravel_multi_index(at, self.shape[: self.split]) if at else 0]
            for at in indices
        ]
        targets = iter(result.reshape(len(places), -1))
        for path, group in itertools.groupby(places, lambda place: place[0]):
            with tifffile.TiffFile(path, is_ome=False, is_lsm=False, is_scanimage=False) as file:
                for _, offset in group:
                    file.filehandle.seek(offset)
                    page = tifffile.TiffPage(file, index=0)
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
        if page.is_final:
            dtype = page.dtype.newbyteorder(page.parent.byteorder)
            target[...] = Raw(path, page.dataoffsets[0], page.shaped, dtype, 2).read(box)
            return
        rows, columns = (
            (page.tilelength, page.tilewidth)
            if page.is_tiled
            else (page.rowsperstrip, page.imagewidth)
        )
        segment = (1, page.tiledepth, rows, columns, page.shaped[4])
        counts, handle = regions.counts(page.shaped, segment), page.parent.filehandle
        for piece in regions.cells(box, segment):
            at = [start // step for start, step in zip(regions.corner(piece), segment, strict=True)]
            index = int(np.ravel_multi_index(at, counts))
            inside = regions.shift(piece, [-n * step for n, step in zip(at, segment, strict=True)])
            place = target[regions.within(piece, box)]
            if not page.databytecounts[index]:
                place[...] = 0
            elif _is_streamed(page):
                self._stream_rows(page, path, index, inside, place)
            else:
                handle.seek(page.dataoffsets[index])
                data = handle.read(page.databytecounts[index])
                if len(data) < page.databytecounts[index]:
                    raise truncated(path, "it ends before its last page does")
                values = page.decode(
                    data, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader
                )[0]
                place[...] = values[inside[1:]]

    def _stream_rows(
        self, page: Any, path: Path, index: int, inside: Region, place: np.ndarray
    ) -> None:
        from volseg.io.tiff_streams import Strip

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
