"""Searching the whole image for a class that the sample missed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from volseg.apps.segment.fit.mosaic import Scale
from volseg.apps.segment.fit.start import Start
from volseg.core import regions
from volseg.core.regions import Region, Shape
from volseg.engine import sample
from volseg.engine.runner import Runner, Task
from volseg.engine.sample import Tile
from volseg.engine.source import Source
from volseg.stats.padding import Padding, eroded

STRIDE = 2  # between the voxels that are looked at
FAR = 3.5  # widths of the noise, from every class
MAX_TILES = 8
PIECE_VOXELS = 2**23


@dataclass(frozen=True)
class _Strangers:
    """Finds solid patches of values that belong to no class."""

    means: np.ndarray  # (K, C)
    widths: np.ndarray  # (C,)
    fills: tuple[Padding, ...]
    axes: tuple[int, ...]
    tile: Shape

    def __call__(self, sources: Sequence[Source], piece: Region) -> list[tuple[int, Shape]]:
        """The count in each tile that has any, and its corner."""
        steps = [STRIDE if axis in self.axes else 1 for axis in range(3)]
        blocks = [s.read(piece)[:, 0, :: steps[0], :: steps[1], :: steps[2]] for s in sources]
        strange, values = sample.valid_voxels(blocks), blocks[0].astype(np.float32)
        for mean in self.means.astype(np.float32):
            strange &= np.logical_or.reduce(
                [abs(v - m) > w for v, m, w in zip(values, mean, self.widths.tolist(), strict=True)]
            )
        for padding in self.fills:
            strange &= ~padding.equals(blocks[0])
        places = np.argwhere(eroded(strange, 1, self.axes)) * steps // self.tile[1:] * self.tile[1:]
        corners, counts = np.unique(places + regions.corner(piece)[1:], axis=0, return_counts=True)
        found = [
            (n, (piece[0].start, *at))
            for n, at in zip(counts.tolist(), corners.tolist(), strict=True)
        ]
        return sorted(found, reverse=True)[:MAX_TILES]


def missed_tiles(
    corrected: Sequence[Source],
    raw: Sequence[Source],
    fills: tuple[Padding, ...],
    tiles: list[Tile],
    start: Start,
    scale: Scale,
    runner: Runner,
) -> list[Tile]:
    """The tiles of `raw` that hold most of what is unlike every class, unless they are known."""
    bounds, mosaic, image = tiles[0].bounds, start.level.mosaic, corrected[0]
    channels, (labels,) = len(scale.centre), mosaic.flat(start.labels()[None], start.level.where)
    means = start.mixture.means[:, :channels]
    noise = 1.5 * np.median(
        abs(mosaic.flat(mosaic.values, start.level.where) - means[labels - 1].T), 1
    )
    edges = np.max([regions.extent(tile.region) for tile in tiles], 0).tolist()
    axes = tuple(np.flatnonzero(mosaic.reach).tolist())
    search = _Strangers(
        means * scale.spread + scale.centre, (FAR * noise + 0.02) * scale.spread, fills, axes, edges
    )
    # The pieces follow from the shape alone, so that chunks cannot change what is found.
    step = regions.grow(edges, image.shape, PIECE_VOXELS / channels, (0, 1, 1, 1))
    tasks = (
        Task(corrected, piece, (piece,))
        for piece in regions.cells(bounds, step, regions.corner(bounds))
    )
    needed = math.prod(step) * sum(source.voxel_bytes + 4 for source in corrected) + image.overhead
    best: list[tuple[int, Shape]] = []
    with runner.run(
        "search", search, tasks, math.prod(regions.counts(regions.extent(bounds), step)), needed
    ) as results:
        for _, found in results:
            best = sorted(best + found, reverse=True)[:MAX_TILES]
    known = {regions.corner(tile.region) for tile in tiles}
    chosen = [
        tuple(
            slice(at, min(at + edge, part.stop))
            for at, edge, part in zip(corner, edges, bounds, strict=True)
        )
        for _, corner in best
        if corner not in known
    ]
    return sample.read_tiles(raw, chosen, bounds, runner) if chosen else []
