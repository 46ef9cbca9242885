"""The diffusion basis functions: one tensor an axis (eq. 37), and two isotropic atoms.

Equations are those of Rivera et al., "Spatial Sampling for Image Segmentation" (MSL).
"""

import numpy as np

from volseg.apps.fibres.gradients import Gradients
from volseg.apps.fibres.nnls import Solver, padded
from volseg.apps.fibres.response import Response
from volseg.apps.fibres.sphere import even_axes, monomials

FIBRES = 129
ISOTROPIC = {"grey": 0.7e-3, "fluid": 3.0e-3}  # mm²/s
ATOMS = FIBRES + len(ISOTROPIC)
GUIDE_SIZE = 14  # the harmonics of orders 2 and 4


class Atoms:
    def __init__(self, gradients: Gradients, response: Response) -> None:
        self.axes, b = even_axes(FIBRES), gradients.b
        axial, radial = response.at(b)
        fibres = np.exp(
            -b * (radial + (axial - radial) * (self.axes @ gradients.directions.T) ** 2)
        )
        isotropic = np.exp(-np.outer(list(ISOTROPIC.values()), b))
        oriented = fibres - fibres @ np.linalg.pinv(isotropic) @ isotropic
        # Noise of deviation 1 gives a fibre atom a gradient of about this size.
        self.contrast = float(np.linalg.norm(oriented, axis=1).mean())
        self.detail = _beyond_tensors(fibres, gradients)
        costs = self.contrast * (np.arange(ATOMS) < FIBRES)
        self.solve = Solver(np.vstack([fibres, isotropic]), costs)
        left, values, _ = np.linalg.svd(oriented, full_matrices=False)
        # From weights to a few numbers whose distances are those between the oriented signals.
        self.guide = padded((left * values)[:, :GUIDE_SIZE])


def _beyond_tensors(fibres: np.ndarray, gradients: Gradients) -> float:
    """The mean norm of an atom's part above order 2, which alone tells crossing fibres apart."""
    volumes = np.arange(len(gradients.b))
    quadratic = monomials(gradients.directions, 2)
    design = np.hstack([quadratic * np.isin(volumes, shell)[:, None] for shell in gradients.shells])
    rest = (fibres - fibres @ design @ np.linalg.pinv(design))[:, gradients.weighted]
    return float(np.linalg.norm(rest, axis=1).mean())
