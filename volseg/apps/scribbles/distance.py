"""Geodesic distance: how far each cell is from a class's strokes, on paths that look like it."""

import math
from collections.abc import Sequence

import numpy as np

from volseg.apps.scribbles.appearance import SparseHistogram, shares
from volseg.apps.scribbles.overview import Overview
from volseg.core import regions
from volseg.core.frame import LANES
from volseg.core.regions import Region, Shape
from volseg.engine.source import Source
from volseg.stats.softmax import normalised

# A path's costs: for a unit of length, a unit through another class's colours, a change in the
# class's probability, and a typical jump in colour.
COSTS = 0.2, 20.0, 150.0, 2.0
# Raster scans, in a plane and in a volume. A path can turn back about once in each.
PASSES = {False: 8, True: 4}
UNREACHED, NEAR = 1e6, 2.0
VOTE_POWER, VOTE_SHARE = 5, 2 / 3  # the power of a cell's vote, and the weight of all cells' votes


def nearness(overview: Overview, likeness: np.ndarray, seeds: Sequence[np.ndarray]) -> np.ndarray:
    """``-log(distance + NEAR)`` (maps, cells), from each map's class shares and seed cells."""
    from volseg.apps.scribbles.distance_kernel import relax

    offsets, lengths, jumps = overview.links
    found, costs = np.empty_like(likeness), np.array(COSTS, np.float32)
    own = np.zeros((len(jumps), LANES), np.float32)
    for start in range(0, len(seeds), LANES):
        group = slice(start, start + LANES)
        count, distances = len(found[group]), np.full_like(own, UNREACHED)
        own[:, :count] = likeness[group].T
        for lane, cells in enumerate(seeds[group]):
            distances[cells, lane] = 0
        relax(distances, own, jumps, offsets, lengths, costs, PASSES[overview.shape[0] > 1])
        found[group] = distances[:, :count].T
    return -np.log(found + np.float32(NEAR))


def cell_shares(overview: Overview, bins: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Each class's mean probability (K, cells), from the bins of the overview's samples."""
    return np.stack([(row.take(bins) * overview.weights).sum(0) for row in table])


def sample_bins(overview: Overview, histogram: SparseHistogram) -> np.ndarray:
    samples = overview.samples
    return histogram.cells(samples.reshape(len(samples), -1)).reshape(samples.shape[1:])


def alternate(
    overview: Overview, histogram: SparseHistogram, seeds: Sequence[np.ndarray], rounds: int
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate nearness (K, cells) and the colours' shares (K, bins) from each other in turn.

    Strokes show only some of an object's colours, and the cells near them show the rest.
    """
    counts, bins = histogram.counts(len(seeds)), sample_bins(overview, histogram)
    table = first = shares(counts)
    near = nearness(overview, cell_shares(overview, bins, table), seeds)
    for _ in range(rounds - 1):
        for row, votes in zip(counts, normalised(near) ** VOTE_POWER, strict=True):
            row.flat = np.bincount(bins.ravel(), (votes * overview.weights).ravel(), row.size)
        table = (1 - VOTE_SHARE) * first + VOTE_SHARE * shares(counts)
        near = nearness(overview, cell_shares(overview, bins, table), seeds)
    return near, table


class Interpolated(Source):
    """Layers (K, z, y, x) on cells, as an image: linear between the cells' centres."""

    dtype = np.dtype(np.float32)

    def __init__(self, layers: np.ndarray, cell: Shape, shape: Shape, corner: Shape = (0, 0, 0)):
        self.layers, self.cell, self.shape, self.corner = layers, cell, shape, corner
        self.channels = len(layers)

    def _between(self, region: Region) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Along each axis, the cells before and after each voxel, and the latter's weight."""
        found = []
        for part, edge, length in zip(region[1:], self.cell, self.shape[1:], strict=True):
            last = -(-length // edge) - 1
            at = ((np.arange(part.start, part.stop) + 0.5) / edge - 0.5).clip(0, last)
            before = at.astype(np.int64)
            found.append((before, np.minimum(before + 1, last), (at - before).astype(np.float32)))
        return found

    def part(self, region: Region) -> Source:
        box = tuple(slice(int(b[0]), int(a[-1]) + 1) for b, a, _ in self._between(region))
        held = regions.shift(box, [-start for start in self.corner])
        return Interpolated(self.layers[:, *held], self.cell, self.shape, regions.corner(box))

    def read(self, region: Region) -> np.ndarray:
        from volseg.apps.scribbles.distance_kernel import stretch

        part = self.part(region)
        assert isinstance(part, Interpolated)
        layers, along = part.layers.copy(), self._between(region)
        for axis in (3, 2, 1):
            (before, after, weights), start = along[axis - 1], part.corner[axis - 1]
            shape = (*layers.shape[:axis], len(weights), *layers.shape[axis + 1 :])
            lines = layers.reshape(-1, layers.shape[axis], math.prod(shape[axis + 1 :]))
            target = np.empty((len(lines), len(weights), lines.shape[2]), np.float32)
            stretch(lines, before - start, after - start, weights, target)
            layers = target.reshape(shape)
        return layers[:, None]
