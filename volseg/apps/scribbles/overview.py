"""A small copy of the whole image, as cells that each keep a few of their voxels."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from volseg.apps.scribbles.components import PrincipalComponents
from volseg.core import regions
from volseg.core.frame import steps_within
from volseg.core.regions import Region, Shape
from volseg.engine.block import Block, Sources, valid_voxels
from volseg.engine.passes import Cells, Pass
from volseg.engine.runner import Runner
from volseg.engine.sample import READ_BYTES
from volseg.filters.base import Voxel

SMALLEST_CELL = 4
MAX_CELLS = {False: 2**16, True: 2**15}  # in a plane, and in a volume, whose cells have more links


@dataclass(frozen=True)
class Overview:
    """Cells lie flat, with an empty one after each row and plane so that no link wraps round."""

    cell: Shape  # voxels along (z, y, x)
    shape: Shape  # cells
    samples: np.ndarray  # (components, voxels of a cell, flat cells), and NaN outside
    spacing: tuple[float, ...]

    @classmethod
    def of(
        cls, sources: Sources, pca: PrincipalComponents, voxel: Voxel, runner: Runner
    ) -> Overview:
        image = sources["image"]
        cell = cell_shape(image.shape[1:], voxel.spacing)
        shape, stride = regions.counts(image.shape[1:], cell), [-(-edge // 2) for edge in cell]
        across = [min(edge, 2) for edge in cell]
        padded = [
            (n + (axis > 0)) * k for axis, (n, k) in enumerate(zip(shape, across, strict=True))
        ]
        small = np.full((len(pca.matrix), *padded), np.nan, np.float32)
        voxel_bytes = sum(source.voxel_bytes for source in sources.values())
        function = functools.partial(_thin, stride, pca)
        thinning = Pass("overview", sources, function, workspace_per_voxel=voxel_bytes)
        for place, values in thinning.map(runner, Cells.of_chunks(image, READ_BYTES / voxel_bytes)):
            small[:, *place] = values
        split = [n for length, k in zip(padded, across, strict=True) for n in (length // k, k)]
        samples = small.reshape(-1, *split).transpose(0, 2, 4, 6, 1, 3, 5)
        return cls(cell, shape, samples.reshape(len(small), math.prod(across), -1), voxel.spacing)

    @property
    def padded(self) -> Shape:
        return self.shape[0], self.shape[1] + 1, self.shape[2] + 1

    @functools.cached_property
    def weights(self) -> np.ndarray:
        """Of each sample (voxels of a cell, flat cells) in its cell's mean."""
        valid = ~np.isnan(self.samples[0])
        return valid / np.maximum(valid.sum(0), 1).astype(np.float32)

    @functools.cached_property
    def links(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The offsets and lengths of a cell's links to earlier ones, and their jumps in colour."""
        from volseg.apps.scribbles.distance_kernel import link_jumps

        steps = steps_within([int(n > 1) for n in self.shape])
        steps = steps[len(steps) // 2 + 1 :]
        offsets = steps @ [self.padded[1] * self.padded[2], self.padded[2], 1]
        lengths = np.linalg.norm(steps * self.cell * np.array(self.spacing), axis=1)
        lengths /= lengths.min(initial=np.inf)
        colours = (np.nan_to_num(self.samples) * self.weights).sum(1)
        colours[:, ~self.weights.any(0)] = np.nan
        jumps = np.empty((colours.shape[1], len(offsets)), np.float32)
        link_jumps(np.ascontiguousarray(colours.T), offsets, jumps)
        near = jumps[:, lengths < 2]
        jumps /= np.nansum(near) / max(np.count_nonzero(near >= 0), 1) or 1
        return offsets, lengths.astype(np.float32), jumps

    def cells_of(self, points: np.ndarray) -> np.ndarray:
        """The flat cells of voxels (n, 3)."""
        return np.ravel_multi_index(tuple((points // self.cell).T), self.padded)

    def unflattened(self, layers: np.ndarray) -> np.ndarray:
        return layers.reshape(-1, *self.padded)[:, *regions.whole(self.shape)]


def cell_shape(shape: Shape, spacing: tuple[float, ...]) -> Shape:
    """The smallest near cube that needs no more than `MAX_CELLS`. An edge is 1, or even."""
    finest = min((step for step, n in zip(spacing, shape, strict=True) if n > 1), default=1.0)
    for edge in itertools.count(SMALLEST_CELL, 2):
        cell = tuple(
            max(2 * min(round(edge * finest / step / 2), n // 2), 1)
            for step, n in zip(spacing, shape, strict=True)
        )
        if math.prod(regions.counts(shape, cell)) <= MAX_CELLS[shape[0] > 1]:
            break
    return cell


def _thin(
    stride: Sequence[int], pca: PrincipalComponents, block: Block
) -> tuple[Region, np.ndarray]:
    """The block's voxels that lie a whole number of strides from the first, and their place."""
    place, picks = [], []
    for part, step in zip(block.cell[1:], stride, strict=True):
        first = (step - 1) // 2
        place.append(slice(*(-((first - end) // step) for end in (part.start, part.stop))))
        picks.append(slice(place[-1].start * step + first - part.start, None, step))
    image, mask = block["image"][:, *picks], None if block.mask is None else block.mask[*picks]
    return tuple(place), pca.apply(image, valid_voxels(image, mask))
