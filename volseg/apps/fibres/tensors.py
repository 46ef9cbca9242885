"""Finding the voxels that hold a single fibre, by their diffusion tensors."""

from dataclasses import dataclass

import numpy as np

from volseg.apps.fibres.gradients import Gradients
from volseg.apps.fibres.scan import mean_of
from volseg.apps.fibres.sphere import monomials
from volseg.filters.blur import weighted_sums

MOST = 300
DIMMEST = 0.4  # of a typical unweighted signal; noise alone can look very linear
CENTRE = 2.8  # against its two neighbours: a Gaussian of 0.7 voxels


@dataclass(frozen=True)
class SingleFibres:
    """The voxels whose tensors are most like a line, best first."""

    linearity: np.ndarray
    axes: np.ndarray  # (voxels, 3)
    signals: np.ndarray  # (voxels, volumes)
    sigma: np.ndarray

    @classmethod
    def among(
        cls,
        image: np.ndarray,
        sigma: np.ndarray,
        inside: np.ndarray,
        own: np.ndarray,
        gradients: Gradients,
    ) -> SingleFibres:
        """Of a block whose typical unweighted signal is 1. Only voxels in `own` are taken."""
        unweighted = mean_of(image, ~gradients.weighted)
        tensors = _tensors(image, unweighted, gradients) * inside
        smooth = weighted_sums(tensors, (CENTRE, 1), (1, 2, 3))[:, own]
        del tensors
        zz, yz, yy, xz, xy, xx = smooth.astype(float)
        size = np.sqrt(xx**2 + yy**2 + zz**2 + 2 * (xy**2 + xz**2 + yz**2)) + 1e-30

        def determinant(less: np.ndarray | float) -> np.ndarray:
            x, y, z = xx - less, yy - less, zz - less
            return x * (y * z - yz**2) - xy * (xy * z - yz * xz) + xz * (xy * yz - y * xz)

        # Without its trace, a tensor's determinant is above 0 for a line and below 0 for a disc.
        linearity = np.cbrt(determinant((xx + yy + zz) / 3)) / size
        sound = (xx > 0) & (xx * yy > xy**2) & (determinant(0) > 0) & (unweighted[own] > DIMMEST)
        best = np.flatnonzero(sound)[np.argsort(-linearity[sound])[:MOST]]
        matrices = smooth[:, best].T[:, [[5, 4, 3], [4, 2, 1], [3, 1, 0]]]
        z, y, x = (axis[best] for axis in np.nonzero(own))
        axes = np.linalg.eigh(matrices.astype(float))[1][..., 2]
        return cls(linearity[best], axes, image[:, z, y, x].T, sigma[z, y, x])

    def merge(self, other: SingleFibres) -> SingleFibres:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return SingleFibres(*map(np.concatenate, pairs)).first(MOST)

    def first(self, count: int) -> SingleFibres:
        best = np.argsort(-self.linearity, kind="stable")[:count]
        return SingleFibres(*(values[best] for values in vars(self).values()))


def _tensors(image: np.ndarray, unweighted: np.ndarray, gradients: Gradients) -> np.ndarray:
    """Least-squares tensors (6, z, y, x), in the order of `monomials`."""
    volumes = gradients.lowest(20)
    design = monomials(gradients.directions[volumes], 2) * [1, 2, 1, 2, 2, 1]
    inverse = np.linalg.pinv(-design * gradients.b[volumes, None] / 1000).astype(np.float32)
    decay = image[volumes]
    decay /= np.maximum(unweighted, 1e-3)
    return np.tensordot(inverse, np.log(np.maximum(decay, 0.02, out=decay), out=decay), 1)
