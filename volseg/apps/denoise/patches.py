"""The default method: non-local means guide a Wiener filter, which guides wider non-local means.

The settings were tuned on photographs, two IBSR scans and a corner of a stack of nuclei.
docs/denoise.md says how they relate to the images that it scores.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from volseg.apps.denoise.passes import Estimator, NonLocalMeans, WienerFilter
from volseg.core import regions
from volseg.core.regions import Region, Shape

# The settings are in units of the noise, and the first axis is the one with the thickest voxels.
FLAT = (
    NonLocalMeans(
        (0, 4.4, 4.4), (0, 2, 2), (0, 2, 2), 2.15, 0.43, centre_weight=0.03, noisy_share=1
    ),
    WienerFilter((1, 8, 8), pilot_weight=0.55, noisy_weight=0.028, slope=3.3, share=0.87),
    NonLocalMeans(
        (0, 9.4, 9.4), (0, 2, 2), (0, 1, 1), 0, 0.27, centre_weight=0.6, noisy_share=0.125
    ),
)
SOLID = (
    NonLocalMeans(
        (1.5, 1.5, 1.5), (1, 1, 1), (1, 1, 1), 2.15, 0.52, centre_weight=0.045, noisy_share=1
    ),
    WienerFilter((4, 4, 4), pilot_weight=1, noisy_weight=0.0085, slope=4, share=1),
    NonLocalMeans(
        (3.2, 3.2, 3.2), (1, 1, 1), (0, 0, 0), 0, 0.4, centre_weight=2.5, noisy_share=0.085
    ),
)
THICK = (
    NonLocalMeans(
        (1.1, 2.3, 2.3), (0, 2, 2), (0, 1, 1), 2.15, 0.75, centre_weight=0.03, noisy_share=1
    ),
    WienerFilter((3, 6, 6), pilot_weight=2.5, noisy_weight=0.006, slope=4.5, share=1),
    NonLocalMeans(
        (1.2, 3.7, 3.7), (0, 2, 2), (0, 0, 0), 0, 0.48, centre_weight=2, noisy_share=0.06
    ),
)
MAX_SOLID = 2.0  # the longest voxel edge over the shortest


@dataclass(frozen=True)
class PatchDenoiser:
    passes: tuple[Estimator, ...]
    order: tuple[int, ...]  # the image's axes as the passes take them

    @classmethod
    def of(cls, shape: Shape, weights: Sequence[float]) -> PatchDenoiser:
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
