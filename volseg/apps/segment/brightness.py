"""Objects that each have their own brightness, such as stained cells."""

from dataclasses import dataclass

import numpy as np

from volseg.filters.blur import Taps, blur
from volseg.stats.softmax import total

RADIUS = 3  # how far from an edge its object's brightness is looked for, in voxels
SMOOTHING = 2  # passes of a 3-tap blur, before that


@dataclass(frozen=True)
class OwnBrightness:
    """Dims each object to nearly one contrast, which puts its edge near half of its own."""

    background: tuple[float, ...]  # one value a channel
    dim: tuple[float, ...]  # an object of this value, or a fainter one, stays as it is
    ceiling: float  # the most that an object is dimmed, so that dust erases no neighbour
    reach: Taps

    def __post_init__(self) -> None:
        for name in ("background", "dim", "reach"):
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))

    def check(self) -> None:
        finite = np.isfinite([*self.background, *self.dim, self.ceiling]).all()
        reach = len(self.reach) == 3 and 0 <= min(self.reach) <= max(self.reach) <= 1
        if not (
            finite and reach and self.ceiling >= 1 and np.subtract(self.dim, self.background).any()
        ):
            raise ValueError("its objects' brightness is out of range")

    @property
    def halo(self) -> tuple[int, ...]:
        return tuple(
            r + SMOOTHING * bool(share)
            for r, share in zip(_radii(self.reach), self.reach, strict=True)
        )

    def evened(self, values: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """Values (C, z, y, x) in float32, and NaN where they are not inside."""
        background = np.array(self.background, np.float32)[:, None, None, None]
        step = np.subtract(self.dim, self.background)
        excess = np.where(inside, values - background, np.float32(np.nan)).astype("f4", copy=False)
        contrast = total(excess * (step / (step @ step)).astype("f4")[:, None, None, None])
        np.minimum(contrast, np.float32(2 * self.ceiling), out=contrast)
        nearby = blur(contrast[None], *[np.multiply(self.reach, 0.25)] * SMOOTHING)[0]
        nearby = local_maximum(nearby, self.reach)
        # The power 3/4 keeps bright grains in an object from darkening the rest of it.
        root = np.sqrt(nearby.clip(1, np.float32(self.ceiling), out=nearby), out=nearby)
        excess /= root * np.sqrt(root)
        return np.add(excess, background, out=excess)


def _radii(reach: Taps) -> list[int]:
    return [round(RADIUS * share**0.5) for share in reach]


def local_maximum(values: np.ndarray, reach: Taps) -> np.ndarray:
    """Of a box about each voxel (z, y, x). NaN stays, and nothing passes across it."""
    values = values.copy()
    for axis, radius in enumerate(_radii(reach)):
        lines = np.moveaxis(values, axis, 0)
        for _ in range(radius):
            np.maximum(lines[1:], np.fmax(lines[:-1], lines[1:]), out=lines[1:])
            np.maximum(lines[:-1], np.fmax(lines[:-1], lines[1:]), out=lines[:-1])
    return values
