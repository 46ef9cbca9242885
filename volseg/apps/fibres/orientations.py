"""The block function: from a block of a scan to its peaks, harmonics and fractions."""

from collections.abc import Sequence

import numpy as np

from volseg.apps.fibres import sphere
from volseg.apps.fibres.atoms import FIBRES, ISOTROPIC
from volseg.apps.fibres.methods import Voxels, VoxelwiseFit
from volseg.apps.fibres.nnls import padded, product
from volseg.apps.fibres.peaks import MOST, Peaks
from volseg.apps.fibres.scan import Scan
from volseg.core import regions
from volseg.engine.block import Block
from volseg.engine.job import Output
from volseg.engine.runner import tick

# Cut off at order 8, a sharp fibre rings above the amplitude of 0.1 at which tckgen stops.
TAPER = 0.015
_FLOAT, _BYTE = np.dtype("float32"), np.dtype("uint8")
OUTPUTS = (
    Output("peaks", _FLOAT, "vector", tuple(range(3 * MOST))),
    Output("fod", _FLOAT, "vector", tuple(range(len(sphere.DEGREES)))),
    Output("fibre_fraction", _FLOAT, "fraction"),
    Output("isotropic_fraction", _FLOAT, "fraction", tuple(range(len(ISOTROPIC)))),
    Output("count", _BYTE, "label", classes=tuple(range(1, MOST + 1))),
    Output("colour", _FLOAT, "vector", (0, 1, 2)),
    Output("mask", _BYTE, "label"),
)


class Orientations:
    def __init__(self, scan: Scan, method: VoxelwiseFit, outputs: Sequence[Output]) -> None:
        self.scan, self.method, self.outputs = scan, method, outputs
        axes, degrees = method.atoms.axes, sphere.DEGREES
        self.peaks = Peaks(axes, method.cone, method.threshold)
        self.harmonics = padded(sphere.harmonics(axes) * np.exp(-TAPER * degrees * (degrees + 1)))

    def __call__(self, block: Block) -> dict[str, np.ndarray]:
        keep = block.keep
        shape, radius = regions.extent(keep), self.method.halo
        results = {out.name: np.zeros((out.layers, *shape), out.dtype) for out in self.outputs}
        inside = self.scan.inside(block)
        if not inside[keep].any():
            return results
        # The halo may be wider than this method needs, and a fit is too dear to waste.
        box = regions.widen(keep, radius, inside.shape)
        sigma, keep = self.scan.sigma(block, self.method.noise.sigma), regions.within(keep, box)
        voxels = Voxels.of(block["image"][:, *box], self.scan.scale, inside[box], sigma[box], keep)
        for places, weights in self.method(voxels):
            tick()
            flat = np.ravel_multi_index(tuple((places - regions.corner(keep)).T), shape)
            rows = self.describe(weights)
            for name, result in results.items():
                result.reshape(len(result), -1)[:, flat] = rows[name].T
        return results

    def describe(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Every output, as one row a voxel."""
        peaks, isotropic = self.peaks(weights), weights[:, FIBRES:]
        fibre = weights[:, :FIBRES].sum(1).clip(0, 1)
        return {
            "peaks": peaks.reshape(len(peaks), -1),
            "fod": product(weights, self.harmonics)[:, : len(sphere.DEGREES)],
            "fibre_fraction": fibre,
            "isotropic_fraction": isotropic,
            "count": peaks.any(2).sum(1),
            "colour": colour_of(peaks),
            "mask": np.ones(len(peaks)),
        }


def colour_of(peaks: np.ndarray) -> np.ndarray:
    """Red, green and blue from 0 to 1 for peaks (..., MOST, 3): the sum of their absolute parts."""
    return np.minimum(sum(np.abs(peaks[..., peak, :]) for peak in range(MOST)), 1)
