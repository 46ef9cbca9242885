"""NumPy, Dask, Zarr and xarray arrays as volumes, and volumes as labelled arrays.

`save` can stream and resume only what it can recompute from a source. It knows such an array by
its exact Dask name, which any slicing or arithmetic changes; attributes would survive those.
"""

import dataclasses
import json
import math
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr

from volseg.core.grid import AXES, Grid, World, from_engine, to_engine
from volseg.engine.lazy import source_array
from volseg.engine.source import InGraph
from volseg.errors import AmbiguousAxesError, InputError
from volseg.io import frames
from volseg.io.dims import axis_letters, named_axis
from volseg.io.formats.reader import Loaded, Stored, even_step, set_axis
from volseg.io.formats.zarr_array import ZarrArray
from volseg.io.opening import open_uncropped
from volseg.io.output.zarr_output import coordinate_attributes
from volseg.io.selection import Selection
from volseg.io.volume import FEW_PLANES, InFile, Volume, volume_of

_MIN_PICTURE_EDGE = 32


@dataclass(frozen=True)
class Origin:
    """How an array was made: by reading a volume, or as one output of a recipe."""

    maker: Any
    dims: tuple[Any, ...]
    paths: tuple[Path, ...]
    output: str = ""
    coordinates: xr.Dataset | None = None  # which can change while the Dask name stays


_origins: dict[str, Origin] = {}


def remember(array: xr.DataArray, origin: Origin) -> None:
    data = array.data
    _origins[data.name] = origin
    # Copies of a Dask array share its layers, so this lasts until the last copy is gone.
    weakref.finalize(data.dask.layers[data.name], _origins.pop, data.name, None)


def origin_of(array: Any) -> Origin | None:
    if not isinstance(array, xr.DataArray) or array.chunks is None:
        return None
    origin = _origins.get(array.data.name)
    return origin if origin and origin.dims == array.dims else None


def labelled(
    data: Any, grid: Grid, dims: str, channels: Any = (), name: str | None = None
) -> xr.DataArray:
    """An array (c, t, z, y, x) with these dims, its coordinates, and its place in the scanner."""
    coordinates: dict[str, Any] = {}
    for dim in AXES:
        about = coordinate_attributes(grid, dim)
        if dim in dims:
            coordinates[dim] = (dim, grid.coordinates(dim), about)
        elif dim != "t" and (grid.world or grid.origin[AXES.index(dim)]):
            coordinates[dim] = ((), grid.origin[AXES.index(dim)], about)
    if "c" in dims and len(channels):
        coordinates["c"] = list(channels)
    attributes = {"world": json.dumps(dataclasses.asdict(grid.world))} if grid.world else {}
    array = xr.DataArray(from_engine(data, dims), coordinates, tuple(dims), attrs=attributes)
    array.name = name
    return array


def as_array(volume: Volume) -> xr.DataArray:
    grid = volume.grid
    array = labelled(
        source_array(volume.source, "read"), grid, grid.dims, grid.channel_names, "image"
    )
    remember(array, Origin(volume, array.dims, volume.source.paths))
    return array


def only_image(dataset: xr.Dataset, name: str) -> xr.DataArray:
    images = [key for key, value in dataset.data_vars.items() if value.ndim > 1]
    if len(images) != 1 and "label" not in images:
        raise InputError(f"Pick one variable of the dataset as {name}: {images}.")
    return dataset["label" if "label" in images else images[0]]


def as_volume(array: Any, name: str, selection: Selection, like: str = "") -> Volume:
    """`like` names the axes of a bare array, if it has as many."""
    if isinstance(array, xr.Dataset):
        array = only_image(array, name)
    if isinstance(array, xr.DataArray):
        if not (array.variable._in_memory or array.chunks):
            array = array.chunk("auto")  # xarray's own lazy arrays would load whole.
        if selection.axes is None and (folded := frames.to_fold(array)):
            volume = as_volume(frames.fold(array, folded), name, selection)
            return dataclasses.replace(volume, folded=folded)
    if isinstance(array, zarr.Array):
        reader = ZarrArray(array, name)
        if reader.paths and not like:
            volume = open_uncropped(reader.paths[0], selection)
            if volume.stored and "?" not in volume.stored.axes:
                return volume
        names = getattr(array.metadata, "dimension_names", None)
        stored = Stored(reader, axis_letters(names or "?" * array.ndim), "array")
    else:
        data = array.data if isinstance(array, xr.DataArray) else array
        if isinstance(data, np.ma.MaskedArray):
            data = np.ma.filled(data.astype(np.result_type(data.dtype, np.float32)), np.nan)
        elif not isinstance(data, np.ndarray | da.Array):
            lazy = all(hasattr(data, part) for part in ("shape", "dtype", "chunks"))
            data = da.from_array(data, name=False, lock=True) if lazy else np.asarray(data)
        if np.isnan(data.shape).any():
            raise InputError(f"The shape of {name} is unknown. Call compute_chunk_sizes() first.")
        stored = Stored(Loaded(data), "?" * data.ndim, "array")
        if isinstance(array, xr.DataArray):
            _describe(stored, array, name)
    if not stored.axes.strip("?") and selection.axes is None:
        stored.axes = like if len(like) == len(stored.axes) else _bare_axes(stored, name)
    volume = selection.calibrate(volume_of(stored, name, selection.axes))
    data, origin = getattr(stored.reader, "array", None), origin_of(array)
    if origin and isinstance(origin.maker, Volume) and selection.axes is None:
        known = origin.maker
        grid = dataclasses.replace(volume.grid, file_order=known.grid.file_order)
        same = np.allclose(
            grid.step + grid.origin, known.grid.step + known.grid.origin, rtol=1e-11, atol=0
        )
        if same:  # Steps that went through coordinates have lost their last digits.
            grid = dataclasses.replace(grid, step=known.grid.step, origin=known.grid.origin)
        return dataclasses.replace(known, grid=grid, array_axes=volume.array_axes)
    if isinstance(data, da.Array):
        axes = volume.array_axes
        data = data[tuple(0 if dim == "1" else slice(None) for dim in axes)]
        source = InGraph(to_engine(data, axes.replace("1", "")), _paths_in(data))
        return dataclasses.replace(volume, source=source)
    assert isinstance(volume.source, InFile)
    return volume


def _bare_axes(stored: Stored, name: str) -> str:
    shape = stored.reader.shape
    colours = len(shape) > 2 and shape[-1] in (3, 4) and min(shape[-3:-1]) >= _MIN_PICTURE_EDGE
    if len(shape) == 3 and colours and stored.reader.dtype == np.uint8:
        stored.channel_names = ("red", "green", "blue", "alpha")[: shape[2]]
        return "yxc"
    usual = "tczyx"[-len(shape) :]
    if len(shape) == 3 and colours:
        other = "'yxc' for a colour picture"
    elif len(shape) == 4 and colours:
        other = "'tyxc' for a batch of colour pictures, 'zyxc' for a colour volume"
    elif len(shape) == 4 and shape[1] <= FEW_PLANES < min(shape[2:]) and shape[:2] != (1, 1):
        other = "'tcyx' for a batch of images, 'zcyx' for slices with channels"
    else:
        return usual if 1 < len(shape) <= 5 else stored.axes
    raise AmbiguousAxesError(
        f"Cannot tell the axes of {name}, of shape {shape}. Pass axes={other}, or {usual!r}; or "
        "give an xarray.DataArray with those dims."
    )


def channel_names(array: xr.DataArray) -> tuple[Any, ...]:
    """The coordinates along the array's channels, as values that JSON can hold."""
    for key, coordinate in array.coords.items():
        if named_axis(key) == "c" and coordinate.dims in ((), (key,)):
            return tuple(map(_as_json, coordinate.values.reshape(-1).tolist()))
    return ()


def _as_json(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, int | float) and math.isfinite(value) else str(value)


def _describe(stored: Stored, array: xr.DataArray, name: str) -> None:
    stored.axes, stored.channel_names = axis_letters(array.dims), channel_names(array)
    for key, coordinate in array.coords.items():
        dim, values = named_axis(key), coordinate.values
        if coordinate.dims in ((), (key,)) and dim in AXES and values.dtype.kind in "iuf":
            set_axis(stored, dim, *even_step(values.reshape(-1), coordinate.attrs, dim, name))
    if isinstance(world := array.attrs.get("world"), str):
        stored.world = World.from_dict(json.loads(world))


def _paths_in(data: da.Array) -> list[Path]:
    """The files that a graph reads through volseg or ``from_zarr``."""
    paths: list[Path] = []
    for key, layer in data.dask.layers.items():
        if origin := _origins.get(key):
            paths += origin.paths
        elif key.startswith("original-") and isinstance(layer, Mapping):
            for value in layer.values():
                paths += _paths_behind(getattr(value, "value", value))
    return paths


def _paths_behind(value: Any) -> tuple[Path, ...]:
    """xarray wraps a Zarr array in several layers of its own."""
    while value is not None and not isinstance(value, zarr.Array):
        value = getattr(value, "array", getattr(value, "_array", None))
    return () if value is None else ZarrArray(value).paths
