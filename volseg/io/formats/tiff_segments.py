"""Decoding one strip or tile of a TIFF, and refusing one that holds too few pixels."""

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile

from volseg.errors import InputError
from volseg.io.formats.reader import truncated

_JPEG_END = b"\xff\xd9"
_CODECS = tifffile.COMPRESSION
_FAX_CODECS = (_CODECS.CCITTRLE, _CODECS.CCITTFAX3, _CODECS.CCITTFAX4)


class SegmentDecoder:
    """tifffile's decoding of a page's strips or tiles, but refusing those that it would pad.

    Their length shows only between decompression and the other steps, so those are run apart.
    """

    def __init__(self, page: Any, path: Path) -> None:
        self.page, self.path, self.unpacker = page, path, None
        if page.compression not in (*tifffile.TIFF.IMAGE_COMPRESSIONS, *_FAX_CODECS):
            self.unpacker = copy.copy(page)
            self.unpacker.compression, self.unpacker.fillorder = _CODECS.NONE, 1

    def decode(self, data: Any, index: int) -> Any:
        page = self.page
        if self.unpacker is None:
            return self._decode_image(data, index)
        _, corner, shape = self.unpacker.decode(None, index)
        if page.fillorder == 2:
            data = imagecodecs.bitorder_decode(data)
        if page.compression != _CODECS.NONE:
            room = math.prod(page.chunks) * page.dtype.itemsize
            data = tifffile.TIFF.DECOMPRESSORS[page.compression](data, out=room)
        # Some programs leave out the rows, or the rows and columns, of a tile that overhang.
        depth, rows, columns = np.minimum(shape[:3], np.subtract(page.shaped[1:4], corner[1:4]))
        enough = ((depth - 1) * shape[1] + rows) * self._row_bytes(shape[2])
        cropped = [depth * rows * self._row_bytes(width) for width in (columns, shape[2])]
        if (size := memoryview(data).nbytes) < enough and size not in cropped:
            raise short_segment(self.path)
        return self.unpacker.decode(data, index)[0]

    def _decode_image(self, data: bytes, index: int) -> Any:
        """For codecs that give a whole array. Two of them make up the rows that are missing."""
        page = self.page
        values = page.decode(data, index, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]
        # JPEG marks its end, except in pieces that share a header.
        if page.compression == _CODECS.JPEG and not page.jpegheader and _JPEG_END not in data:
            raise short_segment(self.path)
        # A fax strip that is whole decodes the same whatever follows it.
        if page.compression in _FAX_CODECS and not np.array_equal(
            values, page.decode(data + b"\xff" * 64, index)[0]
        ):
            raise short_segment(self.path)
        return values

    def _row_bytes(self, columns: int) -> int:
        bits = self.page.bitspersample  # a tuple if the samples differ, as in RGB 5-6-5
        pixel_bits = sum(bits) if isinstance(bits, tuple) else bits * self.page.shaped[4]
        return -(-columns * pixel_bits // 8)


def check_uncompressed(page: Any, byte_counts: Sequence[int], name: Path | str) -> None:
    """Programs that do not count a page's bytes write 0."""
    if 0 < sum(byte_counts) < page.nbytes:
        raise short_segment(name)


def may_be_sparse(page: Any) -> bool:
    """Slide scanners leave out blank tiles, and GDAL blank strips too."""
    return bool(page.is_tiled or page.is_geotiff or page.is_gdal or "GDAL_NODATA" in page.tags)


def short_segment(name: Path | str) -> InputError:
    return truncated(name, "a strip or tile holds too few pixels")
