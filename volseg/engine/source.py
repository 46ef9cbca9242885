"""Sources: the one form in which the engine sees any image."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from volseg.core import regions
from volseg.core.regions import Region, Shape


class Source(ABC):
    """An image that can give any region of itself. It is small to pickle, or else has `part`."""

    shape: Shape  # (t, z, y, x)
    channels: int
    dtype: np.dtype[Any]
    chunks: Shape = (1, 1, 1, 1)  # reading a voxel decodes its whole chunk
    anchor: Shape = (0, 0, 0, 0)  # a corner of the chunks' grid
    cost: float = 0.0  # of decoding a byte, relative to Zstandard
    sequential: bool = False  # whether reaching a voxel means decoding all those before it
    overhead: int = 0  # bytes that a read needs besides its result
    parents: tuple[Source, ...] = ()

    @abstractmethod
    def read(self, region: Region) -> np.ndarray:
        """An array (c, t, z, y, x). It may be a view, so the caller must not write to it."""

    def part(self, region: Region) -> Any:
        """What to send to a task that reads only this region: a source, or a Delayed of one."""
        return self

    @property
    def voxel_bytes(self) -> int:
        return self.channels * self.dtype.itemsize

    @property
    def in_graph(self) -> bool:
        """Whether the voxels come out of a user's Dask graph."""
        return any(parent.in_graph for parent in self.parents)

    @property
    def paths(self) -> tuple[Path, ...]:
        """The local files and folders that hold the voxels."""
        return tuple(path for parent in self.parents for path in parent.paths)

    def fingerprint(self) -> Any:
        """A JSON value that changes when the voxels do."""
        return [parent.fingerprint() for parent in self.parents]


class InMemory(Source):
    """An array (c, t, z, y, x), or the part of a larger image that fills `region`."""

    def __init__(self, array: np.ndarray, region: Region | None = None) -> None:
        self.array = array
        self.region = region or regions.whole(array.shape[1:])
        self.shape = tuple(part.stop for part in self.region)
        self.channels, self.dtype = len(array), array.dtype

    def read(self, region: Region) -> np.ndarray:
        return self.array[:, *regions.within(region, self.region)]

    def part(self, region: Region) -> Source:
        return InMemory(self.read(region), region)


class InGraph(Source):
    """A Dask array (c, t, z, y, x), or the part of a larger image that fills `region`."""

    in_graph = True

    def __init__(
        self, array: Any, paths: Sequence[Path] = (), region: Region | None = None
    ) -> None:
        self.array, self._paths = array, tuple(paths)
        self.region = region or regions.whole(array.shape[1:])
        self.shape = tuple(part.stop for part in self.region)
        self.channels, self.dtype, self.chunks = len(array), array.dtype, array.chunksize[1:]

    def sliced(self, region: Region) -> Any:
        return self.array[:, *regions.within(region, self.region)]

    def read(self, region: Region) -> np.ndarray:
        return np.asarray(self.sliced(region))

    def part(self, region: Region) -> Any:
        import dask

        # One merged chunk keeps the array's own keys, so tasks share what lies upstream.
        pieces = self.sliced(region).rechunk(-1).to_delayed(optimize_graph=False)
        return dask.delayed(_hold)(pieces.item(), regions.corner(region))

    @property
    def paths(self) -> tuple[Path, ...]:
        return self._paths

    def fingerprint(self) -> Any:
        return "dask"


def _hold(array: Any, corner: Shape) -> Source:
    return InMemory(np.asarray(array), regions.shift(regions.whole(array.shape[1:]), corner))


class View(Source):
    """A source that is computed from the same or nearby regions of other sources."""

    def __init__(self, *parents: Source) -> None:
        self.parents = parents
        lead = max(parents, key=lambda parent: parent.cost)
        self.shape, self.channels, self.dtype = lead.shape, lead.channels, lead.dtype
        self.chunks, self.anchor, self.cost = lead.chunks, lead.anchor, lead.cost
        self.sequential = any(parent.sequential for parent in parents)
        self.overhead = max(parent.overhead for parent in parents) + 4 * self.PIECE_BYTES

    PIECE_BYTES = 2**22

    def needs(self, region: Region) -> Region:
        """The parents' region from which a region is computed."""
        return region

    @abstractmethod
    def compute(self, region: Region, *blocks: np.ndarray) -> np.ndarray: ...

    def read(self, region: Region) -> np.ndarray:
        needed = self.needs(region)
        spread = max(regions.size(needed) / regions.size(region), 1)
        voxels = self.PIECE_BYTES / spread / sum(parent.voxel_bytes for parent in self.parents)
        result = np.empty((self.channels, *regions.extent(region)), self.dtype)
        step = regions.grow(self.chunks, self.shape, voxels)
        for piece in regions.cells(region, step, self.anchor):
            blocks = [parent.read(self.needs(piece)) for parent in self.parents]
            result[:, *regions.within(piece, region)] = self.compute(piece, *blocks)
        return result

    def over(self, *parents: Source) -> View:
        """The same view of other copies of the same voxels."""
        view = object.__new__(type(self))
        vars(view).update(vars(self), parents=parents)
        return view

    def part(self, region: Region) -> Any:
        parts = [parent.part(self.needs(region)) for parent in self.parents]
        if not self.in_graph:
            return self.over(*parts)
        import dask

        return dask.delayed(View.over)(self.over(), *parts)


class Channels(View):
    """Some channels of one or more sources of one shape."""

    def __init__(self, parents: Sequence[Source], picked: Sequence[int]) -> None:
        super().__init__(*parents)
        self.picked, self.channels = list(picked), len(picked)
        self.dtype = np.result_type(*(parent.dtype for parent in parents))

    def compute(self, region: Region, *blocks: np.ndarray) -> np.ndarray:
        layers = [layer for block in blocks for layer in block]
        return np.stack([layers[index] for index in self.picked])

    def fingerprint(self) -> Any:
        return [self.picked, super().fingerprint()]


class Downsampled(View):
    """A source at a coarser grid: the mean of each cell, or its first voxel for labels."""

    def __init__(self, parent: Source, factors: Shape, average: bool) -> None:
        super().__init__(parent)
        self.factors, self.average, self.fine = factors, average, parent.shape
        self.shape = regions.counts(parent.shape, factors)
        self.chunks = regions.counts(parent.chunks, factors)

    def needs(self, region: Region) -> Region:
        return tuple(
            slice(part.start * factor, min(part.stop * factor, length))
            for part, factor, length in zip(region, self.factors, self.fine, strict=True)
        )

    def compute(self, region: Region, *blocks: np.ndarray) -> np.ndarray:
        (block,) = blocks
        if not self.average:
            return block[:, *(slice(None, None, factor) for factor in self.factors)]
        # Integers are summed as integers, which is exact and much faster.
        small = block.dtype.kind == "u" and block.dtype.itemsize <= 2
        working = f"u{2 * block.dtype.itemsize}" if small else np.promote_types(block.dtype, "f4")
        halved = [axis for axis, factor in enumerate(self.factors, 1) if factor == 2]
        for axis in halved:
            lines = np.moveaxis(block, axis, 0)
            total = lines[::2].astype(working)
            total[: len(lines) // 2] += lines[1::2]
            total[len(lines) // 2 :] *= 2
            block = np.moveaxis(total, 0, axis)
        count = 2 ** len(halved)
        if small:
            return (block + count // 2) >> len(halved)
        return block / count if self.dtype.kind == "f" else np.rint(block / count)
