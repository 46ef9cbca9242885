"""Padding: a constant value around a scan, such as the corners of a CT slice."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

PATCH_RADIUS = 2
PATCH_MARGIN = 6  # how far from a patch its value still counts, as where a circle meets the frame
PLANE = 1, 2


@dataclass(frozen=True)
class Padding:
    value: tuple[float, ...]  # one a channel
    patches: bool = False  # the scan holds this value too, so only flat patches are padding
    labelled: bool = False  # it takes the nearest class, and not the label 0
    corrected: bool = False  # it has this value once a bias field is undone, as in format 1
    rim: int = 0  # voxels beside it that interpolation has mixed with it, which count as padding

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", tuple(map(float, self.value)))

    @property
    def halo(self) -> tuple[int, ...]:
        margin = (PATCH_RADIUS + PATCH_MARGIN) * self.patches + self.rim
        return 0, margin, margin

    def equals(self, image: np.ndarray) -> np.ndarray:
        return np.logical_and.reduce([image[c] == v for c, v in enumerate(self.value)])

    def covers(self, image: np.ndarray) -> np.ndarray:
        """Which voxels of a block (c, z, y, x) are padding."""
        flat = self.equals(image)
        if self.patches:
            flat &= dilated(eroded(flat, PATCH_RADIUS), PATCH_MARGIN)
        return dilated(flat, self.rim) if self.rim else flat


def covered(fills: Sequence[Padding], image: np.ndarray) -> np.ndarray:
    return functools.reduce(
        np.logical_or, (each.covers(image) for each in fills), np.zeros(image.shape[1:], bool)
    )


def dilated(flags: np.ndarray, radius: int = 1, axes: tuple[int, ...] = PLANE) -> np.ndarray:
    """Flags (z, y, x) grown by a box, which is many times as fast as SciPy's general one."""
    flags = flags.copy()
    for axis in axes:
        lines = np.moveaxis(flags, axis, 0)
        for _ in range(radius):
            lines[1:] |= lines[:-1]
            lines[:-1] |= lines[1:]
    return flags


def eroded(flags: np.ndarray, radius: int = 1, axes: tuple[int, ...] = PLANE) -> np.ndarray:
    return ~dilated(~flags, radius, axes)
