"""Turning a picture upright, as the Orientation tag of TIFF and EXIF asks."""

import dataclasses

import numpy as np

from volseg.core.regions import Region
from volseg.io.formats.reader import Reader, ReaderWrapper, StoredImage

# By the tag's value: whether rows and columns swap, and which upright axes then run backwards.
_TURNS = {
    2: (False, "x"),
    3: (False, "yx"),
    4: (False, "y"),
    5: (True, ""),
    6: (True, "x"),
    7: (True, "yx"),
    8: (True, "y"),
}


class _RotatedReader(ReaderWrapper):
    def __init__(self, parent: Reader, order: list[int], flipped: list[int]) -> None:
        super().__init__(parent)
        self.order, self.flipped = order, flipped
        self.shape = tuple(parent.shape[axis] for axis in order)
        self.chunks = tuple(parent.chunks[axis] for axis in order)

    def _stored(self, region: Region) -> Region:
        parts = [
            slice(length - part.stop, length - part.start) if axis in self.flipped else part
            for axis, (part, length) in enumerate(zip(region, self.shape, strict=True))
        ]
        return tuple(parts[axis] for axis in self.order)  # A swap is its own inverse.

    def read(self, region: Region) -> np.ndarray:
        values = self.parent.read(self._stored(region))
        return np.flip(values.transpose(self.order), tuple(self.flipped))


def upright(stored: StoredImage, orientation: int, rows: int) -> StoredImage:
    """`rows` is the axis of the stored rows; the next one is that of the columns."""
    if orientation not in _TURNS:
        return stored
    swap, backwards = _TURNS[orientation]
    order, step, origin = list(range(len(stored.axes))), stored.step, stored.origin
    if swap:
        order[rows : rows + 2] = rows + 1, rows
        other = {"y": "x", "x": "y"}
        step, origin = ({other.get(d, d): v for d, v in by.items()} for by in (step, origin))
    reader = _RotatedReader(stored.reader, order, [rows + "yx".index(dim) for dim in backwards])
    return dataclasses.replace(stored, reader=reader, step=step, origin=origin)
