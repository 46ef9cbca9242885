"""The default method: a patch mean guides a Wiener filter, which guides a wider patch mean."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from volseg.apps.denoise.passes import Estimator, PatchMean, Shrinkage
from volseg.core import regions
from volseg.core.regions import Region, Shape

# The settings are in units of the noise, and the first axis is the one with the thickest voxels.
FLAT = (
    PatchMean((0, 4.4, 4.4), (0, 2, 2), (0, 2, 2), 2.15, 0.43, own=0.03, fresh=1),
    Shrinkage((1, 8, 8), trust=0.55, surprise=0.028, slope=3.3, share=0.87),
    PatchMean((0, 9.4, 9.4), (0, 2, 2), (0, 1, 1), 0, 0.27, own=0.6, fresh=0.125),
)
SOLID = (
    PatchMean((1.5, 1.5, 1.5), (1, 1, 1), (1, 1, 1), 2.15, 0.52, own=0.045, fresh=1),
    Shrinkage((4, 4, 4), trust=1, surprise=0.0085, slope=4, share=1),
    PatchMean((3.2, 3.2, 3.2), (1, 1, 1), (0, 0, 0), 0, 0.4, own=2.5, fresh=0.085),
)
THICK = (
    PatchMean((1.1, 2.3, 2.3), (0, 2, 2), (0, 1, 1), 2.15, 0.75, own=0.03, fresh=1),
    Shrinkage((3, 6, 6), trust=2.5, surprise=0.006, slope=4.5, share=1),
    PatchMean((1.2, 3.7, 3.7), (0, 2, 2), (0, 0, 0), 0, 0.48, own=2, fresh=0.06),
)
MAX_SOLID = 2.0  # the longest voxel edge over the shortest


@dataclass(frozen=True)
class Patches:
    passes: tuple[Estimator, ...]
    order: tuple[int, ...]  # the image's axes as the passes take them

    @classmethod
    def of(cls, shape: Shape, weights: Sequence[float]) -> Patches:
        """`weights` are those of `volseg.core.grid.axis_weights`."""
        solid = min(weights) * MAX_SOLID**2 >= 1
        thickest = 0 if solid else int(np.argmin(weights))
        order = (thickest, *(axis for axis in range(3) if axis != thickest))
        first, wiener, last = SOLID if solid else THICK if min(weights) else FLAT
        window = regions.clip(wiener.window, [shape[axis] for axis in order])
        return cls((first, dataclasses.replace(wiener, window=window), last), order)

    @property
    def halo(self) -> Shape:
        margins = np.sum([each.halo for each in self.passes], 0)
        return tuple(margins[np.argsort(self.order)].tolist())

    def __call__(self, white: np.ndarray, keep: Region) -> np.ndarray:
        """The estimate on `keep` of an image (c, z, y, x) whose noise has a width of one."""
        axes = (0, *(axis + 1 for axis in self.order))
        noisy = pilot = np.ascontiguousarray(white.transpose(axes))
        wanted = tuple(keep[axis] for axis in self.order)
        margins = np.sum([each.halo for each in self.passes], 0)
        for each in self.passes:
            margins -= each.halo
            pilot = each(noisy, pilot, regions.widen(wanted, margins.tolist(), noisy.shape[1:]))
        return pilot[:, *wanted].transpose(np.argsort(axes))
