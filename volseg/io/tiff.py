"""TIFF: what a file says of its axes and geometry, and writing one strip by strip."""

import json
import logging
import math
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from isal import isal_zlib

from volseg.blocks.job import Output
from volseg.errors import InputError, warn
from volseg.grid import AXES, Grid
from volseg.io.reader import Raw, Reader, Stored, choose, truncated
from volseg.io.record import restore_grid
from volseg.io.tiff_pages import Pages
from volseg.units import unit_name, unit_ratio, unit_symbol

_RECORD_TAG = 65481  # in the range that is free for private use
_STRIP_BYTES = 2**18
_MAX_CLASSIC_BYTES = 2**32 - 2**28
_SCREEN_DPI = (72, 96)  # what programs write when they know no size
_MAX_LIKELY_CHANNELS = 4
_COLOURS = ("red", "green", "blue")
_LOSSY = (tifffile.COMPRESSION.JPEG, tifffile.COMPRESSION.OJPEG)


class _Complaints(logging.Handler):
    """tifffile logs a broken chain of pages and goes on with those before the break."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []
        self.thread = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if threading.get_ident() == self.thread:  # Other threads are reading other files.
            self.messages.append(record.getMessage())


def read(
    path: Path, name: str, level: int = 0, dataset: str | None = None, alone: bool = False
) -> Stored:
    """`alone` reads only this file's own pages, whatever its metadata says of other files."""
    complaints = _Complaints()
    tifffile.logger().addHandler(complaints)
    try:
        flags: dict[str, Any] = {"is_ome": False, "is_mmstack": False, "is_imagej": False}
        with tifffile.TiffFile(path, **(flags if alone else {})) as file:
            stored = _describe(file, path, name, level, dataset)
            if not alone and file.pages.first.tags.valueof("Orientation", 1) > 1:
                warn(f"{name} is read as stored, though its Orientation tag turns or flips it.")
    finally:
        tifffile.logger().removeHandler(complaints)
    signs = ("invalid page offset", "invalid offset to", "corrupted", "failed to read")
    for message in complaints.messages:
        if any(sign in message for sign in signs):
            raise truncated(name, "some of its pages are missing")
    return stored


def _describe(file: Any, path: Path, name: str, level: int, dataset: str | None) -> Stored:
    every = file.series
    if not every:
        raise truncated(name, "it holds no page")
    first = every[0]
    reader: Reader
    key = first.keyframe
    loose_pages = all(
        (s.size == key.size or s.kind == "generic")
        and (s.keyframe.shape, s.dtype) == (key.shape, key.dtype)
        for s in every
    )
    if len(every) > 1 and loose_pages and not file.is_ome and dataset is None and not level:
        # A stack that was written by appending one slice at a time.
        series, index, axes = first, 0, "I" + key.axes
        pages = sorted((page for s in every for page in s.pages), key=lambda page: page.index)
        reader = Pages(pages, (len(pages), *key.shape), name)
    else:
        # Thumbnails and slide labels are series too, but far smaller ones.
        largest = max(s.size for s in every)
        names = [str(n) for n, s in enumerate(every) if dataset or s.size * 8 > largest]
        index = int(choose(names, dataset, name, "a TIFF"))
        levels = every[index].levels
        if not 0 <= level < len(levels):
            raise InputError(f"{name} has levels 0 to {len(levels) - 1}, so no --level {level}.")
        series = levels[level]
        axes, key = series.axes, series.keyframe
        if series.dataoffset is not None and not series.is_multifile and key.is_final:
            dtype = series.dtype.newbyteorder(file.byteorder)
            reader = Raw(path, series.dataoffset, series.shape, dtype, 1 + axes.endswith("S"))
        else:
            reader = Pages(list(series.pages), series.shape, name)
    key = series.keyframe
    letters = "".join({"S": "c"}.get(a, a.lower() if a in "TCZYX" else "?") for a in axes)
    stored = Stored(reader, letters, "TIFF", lossy=key.compression in _LOSSY)
    if "S" in axes:
        _name_samples(stored, key, file)
    if key.photometric == tifffile.PHOTOMETRIC.PALETTE and not (file.is_imagej or file.is_ome):
        stored.palette = key.colormap.T  # In those two kinds it is only a display's lookup table.
    if file.is_ome:
        _ome_geometry(stored, file.ome_metadata, index)
    else:
        _tag_geometry(stored, every[index].keyframe, file.imagej_metadata)
    for dim in "zyx":
        if level and dim in letters:
            factor = every[index].shape[letters.index(dim)] / series.shape[letters.index(dim)]
            step = stored.step.get(dim, 1.0)
            stored.step[dim], stored.origin[dim] = step * factor, step * (factor - 1) / 2
    if _is_bare_stack(stored, file):
        if reader.shape[0] > _MAX_LIKELY_CHANNELS or "spacing" in file.imagej_metadata:
            stored.axes = "?yx"
        stored.assumed = "c"
    if tag := file.pages.first.tags.get(_RECORD_TAG):
        restore_grid(stored, json.loads(tag.value))
    return stored


def _name_samples(stored: Stored, key: Any, file: Any) -> None:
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


def _is_bare_stack(stored: Stored, file: Any) -> bool:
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


def _ome_geometry(stored: Stored, xml: str, index: int) -> None:
    pixels = list(ElementTree.fromstring(xml).iterfind(".//{*}Pixels"))[index]
    for dim in "xyz":
        if size := pixels.get(f"PhysicalSize{dim.upper()}"):
            unit = unit_name(pixels.get(f"PhysicalSize{dim.upper()}Unit", "µm"))
            stored.unit = stored.unit or unit
            stored.step[dim] = float(size) * unit_ratio(unit, stored.unit)
    if interval := pixels.get("TimeIncrement"):
        stored.step["t"] = float(interval)
        stored.time_unit = unit_name(pixels.get("TimeIncrementUnit", "s"))
    names = tuple(channel.get("Name") for channel in pixels.iterfind("{*}Channel"))
    if all(names) and not stored.channel_names:
        stored.channel_names = names


def _tag_geometry(stored: Stored, key: Any, imagej: dict[str, Any] | None) -> None:
    imagej = imagej or {}
    stored.unit = unit_name(imagej.get("unit"))
    unit = {2: "inch", 3: "centimeter", 4: "millimeter", 5: "micrometer"}.get(key.resolutionunit)
    for dim in "xy":
        tag = key.tags.get(f"{dim.upper()}Resolution")
        pixels, length = tag.value if tag else (0, 0)
        if not (pixels and length):
            continue
        if imagej:
            ratio = unit_ratio(unit_name(imagej.get(f"{dim}unit")), stored.unit)
            if stored.unit or pixels != length:
                stored.step[dim] = length / pixels * ratio
        elif pixels != length and not (
            unit in ("inch", "centimeter", None)
            and round(pixels / length * unit_ratio("inch", unit)) in _SCREEN_DPI
        ):
            stored.step[dim], stored.unit = length / pixels, unit
    if "spacing" in imagej:
        ratio = unit_ratio(unit_name(imagej.get("zunit")), stored.unit)
        stored.step = {
            "y": 1.0,
            "x": 1.0,
            **stored.step,
            "z": abs(float(imagej["spacing"])) * ratio,
        }
    elif stored.unit and "slices" in imagej:
        stored.step["z"] = 1.0  # ImageJ leaves the spacing out when it is 1.
    if "finterval" in imagej:
        stored.step["t"] = float(imagej["finterval"])
        stored.time_unit = unit_name(imagej.get("tunit", "s"))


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
    imagej = (
        not big
        and ".ome." not in path.name.lower()
        and dtype.name in ("uint8", "uint16", "float32")
        and upright
        and axes == "".join(axis for axis in "TZCYXS" if axis in axes)
    )
    ome = upright and not imagej and dtype.name not in ("int64", "uint64")
    spacing = {dim: abs(step) for dim, step in zip(AXES, grid.step, strict=True)}
    metadata = {"axes": axes, **(_ome_fields if ome else _imagej_fields)(grid, spacing, output)}
    with tifffile.TiffWriter(path, bigtiff=big, imagej=imagej, ome=ome) as file:
        file.write(
            _strips(bands, height, math.prod(row), rows, dtype),
            shape=shape,
            dtype=dtype,
            photometric="rgb" if colour else "minisblack",
            compression="zlib",
            rowsperstrip=rows,
            resolution=(1 / spacing["x"], 1 / spacing["y"]),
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
