"""Texture: each voxel's brightness, slope, curvature and roughness at several scales."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from volseg.apps.scribbles.components import PrincipalComponents
from volseg.core import regions
from volseg.core.frame import LANES, round_up
from volseg.core.regions import Region
from volseg.filters.base import Halo, Voxel

SHORTEST_STEP = 0.35  # of a voxel; a scale that is finer leaves that axis alone
LONGEST_Z_STEP = 4  # keeps the halo of a slice, and so a preview, thin
ROW_PADDING = 96  # the most that a row of a level is longer than the block's
MAX_SHAPED = 4  # components that get slopes and curvatures
FLAT_LEVELS, SOLID_LEVELS = 5, 4  # a fifth level would double a volume's halo


@dataclass(frozen=True)
class Scales:
    """Level n is level n - 1 blurred with taps that are 2ⁿ⁻¹ of the finest voxels apart."""

    aspect: tuple[float, ...]  # the finest spacing over that along z, y and x; 0 if not linked

    @classmethod
    def of(cls, voxel: Voxel) -> Scales:
        pairs = list(zip(voxel.spacing, voxel.weights, strict=True))
        finest = min((step for step, weight in pairs if weight), default=1.0)
        return cls(tuple(round(finest / step, 3) if weight else 0.0 for step, weight in pairs))

    @classmethod
    def checked(cls, aspect: Sequence[float]) -> Scales:
        if len(aspect) != 3 or not all(0 <= part <= 1 for part in aspect):
            raise ValueError("its voxel's proportions are out of range")
        return cls(tuple(map(float, aspect)))

    @property
    def solid(self) -> bool:
        """Whether a voxel has neighbours along all three axes."""
        return all(self.aspect)

    @functools.cached_property
    def _wanted(self) -> np.ndarray:
        steps = np.outer(2 ** np.arange(SOLID_LEVELS if self.solid else FLAT_LEVELS), self.aspect)
        return np.minimum(steps, (LONGEST_Z_STEP, np.inf, np.inf))

    @functools.cached_property
    def steps(self) -> np.ndarray:
        """Whole voxels (levels, 3) between taps."""
        return np.maximum(self._wanted.round(), 1).astype(np.int64) * (
            self._wanted >= SHORTEST_STEP
        )

    @functools.cached_property
    def gains(self) -> np.ndarray:
        """The factors on differences (levels, 3) that make up for rounding the steps."""
        return (self._wanted / np.maximum(self.steps, 1) * (self.steps > 0)).astype(np.float32)

    @functools.cached_property
    def margins(self) -> np.ndarray:
        """How far past the wanted voxels each level is needed, from level 0 on."""
        margins = np.zeros((len(self.steps) + 1, 3), np.int64)
        margins[-1] = self.steps[-1]
        for level in reversed(range(len(self.steps))):
            margins[level] = margins[level + 1] + self.steps[level]
            if level:
                margins[level] = np.maximum(margins[level], self.steps[level - 1])
        return margins

    @property
    def halo(self) -> Halo:
        return tuple(self.margins[0].tolist())

    def feature_levels(self, pca: PrincipalComponents) -> np.ndarray:
        """The level of each feature: colours, then roughness, then slopes and curvatures."""
        levels, channels = np.arange(len(self.steps) + 1), len(pca.matrix)
        shaped = 1 if pca.dark else min(channels, MAX_SHAPED)  # A photograph's are in its light.
        return np.concatenate([levels.repeat(channels), levels[2:], levels[1:].repeat(4 * shaped)])

    def voxel_bytes(self, channels: int) -> int:
        return 4 * (len(self.steps) + 1) * (channels + 1)


class ScaleSpace:
    """A block's levels, from which the features of the voxels in `wanted` can be read."""

    def __init__(
        self,
        image: np.ndarray,
        inside: np.ndarray,
        pca: PrincipalComponents,
        scales: Scales,
        wanted: Region,
    ) -> None:
        from volseg.apps.scribbles.texture_kernel import MARGIN, blur, roughness

        self.scales, self.wanted, (*planes, width) = scales, wanted, inside.shape
        self.count = len(scales.feature_levels(pca))
        padded = round_up(width) + 2 * MARGIN + LANES
        # Deeper levels are needed on fewer planes, and pages that are never touched cost nothing.
        shape = len(scales.steps) + 1, len(pca.matrix) + 1, *planes, padded
        self.levels = levels = np.empty(shape, np.float32)
        levels[0, :-1, ..., :MARGIN] = levels[0, :-1, ..., MARGIN + width :] = np.nan
        self.colours = pca.apply(image, inside, levels[0, :-1, ..., MARGIN : MARGIN + width])
        weights = np.minimum(scales.gains**2 / 4, np.float32(1 / 3))
        for level, (steps, weight) in enumerate(zip(scales.steps, weights, strict=True), 1):
            needed = regions.widen(self.wanted, scales.margins[level], self.colours.shape[1:])
            box = np.array([(part.start, part.stop) for part in needed[:2]])
            for channel in range(len(self.colours) + (level > 1)):
                blur(levels[level - 1, channel], steps, weight, box, levels[level, channel])
            if level == 1:
                roughness(levels, box)

    def at(self, points: np.ndarray) -> np.ndarray:
        """The features (n, F) of points (n, 3). The first are the colours."""
        from volseg.apps.scribbles.texture_kernel import gather

        features = np.empty((len(points), self.count), np.float32)
        points = np.ascontiguousarray(points, np.int64)
        gather(self.levels, self.scales.steps, self.scales.gains, points, features)
        return features

    def scores(self, first: np.ndarray, second: np.ndarray, region: Region) -> np.ndarray:
        """A network's scores (K, z, y, x) in a region of the wanted voxels."""
        from volseg.apps.scribbles.texture_kernel import respond

        depth, height, width = regions.extent(region)
        scores = np.empty((second.shape[1], depth, height, round_up(width)), np.float32)
        corner = np.array(regions.corner(region))
        matrices = (np.array(matrix, np.float32) for matrix in (first, second))
        respond(self.levels, self.scales.steps, self.scales.gains, corner, *matrices, scores)
        return scores[..., :width]
