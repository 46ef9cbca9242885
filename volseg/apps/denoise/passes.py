"""Two estimators of an image whose noise has a standard deviation of one.

Each improves on a *pilot*: the estimate before it, or at first the noisy image.
Images are float32 (c, z, y, x), with NaN in every channel where a voxel does not count.

Equations are those of Rivera et al., "Spatial Sampling for Image Segmentation" (MSL).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from volseg.core import regions
from volseg.core.frame import LANES, Frame, aligned, steps_within
from volseg.core.regions import Region, Shape

SLACK = 320  # lets the kernels work in whole stretches past either end of a piece
LINE = 16  # rows that start on a cache line load twice as fast
DENSE = 4.5  # further away, every other neighbour does nearly as well as all
POOLING = 0.6  # distances are divided by the channels' number to this power, as their noise is
FLAT_PIECE, SOLID_PIECE = (1, 128, 256), (48, 48, 112)  # small enough for the processor's cache


def dct_basis(length: int) -> np.ndarray:
    """The orthonormal basis (frequency, position) of the discrete cosine transform."""
    basis = np.cos(np.pi / length * np.outer(np.arange(length), np.arange(length) + 0.5))
    return basis / np.linalg.norm(basis, axis=1, keepdims=True)


class _Piece(Frame):
    """A region with its whole halo, which is NaN where it lies outside the block."""

    def __init__(self, region: Region, halo: Shape, shape: Shape) -> None:
        whole = tuple(slice(r.start - n, r.stop + n) for r, n in zip(region, halo, strict=True))
        super().__init__(regions.extent(whole), (0, 0, 0), row_multiple=LINE, slack=SLACK)
        self.known = regions.widen(region, halo, shape)
        self.filled, self.wanted = (regions.within(r, whole) for r in (self.known, region))
        first, last = self.strides @ halo, self.strides @ [part.stop - 1 for part in self.wanted]
        self.span = self.start + int(first), self.start + int(last) + 1  # of the wanted voxels

    def cut_from(self, *layers: np.ndarray) -> np.ndarray:
        flat = self.new(len(layers), np.nan)
        for target, layer in zip(self.voxels(flat), layers, strict=True):
            target[self.filled] = layer[self.known]
        return flat


class Estimator(ABC):
    @property
    @abstractmethod
    def halo(self) -> Shape: ...

    @abstractmethod
    def _estimate(self, piece: _Piece, noisy: np.ndarray, pilot: np.ndarray) -> np.ndarray: ...

    def __call__(self, noisy: np.ndarray, pilot: np.ndarray, wanted: Region) -> np.ndarray:
        """A better estimate than the pilot in a region, and NaN around it."""
        result, extent = np.full_like(noisy, np.nan), regions.extent(wanted)
        counts = regions.counts(extent, SOLID_PIECE if self.halo[0] else FLAT_PIECE)
        for region in regions.cells(wanted, regions.counts(extent, counts), regions.corner(wanted)):
            if not np.isnan(noisy[0][region]).all():
                piece = _Piece(region, self.halo, noisy.shape[1:])
                result[:, *region] = self._estimate(piece, noisy, pilot)
        return result


@dataclass(frozen=True)
class NonLocalMeans(Estimator):
    """A mean over a ball, weighted by how alike the pilot's patches are.

    A Gaussian log-likelihood is linear in the value but for a term that all levels share, so this
    one mean stands for filtering the layer of every grey level (MSL eq. 34 and 35).
    """

    search: tuple[float, ...]  # the ball's radius along each axis
    patch: Shape  # the radius, at most 2, of the box over which squared differences are averaged
    spread: Shape  # and of the box over which the weights are
    noise_distance: float  # the mean squared difference that noise alone explains
    contrast: float  # a weight falls by e for each square of this in further difference
    centre_weight: float  # the voxel's own weight
    noisy_share: float  # the noisy image's share in the values, of which the rest is the pilot

    @property
    def halo(self) -> Shape:
        parts = zip(self.search, self.patch, self.spread, strict=True)
        return tuple(int(search) + patch + spread for search, patch, spread in parts)

    def _estimate(self, piece: _Piece, noisy: np.ndarray, pilot: np.ndarray) -> np.ndarray:
        from volseg.apps.denoise.kernels import patch_sums

        steps = steps_within([int(radius) for radius in self.search])
        steps = steps[len(steps) // 2 + 1 :]  # Each pair of voxels is visited once, for both.
        lengths = ((steps / np.maximum(self.search, 1e-9)) ** 2).sum(1)
        used = (lengths <= 1) & ((steps.sum(1) % 2 == 0) | ((steps**2).sum(1) <= DENSE**2))
        patch, spread = np.array(self.patch), np.array(self.spread)
        guide, values = piece.cut_from(*pilot), piece.cut_from(*noisy, noisy[0])
        values[:-1] -= guide
        values[:-1] *= np.float32(self.noisy_share)
        values[:-1] += guide
        values[-1] = 1
        np.copyto(values, 0, where=np.isnan(guide[0]))
        sums = piece.new(len(values))
        np.multiply(values, np.float32(self.centre_weight * np.prod(2 * spread + 1)), sums)
        patch_sums(
            values,
            guide,
            piece.strides,
            patch,
            spread,
            steps[used] @ piece.strides,
            np.float32(self.noise_distance * len(pilot)),
            np.float32(1 / (self.contrast**2 * len(pilot) ** POOLING * np.prod(2 * patch + 1))),
            *piece.span,
            piece.new(2),
            sums,
        )
        np.copyto(sums[-1], np.nan, where=values[-1] == 0)
        wanted = piece.voxels(sums)[:, *piece.wanted]
        return wanted[:-1] / wanted[-1]


@dataclass(frozen=True)
class WienerFilter(Estimator):
    """A Wiener filter of every window's cosine spectrum, whose gains come from the pilot's.

    Only windows that lie wholly inside count, and a voxel that has none keeps the pilot's value.
    """

    window: Shape
    pilot_weight: float  # a coefficient's power is taken as this times its square in the pilot,
    noisy_weight: float  # plus this times its fourth power in the image, for lost detail
    slope: float  # of log noise power against frequency, which shrinks fine detail more
    share: float  # of this estimate in the result, of which the rest is the pilot

    @property
    def halo(self) -> Shape:
        return tuple(edge - 1 for edge in self.window)

    def _estimate(self, piece: _Piece, noisy: np.ndarray, pilot: np.ndarray) -> np.ndarray:
        from volseg.apps.denoise.kernels import STRETCH, wiener_sums

        depth, height, width = self.window
        rows, length = depth * height, STRETCH + 2 * LANES
        offsets = piece.strides[:2] @ np.indices((depth, height)).reshape(2, -1)
        across = np.kron(dct_basis(depth), dct_basis(height)).astype(np.float32)
        along = tuple(map(tuple, dct_basis(width).astype(np.float32)))
        frequency = np.linalg.norm(np.indices(self.window).reshape(3, -1).T / self.window, axis=1)
        noise = (np.exp(self.slope * (frequency - 0.5)) * (frequency > 0)).astype(np.float32)
        shapes = (2 * rows, length), (rows * width + 1, length), (max(rows, width), LANES)
        work, power = (
            tuple(map(aligned, shapes)),
            np.array([self.pilot_weight, self.noisy_weight], np.float32),
        )
        results = []
        for layers in zip(noisy, pilot, strict=True):
            images, sums = piece.cut_from(*layers), piece.new(2)
            wiener_sums(images, offsets, across, along, noise, *power, *piece.span, work, sums)
            total, count = piece.voxels(sums)[:, *piece.wanted]
            known = piece.voxels(images)[1][piece.wanted]
            estimate = np.divide(total, count, out=known.copy(), where=count > 0)
            results.append(known + np.float32(self.share) * (estimate - known))
        return np.array(results)
