"""The methods: from one block's signal to the weight of each atom in each voxel.

Equations are those of Rivera et al., "Spatial Sampling for Image Segmentation" (MSL).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from volseg.apps.fibres.atoms import ATOMS, FIBRES, GUIDE_SIZE, Atoms
from volseg.apps.fibres.coupling import STEPS, CoupledMembrane
from volseg.apps.fibres.neighbours import ball
from volseg.apps.fibres.nnls import product
from volseg.apps.fibres.noise import ScanNoise
from volseg.apps.fibres.pooling import PoolingWindow
from volseg.core.frame import LANES
from volseg.core.regions import Region

PIECE = 4096  # voxels whose rows stay in the cache from one step to the next
ROUGH, FINE = 0.2, 0.005  # gradients at which a fit may stop, relative to those that noise makes
KNEE = 0.1  # weights are filtered as log(1 + v / KNEE), because most are 0

# Pooling is interpolated by a scan's angular SNR: the signal that tells fibres apart, over the
# noise. A faint one needs more neighbours, and a penalty that does not erase it. These were tuned
# on workflows/benchmarks/dwi_phantom.py, with other seeds than the 10 to 19 that score it.
ANGULAR_SNR = (1.2, 2.0, 3.5)
SQUARED_RADIUS = (14, 9, 6)  # in voxels
WIDTH = (5.0, 4.0, 3.5)  # in noise deviations
PENALTY = (0.35, 0.45, 0.6)  # on fibre weights, relative to the gradients that pooled noise makes
THRESHOLD = (0.22, 0.25, 0.28)  # a peak's least length, relative to the longest

# Each piece is some voxels' places (voxels, 3) and their weights (voxels, ATOMS), which sum to 1.
Pieces = Iterator[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Voxels:
    """The voxels of a block that are fitted, one row each in C order."""

    inside: np.ndarray  # (z, y, x)
    places: np.ndarray  # (voxels, 3)
    signals: np.ndarray  # (voxels, volumes), with zero columns up to a whole number of lanes
    sigma: np.ndarray
    wanted: np.ndarray  # the rows that are not only halo

    @classmethod
    def of(
        cls,
        image: np.ndarray,
        scale: np.float32,
        inside: np.ndarray,
        sigma: np.ndarray,
        keep: Region,
    ) -> Voxels:
        places, volumes = np.argwhere(inside), len(image)
        signals, start = np.zeros((len(places), volumes + -volumes % LANES), np.float32), 0
        for z, plane in enumerate(inside):
            values = image[:, z].reshape(volumes, -1).compress(plane.ravel(), 1)
            signals[start : start + values.shape[1], :volumes] = values.T
            start += values.shape[1]
        signals *= scale
        kept = np.zeros_like(inside)
        kept[keep] = True
        return cls(inside, places, signals, sigma[inside], np.flatnonzero(kept[inside]))


def _pieces(count: int) -> list[slice]:
    return [slice(start, start + PIECE) for start in range(0, count, PIECE)]


def _shares(weights: np.ndarray) -> np.ndarray:
    return weights / np.maximum(weights.sum(1, keepdims=True), np.float32(1e-30))


class VoxelwiseFit:
    """Eq. 38 alone: what the other methods start from."""

    farthest = 0  # the widest halo that any scan can need
    voxel_bytes = 400  # besides the signals
    cone, threshold = 35.0, 0.3  # see `Peaks`

    def __init__(self, atoms: Atoms, noise: ScanNoise, steps: np.ndarray) -> None:
        self.atoms, self.noise, self.steps = atoms, noise, steps
        self.halo = (self.farthest,) * 3

    def fit(self, voxels: Voxels, rows: slice | np.ndarray, tolerance: float) -> np.ndarray:
        sigma = voxels.sigma[rows]
        signals = self.noise.debiased(voxels.signals[rows], sigma)
        return self.atoms.solve(
            signals, 0, tolerance * self.atoms.contrast * self.noise.spread(sigma)
        )

    def __call__(self, voxels: Voxels) -> Pieces:
        for piece in _pieces(len(voxels.wanted)):
            rows = voxels.wanted[piece]
            yield voxels.places[rows], _shares(self.fit(voxels, rows, FINE))


class PooledFit(VoxelwiseFit):
    """Fit, average the signal of the neighbours whose fits agree, and fit that."""

    farthest = 3

    def __init__(self, atoms: Atoms, noise: ScanNoise, steps: np.ndarray) -> None:
        super().__init__(atoms, noise, steps)
        angular_snr = atoms.detail / (noise.sigma * noise.gain)
        radius, self.width, self.penalty, self.threshold = (
            float(np.interp(angular_snr, ANGULAR_SNR, values))
            for values in (SQUARED_RADIUS, WIDTH, PENALTY, THRESHOLD)
        )
        self.offsets = ball(round(radius), steps)
        self.halo = tuple(self.offsets.max(0).tolist())

    def __call__(self, voxels: Voxels) -> Pieces:
        atoms, noise = self.atoms, self.noise
        window, spread = (
            PoolingWindow.over(voxels.inside, self.offsets, GUIDE_SIZE),
            noise.spread(voxels.sigma),
        )
        for piece in _pieces(len(voxels.places)):
            guide = product(self.fit(voxels, piece, ROUGH), atoms.guide)
            window.describe(voxels.places[piece], guide, self.width * spread[piece])
        noise.make_additive(voxels.signals, voxels.sigma)
        for piece in _pieces(len(voxels.wanted)):
            rows = voxels.wanted[piece]
            means, sizes = window.pool(voxels.signals, voxels.places[rows])
            left = spread[rows] / np.sqrt(sizes)
            weights = atoms.solve(
                noise.from_additive(means), self.penalty * left, FINE * atoms.contrast * left
            )
            yield voxels.places[rows], _shares(weights)


class GmmfFit(VoxelwiseFit):
    """The membrane on the weights themselves."""

    farthest = STEPS
    voxel_bytes = 3000
    cone = 30.0

    def to_layers(self, weights: np.ndarray) -> np.ndarray:
        return weights

    def to_weights(self, layers: np.ndarray) -> np.ndarray:
        return layers

    def __call__(self, voxels: Voxels) -> Pieces:
        layers = np.empty((len(voxels.places), ATOMS), np.float32)
        for piece in _pieces(len(layers)):
            layers[piece] = _shares(self.fit(voxels, piece, FINE))
            layers[piece, :FIBRES] = self.to_layers(layers[piece, :FIBRES])
        membrane = CoupledMembrane(self.atoms.axes, ATOMS - FIBRES, self.steps)
        layers = membrane(layers, voxels.inside, voxels.wanted)
        for piece in _pieces(len(layers)):
            weights = np.maximum(layers[piece], 0)
            # A concave transform loses weight, so the fibres get what the isotropic atoms leave.
            rest = np.maximum(1 - weights[:, FIBRES:].sum(1, keepdims=True), 0)
            fibres = rest * _shares(self.to_weights(weights[:, :FIBRES]))
            # Smoothing spreads the fitted noise over every axis, where it amounts to grey matter.
            pedestal = np.partition(fibres, FIBRES // 2, 1)[:, FIBRES // 2, None]
            weights[:, :FIBRES] = np.maximum(fibres - pedestal, 0)
            weights[:, FIBRES] += np.minimum(fibres, pedestal).sum(1)
            yield voxels.places[voxels.wanted[piece]], _shares(weights)


class MslFit(GmmfFit):
    """Eq. 39: the membrane on the weights' logarithms."""

    def to_layers(self, weights: np.ndarray) -> np.ndarray:
        return np.log1p(weights / np.float32(KNEE))

    def to_weights(self, layers: np.ndarray) -> np.ndarray:
        return np.expm1(layers)


METHODS: dict[str, type[VoxelwiseFit]] = {"pooled": PooledFit, "msl": MslFit, "gmmf": GmmfFit}
