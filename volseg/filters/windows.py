"""Homogeneous windows: weighted means over the same neighbourhood everywhere (MSL eq. 13 to 19).

Equations are those of Rivera et al., "Spatial Sampling for Image Segmentation" (MSL).
"""

import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from volseg.core.frame import Frame, steps_within
from volseg.errors import InputError
from volseg.filters.base import BuiltinFilter, Halo, Size, Surroundings, Voxel

GAUSSIAN_TRUNCATE = 3  # standard deviations
MAX_WINDOW_VOXELS = 2**20  # of a window that cannot be taken axis by axis

Stencil = tuple[np.ndarray, np.ndarray]  # steps (n, 3), and their weights


class Window(BuiltinFilter):
    """Voxels outside the image or the mask have no weight, and the others' weights sum to one."""

    @abstractmethod
    def stencils(self, voxel: Voxel) -> list[Stencil]:
        """One stencil, or one along each of z, y and x in that order."""

    def __call__(self, layers: np.ndarray, around: Surroundings) -> np.ndarray:
        inside, radius = around.inside, self.halo(around.voxel)
        stencils, centre = self.stencils(around.voxel), getattr(self, "centre", True)
        if inside.all():
            # Away from the faces every voxel has the same total, so a small block gives them all.
            small = np.minimum(inside.shape, 2 * np.array(radius) + 1)
            (totals,) = _sums(np.ones((1, *small), np.float32), stencils, radius, centre)
            planes, rows, columns = (
                np.minimum(np.arange(n), np.maximum(np.arange(n) - n + m, m // 2))
                for n, m in zip(inside.shape, small, strict=True)
            )
            totals = totals.take(columns, 2).take(rows, 1)
        else:
            (totals,) = _sums(inside[None], stencils, radius, centre)
            totals, planes = np.ascontiguousarray(totals), np.arange(len(totals))
        totals[totals == 0] = 1
        result = np.empty_like(layers)
        for target, sums in zip(result, _sums(layers, stencils, radius, centre), strict=True):
            for z, plane in enumerate(planes):
                np.divide(sums[z], totals[plane], target[z])
        return result


def _sums(layers: np.ndarray, stencils: list[Stencil], radius: Halo, centre: bool) -> Any:
    """Each layer's weighted sums, in a buffer that the next layer reuses."""
    from volseg.filters.window_kernel import weighted_sum

    frame = Frame.for_window(layers.shape[1:], radius)
    held, *spare = frame.new(3)
    passes = [
        (steps[near] @ frame.strides, weights[near].astype(np.float32))
        for steps, weights in stencils
        if (near := frame.allows(steps)).sum() > 1
    ]
    for layer in layers:
        frame.voxels(held)[...] = layer
        source = held
        # A pass spoils only the padding along its own axis, which no later pass reads.
        for index, (offsets, weights) in enumerate(passes):
            weighted_sum(source, offsets, weights, frame.start, frame.stop, spare[index % 2])
            source = spare[index % 2]
        yield frame.voxels(source) if centre else frame.voxels(source) - layer


def _along_axes(profiles: list[np.ndarray]) -> list[Stencil]:
    return [
        (np.outer(np.arange(len(weights)) - len(weights) // 2, axis), weights)
        for axis, weights in zip(np.eye(3, dtype=int), profiles, strict=True)
    ]


def check_window(radius: Halo, name: object) -> Halo:
    if (voxels := math.prod(2 * edge + 1 for edge in radius)) > MAX_WINDOW_VOXELS:
        raise InputError(
            f"The window of {name} spans {voxels:,} voxels, and the limit is "
            f"{MAX_WINDOW_VOXELS:,}. Use a smaller one, or gaussian, box or membrane."
        )
    return radius


def scaled_steps(steps: np.ndarray, sizes: tuple[float, ...]) -> np.ndarray:
    """Each step's squared length, in units of a size along each axis."""
    return ((steps / np.maximum(sizes, 1e-9)) ** 2).sum(1)


@dataclass(frozen=True)
class Box(Window):
    """The mean over a box. Without its centre, it is eq. 16.

    Parameters
    ----------
    radius : size
        The window is 2 × radius + 1 voxels wide.
    centre : bool
        Whether a voxel counts in its own window.
    """

    radius: Size = 1.0
    _: KW_ONLY
    centre: bool = True

    def halo(self, voxel: Voxel) -> Halo:
        return tuple(map(int, voxel.count(self.radius)))

    def stencils(self, voxel: Voxel) -> list[Stencil]:
        return _along_axes([np.ones(2 * edge + 1) for edge in self.halo(voxel)])


@dataclass(frozen=True)
class Ball(Box):
    """The mean over the voxels within a Euclidean radius. Its parameters are those of `Box`."""

    def halo(self, voxel: Voxel) -> Halo:
        return check_window(super().halo(voxel), self)

    def stencils(self, voxel: Voxel) -> list[Stencil]:
        steps = steps_within(self.halo(voxel))
        steps = steps[scaled_steps(steps, voxel.count(self.radius)) <= 1 + 1e-9]
        return [(steps, np.ones(len(steps)))]


@dataclass(frozen=True)
class Gaussian(Window):
    """Eq. 19, cut at three standard deviations along each axis.

    Parameters
    ----------
    width : size
        The standard deviation. With `covariance`, the unit of length that it is given in.
    covariance : array (3, 3) or (2, 2), optional
        Over (z, y, x) or (y, x).
    """

    width: Size = 1.0
    _: KW_ONLY
    covariance: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.covariance is None:
            return
        try:
            values = np.array(self.covariance, float)
            matrix = values.reshape({4: (2, 2), 9: (3, 3)}[values.size])
            if not (np.allclose(matrix, matrix.T) and np.linalg.eigvalsh(matrix)[0] > 0):
                raise ValueError
        except KeyError, ValueError:
            raise InputError(
                "A Gaussian's covariance must be a symmetric, positive definite matrix of "
                f"2 × 2 or 3 × 3, not {self.covariance}."
            ) from None
        object.__setattr__(self, "covariance", tuple(map(tuple, matrix.tolist())))

    def _matrix(self, voxel: Voxel) -> np.ndarray:
        matrix = np.eye(3)
        if self.covariance is not None:
            if len(self.covariance) == 2 and voxel.linked[0]:
                raise InputError(f"{self} is for a 2-D image. Give a covariance of 3 × 3.")
            matrix[-len(self.covariance) :, -len(self.covariance) :] = self.covariance
        widths = voxel.count(self.width)
        return matrix * np.outer(widths, widths)

    def halo(self, voxel: Voxel) -> Halo:
        widths = np.sqrt(self._matrix(voxel).diagonal())
        halo = tuple(math.ceil(GAUSSIAN_TRUNCATE * width - 1e-6) for width in widths)
        return halo if self.covariance is None else check_window(halo, self)

    def stencils(self, voxel: Voxel) -> list[Stencil]:
        matrix, radius = self._matrix(voxel), self.halo(voxel)
        if self.covariance is None:
            variances = np.maximum(matrix.diagonal(), 1 / 60)  # keeps the weights normal numbers
            pairs = zip(radius, variances, strict=True)
            return _along_axes([np.exp(-(np.arange(-r, r + 1) ** 2) / (2 * v)) for r, v in pairs])
        steps = steps_within(radius)
        distances = (steps @ np.linalg.pinv(matrix) * steps).sum(1)
        return [(steps[distances < 32], np.exp(-distances[distances < 32] / 2))]
