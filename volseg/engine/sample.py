"""A seeded sample of tiles, spread over an image or its mask.

The tiles follow from the shape, the mask and the seed alone, never from chunks, blocks or workers.
Their grid starts at the corner of the mask's bounding box, so padding around it changes nothing.
"""

import functools
import hashlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.core import regions
from volseg.core.regions import Region, Shape
from volseg.engine.block import Block, Sources, valid_voxels
from volseg.engine.passes import Cells, Pass
from volseg.engine.runner import Runner, tick
from volseg.engine.source import Source

SAMPLE_VALUES = 2**22  # voxels times channels
TILE_VOXELS = 2**15
MAX_ROUNDS = 16  # of drawing more tiles, when those drawn lie mostly outside the mask
MAX_MAP_CELLS = 2**22
PROBE_VOXELS = 2**12
READ_BYTES = 2**24


@dataclass(frozen=True)
class Tile:
    values: np.ndarray  # (c, z, y, x) in the image's dtype
    valid: np.ndarray  # (z, y, x) inside the mask, and finite
    region: Region
    bounds: Region  # of the mask; a tile's other faces are cuts through the image


@dataclass(frozen=True)
class Survey:
    """Where an image has voxels worth sampling."""

    bounds: Region | None
    cell: Shape
    occupied: np.ndarray  # one flag a cell


def survey(sources: Sources, runner: Runner, plateau: np.ndarray | None = None) -> Survey:
    """Find the valid voxels that differ from `plateau`."""
    image = sources["image"]
    shape = image.shape
    cell = regions.grow((1,) * 4, shape, max(TILE_VOXELS, 2 * math.prod(shape) / MAX_MAP_CELLS))
    voxel_bytes = sum(source.voxel_bytes for source in sources.values())
    function = functools.partial(_survey_block, cell, plateau)
    search = Pass("survey", sources, function, workspace_per_voxel=voxel_bytes + 3)
    occupied, bounds = np.zeros(regions.counts(shape, cell), bool), None
    cells = Cells.of_chunks(image, READ_BYTES / voxel_bytes)
    for box, flags in filter(None, search.map(runner, cells)):
        bounds = regions.hull([bounds or box, box])
        occupied[regions.covering(box, cell)] |= flags
    return Survey(bounds, cell, occupied)


def survey_mask(mask: Source, runner: Runner) -> Survey:
    return survey({"image": mask}, runner, np.array([False]))


def any_inside(mask: Source, runner: Runner) -> bool:
    """Whether a mask has a voxel on. The search starts in the middle, where masks mostly do."""
    cells = Cells.of_chunks(mask, READ_BYTES / 4)
    centre = tuple(slice(n // 2, n // 2 + 1) for n in mask.shape)
    middle = regions.widen(centre, [edge // 2 for edge in cells.shape], mask.shape)
    search = Pass("survey", {"mask": mask}, _any_inside, workspace_per_voxel=1)
    return any(search.map(runner, [middle])) or any(search.map(runner, cells))


def _any_inside(block: Block) -> bool:
    return bool(block.sources["mask"].read(block.cell).any())


def _read_frames(block: Block) -> tuple[np.ndarray, np.ndarray | None]:
    """The image (c, t, z, y, x) and any mask (t, z, y, x), for a cell that may span frames."""
    image, mask = block.sources["image"], block.sources.get("mask")
    return image.read(block.cell), None if mask is None else mask.read(block.cell)[0]


def _survey_block(
    cell: Shape, plateau: np.ndarray | None, block: Block
) -> tuple[Region, np.ndarray] | None:
    image, mask = _read_frames(block)
    found: Any = valid_voxels(image, mask)
    if plateau is not None:
        found &= (image != plateau.reshape(-1, 1, 1, 1, 1)).any(0)
    if not found.any():
        return None
    plane, depth = found.any((0, 1)), found.any((2, 3))
    lines = [np.flatnonzero(n) for n in (depth.any(1), depth.any(0), plane.any(1), plane.any(0))]
    inner = tuple(slice(int(line[0]), int(line[-1]) + 1) for line in lines)
    box, flags = regions.shift(inner, regions.corner(block.cell)), found[inner]
    for axis, (part, edge) in enumerate(zip(box, cell, strict=True)):
        lines_first = np.moveaxis(flags, axis, 0)
        cuts = [regions.within(cut, (part,)) for cut in regions.cells((part,), [edge])]
        flags = np.stack([lines_first[cut].any(0) for cut in cuts], axis)
    return box, flags


def draw(
    sources: Sources,
    runner: Runner,
    seed: int,
    weights: Sequence[float],
    where: Survey | None = None,
    share: float = 1,
) -> list[Tile]:
    """Tiles of an image, and of its mask if there is one. A small image is covered whole.

    `weights` gives the relative length of a voxel along (z, y, x), or 0 for an axis along which
    neighbours tell nothing. `share` is of the usual size of a sample.
    """
    image = sources["image"]
    bounds = where.bounds if where else regions.whole(image.shape)
    if bounds is None:
        return []
    extent, wanted = regions.extent(bounds), int(share * SAMPLE_VALUES) // min(image.channels, 16)
    if math.prod(extent[1:]) <= 4 * TILE_VOXELS:
        step = (1, *extent[1:])
    else:
        step = regions.grow((1,) * 4, extent, TILE_VOXELS / (1 if weights[0] else 2), (0, *weights))
    whole = is_sampled_whole(bounds, image.channels, share)
    order = _spread(bounds, step, 0 if whole else seed, where)
    batch = max(wanted // math.prod(regions.clip(step, extent)), 1)
    if whole:
        batch = math.prod(regions.counts(extent, step))
    tiles: list[Tile] = []
    voxels = 0
    for _ in range(MAX_ROUNDS):
        chosen = list(itertools.islice(order, batch))
        for tile in read_tiles(sources, chosen, bounds, runner):
            tiles.append(tile)
            voxels += int(np.count_nonzero(tile.valid))
            if len(tiles) >= 4 * batch or (len(tiles) >= batch and voxels > wanted / 4):
                return tiles
        if len(chosen) < batch:
            break
    return tiles


def is_sampled_whole(bounds: Region, channels: int, share: float = 1) -> bool:
    return regions.size(bounds) <= share * SAMPLE_VALUES // min(channels, 16)


def _spread(bounds: Region, step: Shape, seed: int, where: Survey | None) -> Iterator[Region]:
    """The grid's tiles in an order whose every beginning covers the image evenly."""
    counts = np.array(regions.counts(regions.extent(bounds), step))
    random = np.random.default_rng(seed)
    # Steps by the powers of the root of x⁵ = x + 1 fill a 4-D box with low discrepancy.
    stride, point = 1.1673039782614187 ** -np.arange(1.0, 5), random.random(4)
    total, seen = int(counts.prod()), set()

    def tile(index: Sequence[int]) -> Region:
        return tuple(
            slice(part.start + at * edge, min(part.start + (at + 1) * edge, part.stop))
            for part, at, edge in zip(bounds, index, step, strict=True)
        )

    def indices() -> Iterator[list[int]]:
        points = (point + np.arange(min(4 * total, 2**14))[:, None] * stride) % 1
        yield from (points * counts).astype(int).tolist()
        if total <= 2**14:
            yield from map(list, np.ndindex(*counts))
        if where is None:
            return
        # What is left of a sparse mask is found faster from the cells that it occupies.
        for cell in random.permutation(np.argwhere(where.occupied)) * where.cell:
            low = np.maximum(cell - regions.corner(bounds), 0) // step
            high = np.minimum((cell + where.cell - 1 - regions.corner(bounds)) // step + 1, counts)
            yield from map(
                list, itertools.product(*map(range, low.tolist(), high.tolist(), strict=True))
            )

    for index in map(tuple, indices()):
        if index not in seen:
            seen.add(index)
            region = tile(index)
            if where is None or where.occupied[regions.covering(region, where.cell)].any():
                yield region


def read_tiles(
    sources: Sources, chosen: list[Region], bounds: Region, runner: Runner
) -> list[Tile]:
    image = sources["image"]
    # Tiles that share their chunks are read together, unless that would take much memory.
    near: dict[Shape, list[Region]] = defaultdict(list)
    for region in chosen:
        near[tuple(np.subtract(regions.corner(region), image.anchor) // image.chunks)].append(
            region
        )
    limit = max(READ_BYTES / image.voxel_bytes, 0 if image.in_graph else math.prod(image.chunks))
    groups = []
    for group in near.values():
        groups += [group] if regions.size(regions.hull(group)) <= limit else [[r] for r in group]
    reading = Pass("sample", sources, functools.partial(_read_group, bounds))
    hulls = [regions.hull(group) for group in groups]
    found = itertools.chain.from_iterable(reading.map(runner, hulls, groups))
    rank = {regions.corner(region): place for place, region in enumerate(chosen)}
    return sorted(found, key=lambda tile: rank[regions.corner(tile.region)])


def _read_group(bounds: Region, block: Block, group: list[Region]) -> list[Tile]:
    image, mask = _read_frames(block)
    tiles = []
    for region in group:
        tick()
        place = regions.within(region, block.cell)
        values = image[:, *place][:, 0]
        valid = valid_voxels(values, None if mask is None else mask[place][0])
        if valid.any():
            tiles.append(Tile(values.copy(), valid, region, bounds))
    return tiles


def read_diagonal(source: Source, box: Shape, quarters: Iterable[int]) -> np.ndarray:
    """The values (c, n) in boxes of one shape, each some quarters of the way along the diagonal."""
    box = regions.clip(box, source.shape)
    corners = (np.subtract(source.shape, box) * quarter // 4 for quarter in quarters)
    boxes = (source.read(regions.shift(regions.whole(box), c.tolist())) for c in corners)
    return np.concatenate([part.reshape(source.channels, -1) for part in boxes], 1)


def probe(source: Source) -> np.ndarray:
    """Finite, non-zero values (c, n) from three small boxes along the diagonal."""
    box = regions.grow((1,) * 4, source.shape, PROBE_VOXELS, (0, 1, 1, 1))
    values = read_diagonal(source, box, (1, 2, 3)).astype(float)
    return values[:, np.isfinite(values).all(0) & values.any(0)]


def fingerprint(source: Source) -> str:
    """The same for the same voxels in any file or dtype, and almost surely not for others."""
    values = probe(source).astype(np.float32)
    return hashlib.sha256(repr(source.shape).encode() + values.tobytes()).hexdigest()[:16]
