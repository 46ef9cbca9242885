"""The membrane that couples similar orientations (eq. 39).

With W scaled to unit row sums, the equation splits in W's eigenbasis into one scalar problem an
eigenvalue μ: ``(1 + λn) d(r) - λμ Σ d(s) = f(r)``, over the n face neighbours s inside the mask.
A fixed number of Chebyshev steps solves it, so that the halo is exact.

Equations are those of Rivera et al., "Spatial Sampling for Image Segmentation" (MSL).
"""

from typing import Any

import numpy as np

from volseg.apps.fibres.neighbours import faces, squared_lengths
from volseg.apps.fibres.nnls import padded, product
from volseg.apps.fibres.sphere import closeness
from volseg.core.frame import LANES
from volseg.core.jit import kernel
from volseg.core.simd import load, splat, store

SHARPNESS = 100.0  # κ
STIFFNESS = 1.0  # λ, along the finest axis
STEPS = 8


class CoupledMembrane:
    """Smooths rows whose first columns belong to `axes`. The `others` after them are uncoupled."""

    def __init__(self, axes: np.ndarray, others: int, steps: np.ndarray) -> None:
        self.coupling = np.eye(len(axes) + others)
        self.coupling[: len(axes), : len(axes)] = closeness(axes, SHARPNESS)
        for _ in range(50):
            sums = self.coupling.sum(1)
            self.coupling /= np.sqrt(np.outer(sums, sums))
        values, vectors = np.linalg.eigh(self.coupling)
        self.values, self.into, self.back = padded(values[None]), padded(vectors), padded(vectors.T)
        self.faces = faces(steps)
        self.stiffness = STIFFNESS / squared_lengths(self.faces, steps).astype(float)

    def __call__(self, rows: np.ndarray, inside: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """From one row for each voxel `inside`, in C order, the smoothed rows that are `wanted`."""
        numbers = np.pad(np.cumsum(inside, dtype=np.int32).reshape(inside.shape) * inside, 1) - 1
        beside = [np.roll(numbers, -face, (0, 1, 2))[numbers >= 0] for face in self.faces]
        near, data = np.stack(beside, 1), product(rows, self.into)
        current, other = data.copy(), data.copy()
        radius, omega = self.stiffness.sum() / (1 + self.stiffness.sum()), 1.0
        for step in range(STEPS):
            _step(data, near, self.stiffness, self.values, omega, current, other)
            current, other = other, current
            omega = 1 / (1 - radius**2 * (omega / 4 if step else 1 / 2))
        del data, other
        return product(current[wanted], self.back)[:, : rows.shape[1]]


@kernel
def _step(
    data: Any, near: Any, stiffness: Any, values: Any, omega: float, current: Any, other: Any
) -> None:
    """One Jacobi step from `current`, extrapolated from the step before, which is in `other`."""
    for row in range(len(data)):
        for start in range(0, data.shape[1], LANES):
            pull, diagonal = splat(0), 1.0
            for face in range(len(stiffness)):
                if near[row, face] >= 0:
                    pull = pull + stiffness[face] * load(current, (near[row, face], start))
                    diagonal += stiffness[face]
            jacobi = (load(data, (row, start)) + load(values, (0, start)) * pull) * (1 / diagonal)
            before = load(other, (row, start))
            store(other, (row, start), before + omega * (jacobi - before))
