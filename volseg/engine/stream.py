"""Streaming a job to a sink, one tile a task."""

import dataclasses
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from volseg.core import regions
from volseg.core.regions import Region, Shape
from volseg.engine.job import Job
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
    bare = dataclasses.replace(job, sources=())

    def tasks() -> Iterator[Task]:
        for tile in regions.cells(regions.whole(job.shape), plan.tile):
            shards = [s for s in regions.cells(tile, plan.shard) if regions.corner(s) not in done]
            if shards:
                wide = regions.widen(regions.hull(shards), job.halo, job.shape)
                weight = sum(map(regions.size, shards))
                yield Task(job.sources, wide, (bare, job.shape, plan, sink, shards), weight)

    with runner.run(job.name, _write_tile, tasks(), voxels_left, plan.task_bytes) as results:
        for _ in results:
            pass


def _write_tile(
    sources: Sequence[Source], job: Job, shape: Shape, plan: Plan, sink: Sink, shards: list[Region]
) -> None:
    wide = regions.widen(regions.hull(shards), job.halo, shape)
    slabs = [_Slabs(source, wide) if plan.slabs and source.cost else None for source in sources]
    readers = [(held or source).read for held, source in zip(slabs, sources, strict=True)]
    for shard in shards:
        for held in filter(None, slabs):
            held.forget_before(shard[1].start - job.halo[1])
        _write_shard(readers, job, shape, plan.block, sink, shard)


def _write_shard(
    readers: Sequence[Callable[[Region], np.ndarray]],
    job: Job,
    shape: Shape,
    step: Shape,
    sink: Sink,
    shard: Region,
) -> None:
    arrays = sink.allocate(shard)
    for block in regions.cells(shard, step, regions.corner(shard)):
        sink.check_wanted()
        place = regions.within(block, shard)[1:]
        for name, values in job.compute(block, readers, shape).items():
            sink.fill(name, arrays[name][:, *place], values)
        tick(regions.size(block))
    sink.write(shard, arrays)


class _Slabs:
    """Reads a tile in slabs of whole chunks along z, so that it decodes each chunk once."""

    def __init__(self, source: Source, tile: Region) -> None:
        self.source, self.tile = source, tile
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
