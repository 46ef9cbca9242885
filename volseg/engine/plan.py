"""Choosing tiles and blocks from a memory budget.

A *shard* is what one writer writes. A *tile* is the whole shards that one task computes, and a
*block* is the part of a shard that one call of the job's function computes. Shards come from the
output's shape; tiles and blocks follow the budget and never change the result.

With `map_overlap`, each block is a task, and a tile is the shards that one Dask graph computes.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from volseg.core import regions
from volseg.core.regions import Shape
from volseg.engine.job import JobOutline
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
MAX_GRAPH_BLOCKS = 512  # or 8 a slot; Dask makes some 30 tasks for each block of a volume
GRAPH_COST = 2**18 * COMPUTE_COST  # of one block's tasks: a few milliseconds

type BlockShape = int | tuple[int, ...] | None  # the user's: an edge, or edges along (z, y, x)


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


def block_shape(shape: Shape, block: BlockShape, voxels: float) -> Shape:
    """The user's block shape along (z, y, x), or one of about this many voxels."""
    if block is None:
        return regions.clip(regions.grow((1, 1, 1, 1), shape, voxels, (0, 4, 4, 1)), shape)
    edges = (block,) * 3 if isinstance(block, int) else (1,) * (3 - len(block)) + tuple(block)
    if len(edges) != 3 or min(edges) < 1:
        raise InputError(f"A block must be one to three sizes of at least 1, not {block}.")
    return regions.clip((1, *edges), shape)


def past_halo(block: Shape, halo: Shape) -> Shape:
    """The least multiple of a block that `map_overlap` takes: it asks only the next for a halo."""
    return tuple(
        edge * max(-(-margin // edge), 1) for edge, margin in zip(block, halo, strict=True)
    )


def make_plan(
    job: JobOutline,
    shard: Shape,
    shard_bytes: int,
    runner: Runner,
    block: BlockShape = None,
) -> Plan:
    """The fastest plan that fits. `shard_bytes` is the memory needed to fill and write a shard."""
    shard_extent = regions.clip(shard, job.shape)
    powers = (23, 21, 19, 16, 14) if job.workspace_per_voxel > HEAVY_VOXEL_BYTES else (23, 21, 19)
    blocks = {block_shape(shard_extent, block, 2**power) for power in powers}
    if runner.map_overlap:
        if block is None:  # Blocks of whole chunks decode each chunk once.
            chunks = (1, *job.lead.chunks[1:])
            blocks |= {regions.grow(chunks, job.shape, 2**power, (0, 1, 1, 1)) for power in powers}
        plans = list(_graph_plans(job, shard, shard_bytes, runner, sorted(blocks)))
    else:
        plans = list(_streaming_plans(job, shard, shard_bytes, runner, sorted(blocks)))
    least = min(plan.task_bytes for plan in plans if plan.slots == 1)
    runner.slots_for(max(least, job.preparing), f"{job.name} this image")
    fitting = [
        dataclasses.replace(plan, slots=runner.slots_for(plan.task_bytes, job.name))
        for plan in plans
        if plan.task_bytes <= runner.task_memory(plan.slots)
    ]
    duration = _graph_duration if runner.map_overlap else _duration
    return min(fitting, key=lambda plan: (duration(job, plan), plan.task_bytes))


def _streaming_plans(
    job: JobOutline, shard: Shape, shard_bytes: int, runner: Runner, blocks: list[Shape]
) -> Iterator[Plan]:
    """Each with the fewest slots that it can run on."""
    shapes = [(shard, False)]
    if not job.in_graph and any(source.cost for source in job.sources.values()):
        # Voxels in memory are sent with their task, which had better be small.
        limit = MAX_TASK_VOXELS if runner.local or job.lead.cost else 0
        shapes += [(tile, True) for tile in _tiles(job, shard, limit)]
    for (tile, slabs), block in itertools.product(shapes, blocks):
        slab_bytes = _slab_bytes(job, shard, tile) if slabs else 0
        if slab_bytes <= MAX_SLAB_BYTES:
            needed = slab_bytes + shard_bytes + _block_bytes(job, block)
            yield Plan(shard, tile, block, slabs, needed, 1)


def _graph_plans(
    job: JobOutline, shard: Shape, shard_bytes: int, runner: Runner, blocks: list[Shape]
) -> Iterator[Plan]:
    """Dask may hold a whole tile as read and again with its halos. The slots share that memory."""
    read = sum(source.voxel_bytes for source in job.sources.values())
    tiles = _tiles(job, shard, MAX_TASK_VOXELS * runner.slots)
    for tile, asked in itertools.product(tiles, blocks):
        extent = regions.clip(tile, job.shape)
        block = regions.clip(past_halo(asked, job.halo), extent)
        count = math.prod(regions.counts(extent, block))
        if tile != shard and count > max(MAX_GRAPH_BLOCKS, 8 * runner.slots):
            continue
        held = math.prod(job.block_extent(tile)) * read
        held += count * math.prod(job.block_extent(block)) * read
        # A shard's blocks wait for the rest of it, and are then joined.
        held += math.prod(regions.counts(extent, shard)) * shard_bytes // 2
        working = max(_block_bytes(job, block), shard_bytes + shard_bytes // 2)
        for slots in {-(-runner.slots >> shift) for shift in range(runner.slots.bit_length() + 1)}:
            yield Plan(shard, tile, block, False, held // slots + working, slots)


def _tiles(job: JobOutline, shard: Shape, most_voxels: int) -> list[Shape]:
    axes = [
        [edge * 2**power for power in range((count - 1).bit_length() + 1)]
        for edge, count in zip(shard[1:], regions.counts(job.shape, shard)[1:], strict=True)
    ]
    tiles = [(1, *edges) for edges in itertools.product(*axes)]
    return [t for t in tiles if t == shard or math.prod(regions.clip(t, job.shape)) <= most_voxels]


def _slab_bytes(job: JobOutline, shard: Shape, tile: Shape) -> int:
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


def _block_bytes(job: JobOutline, block: Shape) -> int:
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


def _duration(job: JobOutline, plan: Plan) -> float:
    cell = plan.tile if plan.slabs else plan.block
    cost = COMPUTE_COST * rereads(job.shape, plan.block, job.halo, (1,) * 4, (0,) * 4)
    for source in job.sources.values():
        repeats = rereads(job.shape, cell, job.halo, source.chunks, source.anchor)
        cost += source.cost * source.voxel_bytes * repeats
    tasks = math.prod(regions.counts(job.shape, plan.tile))
    # Tasks end at different times, so slots idle for part of a task at the end of the run.
    rounds = math.ceil(tasks / plan.slots) + 0.25 * (1 - 1 / plan.slots)
    return cost * _memory_penalty(plan) * rounds / tasks * (CACHED_SLAB_SHARE if plan.slabs else 1)


def _graph_duration(job: JobOutline, plan: Plan) -> float:
    cost = COMPUTE_COST * rereads(job.shape, plan.block, job.halo, (1,) * 4, (0,) * 4)
    cost += GRAPH_COST / math.prod(plan.block)
    for source in job.sources.values():
        # Blocks get their halos from each other, but a tile reads its own.
        repeats = rereads(job.shape, plan.block, (0,) * 4, source.chunks, source.anchor)
        repeats *= rereads(job.shape, plan.tile, job.halo, source.chunks, source.anchor)
        cost += source.cost * source.voxel_bytes * repeats
    blocks = math.prod(regions.counts(regions.clip(plan.tile, job.shape), plan.block))
    # Slots idle while each graph starts and ends.
    return cost * _memory_penalty(plan) * (math.ceil(blocks / plan.slots) + 1) / blocks


def _memory_penalty(plan: Plan) -> float:
    return min(math.sqrt(max(plan.task_bytes / MODEST_TASK_BYTES, 1)), LARGE_TASK_PENALTY)
