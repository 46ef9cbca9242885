"""A voxel's neighbours, in an order that is fixed in the scanner.

Sums over them then round alike however a scan's axes are stored. That matters, because in weak
voxels many fits are almost equally good, and the last bit can pick another.
"""

import numpy as np

from volseg.core.grid import axis_weights

_SKEW = np.array([1, 2**0.5 / 10, np.pi / 100])  # No two offsets lie equally far along it.


def squared_lengths(offsets: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Of offsets (n, 3), in finest steps. `steps` has the scanner's vectors for z, y and x."""
    sizes = np.linalg.norm(steps, axis=1)
    return np.sum((offsets * sizes / sizes.min()) ** 2, 1).astype(np.float32)


def ball(squared_radius: int, steps: np.ndarray) -> np.ndarray:
    """Offsets (count, 3) along z, y and x, with the centre."""
    radius = int(squared_radius**0.5)
    offsets = np.indices((2 * radius + 1,) * 3).reshape(3, -1).T - radius
    # The slack keeps it round for voxels that are cubes but for rounding.
    return _ordered(offsets[squared_lengths(offsets, steps) <= squared_radius + 0.5], steps)


def faces(steps: np.ndarray) -> np.ndarray:
    """Offsets to the face neighbours, but for those in another thick slice."""
    weights = axis_weights((2, 2, 2), np.linalg.norm(steps, axis=1).tolist(), False)
    forwards = np.eye(3, dtype=int)[np.flatnonzero(weights)]
    return _ordered(np.vstack([forwards, -forwards]), steps)


def _ordered(offsets: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(offsets[np.argsort(offsets @ steps @ _SKEW)])
