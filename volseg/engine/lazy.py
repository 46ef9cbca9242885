"""Dask arrays of sources and jobs."""

import math
import uuid
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks
from dask.array.overlap import ensure_minimum_chunksize

from volseg.core import regions
from volseg.core.regions import Region, Shape
from volseg.engine.block import Block, Sources
from volseg.engine.job import Job
from volseg.engine.plan import block_shape, suits_tiles
from volseg.engine.source import InGraph, InMemory, Source

BLOCK_BYTES = 2**26
MAX_BLOCKS = 2**16  # beyond this, blocks grow so that the graph stays small


class _Sliceable:
    """What ``from_array`` needs of a source. Nothing is read until a task slices it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.shape, self.dtype, self.ndim = (source.channels, *source.shape), source.dtype, 5

    def __getitem__(self, index: tuple[slice, ...]) -> np.ndarray:
        region = tuple(slice(*s.indices(n)[:2]) for s, n in zip(index, self.shape, strict=True))
        return self.source.read(region[1:])[index[0]]


def source_array(source: Source, name: str, step: Shape | None = None) -> da.Array:
    """A source as a Dask array (c, t, z, y, x), under a name that no other array has."""
    if isinstance(source, InGraph):
        return source.array
    voxels = _block_voxels(source.shape, source.voxel_bytes)
    if source.sequential:
        # Each slab decodes the file from its start, so there are few.
        step = regions.fill(source.chunks, source.shape, max(voxels, math.prod(source.shape) / 8))
    elif step is None or not suits_tiles(source):
        step = regions.grow(source.chunks, source.shape, voxels, (0, 4, 4, 1))
    key, chunks = f"{name}-{uuid.uuid4().hex}", (source.channels, *step)
    meta = np.empty((0,) * 5, source.dtype)
    if isinstance(source, InMemory):
        return da.from_array(source.array, chunks, name=key, meta=meta)
    if source.in_graph:
        return _assemble(source, step)
    return da.from_array(_Sliceable(source), chunks, name=key, meta=meta, getitem=_read)


def _read(source: _Sliceable, index: tuple[slice, ...], *options: Any) -> np.ndarray:
    """A getter of our own, which keeps Dask from fusing users' slices into the read."""
    return source[index]


def _assemble(view: Source, step: Shape) -> da.Array:
    """A view of Dask arrays, such as a mask on a coarser grid, block by block."""
    grid = np.empty((1, *regions.counts(view.shape, step)), object)
    for at, cell in zip(
        np.ndindex(grid.shape), regions.cells(regions.whole(view.shape), step), strict=True
    ):
        shape = (view.channels, *regions.extent(cell))
        grid[at] = da.from_delayed(view.part(cell).read(cell), shape, view.dtype)
    return da.block(grid.tolist())


def _block_voxels(shape: Shape, voxel_bytes: int) -> float:
    return max(BLOCK_BYTES / voxel_bytes, math.prod(shape[1:]) / MAX_BLOCKS)


def job_arrays(job: Job, block: int | tuple[int, ...] | None = None) -> dict[str, da.Array]:
    """Each output as a Dask array (c, t, z, y, x). One task a block computes them all."""
    voxel_bytes = sum(source.voxel_bytes for source in job.sources.values())
    voxel_bytes += sum(output.layers * output.dtype.itemsize for output in job.outputs)
    step = block_shape(job.shape, block, _block_voxels(job.shape, voxel_bytes))
    name = f"{job.name}-{uuid.uuid4().hex}"
    graphs = [source for source in job.sources.values() if source.in_graph]
    if graphs and block is None:
        step = (1, *graphs[0].chunks[1:])
    if graphs or not job.lead.cost or not all(map(suits_tiles, job.sources.values())):
        packed = _overlapping(job, step, name)
    else:
        chunks = normalize_chunks((1, *step), (1, *job.shape))
        packed = da.map_blocks(
            _Block(job, chunks[1:], job.sources),
            name=name,
            chunks=chunks,
            meta=np.empty((0,) * 5, object),
        )
    return {
        output.name: da.map_blocks(
            _unpack,
            packed,
            output.name,
            name=f"{output.name}-{uuid.uuid4().hex}",
            chunks=((output.layers,), *packed.chunks[1:]),
            meta=np.empty((0,) * 5, output.dtype),
        )
        for output in job.outputs
    }


def _unpack(outputs: dict[str, np.ndarray], name: str) -> np.ndarray:
    return outputs[name][:, None]


def _overlapping(job: Job, step: Shape, name: str) -> da.Array:
    """Apply the job with ``map_overlap``, for sources that a task cannot read by itself."""
    # An axis in one piece needs no halo, and Dask refuses one that is longer than the axis.
    sizes = [
        (length,) if length < 2 * margin else ensure_minimum_chunksize(margin, axis)
        for axis, length, margin in zip(
            normalize_chunks(step, job.shape), job.shape, job.halo, strict=True
        )
    ]
    depth = [margin if len(axis) > 1 else 0 for axis, margin in zip(sizes, job.halo, strict=True)]
    arrays = [source_array(s, "image", step).rechunk((-1, *sizes)) for s in job.sources.values()]
    return da.map_overlap(
        _Block(job, sizes, {}),
        *arrays,
        depth=(0, *depth),
        boundary="none",
        trim=False,
        align_arrays=False,
        allow_rechunk=False,
        chunks=((1,), *sizes),
        name=name,
        meta=np.empty((0,) * 5, object),
    )


class _Block:
    """Computes one block's outputs, from the blocks that it is given or from the job's sources."""

    def __init__(self, job: Job, sizes: Sequence[Sequence[int]], sources: Sources) -> None:
        self.function, self.halo, self.names = job.compute, job.halo, list(job.sources)
        self.sources = sources
        self.edges = [np.cumsum([0, *axis]).tolist() for axis in sizes]
        self.token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, *blocks: np.ndarray, block_id: Shape = ()) -> Any:
        shape = tuple(edges[-1] for edges in self.edges)
        cell: Region = tuple(
            slice(edges[at], edges[at + 1])
            for edges, at in zip(self.edges, block_id[1:], strict=True)
        )
        wide = regions.widen(cell, self.halo, shape)
        sources = self.sources or {
            name: InMemory(np.asarray(block), wide)
            for name, block in zip(self.names, blocks, strict=True)
        }
        return self.function(Block(sources, wide, cell))
