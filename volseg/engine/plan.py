"""Choosing tiles and blocks from a memory budget.

A *shard* is what one writer writes. A *tile* is the whole shards that one task computes, and a
*block* is the part of a shard that one call of the job's function computes. Shards come from the
output's shape; tiles and blocks follow the budget and never change the result.
"""

import itertools
import math
from dataclasses import dataclass

from volseg.core import regions
from volseg.core.regions import Shape
from volseg.engine.job import Job
from volseg.engine.passes import MAX_TASK_VOXELS
from volseg.engine.runner import Runner
from volseg.engine.source import Source
from volseg.errors import InputError

LONG_ROWS = (0, 4, 2, 1)  # weights for `regions.grow`: kernels and readers are fastest along x
HEAVY_VOXEL_BYTES = 400  # past this, even a small block is long and costly work
MAX_SLAB_BYTES = 2**30
MIN_SLAB_DEPTH = 16
MAX_OVERHANG = 3  # past this, writing a copy and reading that is the cheaper way
COMPUTE_COST = 12  # of one voxel, in the unit of `Source.cost`
CACHED_SLAB_SHARE = 0.98  # of the cost: fewer, larger reads win a tie
MODEST_TASK_BYTES, LARGE_TASK_PENALTY = 280_000_000, 1.35  # much memory must buy much time


@dataclass(frozen=True)
class Plan:
    shard: Shape
    tile: Shape
    block: Shape
    slabs: bool  # whether a task keeps decoded slabs of its tile, or each block reads its own
    task_bytes: int
    slots: int


def slab_depth(source: Source) -> int:
    return source.chunks[1] * -(-MIN_SLAB_DEPTH // source.chunks[1])


def suits_tiles(source: Source, task_bytes: int = MAX_SLAB_BYTES) -> bool:
    """Whether tiles can be read from a source without decoding most of it many times over."""
    if source.sequential:
        return False
    _, depth, height, width = source.shape
    room = min(task_bytes / 2, MAX_SLAB_BYTES) / source.voxel_bytes / min(depth, 256)
    area = min(max(room, 256**2), 2**24)
    _, _, rows, columns = source.chunks
    # Chunks that are small across the plane are as good as a copy's would be.
    overhang = max(rows, min(height, 256)) * max(columns, min(width, 256)) / max(area, 512**2)
    return min(source.cost, 1) * overhang <= MAX_OVERHANG


def block_shape(shape: Shape, block: int | tuple[int, ...] | None, voxels: float) -> Shape:
    """The user's block shape along (z, y, x), or one of about this many voxels."""
    if block is None:
        return regions.clip(regions.grow((1, 1, 1, 1), shape, voxels, (0, 4, 4, 1)), shape)
    edges = (block,) * 3 if isinstance(block, int) else (1,) * (3 - len(block)) + tuple(block)
    if len(edges) != 3 or min(edges) < 1:
        raise InputError(f"A block must be one to three sizes of at least 1, not {block}.")
    return regions.clip((1, *edges), shape)


def make_plan(
    job: Job,
    shard: Shape,
    shard_bytes: int,
    runner: Runner,
    block: int | tuple[int, ...] | None = None,
) -> Plan:
    """The fastest plan that fits. `shard_bytes` is the memory needed to fill and write a shard."""
    shard_extent = regions.clip(shard, job.shape)
    powers = (23, 21, 19, 16, 14) if job.workspace_per_voxel > HEAVY_VOXEL_BYTES else (23, 21, 19)
    blocks = {block_shape(shard_extent, block, 2**power) for power in powers}
    shapes = [(shard, False)]
    if not job.in_graph:
        shapes += [(tile, True) for tile in _tiles(job, shard, runner)]
    options = []
    for (tile, slabs), piece in itertools.product(shapes, sorted(blocks)):
        slab_bytes = _slab_bytes(job, shard, tile) if slabs else 0
        if slab_bytes <= MAX_SLAB_BYTES:
            needed = slab_bytes + shard_bytes + _block_bytes(job, piece)
            options.append((needed, tile, piece, slabs))
    runner.slots_for(max(min(options)[0], job.preparing), f"{job.name} this image")
    plans = [
        Plan(shard, tile, piece, slabs, needed, runner.slots_for(needed, job.name))
        for needed, tile, piece, slabs in options
        if needed <= runner.task_memory(1)
    ]
    return min(plans, key=lambda plan: (_duration(job, plan), plan.task_bytes))


def _tiles(job: Job, shard: Shape, runner: Runner) -> list[Shape]:
    if not any(source.cost for source in job.sources.values()):
        return []
    axes = [
        [edge * 2**power for power in range((count - 1).bit_length() + 1)]
        for edge, count in zip(shard[1:], regions.counts(job.shape, shard)[1:], strict=True)
    ]
    tiles = [(1, *edges) for edges in itertools.product(*axes)]
    # Voxels in memory are sent with their task, which had better be small.
    shipped = not runner.local and not job.lead.cost
    limit = 0 if shipped else MAX_TASK_VOXELS
    return [t for t in tiles if t == shard or math.prod(regions.clip(t, job.shape)) <= limit]


def _slab_bytes(job: Job, shard: Shape, tile: Shape) -> int:
    _, depth, rows, columns = job.block_extent(tile)
    total = 0
    for source in job.sources.values():
        if source.cost:
            ahead = slab_depth(source)
            if not job.halo[1] and shard[1] % ahead == 0 and source.anchor[1] % ahead == 0:
                ahead = 0
            planes = min(shard[1] + 2 * job.halo[1] + ahead, depth + job.halo[1])
            total += planes * rows * columns * source.voxel_bytes
    return total


def _block_bytes(job: Job, block: Shape) -> int:
    written = sum(output.layers * output.dtype.itemsize for output in job.outputs)
    return job.block_bytes(block) + math.prod(block) * written


def rereads(shape: Shape, cell: Shape, halo: Shape, chunks: Shape, anchor: Shape) -> float:
    """How often the average voxel is decoded when each cell is read with its halo."""
    ratio = 1.0
    for length, step, margin, chunk, start in zip(shape, cell, halo, chunks, anchor, strict=True):
        cuts = -(-length // step) - 1
        if cuts:
            # What the two sides of a cut read twice, averaged over the first few cuts.
            sample = [step * (n + 1) - start for n in range(min(cuts, 8))]
            twice = [-(-(at + margin) // chunk) - (at - margin) // chunk for at in sample]
            ratio *= 1 + cuts * min(chunk * sum(twice) / len(sample), length) / length
    return ratio


def _duration(job: Job, plan: Plan) -> float:
    cell = plan.tile if plan.slabs else plan.block
    cost = COMPUTE_COST * rereads(job.shape, plan.block, job.halo, (1,) * 4, (0,) * 4)
    for source in job.sources.values():
        repeats = rereads(job.shape, cell, job.halo, source.chunks, source.anchor)
        cost += source.cost * source.voxel_bytes * repeats
    tasks = math.prod(regions.counts(job.shape, plan.tile))
    # Tasks end at different times, so slots idle for part of a task at the end of the run.
    rounds = math.ceil(tasks / plan.slots) + 0.25 * (1 - 1 / plan.slots)
    cost *= min(math.sqrt(max(plan.task_bytes / MODEST_TASK_BYTES, 1)), LARGE_TASK_PENALTY)
    return cost * rounds / tasks * (CACHED_SLAB_SHARE if plan.slabs else 1)
