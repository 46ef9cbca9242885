"""The paper's method: a layer for each grey level, filtered three times (MSL section 4.3).

Equations are those of Rivera et al., "Spatial Sampling for Image Segmentation" (MSL).
"""

from dataclasses import dataclass

import numpy as np

from volseg.core.regions import Region, Shape
from volseg.filters.adaptive import Trilateral
from volseg.filters.base import Filter, Surroundings, Voxel
from volseg.filters.membrane import Membrane
from volseg.stats.softmax import softmax, total

STEP = 25 / 255  # of the dynamic range
LEVELS = np.arange(12, dtype=np.float32) * np.float32(STEP)  # one more than the paper's, for white


@dataclass(frozen=True)
class LevelDenoiser:
    weights: tuple[float, ...]  # see `volseg.core.grid.axis_weights`

    @property
    def voxel(self) -> Voxel:
        return Voxel(linked=tuple(weight > 0 for weight in self.weights))

    @property
    def filter(self) -> Filter:
        width = np.sqrt(self.weights)
        window = Trilateral(tuple(width), 0.2, 0.2, radius=tuple(3 * width))
        return (window + Membrane(tuple(0.5 * weight for weight in self.weights))) * 3

    @property
    def halo(self) -> Shape:
        return self.filter.checked_halo(self.voxel)

    def __call__(self, image: np.ndarray, inside: np.ndarray, keep: Region) -> np.ndarray:
        """One channel (z, y, x), whose dynamic range runs from 0 to 1."""
        image = np.where(inside, image.clip(-4, 5), 0).astype(np.float32)
        levels = LEVELS.reshape(-1, 1, 1, 1)
        layers = np.square(image - levels) * np.float32(-0.5 / STEP**2)
        layers = self.filter.apply(layers * inside, Surroundings(inside, self.voxel, image[None]))
        return total(softmax(layers[:, *keep]) * levels)
