"""Which voxels of a scan are fitted, and how noisy each is."""

from dataclasses import dataclass

import numpy as np

from volseg.apps.fibres.gradients import Gradients
from volseg.engine.block import Block
from volseg.filters.blur import weighted_sums

FAINTEST = 0.2  # of a typical voxel's unweighted signal
BRIGHTEST = 1e6  # in the same unit; the squares of more would overflow
LEAST_DECAY = 1.2  # unweighted over weighted signal; noise and fat hardly decay
FAINTEST_DECAYED = 0.4  # of a typical weighted signal: scalp has less, and so has fluid
MASK_HALO = 1


@dataclass(frozen=True)
class Scan:
    """Its blocks hold the "image", and may hold a "noise" map and a mask."""

    gradients: Gradients
    level: float  # a typical unweighted signal
    decayed: float  # and a typical one in the lowest shell

    @property
    def scale(self) -> np.float32:
        """All work is on the signal times this, whatever the scanner's units."""
        return np.float32(1 / self.level)

    def inside(self, block: Block) -> np.ndarray:
        """The voxels with finite signal in the mask, or without one those that look like tissue."""
        weighted = self.gradients.weighted
        unweighted, decayed = mean_of(block["image"], ~weighted), mean_of(block["image"], weighted)
        measured = (unweighted > 0) & (
            np.maximum(unweighted, np.abs(decayed)) < BRIGHTEST * self.level
        )
        if block.mask is not None:
            return measured & block.mask
        passed = (
            measured & (unweighted > FAINTEST * self.level) & (unweighted > LEAST_DECAY * decayed)
        )
        lowest = np.isin(np.arange(len(weighted)), self.gradients.lowest(1))
        passed &= (unweighted > self.level) | (
            mean_of(block["image"], lowest) > FAINTEST_DECAYED * self.decayed
        )
        # A vote among 3 × 3 × 3 voxels removes specks of noise and closes pinholes.
        votes = np.where(passed, np.int8(1), np.int8(-1))
        return measured & (weighted_sums(votes, (1, 1), range(3)) > 0)

    def sigma(self, block: Block, otherwise: float) -> np.ndarray:
        """The scaled noise map, and `otherwise` wherever it says nothing."""
        sigma = np.full(block["image"].shape[1:], otherwise, np.float32)
        if (noise := block.get("noise")) is not None:
            given = noise[0].astype(np.float32) * self.scale
            np.copyto(sigma, given, where=(given > 1 / BRIGHTEST) & (given < BRIGHTEST))
        return sigma


def mean_of(image: np.ndarray, volumes: np.ndarray) -> np.ndarray:
    """Summed in one fixed order, which NumPy's mean does not promise for every block shape."""
    total = np.zeros(image.shape[1:], np.float32)
    with np.errstate(invalid="ignore", over="ignore"):
        for volume in np.flatnonzero(volumes):
            total += image[volume]
    return total / np.float32(np.count_nonzero(volumes))
