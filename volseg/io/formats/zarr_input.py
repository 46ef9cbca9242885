"""Finding the image in a Zarr store: a plain array, an OME-Zarr image, or xarray's variables."""

import base64
import contextlib
import itertools
import json
import struct
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from volseg.core.grid import World
from volseg.errors import InputError
from volseg.io.dims import axis_letters, is_unknown
from volseg.io.formats import ome_zarr
from volseg.io.formats.reader import ArrayReader, Reader, StoredImage, choose, even_step, set_axis
from volseg.io.formats.values import with_cf
from volseg.io.formats.zarr_array import ANY_CHUNK_GRID, ZarrArray
from volseg.io.paths import unfinished
from volseg.io.record import check_version, given_names


def open_node(location: Any) -> Any:
    """The array or group at a path or in a remote store, or None. Nothing is ever created."""
    with contextlib.suppress(FileNotFoundError, zarr.errors.NodeTypeValidationError):
        return zarr.open_array(location, mode="r")
    with contextlib.suppress(FileNotFoundError):
        # Consolidated metadata may be stale, and is needed only where a folder cannot be listed.
        trusted = False if isinstance(location, Path) else None
        return zarr.open_group(location, mode="r", use_consolidated=trusted)
    return None


def read(location: Any, name: str, level: int = 0, dataset: str | None = None) -> StoredImage:
    """`location` is a path or a `RemoteStore`."""
    with warnings.catch_warnings(), zarr.config.set(ANY_CHUNK_GRID):
        warnings.filterwarnings("ignore", "Object at .* is not recognized")
        node = open_node(location)
        if node is None and getattr(location, "denied", False):
            raise PermissionError
        if node is None:
            raise InputError(f"{name} holds no Zarr array or group. Check the path.")
        if isinstance(node, zarr.Array):
            stored = _array_in_context(node, location, name)
            if level or dataset is not None:
                raise InputError(f"{name} is one array, so it has no `level=` or `dataset=`.")
        else:
            stored = _group(node, name, level, dataset)
    if isinstance(location, Path):
        stored.folder = location
    return stored


def _ome(node: Any) -> dict[str, Any]:
    attributes = dict(node.attrs)
    return dict(attributes.get("ome", attributes))


def _array_in_context(array: Any, location: Any, name: str) -> StoredImage:
    """An array that was named by its own path still has its geometry in the groups above."""
    parent = None
    for depth, (above, key) in enumerate(_folders_above(location), 1):
        group = open_node(above)
        if not isinstance(group, zarr.Group):
            break
        parent = group if depth == 1 else parent
        for image in _ome(group).get("multiscales", [])[:1]:
            paths = [entry["path"] for entry in image["datasets"]]
            if key in paths:
                return _group(group, name, paths.index(key), None)
    return _variable(array, parent, name)


def _folders_above(location: Any) -> list[tuple[Any, str]]:
    """The two folders above an array, each with the array's key in it."""
    if not isinstance(location, Path):
        return list(location.folders_above())[:2]
    return [(above, location.relative_to(above).as_posix()) for above in location.parents[:2]]


def _group(group: Any, name: str, level: int, dataset: str | None) -> StoredImage:
    ome, record = _ome(group), group.attrs.get("volseg")
    if record:
        check_version(record, name)
        if not record["complete"]:
            raise unfinished(name)
    if dataset is not None:
        node = group.get(dataset.strip("/"))
        if node is None:
            choose(_listed(group, name), dataset, name, "a Zarr group")
        if isinstance(node, zarr.Group):
            return _group(node, name, level, None)
        paths = [
            entry["path"] for image in ome.get("multiscales", [])[:1] for entry in image["datasets"]
        ]
        if dataset.strip("/") not in paths:
            if level:
                raise InputError(f"{name} has no pyramid, so it has no `level={level}`.")
            return _variable(node, group if "/" not in dataset.strip("/") else None, name)
        level = level or paths.index(dataset.strip("/"))
    if "multiscales" in ome:
        axes = [axis["name"] for axis in ome["multiscales"][0]["axes"]] if record else []
        along_c = group.get("c") if "c" in axes else None
        channels = () if along_c is None else given_names(along_c[:].tolist())
        stored = _multiscale(group, ome, name, level)
        if record:
            stored.record, world = record, record["grid"]["world"]
            stored.world = world and World.from_dict(world)
            stored.channel_names = (
                stored.channel_names or channels or tuple(record["grid"]["channel_names"])
            )
            for dim, step, origin in zip(
                "zyx", record["grid"]["step"][1:], record["grid"]["origin"][1:], strict=True
            ):
                stored.step.setdefault(dim, step)
                stored.origin.setdefault(dim, origin)
            stored.assumed_spacing = record["grid"].get("assumed_spacing", "")
        return stored
    for kind, members in (("plate", "wells"), ("well", "images")):
        if kind in ome:
            paths = [member["path"] for member in ome[kind][members]]
            example = paths[0] + "/0" * (kind == "plate") if paths else "A/1/0"
            raise InputError(
                f"{name} is an OME-Zarr {kind} with {len(paths)} {members}, not one image. "
                f"Give the path of one field, such as {name.rstrip('/')}/{example}."
            )
    return _group(group, name, level, choose(_listed(group, name), None, name, "a Zarr group"))


def _listed(group: Any, name: str) -> list[str]:
    """The images in a group. Most servers do not list their folders."""
    if "bioformats2raw.layout" in _ome(group):  # Its images are numbered from 0.
        return list(itertools.takewhile(group.__contains__, map(str, itertools.count())))
    if "://" not in name:
        return _images(group)
    with contextlib.suppress(Exception):  # Each protocol has its own way to refuse.
        if names := _images(group):
            return names
    raise InputError(
        f"{name} is a Zarr group that lists no image. Name one with `volseg.open(dataset=)`."
    )


def _images(group: Any) -> list[str]:
    names, members = [], dict(group.members())
    coordinates = " ".join(str(node.attrs.get("coordinates", "")) for node in members.values())
    for key, node in sorted(members.items()):
        if isinstance(node, zarr.Array):
            names += [key] * (node.ndim > 1 and key not in coordinates.split())
        elif "multiscales" in _ome(node):
            names.append(key)
        else:
            names += [f"{key}/{inner}" for inner in _images(node)]
    return names


def _multiscale(group: Any, ome: dict[str, Any], name: str, level: int) -> StoredImage:
    version, levels = ome_zarr.version_of(ome, name), ome["multiscales"][0]["datasets"]
    if not 0 <= level < len(levels):
        raise InputError(f"{name} has levels 0 to {len(levels) - 1}, so no `level={level}`.")
    stored = _variable(group[levels[level]["path"]], None, name)
    stored.format = f"OME-Zarr {version}"
    ome_zarr.describe(stored, group, ome, level, name)
    return stored


def _variable(array: Any, group: Any, name: str) -> StoredImage:
    """An array, with whatever xarray's conventions say of it."""
    attributes = dict(array.attrs)
    names = getattr(array.metadata, "dimension_names", None) or attributes.get("_ARRAY_DIMENSIONS")
    letters, coordinates = axis_letters(names or "?" * array.ndim), {}
    # These come first: once the image is watched, a denied request for metadata is an error.
    for dim, key in zip(letters, names or (), strict=False):
        axis = group.get(key) if group is not None and key else None
        if isinstance(axis, zarr.Array) and axis.ndim == 1:
            values = np.asarray(axis[:])
            if values.dtype.kind in "iuf":
                values = _decoded(ArrayReader(values), axis).read((slice(0, len(values)),))
            coordinates[dim] = values, dict(axis.attrs)
    stored = StoredImage(_decoded(ZarrArray(array, name), array), letters, "Zarr")
    if any(is_unknown(key) for dim, key in zip(letters, names or (), strict=False) if dim == "t"):
        stored.assumed = "t"
    if "world" in attributes and isinstance(attributes["world"], str):
        stored.world = World.from_dict(json.loads(attributes["world"]))
    for dim, (values, about) in coordinates.items():
        if dim == "c":
            stored.channel_names = (
                given_names(values.tolist()) if values.dtype.kind in "OUTiu" else ()
            )
        elif dim != "?" and values.dtype.kind in "iuf":
            set_axis(stored, dim, *even_step(values, about, dim, name))
    return stored


def _decoded(reader: Reader, array: Any) -> Reader:
    """xarray keeps a variable's fill value in a different place in each format of Zarr."""
    attributes, fill = dict(array.attrs), array.metadata.fill_value
    scaled = "scale_factor" in attributes or "add_offset" in attributes
    # Most writers leave a fill value of 0 without meaning that zeros are missing.
    if "_ARRAY_DIMENSIONS" in attributes and fill is not None and (fill or scaled):
        attributes["_FillValue"] = fill
    elif isinstance(text := attributes.get("_FillValue"), str) and array.dtype.kind == "f":
        # xarray's specification of its Zarr encoding: a little-endian double, in base 64.
        (attributes["_FillValue"],) = struct.unpack("<d", base64.b64decode(text))
    return with_cf(reader, attributes)
