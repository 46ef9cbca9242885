"""Searching the whole image for a class that the sample missed."""

import heapq
import itertools
from dataclasses import dataclass

import numpy as np

from volseg.apps.segment.fit.clustering.start import Start
from volseg.apps.segment.fit.sample.mosaic import Scale
from volseg.core import regions
from volseg.core.regions import Shape
from volseg.engine import sample
from volseg.engine.block import Block, Sources, valid_voxels
from volseg.engine.passes import Cells, Pass
from volseg.engine.runner import Runner
from volseg.engine.sample import Tile
from volseg.stats.padding import Padding, eroded

STRIDE = 2  # between the voxels that are looked at
FAR = 3.5  # widths of the noise, from every class
MAX_TILES = 8
PIECE_VOXELS = 2**23


@dataclass(frozen=True)
class _FarVoxels:
    """Finds solid patches of values that belong to no class."""

    means: np.ndarray  # (K, C)
    widths: np.ndarray  # (C,)
    fills: tuple[Padding, ...]
    axes: tuple[int, ...]
    tile: Shape

    def __call__(self, block: Block) -> list[tuple[int, Shape]]:
        """The count in each tile that has any, and its corner."""
        steps = [STRIDE if axis in self.axes else 1 for axis in range(3)]
        picks, piece = tuple(slice(None, None, step) for step in steps), block.cell
        image, mask = block["image"][:, *picks], None if block.mask is None else block.mask[picks]
        strange, values = valid_voxels(image, mask), image.astype(np.float32)
        for mean in self.means.astype(np.float32):
            strange &= np.logical_or.reduce(
                [abs(v - m) > w for v, m, w in zip(values, mean, self.widths.tolist(), strict=True)]
            )
        for padding in self.fills:
            strange &= ~padding.equals(image)
        places = np.argwhere(eroded(strange, 1, self.axes)) * steps // self.tile[1:] * self.tile[1:]
        corners, counts = np.unique(places + regions.corner(piece)[1:], axis=0, return_counts=True)
        found = [
            (n, (piece[0].start, *at))
            for n, at in zip(counts.tolist(), corners.tolist(), strict=True)
        ]
        return _fullest(found)


def _fullest(*counted: list[tuple[int, Shape]]) -> list[tuple[int, Shape]]:
    return heapq.nlargest(MAX_TILES, itertools.chain(*counted))


def missed_tiles(
    corrected: Sources,
    raw: Sources,
    fills: tuple[Padding, ...],
    tiles: list[Tile],
    start: Start,
    scale: Scale,
    runner: Runner,
) -> list[Tile]:
    """The tiles of `raw` that hold most of what is unlike every class, unless they are known."""
    bounds, mosaic, image = tiles[0].bounds, start.level.mosaic, corrected["image"]
    channels, (labels,) = len(scale.centre), mosaic.flat(start.labels()[None], start.level.where)
    means = start.mixture.means[:, :channels]
    noise = 1.5 * np.median(
        abs(mosaic.flat(mosaic.values, start.level.where) - means[labels - 1].T), 1
    )
    edges = np.max([regions.extent(tile.region) for tile in tiles], 0).tolist()
    axes = tuple(np.flatnonzero(mosaic.reach).tolist())
    search = _FarVoxels(
        means * scale.spread + scale.centre, (FAR * noise + 0.02) * scale.spread, fills, axes, edges
    )
    # The pieces follow from the shape alone, so that chunks cannot change what is found.
    step = regions.grow(edges, image.shape, PIECE_VOXELS / channels, (0, 1, 1, 1))
    cells = Cells(bounds, step, regions.corner(bounds))
    searching = Pass("search", corrected, search, workspace_per_voxel=4 * len(corrected))
    best = searching.reduce(runner, cells, _fullest)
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
