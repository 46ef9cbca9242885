"""Writing a job's images to a sink, tile by tile.

By default a tile is one task, which reads its own voxels and their halo. With `map_overlap` a tile
is one Dask graph, in which each block is read once and lends its edges to its neighbours.
"""

import dataclasses
import functools
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from volseg.core import regions
from volseg.core.regions import Region, Shape
from volseg.engine.block import Block, Sources
from volseg.engine.job import BlockFunction, Job, Output, copy_arrays
from volseg.engine.ledger import Ledger
from volseg.engine.plan import Plan, slab_depth
from volseg.engine.runner import Runner, Task, tick
from volseg.engine.source import InGraph, Source


class Sink(Protocol):
    """Takes whole shards. Writing one twice does no harm: a task runs again if its worker dies."""

    @property
    def outputs(self) -> tuple[Output, ...]:
        """With the dtypes that are stored."""

    @property
    def shard(self) -> Shape: ...

    @property
    def shard_bytes(self) -> int:
        """The memory to fill and write one shard."""

    def fill(self, name: str, target: np.ndarray, values: np.ndarray) -> None:
        """Put an output's values in an array of the stored dtype."""

    def write(self, shard: Region, arrays: Mapping[str, np.ndarray], ledger: Ledger) -> Any:
        """Store an array (c, z, y, x) an output. Returns the shard's entry in the ledger: JSON."""

    def sources(self) -> Mapping[str, Source]:
        """What has been written, by name."""


def stream(job: Job, plan: Plan, sink: Sink, runner: Runner, ledger: Ledger, step: str) -> None:
    """Write every shard that the ledger does not list under `step`."""
    done = ledger.open_step(step)
    left = math.prod(job.shape) - sum(
        math.prod(regions.clip(plan.shard, np.subtract(job.shape, corner).tolist()))
        for corner in done
    )
    tiles = (
        [shard for shard in regions.cells(tile, plan.shard) if regions.corner(shard) not in done]
        for tile in regions.cells(regions.whole(job.shape), plan.tile)
    )
    if runner.map_overlap:
        copying = dataclasses.replace(plan, block=plan.shard)
        writer = _TileWriter(copy_arrays, (0,) * 4, job.shape, copying, sink, ledger, step)
        tasks = _graph_tasks(job, plan, sink, runner, filter(None, tiles))
    else:
        writer = _TileWriter(job.compute, job.halo, job.shape, plan, sink, ledger, step)
        tasks = (_tile_task(job, shards) for shards in tiles if shards)
    with runner.run(job.name, writer, tasks, left, plan.task_bytes) as results:
        for _ in results:
            pass


def _tile_task(job: Job, shards: list[Region]) -> Task:
    wide = job.widened(regions.hull(shards))
    return Task(job.sources, wide, (wide, shards), sum(map(regions.size, shards)))


def _graph_tasks(
    job: Job, plan: Plan, sink: Sink, runner: Runner, tiles: Iterable[list[Region]]
) -> Iterator[Task]:
    """A task for each shard, which writes its part of the tile's graph."""
    from volseg.engine.lazy import overlap_arrays  # Importing Dask takes longer than a small job.

    function = runner.guarded(functools.partial(_as_stored, job.compute, sink), plan.task_bytes)
    job = dataclasses.replace(job, function=function, outputs=sink.outputs, masked=False)
    for index, shards in enumerate(tiles):
        tile = regions.hull(shards)
        arrays = overlap_arrays(job, tile, plan.block)
        sources = {name: InGraph(array, region=tile) for name, array in arrays.items()}
        for shard in shards:
            yield Task(sources, shard, (shard, [shard]), regions.size(shard), round=index)


def _as_stored(function: BlockFunction, sink: Sink, block: Block) -> dict[str, np.ndarray]:
    """Blocks wait in the graph for the rest of their shard, so they had better be small."""
    arrays, results = _allocate(sink, block.cell), function(block)
    for name, array in arrays.items():
        sink.fill(name, array, results[name])
    return arrays


def _allocate(sink: Sink, region: Region) -> dict[str, np.ndarray]:
    extent = regions.extent(region)[1:]
    return {out.name: np.empty((out.layers, *extent), out.dtype) for out in sink.outputs}


@dataclasses.dataclass(frozen=True)
class _TileWriter:
    function: BlockFunction
    halo: Shape
    shape: Shape
    plan: Plan
    sink: Sink
    ledger: Ledger
    step: str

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
        arrays = _allocate(self.sink, shard)
        for cell in regions.cells(shard, self.plan.block, regions.corner(shard)):
            self.ledger.check_alive()
            wide, place = regions.widen(cell, self.halo, self.shape), regions.within(cell, shard)
            results = self.function(Block(sources, wide, cell))
            for name, array in arrays.items():
                self.sink.fill(name, array[:, *place[1:]], results[name])
            del results  # before the next block's are made
            tick(regions.size(cell))
        self.ledger.check_alive()
        entry = self.sink.write(shard, arrays, self.ledger)
        self.ledger.add(self.step, regions.corner(shard), json.dumps(entry).encode())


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
