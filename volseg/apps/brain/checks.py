"""Signs, on a coarse copy, that a scan is not the skull-stripped brain that it was said to be."""

from dataclasses import dataclass

import numpy as np

from volseg.apps.segment.model import Model
from volseg.core import regions
from volseg.core.grid import Grid
from volseg.core.units import unit_ratio
from volseg.engine.block import Block, Sources, valid_voxels
from volseg.engine.passes import Pass
from volseg.engine.runner import Runner
from volseg.engine.source import Downsampled
from volseg.errors import InputError, warn

COARSE_EDGE = 80
MAX_LITRES = 2.5  # the largest skulls hold about 2.1
MAX_FILL = 0.9  # of its box; a brain fills about half


@dataclass(frozen=True)
class Outline:
    """The voxels inside the mask."""

    values: np.ndarray  # of the first channel
    depths: np.ndarray  # below the surface, as a share of the greatest
    fill: float
    litres: float | None

    @classmethod
    def of(cls, sources: Sources, grid: Grid, runner: Runner) -> Outline:
        from scipy import ndimage

        step = np.abs(grid.step[1:])
        factors = np.maximum(np.max(step * grid.shape[1:]) / COARSE_EDGE // step, 1).astype(int)
        coarse = {
            name: Downsampled(sources[name], (grid.shape[0], *factors.tolist()), False)
            for name in ("image", "mask")
        }
        reading = Pass("outline", coarse, _read)
        ((values, inside),) = reading.map(runner, [regions.whole(reading.shape)])
        boxes = ndimage.find_objects(inside.astype(np.uint8)) or [np.s_[:, :, :]]
        values, inside = values[boxes[0]], inside[boxes[0]]
        margin = [(int(length > 1),) * 2 for length in inside.shape]
        solid = np.pad(ndimage.binary_fill_holes(inside), margin)
        depths = ndimage.distance_transform_edt(solid, step * factors)[np.pad(inside, margin)]
        litres = None
        if grid.unit and len(grid.spatial_dims) == 3:
            cell = np.prod(step * factors * unit_ratio(grid.unit, "millimeter"))
            litres = float(solid.sum() * cell / 1e6)
        return cls(values[inside], depths / depths.max(initial=1e-30), float(inside.mean()), litres)

    def check_stripped(self, name: str) -> None:
        if self.fill > MAX_FILL:
            cause = "it has no blank background"
        elif self.litres and self.litres > MAX_LITRES:
            cause = f"it fills {self.litres:.1f} litres"
        elif self._has_dark_shell():
            cause = "a dark layer lies under its surface"
        else:
            return
        raise InputError(
            f"{name} seems to still have its skull: {cause}. Strip it first, for instance with "
            "SynthStrip or HD-BET, or give a brain mask with `mask=`."
        )

    def _has_dark_shell(self) -> bool:
        """Whether some depth is darker than those on both sides, as bone is in every contrast."""
        layers = (self.depths * 25).astype(int)
        counts = np.bincount(layers)
        means = (np.bincount(layers, self.values) / np.maximum(counts, 1))[counts > 50][:12]
        outer, inner = np.maximum.accumulate(means), np.maximum.accumulate(means[::-1])[::-1]
        return bool((means < 0.75 * np.minimum(outer, inner)).any())

    def check_weighting(self, model: Model, name: str, contrast: str | None) -> None:
        """For classes in the order CSF, grey and white. White matter is deep and plentiful."""
        nearest = abs(self.values - model.means[:, :1]).argmin(0)
        fluid, white = (self.depths[nearest == tissue] for tissue in (0, 2))
        if len(fluid) > 1.3 * len(white) > 0 and np.median(fluid) > 1.3 * np.median(white):
            if contrast:  # Very large ventricles can look so too, and the user has said.
                return warn(f"{name} does not look like {contrast}: its CSF fills the depths.")
            raise InputError(
                f"{name} does not look T1-weighted: its darkest tissue lies where white matter "
                "would. Say what it is, such as `contrast='t2'`."
            )


def _read(block: Block) -> tuple[np.ndarray, np.ndarray]:
    """The first channel, and its valid voxels."""
    return block["image"][0], valid_voxels(block["image"][:1], block.mask)
