"""Finding padding and fill values, which are flat and no part of the scan."""

import dataclasses
import itertools
from dataclasses import dataclass

import numpy as np

from volseg.apps.segment.fit.sample.mosaic import quanta_of
from volseg.engine.sample import Tile
from volseg.stats.padding import PATCH_RADIUS, PLANE, Padding, dilated, eroded

PLATEAU_SHARE, MAX_PLATEAUS = 0.001, 4
MIN_SCANNED, MIN_EDGE = 100, 20  # voxels that padding must leave, and that show its edge
WHOLE_TILE = 4000
GRADUAL = 0.15  # the share of a plateau's edge that may rise gradually, or fall back to it
CONCAVE = 0.02  # the share of a convex scan's outline that may lie behind more of the scan
STEP_QUANTA = 3.5  # a smaller step is only the rounding of a smooth image
RUN = 9  # the least length of a hot row or column, or of a sliver of padding


def without_padding(
    tiles: list[Tile], channels: int, soft: bool = True
) -> tuple[list[Tile], tuple[Padding, ...]]:
    """The tiles with their padding made invalid, and the padding, commonest first.

    `soft` allows padding that interpolation has mixed with the scan's edge.
    """
    found = []
    for value in _plateaus(tiles, channels):
        padding = _as_padding(tiles, value)
        if not padding or (padding.rim and not soft):
            continue
        if valid_count(rest := without(tiles, padding)) > MIN_SCANNED:
            found.append(padding)
            tiles = rest
    return tiles, tuple(found)


def without(tiles: list[Tile], padding: Padding) -> list[Tile]:
    def covered(values: np.ndarray) -> np.ndarray:
        """With the long slivers that `covers` spares, which are enough to make a class."""
        return padding.covers(values) | dilated(in_runs(padding.equals(values)), padding.rim)

    kept = (dataclasses.replace(t, valid=t.valid & ~covered(t.values)) for t in tiles)
    return [tile for tile in kept if tile.valid.any()]


def valid_count(tiles: list[Tile]) -> int:
    return sum(int(np.count_nonzero(tile.valid)) for tile in tiles)


def _plateaus(tiles: list[Tile], channels: int) -> list[np.ndarray]:
    """The commonest values of flat patches of 3 × 3 voxels."""
    flats = []
    for tile in tiles:
        values = tile.values[:channels]
        across = (values[..., 1:] == values[..., :-1]).all(0)
        rows = across[..., 1:] & across[..., :-1]
        down = (values[:, :, 1:, 1:-1] == values[:, :, :-1, 1:-1]).all(0)
        down &= rows[:, 1:] & rows[:, :-1]
        flat = down[:, 1:] & down[:, :-1] & tile.valid[:, 1:-1, 1:-1]
        flats.append(values[:, :, 1:-1, 1:-1][:, flat])
    found = np.concatenate(flats, 1)
    stride = found.shape[1] // 2000 | 1
    values, counts = np.unique(found[:, ::stride], axis=1, return_counts=True)
    least = PLATEAU_SHARE * valid_count(tiles) / stride
    return [values[:, at] for at in np.argsort(-counts)[:MAX_PLATEAUS] if counts[at] >= least]


def _as_padding(tiles: list[Tile], value: np.ndarray) -> Padding | None:
    """Padding meets the scan with a step or lies all round it. A clipped class does neither."""
    plateau = _Plateau.of(tiles, value)
    padding = Padding(tuple(value.tolist()), patches=True)
    if not plateau.quantum:  # The other voxels have one value at most.
        return None
    least_step = STEP_QUANTA * plateau.quantum
    if plateau.others.min() > max(least_step, 0.15 * np.median(plateau.others)):
        return dataclasses.replace(padding, patches=False)  # No voxel of the scan comes near.
    if plateau.in_patches < plateau.voxels / 2 and not plateau.surrounds:
        return None
    first, third = plateau.edge
    if len(first) < MIN_EDGE:  # The sample has whole tiles of it, and missed its edge.
        return padding if plateau.in_patches > WHOLE_TILE else None
    rising = np.mean(first < third / 2) - np.mean((third < first / 2) & (third > 0))
    if np.median(first) >= least_step and max(rising, 1.5 * np.mean(third == 0)) < GRADUAL:
        return padding
    return dataclasses.replace(padding, rim=int(rising >= GRADUAL)) if plateau.surrounds else None


@dataclass(frozen=True)
class _Plateau:
    """How the voxels of one value lie among the others."""

    voxels: int
    in_patches: int
    others: np.ndarray  # how far from the value some of the other voxels are
    quantum: float  # the usual step between the values that those hold
    edge: np.ndarray  # (2, n) how far from it the first voxel past a patch is, and the third
    surrounds: bool  # the scan is convex, so that no row or column leaves it and comes back

    @classmethod
    def of(cls, tiles: list[Tile], value: np.ndarray) -> _Plateau:
        edges, others, levels = [np.empty((2, 0))], [], []
        voxels = in_patches = crossing = returning = 0
        for tile in tiles:
            values = tile.values[: len(value)]
            gaps = abs(values - value.astype(float)[:, None, None, None]).max(0)
            gaps[~tile.valid] = np.nan
            patch = dilated(eroded(gaps == 0, PATCH_RADIUS), PATCH_RADIUS)
            voxels, in_patches = voxels + (gaps == 0).sum(), in_patches + patch.sum()
            others.append(gaps[gaps > 0][::3])
            levels.append(values[:, gaps > 0][:, ::3])
            for axis, way in itertools.product(range(3), (1, -1)) if patch.any() else ():
                inside, lines = (np.moveaxis(part, axis, 0)[::way] for part in (patch, gaps))
                edge = inside[:-4] & inside[1:-3] & (lines[2:-2] > 0) & (lines[4:] >= 0)
                edges.append(np.array([lines[2:-2][edge], lines[4:][edge]]))
                if axis in PLANE:
                    crossing += edge.sum()
                    returning += (edge & np.logical_or.accumulate(lines > 0)[:-4]).sum()
        quantum = quanta_of(np.concatenate(levels, 1).astype(float))[0].max()
        surrounds = returning < CONCAVE * crossing
        return cls(
            voxels, in_patches, np.concatenate(others), quantum, np.concatenate(edges, 1), surrounds
        )


def in_runs(flags: np.ndarray) -> np.ndarray:
    """The flags that lie in a long, unbroken row or column."""
    rows, columns = (dilated(eroded(flags, RUN // 2, (a,)), RUN // 2, (a,)) for a in PLANE)
    return rows | columns
