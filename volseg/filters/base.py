"""What a filter is, what it is told of its block, and how filters combine."""

import dataclasses
import functools
import math
import numbers
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.core.grid import axis_weights
from volseg.core.units import LENGTHS, unit_name, unit_ratio
from volseg.errors import InputError

# Voxels along every axis, a length such as "2mm", or one of those for each of (z, y, x) or (y, x).
Size = float | str | Sequence[float | str]
Halo = tuple[int, ...]

MAX_HALO = 1024
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class Voxel:
    """A voxel's size along (z, y, x), and the axes along which it has neighbours."""

    spacing: tuple[float, ...] = (1.0, 1.0, 1.0)
    unit: str | None = None
    linked: tuple[bool, ...] = (True, True, True)

    @property
    def weights(self) -> tuple[float, ...]:
        """See `volseg.core.grid.axis_weights`."""
        return axis_weights([1 + linked for linked in self.linked], self.spacing, False)

    def count(self, size: Size, power: int = 1) -> tuple[float, ...]:
        """A size in voxels along (z, y, x), and 0 along an axis that is not filtered.

        A physical length is raised to `power`, for a setting that is a squared length.
        """
        parts = [size] * 3 if isinstance(size, str | numbers.Real) else list(size)  # type: ignore[arg-type]
        if len(parts) == 2 and self.linked[0]:
            raise InputError(
                f"The size {size} is for a 2-D image. Give one for each of z, y and x."
            )
        counts = []
        for part, step, linked in zip([0, *parts][-3:], self.spacing, self.linked, strict=True):
            amount, unit = read_length(part)
            if unit and not self.unit:
                raise InputError(
                    f"The size {part} is a length, but the image's voxel size has no unit. "
                    "Give the size in voxels, or the voxel size with `spacing=`."
                )
            if unit:  # Rounded, so that a spacing held in float32 gives the same window.
                amount = float(f"{amount * unit_ratio(unit, self.unit) / step:.6g}") ** power
            counts.append(amount * linked)
        return tuple(counts)


def read_length(length: Any) -> tuple[float, str | None]:
    found = re.fullmatch(rf"({NUMBER})\s*([^\W\d]*)", str(length).strip())
    in_voxels = found and found[2].lower() in (
        "",
        "px",
        "vox",
        "voxel",
        "voxels",
        "pixel",
        "pixels",
    )
    if not (
        found and 0 <= float(found[1]) < 1e12 and (in_voxels or unit_name(found[2]) in LENGTHS)
    ):
        raise InputError(f"{length!r} is not a size from 0 up, such as 1.5 (voxels) or 2mm.")
    return float(found[1]), None if in_voxels else unit_name(found[2])


def checked_size(size: Size) -> Size:
    """A size in the one form that compares and hashes as equal."""
    if not isinstance(size, str) and np.ndim(size):
        if len(size) not in (2, 3):  # type: ignore[arg-type]
            raise InputError(f"A size has one value, or one for each axis, not {size}.")
        return tuple(checked_size(part) for part in size)  # type: ignore[union-attr, misc]
    amount, unit = read_length(size)
    return f"{amount:.12g}{unit}" if unit else amount


@dataclass(frozen=True)
class Surroundings:
    """What a filter may know of a block besides its layers."""

    inside: np.ndarray  # (z, y, x) true for the voxels that count
    voxel: Voxel = Voxel()
    image: np.ndarray | None = None  # (c, z, y, x) the guide, in its own units
    noise: tuple[float, ...] | None = None  # the guide's standard deviation in each channel
    clamped: np.ndarray | None = None  # (z, y, x) true where the membrane keeps the layers' values
    logarithmic: bool = True  # whether the layers are log-likelihoods, or else probabilities


class Filter(ABC):
    """A spatial filter of likelihood layers. A subclass needs `halo` and `__call__`.

    ``a + b`` applies `a` and then `b`; ``a * 3`` applies `a` three times.

    Examples
    --------
    >>> from scipy import ndimage
    >>> class Median(Filter):
    ...     def halo(self, voxel):
    ...         return 1, 1, 1
    ...     def __call__(self, layers, around):
    ...         return ndimage.median_filter(layers, (1, 3, 3, 3))
    """

    @abstractmethod
    def halo(self, voxel: Voxel) -> Halo:
        """How far, in voxels along (z, y, x), a voxel's result depends on others."""

    @abstractmethod
    def __call__(self, layers: np.ndarray, around: Surroundings) -> np.ndarray:
        """Filter float32 layers (n, z, y, x), which are 0 outside and must not be changed."""

    def apply(self, layers: np.ndarray, around: Surroundings) -> np.ndarray:
        """Call the filter, and return a float32 result of the right shape that is 0 outside."""
        result = np.require(self(layers, around), np.float32, ["C", "W"])
        if result.shape != layers.shape:
            raise InputError(f"{self} turned layers of {layers.shape} into {result.shape}.")
        if not around.inside.all():
            np.copyto(result, 0, where=~around.inside)
        return result

    def checked_halo(self, voxel: Voxel) -> Halo:
        halo = np.broadcast_to(self.halo(voxel), 3) * np.array(voxel.linked)
        if halo.max() > MAX_HALO:
            raise InputError(
                f"The filter {self} reaches {halo.max():,.0f} voxels, and the limit is "
                f"{MAX_HALO:,}. Check its size and unit, or work on a coarser "
                "`volseg.open(level=)`."
            )
        return tuple(math.ceil(margin) for margin in halo)

    @property
    def parts(self) -> tuple[Filter, ...]:
        return (self,)

    @property
    def uses_guide(self) -> bool:
        """Whether a guide image is read for it. A user's own filter gets one if there is one."""
        return True

    def check(self, guide: bool, noise: bool) -> None:
        """Raise if the filter needs a guide image, or its noise, and there will be none."""
        return

    def __add__(self, other: Filter) -> Chain:
        return Chain(self, other)

    def __mul__(self, times: int) -> Chain:
        if not (isinstance(times, numbers.Integral) and 1 <= times <= MAX_HALO):
            raise InputError(f"A filter can be repeated 1 to {MAX_HALO} times, not {times}.")
        return Chain(*[self] * times)

    __rmul__ = __mul__

    def __str__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__qualname__}({settings})"


class BuiltinFilter(Filter):
    """One of volseg's own filters: a dataclass, which prints as the text that makes it."""

    @property
    def uses_guide(self) -> bool:
        return False

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            if value is None:
                continue
            if field.type in (Size, Size | None):
                object.__setattr__(self, field.name, checked_size(value))
            elif field.type in (float, float | None) and not (
                isinstance(value, numbers.Real) and 1e-30 < float(value) < 1e30
            ):
                raise InputError(f"A filter's {field.name} must be above 0, not {value!r}.")

    def __str__(self) -> str:
        def text(value: Any) -> str:
            if isinstance(value, tuple):
                return "x".join(map(text, value))
            return str(value).lower().removesuffix(".0").replace("e+", "e")

        first, *others = dataclasses.fields(self)  # type: ignore[arg-type]
        settings = [text(value)] if (value := getattr(self, first.name)) is not None else []
        for field in others:
            if (value := getattr(self, field.name)) != field.default:
                settings.append(f"{field.name}={text(value)}")
        return f"{type(self).__name__.lower()}:{','.join(settings)}"


@dataclass(frozen=True, init=False)
class Chain(Filter):
    """Filters applied in turn. Its halo is the sum of theirs."""

    filters: tuple[Filter, ...]

    def __init__(self, *filters: Filter) -> None:
        parts = tuple(part for each in filters for part in each.parts)
        if not 1 <= len(parts) <= MAX_HALO:
            raise InputError(f"A chain has 1 to {MAX_HALO} filters, not {len(parts)}.")
        object.__setattr__(self, "filters", parts)

    @property
    def parts(self) -> tuple[Filter, ...]:
        return self.filters

    def halo(self, voxel: Voxel) -> Halo:
        return tuple(map(sum, zip(*(f.checked_halo(voxel) for f in self.filters), strict=True)))

    @property
    def uses_guide(self) -> bool:
        return any(each.uses_guide for each in self.filters)

    def check(self, guide: bool, noise: bool) -> None:
        for each in self.filters:
            each.check(guide, noise)

    def __call__(self, layers: np.ndarray, around: Surroundings) -> np.ndarray:
        return functools.reduce(lambda done, each: each.apply(done, around), self.filters, layers)

    def __str__(self) -> str:
        return "+".join(map(str, self.filters))
