"""What is learnt of an image before any stroke, and the features of voxels anywhere in it."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from volseg.apps.sampling import distinct_values
from volseg.apps.scribbles.components import PrincipalComponents
from volseg.apps.scribbles.overview import Overview
from volseg.apps.scribbles.texture import Scales, ScaleSpace
from volseg.apps.segment.fit.sample import sampling
from volseg.core import regions
from volseg.core.regions import Region
from volseg.engine.block import Block, Sources
from volseg.engine.passes import Pass
from volseg.engine.runner import Runner
from volseg.engine.sample import Tile
from volseg.filters.base import Halo, Voxel
from volseg.io.inputs import Inputs

SAMPLE_VOXELS, SAMPLE_TILES = 2**13, 64
MAX_OVERVIEW_VOXELS = 2**33  # past this a cell is over 50 voxels wide, and tells little
GROUP_BYTES = 2**27
CONTRAST_STEP = 2  # voxels

# From a block (c, z, y, x), its valid voxels and some points (n, 3) in it: their features (n, F).
Describer = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class ImageSummary:
    pca: PrincipalComponents
    scales: Scales
    contrast: float  # the mean change of colour between near voxels
    places: np.ndarray  # flat, of a sample of voxels from all over the image
    values: np.ndarray  # (C, n) of such a sample
    overview: Overview | None

    @classmethod
    def of(cls, inputs: Inputs, voxel: Voxel, seed: int, runner: Runner) -> ImageSummary:
        scales = Scales.of(voxel)
        places, values, further = drawn(inputs, scales, seed, runner)
        pca = PrincipalComponents.of(values)
        colours = [pca.apply(each, np.isfinite(each).all(0)) for each in (values, further)]
        contrast = np.nanmean(np.linalg.norm(colours[0] - colours[1], axis=0))
        overview = overview_of(inputs, pca, voxel, runner)
        return cls(pca, scales, max(float(contrast), 0.01), places, values, overview)

    def texture_at(self, inputs: Inputs, places: np.ndarray, runner: Runner) -> np.ndarray:
        describe = functools.partial(_texture, self.pca, self.scales)
        needed = self.scales.voxel_bytes(len(self.pca.matrix))
        return features_at(inputs.sources(), places, describe, self.scales.halo, needed, runner)


def overview_of(
    inputs: Inputs, pca: PrincipalComponents, voxel: Voxel, runner: Runner
) -> Overview | None:
    """None where no path leads from a stroke to most voxels: in separate frames or slices."""
    frames, depth, *_ = shape = inputs.grid.shape
    if frames > 1 or (depth > 1 and not voxel.linked[0]) or math.prod(shape) > MAX_OVERVIEW_VOXELS:
        return None
    return Overview.of(inputs.sources(), pca, voxel, runner)


def drawn(
    inputs: Inputs, scales: Scales, seed: int, runner: Runner, distinct: int = 2
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Flat places of valid voxels, their values (C, n), and those a little further along x."""
    weights = tuple(part**2 for part in scales.aspect)
    tiles = sampling.draw_tiles(inputs, inputs.sources()["image"], distinct, weights, seed, runner)
    few = tiles[:SAMPLE_TILES]
    if len(distinct_values(few, len(few[0].values), distinct)) == distinct:
        tiles = few
    random, total = np.random.default_rng(seed), sum(np.count_nonzero(t.valid) for t in tiles)

    def pick(tile: Tile, share: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        at = np.flatnonzero(tile.valid)
        if share < 1:
            at = np.sort(random.choice(at, math.ceil(len(at) * share)))
        z, y, x = np.unravel_index(at, tile.valid.shape)
        on = np.minimum(x + CONTRAST_STEP, tile.valid.shape[2] - 1)
        on = np.where(tile.valid[z, y, on], on, x)
        points = np.array([0 * z, z, y, x]).T + regions.corner(tile.region)
        places = np.ravel_multi_index(tuple(points.T), inputs.grid.shape)
        return places, tile.values[:, z, y, x], tile.values[:, z, y, on]

    for share in (SAMPLE_VOXELS / total, 1):  # A sample may miss a speck in a flat field.
        parts = zip(*(pick(tile, share) for tile in tiles), strict=True)
        places, values, further = (np.concatenate(part, -1) for part in parts)
        if distinct == 1 or (values != values[:, :1]).any():
            break
    return places[:: -(-len(places) // (2 * SAMPLE_VOXELS))], values, further


def _texture(
    pca: PrincipalComponents,
    scales: Scales,
    image: np.ndarray,
    inside: np.ndarray,
    points: np.ndarray,
) -> np.ndarray:
    return ScaleSpace(image, inside, pca, scales, _hull(points)).at(points)


def features_at(
    sources: Sources,
    places: np.ndarray,
    describe: Describer,
    halo: Halo,
    voxel_bytes: int,
    runner: Runner,
) -> np.ndarray:
    """The features (n, F) at flat places. Near ones are read together, with their halo."""
    shape, margins = sources["image"].shape, (0, *halo)
    function = functools.partial(_describe, describe)
    describing = Pass("describe", sources, function, halo=margins, workspace_per_voxel=voxel_bytes)
    voxel_bytes += sum(source.voxel_bytes for source in sources.values())
    points = np.stack(np.unravel_index(places, shape), 1)
    groups, boxes, waiting = [], [], [np.arange(len(points))]
    while waiting:
        group = waiting.pop()
        own = points[group]
        box = _hull(own)
        wide, extent = regions.widen(box, margins, shape), np.array(regions.extent(box))
        # Frames share nothing, and neither do slices that the halo does not link.
        axis = int(np.argmax(extent / (np.array(margins) + 1e-3) * (extent > 1)))
        large = regions.size(wide) * voxel_bytes > GROUP_BYTES and extent[axis] > margins[axis] + 1
        if large or (extent[axis] > 1 and not margins[axis]):
            first = own[:, axis] < box[axis].start + extent[axis] // 2
            waiting += [group[first], group[~first]]
        else:
            groups.append(group)
            boxes.append(box)
    found = np.concatenate(list(describing.map(runner, boxes, (points[g] for g in groups))))
    features = np.empty_like(found)
    features[np.concatenate(groups)] = found
    return features


def _hull(points: np.ndarray) -> Region:
    return tuple(slice(int(line.min()), int(line.max()) + 1) for line in points.T)


def _describe(describe: Describer, block: Block, points: np.ndarray) -> np.ndarray:
    return describe(block["image"], block.valid(), (points - regions.corner(block.region))[:, 1:])
