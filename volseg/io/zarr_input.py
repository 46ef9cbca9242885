"""Finding the image in a Zarr store: a plain array, an OME-Zarr image, or xarray's variables."""

import base64
import contextlib
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from volseg.errors import InputError
from volseg.grid import World
from volseg.io.formats import unfinished
from volseg.io.reader import Stored, axis_letters, choose, even_step, set_axis
from volseg.io.record import check_version
from volseg.io.zarr_array import ZarrArray

_OME_VERSIONS = ("0.1", "0.2", "0.3", "0.4", "0.5")
_OME_TYPES = {"time": "t", "channel": "c"}


def open_node(location: Path | str) -> Any:
    """The array or group at a path or URL, or None. Opening never creates anything."""
    with contextlib.suppress(FileNotFoundError, zarr.errors.NodeTypeValidationError):
        return zarr.open_array(location, mode="r")
    with contextlib.suppress(FileNotFoundError):
        # Consolidated metadata may be stale, and is needed only where a folder cannot be listed.
        trusted = False if isinstance(location, Path) else None
        return zarr.open_group(location, mode="r", use_consolidated=trusted)
    return None


def read(location: Path | str, name: str, level: int = 0, dataset: str | None = None) -> Stored:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Object at .* is not recognized")
        node = open_node(location)
        if node is None:
            raise InputError(f"{name} holds no Zarr array or group. Check the path.")
        if isinstance(node, zarr.Array):
            stored = _array_in_context(node, location, name)
            if level or dataset is not None:
                raise InputError(f"{name} is one array, so it has no --level or --dataset.")
        else:
            stored = _group(node, name, level, dataset)
    if isinstance(location, Path):
        stored.folder = location
    return stored


def _ome(node: Any) -> dict[str, Any]:
    attributes = dict(node.attrs)
    return dict(attributes.get("ome", attributes))


def _array_in_context(array: Any, location: Path | str, name: str) -> Stored:
    """An array that was named by its own path still has its geometry in the groups above."""
    text, parent = str(location).rstrip("/"), None
    for depth in (1, 2) if isinstance(location, Path) else ():
        group = open_node(Path(text).parents[depth - 1])
        if not isinstance(group, zarr.Group):
            break
        parent = group if depth == 1 else parent
        key = "/".join(Path(text).parts[-depth:])
        for image in _ome(group).get("multiscales", [])[:1]:
            paths = [entry["path"] for entry in image["datasets"]]
            if key in paths:
                return _group(group, name, paths.index(key), None)
    return _variable(array, parent, name)


def _group(group: Any, name: str, level: int, dataset: str | None) -> Stored:
    ome, record = _ome(group), group.attrs.get("volseg")
    if record:
        check_version(record, name)
        if not record["complete"]:
            raise unfinished(name)
    if dataset is not None:
        node = group.get(dataset.strip("/"))
        if node is None:
            choose(_images(group), dataset, name, "a Zarr group")
        if isinstance(node, zarr.Group):
            return _group(node, name, level, None)
        paths = [
            entry["path"] for image in ome.get("multiscales", [])[:1] for entry in image["datasets"]
        ]
        if dataset.strip("/") not in paths:
            if level:
                raise InputError(f"{name} has no pyramid, so it has no --level {level}.")
            return _variable(node, group if "/" not in dataset.strip("/") else None, name)
        level = level or paths.index(dataset.strip("/"))
    if "multiscales" in ome:
        stored = _multiscale(group, ome, name, level)
        if record:
            stored.record, world = record, record["grid"]["world"]
            stored.world = world and World.from_dict(world)
            stored.channel_names = stored.channel_names or tuple(record["grid"]["channel_names"])
            for dim, step, origin in zip(
                "zyx", record["grid"]["step"][1:], record["grid"]["origin"][1:], strict=True
            ):
                stored.step.setdefault(dim, step)
                stored.origin.setdefault(dim, origin)
        return stored
    for kind, members in (("plate", "wells"), ("well", "images")):
        if kind in ome:
            paths = [member["path"] for member in ome[kind][members]]
            example = paths[0] + "/0" * (kind == "plate") if paths else "A/1/0"
            raise InputError(
                f"{name} is an OME-Zarr {kind} with {len(paths)} {members}, not one image. "
                f"Give the path of one field, such as {name.rstrip('/')}/{example}."
            )
    return _group(group, name, level, choose(_images(group), None, name, "a Zarr group"))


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


def _multiscale(group: Any, ome: dict[str, Any], name: str, level: int) -> Stored:
    image = ome["multiscales"][0]
    version = str(ome.get("version") or image.get("version") or "0.4")
    if version not in _OME_VERSIONS:
        raise InputError(
            f"{name} is OME-Zarr {version}, and volseg reads up to 0.5. Convert it to 0.5."
        )
    levels = image["datasets"]
    if not 0 <= level < len(levels):
        raise InputError(f"{name} has levels 0 to {len(levels) - 1}, so no --level {level}.")
    array = group[levels[level]["path"]]
    axes = [a if isinstance(a, dict) else {"name": a} for a in image.get("axes", "tczyx")]
    letters = "".join(_OME_TYPES.get(a.get("type", "")) or axis_letters([a["name"]]) for a in axes)
    scale, shift = np.ones(array.ndim), np.zeros(array.ndim)
    for owner in (levels[level], image):
        for transform in owner.get("coordinateTransformations", []):
            factor = np.array(transform.get("scale", 1.0), float)
            scale, shift = scale * factor, shift * factor + transform.get("translation", 0.0)
    stored = _variable(array, None, name)
    stored.axes, stored.format = letters, f"OME-Zarr {version}"
    stored.labels = "image-label" in ome
    for axis, dim, step, origin in zip(axes, letters, scale, shift, strict=True):
        set_axis(stored, dim, float(origin), float(step), axis.get("unit"))
    names = tuple(channel.get("label") for channel in ome.get("omero", {}).get("channels", []))
    stored.channel_names = names if all(names) else ()
    return stored


def _variable(array: Any, group: Any, name: str) -> Stored:
    """An array, with whatever xarray's conventions say of it."""
    attributes = dict(array.attrs)
    names = getattr(array.metadata, "dimension_names", None) or attributes.get("_ARRAY_DIMENSIONS")
    stored = Stored(ZarrArray(array), axis_letters(names or "?" * array.ndim), "Zarr")
    stored.scale = (
        float(attributes.get("scale_factor", 1)),
        float(attributes.get("add_offset", 0)),
    )
    missing = attributes.get("_FillValue")
    fill = array.metadata.fill_value
    # Most writers leave a fill value of 0 without meaning that zeros are missing.
    if "_ARRAY_DIMENSIONS" in attributes and fill is not None and (fill or stored.scale != (1, 0)):
        missing = fill.item()
    if isinstance(missing, str):  # xarray stores a float's bytes in base 64.
        missing = float(np.frombuffer(base64.b64decode(missing), "<f8")[0])
    stored.missing = None if missing is None or np.isnan(missing) else missing
    if "world" in attributes and isinstance(attributes["world"], str):
        stored.world = World.from_dict(json.loads(attributes["world"]))
    for dim, key in zip(stored.axes, names or (), strict=False):
        axis = group.get(key) if group is not None and key else None
        if not isinstance(axis, zarr.Array) or axis.ndim != 1:
            continue
        values = np.asarray(axis[:])
        if dim == "c":
            stored.channel_names = tuple(values.tolist()) if values.dtype.kind in "OUT" else ()
        elif dim != "?" and values.dtype.kind in "iuf":
            set_axis(stored, dim, *even_step(values, axis.attrs, dim, name))
    return stored
