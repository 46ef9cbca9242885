"""Strokes, held as boxes of voxels so that their size follows the paint and not the image."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from volseg.core import regions
from volseg.core.regions import Region, Shape
from volseg.engine.source import Source
from volseg.io.masks import Placement

MAX_LABEL = 2**16 - 1
LISTED_VOXELS = 2**21  # of a class; more are thinned before a sample is chosen


class Strokes(Source):
    """A label image that is 0 but in some boxes, which do not overlap."""

    channels, dtype = 1, np.dtype(np.uint16)

    def __init__(
        self,
        shape: Shape,
        boxes: Any = (),
        names: Mapping[int, str] | None = None,
    ) -> None:
        """Each box is a row: its first voxel (t, z, y, x), the one past its last, and its label."""
        self.shape, self.names = tuple(shape), dict(names or {})
        self.boxes = np.asarray(boxes, np.int32).reshape(-1, 9)
        self.low, self.high, self.values = self.boxes[:, :4], self.boxes[:, 4:8], self.boxes[:, 8]

    @functools.cached_property
    def labels(self) -> tuple[int, ...]:
        return tuple(np.unique(self.values).tolist())

    @property
    def sizes(self) -> np.ndarray:
        return (self.high - self.low).prod(1, np.int64)

    def _with(self, low: np.ndarray, high: np.ndarray, values: np.ndarray) -> Strokes:
        boxes = np.column_stack([low, high, values])[(high > low).all(1)]
        return Strokes(self.shape, boxes, self.names)

    def _meets(self, region: Region) -> Any:
        stops = [part.stop for part in region]
        return ((self.low < stops) & (self.high > regions.corner(region))).all(1)

    def part(self, region: Region) -> Strokes:
        return Strokes(self.shape, self.boxes[self._meets(region)])

    def read(self, region: Region) -> np.ndarray:
        from volseg.apps.scribbles.strokes_kernel import paint

        block = np.zeros(regions.extent(region), self.dtype)
        paint(self.part(region).boxes, np.array(regions.corner(region)), block)
        return block[None]

    def fingerprint(self) -> Any:
        ordered = self.boxes[np.lexsort(self.boxes.T)]
        return [hashlib.sha256(ordered.tobytes()).hexdigest(), sorted(self.names.items())]

    def placed(self, placement: Placement, shape: Shape) -> Strokes:
        """On an image's grid. A box keeps at least one voxel, unless it lies outside the image."""
        scale, shift = np.array(placement).T
        ends = np.sort([(self.low - shift) / scale, (self.high - shift) / scale], 0)
        low, high = np.ceil(ends - 1e-6)
        thin = high <= low
        low = np.where(thin, np.floor(ends.mean(0) + 0.5), low)
        high = np.where(thin, low + 1, high)
        moved = Strokes(shape, names=self.names)
        return moved._with(low.clip(0, shape), high.clip(0, shape), self.values)

    def replaced(self, region: Region, block: np.ndarray) -> Strokes:
        """These strokes, with a label array (t, z, y, x) in place of those in a region."""
        meets = self._meets(region)
        low, high, values = self.low[meets], self.high[meets], self.values[meets]
        kept = [self.boxes[~meets], runs(block, regions.corner(region))]
        for axis, part in enumerate(region):  # What sticks out on either side is cut off, and kept.
            before, after = high.copy(), low.copy()
            before[:, axis], after[:, axis] = part.start, part.stop
            kept += [self._with(low, before, values).boxes, self._with(after, high, values).boxes]
            low[:, axis], high[:, axis] = (
                end[:, axis].clip(part.start, part.stop) for end in (low, high)
            )
        return Strokes(self.shape, np.concatenate(kept), self.names)

    def sample(self, most: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to `most` voxels of each label, as rising flat indices, and their labels.

        A voxel's chance follows from its place alone, so more paint leaves most of a sample as is.
        """
        places, labels, sizes = [], [], self.sizes
        for label in self.labels:
            (own,) = np.nonzero(self.values == label)
            ends = np.cumsum(sizes[own])
            ranks = np.arange(min(ends[-1], LISTED_VOXELS))
            if ends[-1] > LISTED_VOXELS:
                ranks = (ranks * (ends[-1] / LISTED_VOXELS)).astype(np.int64)
            box = ends.searchsorted(ranks, "right")
            rest, box = ends[box] - 1 - ranks, own[box]
            flat, stride = np.zeros(len(ranks), np.int64), 1
            for axis in reversed(range(4)):
                rest, offset = np.divmod(rest, (self.high[:, axis] - self.low[:, axis])[box])
                flat += (self.low[box, axis] + offset) * stride
                stride *= self.shape[axis]
            if len(flat) > most:
                flat = flat[np.argpartition(_scrambled(flat + seed % 2**31), most)[:most]]
            places.append(flat)
            labels.append(np.full(len(flat), label))
        found, first = np.unique(np.concatenate(places), return_index=True)
        return found, np.concatenate(labels)[first]


def _scrambled(numbers: np.ndarray) -> np.ndarray:
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xD6E8FEB86659FD93)


def runs(block: np.ndarray, corner: Sequence[int]) -> np.ndarray:
    """The boxes (n, 9) of each run of one value but 0 along x, in a block (t, z, y, x)."""
    flat, width = block.reshape(-1), block.shape[3]
    painted = np.flatnonzero(flat != 0)
    if not len(painted):
        return np.empty((0, 9), np.int64)
    values = flat[painted]
    breaks = (np.diff(painted) > 1) | (values[1:] != values[:-1]) | (painted[1:] % width == 0)
    starts = np.append(0, np.flatnonzero(breaks) + 1)
    low = np.stack(np.unravel_index(painted[starts], block.shape), 1) + corner
    high = low + 1
    high[:, 3] += np.diff(starts, append=len(painted)) - 1
    return np.column_stack([low, high, values[starts].astype(np.int64)])
