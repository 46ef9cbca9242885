"""From the weights of atoms to a few fibres: clusters of atoms, taken densest first."""

from typing import Any

import numpy as np

from volseg.apps.fibres.sphere import closeness
from volseg.core.jit import kernel

MOST = 3
SHARPNESS = 20.0
SMALLEST = 0.05  # a peak's least share of its voxel


class Peaks:
    def __init__(self, axes: np.ndarray, cone: float, threshold: float) -> None:
        """A peak is the atoms within `cone` degrees. It must reach `threshold` of the longest."""
        self.edge = float(np.cos(np.radians(cone)))
        self.axes, self.closeness, self.threshold = axes, closeness(axes, SHARPNESS), threshold

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        """Vectors (voxels, MOST, 3), longest first, each as long as its atoms' total weight."""
        found = np.zeros((len(weights), MOST, 3), np.float32)
        _cluster(
            np.ascontiguousarray(weights),
            self.axes,
            self.closeness,
            self.edge,
            self.threshold,
            found,
        )
        return found


@kernel
def _cluster(
    weights: Any, axes: Any, close: Any, edge: float, threshold: float, found: Any
) -> None:
    atoms, mass = np.empty(len(axes) + 1, np.uint32), np.empty(len(axes) + 1)
    clusters = np.empty((MOST + 1, 4))  # an axis and its weight
    for row in range(len(weights)):
        count, left = 0, 0.0
        for atom in range(len(axes)):
            atoms[count], mass[count] = atom, weights[row, atom]
            count += weights[row, atom] > 1e-4
        for at in range(count):
            left += mass[at]
        made, enough = 0, SMALLEST
        while made <= MOST and left >= enough:
            seed, densest = atoms[0], 0.0
            for at in range(count):
                density = 0.0
                for other in range(count):
                    density += close[atoms[at], atoms[other]] * mass[other]
                if density > densest:
                    seed, densest = atoms[at], density
            x, y, z = axes[seed, 0], axes[seed, 1], axes[seed, 2]
            total, rest = 0.0, 0
            for move in range(3):
                u = v = w = total = 0.0
                for at in range(count):
                    a, b, c = axes[atoms[at], 0], axes[atoms[at], 1], axes[atoms[at], 2]
                    cosine = a * x + b * y + c * z
                    if abs(cosine) >= edge:
                        pull = mass[at] * cosine
                        u, v, w, total = u + pull * a, v + pull * b, w + pull * c, total + mass[at]
                    elif move == 2:
                        atoms[rest], mass[rest] = atoms[at], mass[at]
                        rest += 1
                length = np.sqrt(u * u + v * v + w * w)
                x, y, z = u / length, v / length, w / length
            clusters[made, 0], clusters[made, 1], clusters[made, 2] = x, y, z
            clusters[made, 3] = total
            made, count, left = made + 1, rest, left - total
            enough = max(enough, threshold * total)
        for place in range(min(made, MOST)):
            best = 0
            for at in range(made):
                best = at if clusters[at, 3] > clusters[best, 3] else best
            if clusters[best, 3] >= enough:
                for axis in range(3):
                    found[row, place, axis] = clusters[best, axis] * clusters[best, 3]
            clusters[best, 3] = 0
