"""NumPy, Dask, Zarr and xarray arrays as volumes, and volumes as labelled arrays.

`save` can stream and resume only what it can recompute from a source. It knows such an array by
its exact Dask name, which any slicing or arithmetic changes; attributes would survive those.
"""

import dataclasses
import gc
import io
import json
import math
import os
import weakref
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle
import dask.array as da
import numpy as np
import xarray as xr
import zarr
from zarr.storage import FsspecStore, LocalStore

from volseg.core.grid import AXES, Grid, World, from_engine, to_engine
from volseg.engine.lazy import source_array
from volseg.engine.source import InGraph, Source
from volseg.errors import AmbiguousAxesError, InputError
from volseg.io import frames
from volseg.io.dims import axis_letters, named_axis
from volseg.io.formats.reader import ArrayReader, StoredImage, even_step, set_axis
from volseg.io.formats.zarr_array import ZarrArray
from volseg.io.opening import open_uncropped
from volseg.io.output.zarr_output import coordinate_attributes
from volseg.io.paths import local_path, split_suffix
from volseg.io.selection import Selection
from volseg.io.volume import FEW_PLANES, FileSource, Volume, volume_of

_MIN_PICTURE_EDGE = 32


@dataclass(frozen=True)
class Origin:
    """How an array was made: by reading a volume, or as one output of a recipe."""

    maker: Any  # the volume, or what `volseg.lazy_results` needs to run the recipe again
    dims: tuple[Any, ...]
    paths: tuple[Path, ...]
    output: str = ""
    coordinates: xr.Dataset | None = None  # which can change while the Dask name stays


_origins: dict[str, Origin] = {}


def remember(array: xr.DataArray, origin: Origin) -> None:
    data = array.data
    _origins[data.name] = origin
    # Copies of a Dask array share its layers, so this lasts until the last copy is gone.
    weakref.finalize(data.__dask_graph__().layers[data.name], _origins.pop, data.name, None)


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
        if not (array.chunks or _is_loaded(array)):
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
        stored = StoredImage(reader, axis_letters(names or "?" * array.ndim), "array")
    else:
        data = array.data if isinstance(array, xr.DataArray) else array
        if isinstance(data, np.ma.MaskedArray):
            data = np.ma.filled(data.astype(np.result_type(data.dtype, np.float32)), np.nan)
        elif not isinstance(data, np.ndarray | da.Array):
            lazy = all(hasattr(data, part) for part in ("shape", "dtype", "chunks"))
            data = da.from_array(data, name=False, lock=True) if lazy else np.asarray(data)
        if np.isnan(data.shape).any():
            raise InputError(f"The shape of {name} is unknown. Call compute_chunk_sizes() first.")
        stored = StoredImage(ArrayReader(data), "?" * data.ndim, "array")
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
    assert isinstance(volume.source, FileSource)
    return volume


def _bare_axes(stored: StoredImage, name: str) -> str:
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


def _describe(stored: StoredImage, array: xr.DataArray, name: str) -> None:
    stored.axes, stored.channel_names = axis_letters(array.dims), channel_names(array)
    for key, coordinate in array.coords.items():
        dim, values = named_axis(key), coordinate.values
        if coordinate.dims in ((), (key,)) and dim in AXES and values.dtype.kind in "iuf":
            set_axis(stored, dim, *even_step(values.reshape(-1), coordinate.attrs, dim, name))
    if isinstance(world := array.attrs.get("world"), str):
        stored.world = World.from_dict(json.loads(world))


def _is_loaded(array: xr.DataArray) -> bool:
    """Two cuts of an array in memory are views of it; those of a lazy one are each read anew."""
    corner = (slice(0, 1),) * array.ndim
    return np.may_share_memory(array.variable[corner].data, array.variable[corner].data)


class _FileFinder(cloudpickle.Pickler):
    """Notes the files among all that a graph would send to a worker.

    Pickling reaches every such object, however Dask, xarray or the user has wrapped it.
    """

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.paths: set[Path] = set()
        self.texts: set[str] = set()  # among which are files' names, and the names of Dask arrays

    def persistent_id(self, value: Any) -> bool | None:
        """True keeps the pickler out of a value."""
        match value:
            case str() | os.PathLike():
                self.texts.add(os.fsdecode(value))
            case Source() if not value.in_graph:
                self.paths.update(value.paths)
            case zarr.Array(store=LocalStore(root=root) | FsspecStore(path=root)):
                self.paths.add(local_path(root) / value.path)
            case np.memmap(filename=str() | Path() as name):
                self.paths.add(local_path(name))
            case np.ndarray() if value.dtype != object:
                pass
            case _:
                return None
        return True

    def reducer_override(self, value: Any) -> Any:
        """What cannot be pickled, such as an open file, is searched all the same."""
        if isinstance(value, type | FunctionType) or type(value) in self.dispatch_table:
            return super().reducer_override(value)
        try:
            return value.__reduce_ex__(self.proto)
        except Exception:  # Each library refuses in its own way.
            return tuple, (), gc.get_referents(value)


def _paths_in(data: da.Array) -> list[Path]:
    """The files that a graph may read, which no output may replace."""
    finder = _FileFinder()
    finder.dump(data.__dask_graph__())
    for text in finder.texts:
        if origin := _origins.get(text):
            finder.paths.update(origin.paths)
        elif "." in text and any(split_suffix(part)[2] for part in Path(text).parts):
            finder.paths.add(local_path(text.removeprefix("file://")))
    return sorted(filter(os.path.lexists, finder.paths))
