"""Streaming a job to a sink, one tile a task."""

import dataclasses
from collections.abc import Container, Iterator, Mapping
from typing import Protocol

import numpy as np

from volseg.core import regions
from volseg.core.regions import Region, Shape
from volseg.engine.block import Block, Sources
from volseg.engine.job import BlockFunction, Job
from volseg.engine.plan import Plan, slab_depth
from volseg.engine.runner import Runner, Task, tick
from volseg.engine.source import Source


class Sink(Protocol):
    """Takes whole shards. Writing one twice does no harm: a task runs again if its worker dies."""

    def allocate(self, shard: Region) -> dict[str, np.ndarray]:
        """An array (c, z, y, x) for each output."""

    def fill(self, name: str, target: np.ndarray, values: np.ndarray) -> None: ...

    def write(self, shard: Region, arrays: Mapping[str, np.ndarray]) -> None: ...

    def check_wanted(self) -> None:
        """Raise if the run that started this task is over."""


def stream(
    job: Job,
    plan: Plan,
    sink: Sink,
    done: Container[Shape],
    runner: Runner,
    voxels_left: int,
) -> None:
    """Write every shard whose corner is not in `done`."""
    writer = _TileWriter(job.compute, job.halo, job.shape, plan, sink)

    def tasks() -> Iterator[Task]:
        for tile in regions.cells(regions.whole(job.shape), plan.tile):
            shards = [s for s in regions.cells(tile, plan.shard) if regions.corner(s) not in done]
            if shards:
                wide = job.widened(regions.hull(shards))
                yield Task(job.sources, wide, (wide, shards), sum(map(regions.size, shards)))

    with runner.run(job.name, writer, tasks(), voxels_left, plan.task_bytes) as results:
        for _ in results:
            pass


@dataclasses.dataclass(frozen=True)
class _TileWriter:
    function: BlockFunction
    halo: Shape
    shape: Shape
    plan: Plan
    sink: Sink

    def __call__(self, sources: Sources, tile: Region, shards: list[Region]) -> None:
        slabs = {
            name: _Slabs(source, tile)
            for name, source in sources.items()
            if self.plan.slabs and source.cost
        }
        for shard in shards:
            for held in slabs.values():
                held.forget_before(shard[1].start - self.halo[1])
            self._write_shard({**sources, **slabs}, shard)

    def _write_shard(self, sources: Sources, shard: Region) -> None:
        arrays = self.sink.allocate(shard)
        for cell in regions.cells(shard, self.plan.block, regions.corner(shard)):
            self.sink.check_wanted()
            wide, place = regions.widen(cell, self.halo, self.shape), regions.within(cell, shard)
            for name, values in self.function(Block(sources, wide, cell)).items():
                self.sink.fill(name, arrays[name][:, *place[1:]], values)
            tick(regions.size(cell))
        self.sink.write(shard, arrays)


class _Slabs(Source):
    """Reads a tile in slabs of whole chunks along z, so that it decodes each chunk once."""

    def __init__(self, source: Source, tile: Region) -> None:
        self.source, self.tile = source, tile
        self.shape, self.channels, self.dtype = source.shape, source.channels, source.dtype
        self.floor = tile[1].start
        self.held: dict[int, np.ndarray] = {}  # by the plane at which each slab ends

    def forget_before(self, plane: int) -> None:
        self.floor = max(plane, self.floor)
        for stop in list(self.held):
            if stop <= self.floor:
                del self.held[stop]
            elif stop - self.held[stop].shape[2] < self.floor:
                self.held[stop] = self.held[stop][:, :, self.floor - stop :].copy()

    def read(self, region: Region) -> np.ndarray:
        t, z, y, x = self.tile
        _, _, rows, columns = regions.within(region, self.tile)
        wanted, parts = region[1], []
        remaining = (slice(self.floor, z.stop),)
        for (planes,) in regions.cells(
            remaining, [slab_depth(self.source)], self.source.anchor[1:2]
        ):
            if planes.start < wanted.stop and wanted.start < planes.stop:
                if planes.stop not in self.held:
                    self.held[planes.stop] = self.source.read((t, planes, y, x))
                inside = slice(max(wanted.start - planes.start, 0), wanted.stop - planes.start)
                parts.append(self.held[planes.stop][:, :, inside, rows, columns])
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
