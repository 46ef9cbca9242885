"""TIFF: an image's axes, values and geometry put together, and writing one strip by strip."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from isal import isal_zlib

from volseg.core.grid import AXES, Grid
from volseg.core.units import unit_ratio, unit_symbol
from volseg.engine.job import Output
from volseg.io.formats import tiff_series
from volseg.io.formats.reader import StoredImage
from volseg.io.formats.tiff_geometry import read_geometry
from volseg.io.formats.tiff_values import decoded
from volseg.io.formats.upright import upright
from volseg.io.record import restore_grid

_RECORD_TAG = 65481  # in the range that is free for private use
_STRIP_BYTES = 2**18
_MAX_CLASSIC_BYTES = 2**32 - 2**28
_MAX_LIKELY_CHANNELS = 4
_COLOURS = ("red", "green", "blue")
_LOSSY = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)
# tifffile's letters for samples, wavelengths and lifetimes are all channels.
_AXES = {axis: axis.lower() for axis in "TCZYX"} | dict.fromkeys("SEH", "c")


def read(
    path: Path, name: str, level: int = 0, dataset: str | None = None, whole_set: bool = False
) -> StoredImage:
    """With `whole_set`, `path` stands for all the files of its acquisition, and picks no image."""
    with tiff_series.open_with_metadata(path, name) as file:
        tiff_series.check_chain(file, file.series, name)
        tiff_series.check_stated_size(file, name)
        part = None if whole_set else path
        image = tiff_series.pick_image(file, file.series, name, level, dataset, part)
        return _describe(file, image, name)


def read_slice(path: Path, name: str) -> StoredImage:
    """Only this file's own pages, whatever its metadata says of other files."""
    with tifffile.TiffFile(path, is_mmstack=False, is_ndtiff=False) as file:
        every = tiff_series.own_series(file)
        tiff_series.check_chain(file, every, name)
        return _describe(file, tiff_series.pick_image(file, every, name, 0, None, None), name)


def _describe(file: Any, image: tiff_series.Image, name: str) -> StoredImage:
    series, key = image.series, image.series.keyframe
    # tifffile's own files may use its letters in any sense, as in "DHW".
    known = "TCZYXS" if series.kind == "shaped" else _AXES
    letters = "".join(_AXES[axis] if axis in known else "?" for axis in image.axes)
    reader = decoded(image.reader, file, series, name)
    stored = StoredImage(reader, letters, "TIFF", lossy=key.compression in _LOSSY)
    if "S" in image.axes:
        _name_samples(stored, key, file)
    if key.photometric == tifffile.PHOTOMETRIC.PALETTE and not (file.is_imagej or file.is_ome):
        stored.palette = key.colormap.T  # In those two kinds it is only a display's lookup table.
    read_geometry(stored, file, image.finest, image.index)
    for axis in "ZYX" if series is not image.finest else "":
        if axis in image.axes:
            factor = image.finest.sizes[axis] / series.sizes[axis]
            dim, step = axis.lower(), stored.step.get(axis.lower(), 1.0)
            stored.step[dim], stored.origin[dim] = step * factor, step * (factor - 1) / 2
    if _is_bare_stack(stored, file):
        if reader.shape[0] > _MAX_LIKELY_CHANNELS or "spacing" in file.imagej_metadata:
            stored.axes = "?yx"
        stored.assumed = "c"
    orientation = image.finest.keyframe.tags.valueof("Orientation", 1)
    stored = upright(stored, orientation, _row_axis(reader.shape, key))
    if tag := file.pages.first.tags.get(_RECORD_TAG):
        restore_grid(stored, json.loads(tag.value))
    return stored


def _row_axis(shape: tuple[int, ...], page: Any) -> int:
    """Found by length, since a file's description may name a page's axes as it likes."""
    plane = (page.imagelength, page.imagewidth)
    end = len(shape) - (page.shaped[4] > 1)
    return next((n for n in reversed(range(end - 1)) if shape[n : n + 2] == plane), end - 2)


def _name_samples(stored: StoredImage, key: Any, file: Any) -> None:
    if key.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR):
        names = list(_COLOURS)
    else:
        names = ["grey"]
    if key.axes[0] == "S" and file.is_shaped and stored.axes == "cyx":
        # tifffile stores any array of 3 or 4 planes so, unless its caller says otherwise.
        if "axes" not in file.shaped_metadata[0]:
            stored.axes = "?yx"
        return
    names += ["alpha" if kind else f"extra {n}" for n, kind in enumerate(key.extrasamples)]
    stored.channel_names = tuple(names)


def _is_bare_stack(stored: StoredImage, file: Any) -> bool:
    """Whether tifffile may have called an ImageJ stack's planes channels for want of a name.

    It writes the same header for unnamed planes as for channels, display mode included, so only
    colours, display ranges or names show that channels were meant.
    """
    if not file.is_imagej or stored.axes != "cyx":
        return False
    metadata = file.imagej_metadata
    named = "Labels" in metadata and "spacing" not in metadata
    coloured = {"LUTs", "Ranges"} & set(metadata) or metadata.get("mode") == "color"
    return file.pages.first.software == "tifffile.py" and not (named or coloured)


def layout(grid: Grid, output: Output) -> str:
    """The axes of the file, with those that the image lacks in front."""
    dims = grid.dims_with(output.layers > 1)
    order = grid.file_order if set(dims) <= set(grid.file_order) else "tzcyx"
    order = "".join(dim for dim in order if dim in dims)
    if output.kind == "image" and output.dtype == np.uint8 and output.channels == _COLOURS:
        order = order.replace("c", "") + "c"
    elif order.endswith("c"):
        order = order[:-3] + "c" + order[-3:-1]
    return "".join(dim for dim in "tczyx" if dim not in order) + order


def check(grid: Grid, output: Output, name: str, memory: int) -> None:
    """TIFF holds any image."""


def write(
    path: Path, grid: Grid, output: Output, bands: Iterable[np.ndarray], record: dict[str, Any]
) -> None:
    dims = "".join(d for d in layout(grid, output) if d in grid.dims_with(output.layers > 1))
    shape = grid.lengths(dims, output.layers)
    dtype = np.dtype({"bool": "uint8", "float16": "float32"}.get(output.dtype.name, output.dtype))
    colour = dims.endswith("c")
    axes = (dims[:-1] + "s" if colour else dims).upper()
    height, *row = shape[-3:] if colour else shape[-2:]
    rows = min(max(_STRIP_BYTES // (math.prod(row) * dtype.itemsize), 1), height)
    big = math.prod(shape) * dtype.itemsize > _MAX_CLASSIC_BYTES
    upright = axes.rstrip("S").endswith("YX")
    spacing = {dim: abs(step) for dim, step in zip(AXES, grid.step, strict=True)}
    # A resolution is a ratio of 32-bit integers, which atoms in metres overflow. OME has floats.
    rational = all(2**-31 < spacing[dim] < 2**31 for dim in "yx")
    imagej = (
        not big
        and rational
        and ".ome." not in path.name.lower()
        and dtype.name in ("uint8", "uint16", "float32")
        and upright
        and axes == "".join(axis for axis in "TZCYXS" if axis in axes)
    )
    ome = upright and not imagej and dtype.name not in ("int64", "uint64")
    metadata = {"axes": axes, **(_ome_fields if ome else _imagej_fields)(grid, spacing, output)}
    with tifffile.TiffWriter(path, bigtiff=big, imagej=imagej, ome=ome) as file:
        file.write(
            _strips(bands, height, math.prod(row), rows, dtype),
            shape=shape,
            dtype=dtype,
            photometric="rgb" if colour else "minisblack",
            compression="zlib",
            rowsperstrip=rows,
            resolution=(1 / spacing["x"], 1 / spacing["y"]) if rational else None,
            resolutionunit="none",
            metadata=metadata,
            software="volseg",
            extratags=[(_RECORD_TAG, "s", 0, json.dumps(record, allow_nan=False), True)],
        )


def _imagej_fields(grid: Grid, spacing: dict[str, float], output: Output) -> dict[str, Any]:
    fields: dict[str, Any] = {"spacing": spacing["z"]} if "z" in grid.dims else {}
    if grid.unit:
        fields["unit"] = {"micrometer": "um", "angstrom": "A", "inch": "inch"}.get(
            grid.unit
        ) or unit_symbol(grid.unit)
    if grid.time_unit:
        fields["finterval"] = spacing["t"] * unit_ratio(grid.time_unit, "second")
    return fields


def _ome_fields(grid: Grid, spacing: dict[str, float], output: Output) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for dim in grid.spatial_dims if grid.calibrated else "":
        fields[f"PhysicalSize{dim.upper()}"] = spacing[dim]
        fields[f"PhysicalSize{dim.upper()}Unit"] = unit_symbol(grid.unit) if grid.unit else "pixel"
    if grid.time_unit:
        fields |= {"TimeIncrement": spacing["t"], "TimeIncrementUnit": unit_symbol(grid.time_unit)}
    names = output.channels or ()
    if names and names != _COLOURS and all(isinstance(name, str) for name in names):
        fields["Channel"] = {"Name": list(names)}
    return fields


def _strips(
    bands: Iterable[np.ndarray], height: int, width: int, rows: int, dtype: np.dtype[Any]
) -> Iterator[bytes]:
    """Compressed strips of `rows` rows, which start anew on each page."""
    pending: list[bytes] = []
    at = 0
    for band in bands:
        lines = np.ascontiguousarray(band, dtype).reshape(-1, width)
        while len(lines):
            count = min(rows - at % rows, height - at, len(lines))
            pending.append(lines[:count].tobytes())
            lines, at = lines[count:], (at + count) % height
            if at % rows == 0:
                yield isal_zlib.compress(b"".join(pending), 1)
                pending = []
