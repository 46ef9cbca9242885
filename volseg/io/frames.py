"""Several dimensions of separate images, such as position and time, folded into one and back."""

from collections.abc import Hashable
from typing import Any

import xarray as xr

from volseg.io.dims import axis_letters

FoldedDims = tuple[tuple[Hashable, int], ...]  # each dimension's name and length, slowest first


def to_fold(array: xr.DataArray) -> FoldedDims:
    """The dimensions of frames, if there is more than one."""
    pairs = zip(array.sizes.items(), axis_letters(array.dims), strict=True)
    frames = tuple(size for size, letter in pairs if letter == "t")
    return frames if len(frames) > 1 else ()


def fold(array: xr.DataArray, folded: FoldedDims) -> xr.DataArray:
    """The array with its frames along a first dimension t."""
    names = list(dict(folded))
    moved = array.transpose(*names, ...)
    data = moved.data.reshape(-1, *moved.shape[len(names) :])
    kept = {
        key: coordinate.variable
        for key, coordinate in array.coords.items()
        if key != "t" and not set(coordinate.dims) & set(names)
    }
    return xr.DataArray(data, kept, ("t", *moved.dims[len(names) :]), attrs=array.attrs)


def unfold(array: xr.DataArray, folded: FoldedDims) -> xr.DataArray:
    moved, sizes = array.transpose("t", ...).drop_vars("t"), dict(folded)
    data = moved.data.reshape(*sizes.values(), *moved.shape[1:])
    return xr.DataArray(data, moved.coords, (*sizes, *moved.dims[1:]), attrs=array.attrs)


def with_frames(companion: Any, folded: FoldedDims, space: str) -> Any:
    """A mask with the frames of its image, in their order. One that has none is left as it is."""
    sizes = dict(folded)
    if not isinstance(companion, xr.DataArray):
        shape = tuple(getattr(companion, "shape", ()))
        if shape[: -len(space)] != tuple(sizes.values()):
            return companion
        return xr.DataArray(companion, dims=(*sizes, *space))
    if not set(sizes) & set(companion.dims):
        return companion
    missing = {name: size for name, size in sizes.items() if name not in companion.dims}
    return companion.expand_dims(missing).transpose(*sizes, ...)
