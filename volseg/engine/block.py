"""The block: all that a block function is given."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from volseg.core import regions
from volseg.core.regions import Region
from volseg.engine.source import Source

# Sources of one shape, by name. The main one is "image", and the mask, if any, is "mask".
type Sources = Mapping[str, Source]


@dataclass(frozen=True)
class Block:
    """One cell of an image, with a halo around it. ``block[name]`` is an array (c, z, y, x).

    A function treats the arrays' faces as the image's faces, and answers for the cell alone. The
    halo keeps the false faces far enough from the cell to have no effect on it. Each source is
    read when it is first asked for, and its array must not be written to.
    """

    sources: Sources
    region: Region  # (t, z, y, x) in the image: the cell and its halo
    cell: Region  # (t, z, y, x) in the image
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # read so far

    @classmethod
    def of(cls, image: np.ndarray, **others: np.ndarray) -> Block:
        """A whole image in memory, as one block."""
        whole = regions.whole((1, *image.shape[1:]))
        return cls({}, whole, whole, {"image": image, **others})

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self.arrays:
            self.arrays[name] = self.sources[name].read(self.region).squeeze(1)
        return self.arrays[name]

    def get(self, name: str) -> np.ndarray | None:
        return self[name] if name in self.arrays or name in self.sources else None

    @property
    def keep(self) -> Region:
        """The cell's (z, y, x) slices of the arrays."""
        return regions.within(self.cell, self.region)[1:]

    @property
    def mask(self) -> np.ndarray | None:
        """Booleans (z, y, x), or None if there is no mask."""
        mask = self.get("mask")
        return None if mask is None else mask[0]

    @property
    def masked_out(self) -> bool:
        """Whether the whole cell lies outside the mask. This reads nothing but the mask."""
        return self.mask is not None and not self.mask[self.keep].any()

    def valid(self) -> np.ndarray:
        """Booleans (z, y, x): the voxels inside the mask at which the image is finite."""
        return valid_voxels(self["image"], self.mask)

    def holding(self, **arrays: np.ndarray) -> Block:
        """A block at the same place that has these arrays, and no others."""
        return Block({}, self.region, self.cell, arrays)

    def keeping(self, keep: Region) -> Block:
        """The same arrays, of which other (z, y, x) slices are the cell."""
        cell = regions.shift((slice(0, 1), *keep), regions.corner(self.region))
        return dataclasses.replace(self, cell=cell)


def valid_voxels(image: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    """The voxels inside the mask at which every channel of an image (c, ...) is finite."""
    valid = np.isfinite(image).all(0) if image.dtype.kind == "f" else np.ones(image.shape[1:], bool)
    return valid if mask is None else valid & mask
