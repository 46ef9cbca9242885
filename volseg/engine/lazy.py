"""Dask arrays of sources and jobs."""

import functools
import itertools
import math
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from volseg.core import regions
from volseg.core.regions import Region, Shape
from volseg.engine.block import Block, Sources
from volseg.engine.job import BlockFunction, Job
from volseg.engine.plan import BlockShape, block_shape, past_halo, suits_tiles
from volseg.engine.source import InGraph, InMemory, Source

BLOCK_BYTES = 2**26
MAX_BLOCKS = 2**16  # beyond this, blocks grow so that the graph stays small

type Edges = list[
    list[int]
]  # along each of (t, z, y, x): where each cell starts, and the last ends


def source_array(source: Source, name: str) -> da.Array:
    """A source as a Dask array (c, t, z, y, x), under a name that no other array has."""
    if isinstance(source, InGraph):
        return source.array
    voxels = _block_voxels(source.shape, source.voxel_bytes)
    if source.sequential:
        # Each slab decodes the file from its start, so there are few.
        step = regions.fill(source.chunks, source.shape, max(voxels, math.prod(source.shape) / 8))
    else:
        step = regions.grow(source.chunks, source.shape, voxels, (0, 4, 4, 1))
    return _read_cells(source, _edges(regions.whole(source.shape), step), name)


def job_arrays(
    job: Job, block: BlockShape = None, map_overlap: bool = False
) -> dict[str, da.Array]:
    """Each output as a Dask array (c, t, z, y, x). One task a block computes them all.

    A task reads its own block and halo if the sources are stored in chunks that suit that, and
    `map_overlap` is not asked for.
    """
    sources = job.sources.values()
    voxel_bytes = sum(source.voxel_bytes for source in sources)
    voxel_bytes += sum(output.layers * output.dtype.itemsize for output in job.outputs)
    step = block_shape(job.shape, block, _block_voxels(job.shape, voxel_bytes))
    if job.in_graph and block is None:
        step = (1, *next(source for source in sources if source.in_graph).chunks[1:])
    whole = regions.whole(job.shape)
    if map_overlap or job.in_graph or not job.lead.cost or not all(map(suits_tiles, sources)):
        return overlap_arrays(job, whole, step)
    edges = _edges(whole, step)
    function = functools.partial(_from_sources, job.compute, job.halo, job.shape, job.sources)
    packed = da.map_blocks(
        _AtCell(function, edges), name=_unique(job.name), chunks=_chunks(1, edges), meta=_meta()
    )
    return _unpacked(job, packed)


def overlap_arrays(job: Job, tile: Region, step: Shape) -> dict[str, da.Array]:
    """Each output on a region of the image, through ``dask.array.map_overlap``."""
    edges, read = _edges(tile, past_halo(step, job.halo)), []
    for axis, outer, margin in zip(edges, job.widened(tile), job.halo, strict=True):
        if len(axis) > 2 and outer.stop - axis[-2] < margin:
            del axis[-2]  # The last cell is too thin to give its neighbour a whole halo.
        read.append([outer.start, *axis[1:-1], outer.stop])  # with the tile's own halo
    depth = [margin * (len(axis) > 2) for axis, margin in zip(edges, job.halo, strict=True)]
    function = functools.partial(_from_arrays, job.compute, job.halo, job.shape, list(job.sources))
    packed = da.map_overlap(
        _AtCell(function, edges),
        *(_in_cells(source, read) for source in job.sources.values()),
        depth=(0, *depth),
        boundary="none",
        trim=False,
        align_arrays=False,
        allow_rechunk=False,
        chunks=_chunks(1, edges),
        name=_unique(job.name),
        meta=_meta(),
    )
    return _unpacked(job, packed)


def _from_sources(
    function: BlockFunction, halo: Shape, shape: Shape, sources: Sources, cell: Region
) -> Any:
    return function(Block(sources, regions.widen(cell, halo, shape), cell))


def _from_arrays(
    function: BlockFunction,
    halo: Shape,
    shape: Shape,
    names: Sequence[str],
    cell: Region,
    *arrays: np.ndarray,
) -> Any:
    wide = regions.widen(cell, halo, shape)
    sources = {n: InMemory(np.asarray(a), wide) for n, a in zip(names, arrays, strict=True)}
    return function(Block(sources, wide, cell))


def _unpacked(job: Job, packed: da.Array) -> dict[str, da.Array]:
    """An array for each output, from one whose chunks are the block function's results."""
    return {
        output.name: da.map_blocks(
            _output_of,
            packed,
            output.name,
            name=_unique(output.name),
            chunks=((output.layers,), *packed.chunks[1:]),
            meta=_meta(output.dtype),
        )
        for output in job.outputs
    }


def _output_of(outputs: dict[str, np.ndarray], name: str) -> np.ndarray:
    return outputs[name][:, None]


def _in_cells(source: Source, edges: Edges) -> da.Array:
    """The part of a source between these edges, with a chunk for each cell."""
    if isinstance(source, InGraph):
        array = source.sliced(_bounds(edges))
    elif suits_tiles(source):
        return _read_cells(source, edges, "image")
    else:
        array = source_array(source, "image")[:, *_bounds(edges)]
    return array.rechunk(_chunks(source.channels, edges))


def _read_cells(source: Source, edges: Edges, name: str) -> da.Array:
    chunks = _chunks(source.channels, edges)
    if source.in_graph:  # A view of Dask arrays, such as a mask on a coarser grid.
        grid = np.empty([len(axis) for axis in chunks], object)
        for index in np.ndindex(grid.shape):
            cell = _cell_at(edges, index)
            shape = (source.channels, *regions.extent(cell))
            grid[index] = da.from_delayed(source.part(cell).read(cell), shape, source.dtype)
        return da.block(grid.tolist())
    # As a task of its own, an image in memory travels to each worker once.
    shared = dask.delayed(source.part(_bounds(edges)), _unique("source"), traverse=False)
    meta = _meta(source.dtype)
    return da.map_blocks(
        _AtCell(_read, edges), shared, name=_unique(name), chunks=chunks, meta=meta
    )


def _read(cell: Region, source: Source) -> np.ndarray:
    return source.read(cell)


class _AtCell:
    """Calls a function with the place in the image of the chunk that Dask is computing."""

    def __init__(self, function: Callable[..., Any], edges: Edges) -> None:
        self.function, self.edges, self.token = function, edges, uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, *arguments: Any, block_id: Shape = ()) -> Any:
        return self.function(_cell_at(self.edges, block_id), *arguments)


def _edges(region: Region, step: Shape) -> Edges:
    pairs = zip(region, step, strict=True)
    return [[*range(part.start, part.stop, edge), part.stop] for part, edge in pairs]


def _bounds(edges: Edges) -> Region:
    return tuple(slice(axis[0], axis[-1]) for axis in edges)


def _cell_at(edges: Edges, index: Shape) -> Region:
    """The cell of the chunk at an index (c, t, z, y, x)."""
    return tuple(slice(*axis[at : at + 2]) for axis, at in zip(edges, index[1:], strict=True))


def _chunks(channels: int, edges: Edges) -> tuple[Shape, ...]:
    return (channels,), *(tuple(b - a for a, b in itertools.pairwise(axis)) for axis in edges)


def _block_voxels(shape: Shape, voxel_bytes: int) -> float:
    return max(BLOCK_BYTES / voxel_bytes, math.prod(shape[1:]) / MAX_BLOCKS)


def _meta(dtype: Any = object) -> np.ndarray:
    return np.empty((0,) * 5, dtype)


def _unique(name: str) -> str:
    return f"{name}-{uuid.uuid4().hex}"
