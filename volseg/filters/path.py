"""The path filter: edge-aware and separable, so a wide window costs little."""

import math
from dataclasses import dataclass

import numpy as np

from volseg.core.frame import Frame
from volseg.filters.adaptive import GuidedFilter
from volseg.filters.base import Halo, Size, Surroundings, Voxel

RADIUS_REACHES = 1.6


@dataclass(frozen=True)
class Path(GuidedFilter):
    """Sweeps x, y and then z. A neighbour's weight is ``exp(-sum of the steps on the way)``.

    A step is ``1 / reach + mean |Δ image| / contrast``, and no path leaves the mask.

    Parameters
    ----------
    reach : size
        Over which the weight falls by e in a flat region.
    contrast : float, optional
        In the image's units; by default three times its noise.
    radius : size, optional
        Where the window ends; by default 1.6 reaches.
    """

    reach: Size = 5.0
    contrast: float | None = None
    radius: Size | None = None

    def halo(self, voxel: Voxel) -> Halo:
        reaches = voxel.count(self.reach)
        if self.radius is None:
            return tuple(math.ceil(RADIUS_REACHES * reach - 1e-6) for reach in reaches)
        pairs = zip(voxel.count(self.radius), reaches, strict=True)
        return tuple(int(radius) if reach else 0 for radius, reach in pairs)

    def __call__(self, layers: np.ndarray, around: Surroundings) -> np.ndarray:
        from volseg.filters.path_kernel import sweep

        frame = Frame.for_window(around.inside.shape, self.halo(around.voxel))
        guide, reaches = frame.holding(self._image(around), np.nan), around.voxel.count(self.reach)
        np.copyto(frame.voxels(guide[0]), np.nan, where=~around.inside)
        source, target = frame.new(len(layers) + 1), frame.new(len(layers) + 1)
        frame.voxels(source[:-1])[...] = layers
        frame.voxels(source[-1])[...] = around.inside
        (decay,) = frame.new(1)
        for axis in np.flatnonzero(frame.padding)[::-1]:
            along = frame.strides[axis], frame.padding[axis], np.float32(1 / reaches[axis])
            sweep(source, guide, *along, frame.start, frame.stop, decay, target)
            source, target = target, source
        sums = frame.voxels(source)
        return sums[:-1] / np.maximum(sums[-1], 1)
