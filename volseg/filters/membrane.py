"""The membrane (MSL eq. 20) and homogeneous diffusion: functions of the grid's Laplacian L.

Both have infinite support, so each is replaced by the Chebyshev polynomial in L that meets its
tolerance. The degree is the halo, which makes any block exactly equal to the whole. L joins only
voxels that are inside, so nothing flows across the edge of the mask or the image.

Equations are those of Rivera et al., "Spatial Sampling for Image Segmentation" (MSL).
"""

import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass

import numpy as np

from volseg.core.frame import SLACK, Frame, round_up
from volseg.errors import InputError
from volseg.filters.base import MAX_HALO, BuiltinFilter, Halo, Size, Surroundings, Voxel

CACHE_BYTES = 2**21
MIN_TOLERANCE = 1e-5  # float32 gives no more


class _LaplacianFilter(BuiltinFilter):
    tolerance: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if not MIN_TOLERANCE <= self.tolerance < 1:
            raise InputError(
                f"A tolerance is from {MIN_TOLERANCE} to below 1, not {self.tolerance}."
            )

    @abstractmethod
    def links(self, voxel: Voxel) -> np.ndarray:
        """L's weight along z, y and x. Its eigenvalues lie from 0 to four times their sum."""

    @abstractmethod
    def recurrence(self, top: float) -> np.ndarray:
        """For each step, the weights of: the value before last, the last, the input, L × the last.

        Both earlier values start as the input.
        """

    def halo(self, voxel: Voxel) -> Halo:
        links = self.links(voxel)
        degree = len(self.recurrence(4 * links.sum())) if links.any() else 0
        return tuple(degree if link else 0 for link in links)

    def _solve(self, layers: np.ndarray, around: Surroundings, free: np.ndarray) -> np.ndarray:
        from volseg.filters.membrane_kernel import iterate, link_totals

        links = self.links(around.voxel)
        if not links.any():
            return layers.copy()
        steps = self.recurrence(4 * links.sum()).astype(np.float32)
        frame = Frame.for_window(around.inside.shape, (links > 0).tolist())
        offsets, weights = frame.strides * frame.padding, (links * frame.padding).astype(np.float32)
        values = frame.new(4)
        frame.voxels(values[0])[...] = around.inside
        frame.voxels(values[1])[...] = free
        link_totals(values, offsets, weights, frame.start, frame.stop)
        # Several steps sweep together, each a stretch behind the last, while the cache holds them.
        stretch = round_up(max(offsets.max(), 4096), SLACK)
        together = max(CACHE_BYTES // (16 * stretch), 4)
        result = np.empty_like(layers)
        for target, layer in zip(result, layers, strict=True):
            frame.voxels(values[:3])[...] = layer
            iterate(values, offsets, weights, steps, frame.start, frame.stop, stretch, together)
            target[...] = frame.voxels(values[len(steps) % 2])
        return result


@dataclass(frozen=True)
class Membrane(_LaplacianFilter):
    """Solves ``(I + λL) d = layer``, the minimum of eq. 20. Clamped voxels keep their values.

    Parameters
    ----------
    stiffness : size
        λ, in squared voxels. A length such as ``"2mm"`` is its square root.
    tolerance : float
        The error's root mean square is at most this share of the change that the filter makes.
    """

    stiffness: Size = 20.0
    _: KW_ONLY
    tolerance: float = 1e-3

    def links(self, voxel: Voxel) -> np.ndarray:
        return np.array(voxel.count(self.stiffness, power=2))

    def recurrence(self, top: float) -> np.ndarray:
        middle = 1 + top / 2
        ratio = top / 2 / middle
        degree = math.acosh(1 / self.tolerance) / math.acosh(1 + max(2 / top, 1e-15))
        omegas = [1.0]
        while len(omegas) < min(degree, 2 * MAX_HALO):
            omegas.append(1 / (1 - ratio**2 * (omegas[-1] / 4 if len(omegas) > 1 else 1 / 2)))
        omega = np.array(omegas)
        return np.stack([1 - omega, omega * ratio, omega / middle, -omega / middle], 1)

    def __call__(self, layers: np.ndarray, around: Surroundings) -> np.ndarray:
        free = around.inside if around.clamped is None else around.inside & ~around.clamped
        return self._solve(layers, around, free)


@dataclass(frozen=True)
class Diffusion(_LaplacianFilter):
    """The heat equation, ``exp(-time L)``: a Gaussian that goes around holes in the mask.

    Parameters
    ----------
    time : size
        In squared voxels; the spread's variance is twice this. A length is its square root.
    tolerance : float
        The error's root mean square is at most this share of the layer's standard deviation.
    """

    time: Size = 1.0
    _: KW_ONLY
    tolerance: float = 1e-3

    def links(self, voxel: Voxel) -> np.ndarray:
        return np.array(voxel.count(self.time, power=2))

    def recurrence(self, top: float) -> np.ndarray:
        """Clenshaw's sum of the Chebyshev series in ``I - 2 L / top``."""
        from scipy.special import ive

        series = 2 * ive(np.arange(2 * MAX_HALO), min(top / 2, 1e8))
        series[0] /= 2
        degree = max(int((1 - series.cumsum() > self.tolerance / 2).sum()), 1)
        series = series[: degree + 1] / series[: degree + 1].sum()  # A constant stays itself.
        steps = np.array([(-1, 2, weight, -4 / top) for weight in series[-2::-1]])
        steps[-1, [1, 3]] /= 2
        # The sum starts from 0 and from the last weight times the input.
        steps[0] *= 0, series[-1], 1, series[-1]
        steps[1:2, 0] *= series[-1]
        return steps

    def __call__(self, layers: np.ndarray, around: Surroundings) -> np.ndarray:
        return self._solve(layers, around, around.inside)
