"""An image's axes and its place in space."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.core.regions import Region, Shape

DIMS = "tczyx"
AXES = "tzyx"  # the order of `Grid.shape`, `Grid.step` and `Grid.origin`
MAX_ANISOTROPY = 5  # voxels that are longer than this many of the finest are no neighbours

Matrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class World:
    """NIfTI's two maps into scanner space, each with its code.

    They map an (x, y, z, 1) *coordinate*, not an index, so they stay true after cropping or
    striding.
    """

    sform: Matrix
    qform: Matrix
    sform_code: int
    qform_code: int

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> World:
        sform, qform = (as_matrix(fields[name]) for name in ("sform", "qform"))
        return cls(sform, qform, int(fields["sform_code"]), int(fields["qform_code"]))


def as_matrix(rows: Any) -> Matrix:
    return tuple(tuple(float(value) for value in row) for row in rows)


@dataclass(frozen=True)
class Grid:
    """Voxel i along an axis is centred at ``origin + i * step``."""

    dims: str  # those of "tczyx" that the image has, in that order
    shape: Shape
    step: tuple[float, ...] = (1.0, 1.0, 1.0, 1.0)
    origin: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0)
    unit: str | None = None
    time_unit: str | None = None
    world: World | None = None
    channel_names: tuple[Any, ...] = ()
    file_order: str = ""  # of the TIFF that it came from, which a TIFF output keeps
    assumed_spacing: str = ""  # the axes whose step neither the file nor the user gave

    @property
    def spatial_dims(self) -> str:
        return "".join(dim for dim in self.dims if dim in "zyx")

    @property
    def spacing(self) -> dict[str, float]:
        return {dim: abs(self.step[AXES.index(dim)]) for dim in self.spatial_dims}

    @property
    def voxel_size(self) -> float:
        """A voxel's volume, or a pixel's area."""
        return math.prod(self.spacing.values())

    @property
    def calibrated(self) -> bool:
        return self.unit is not None or self.step[1:] != (1, 1, 1)

    def dims_with(self, channel_axis: bool) -> str:
        return "".join(d for d in DIMS if (channel_axis if d == "c" else d in self.dims))

    def without_channels(self) -> Grid:
        return dataclasses.replace(self, dims=self.dims_with(False), channel_names=())

    def lengths(self, dims: str, channels: int = 1) -> Shape:
        return pick(dims, self.shape, channels)

    def coordinates(self, dim: str) -> np.ndarray:
        axis = AXES.index(dim)
        return self.origin[axis] + self.step[axis] * np.arange(self.shape[axis], dtype=float)

    def index_to_coordinate(self) -> np.ndarray:
        """A 4 × 4 matrix on (x, y, z, 1)."""
        matrix = np.diag([*self.step[:0:-1], 1.0])
        matrix[:3, 3] = self.origin[:0:-1]
        return matrix

    @property
    def affine(self) -> np.ndarray:
        """From an (x, y, z, 1) index to scanner space, as nibabel has it."""
        if self.world is None:
            return self.index_to_coordinate()
        only_qform = self.world.qform_code and not self.world.sform_code
        return (self.world.qform if only_qform else self.world.sform) @ self.index_to_coordinate()

    def crop(self, region: Region) -> Grid:
        places = zip(self.origin, self.step, region, strict=True)
        return dataclasses.replace(
            self,
            shape=tuple(part.stop - part.start for part in region),
            origin=tuple(origin + step * part.start for origin, step, part in places),
        )

    def shrink(self, factors: Shape, average: bool) -> Grid:
        """The grid of a pyramid level, whose voxels are cells' means or their first voxels."""
        places = list(zip(self.origin, self.step, factors, strict=True))
        return dataclasses.replace(
            self,
            shape=tuple(-(-n // factor) for n, factor in zip(self.shape, factors, strict=True)),
            step=tuple(step * factor for _, step, factor in places),
            origin=tuple(at + average * step * (factor - 1) / 2 for at, step, factor in places),
        )

    def to_dict(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        if not self.assumed_spacing:  # A stored record is compared with this key for key.
            del fields["assumed_spacing"]
        return fields

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Grid:
        values: Any = {key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}
        return cls(**values | {"world": fields["world"] and World.from_dict(fields["world"])})


def axis_weights(shape: Sequence[int], step: Sequence[float], slices: bool) -> tuple[float, ...]:
    """How strongly to filter along z, y and x, for the same physical width along each.

    A weight is the squared ratio of the finest spacing to the axis's own. It is 0 for an axis of
    one voxel, for z with `slices`, and for thick slices: this is every application's rule for them.
    """
    sizes = [
        abs(size) if length > 1 else math.inf for length, size in zip(shape, step, strict=True)
    ]
    if slices:
        sizes[0] = math.inf
    # Rounded, so that a spacing which has been through another format gives the same labels.
    weights = [round((min(sizes) / size) ** 2, 4) if size < math.inf else 0.0 for size in sizes]
    return tuple(weight if weight * MAX_ANISOTROPY**2 >= 1 else 0.0 for weight in weights)


def pick(dims: str, per_axis: Any, channel: Any) -> tuple[Any, ...]:
    """One value for each of `dims`, from values along (t, z, y, x) and one for c."""
    return tuple(channel if dim == "c" else per_axis[AXES.index(dim)] for dim in dims)


def to_engine(array: Any, dims: str) -> Any:
    """A NumPy or Dask array with these dims as (c, t, z, y, x)."""
    present = [dim for dim in "c" + AXES if dim in dims]
    ordered = array.transpose([dims.index(dim) for dim in present])
    return ordered[tuple(slice(None) if dim in dims else None for dim in "c" + AXES)]


def from_engine(array: Any, dims: str) -> Any:
    """The inverse of `to_engine`."""
    present = [dim for dim in "c" + AXES if dim in dims]
    squeezed = array[tuple(slice(None) if dim in dims else 0 for dim in "c" + AXES)]
    return squeezed.transpose([present.index(dim) for dim in dims])
