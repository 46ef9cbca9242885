"""The axes and the place in space of an OME-Zarr image's levels, in versions 0.1 to 0.6."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from volseg.errors import InputError
from volseg.io.dims import axis_letters
from volseg.io.formats.reader import StoredImage, set_axis

_AXIS_TYPES = {"time": "t", "channel": "c"}
_AXIS_ALIGNED = {"identity", "scale", "translation"}


def version_of(ome: dict[str, Any], name: str) -> str:
    version = str(ome.get("version") or ome["multiscales"][0].get("version") or "0.4")
    if not re.match(r"0\.[1-6](?!\d)", version):  # Drafts have suffixes, as in 0.6.dev4.
        raise InputError(
            f"{name} is OME-Zarr {version}, and volseg reads up to 0.6. Convert it to 0.6."
        )
    return version


def describe(stored: StoredImage, group: Any, ome: dict[str, Any], level: int, name: str) -> None:
    image = ome["multiscales"][0]
    own = image["datasets"][level].get("coordinateTransformations", [])
    shared, axes = image.get("coordinateTransformations", []), image.get("axes", "tczyx")
    if "coordinateSystems" in image:
        shared, axes = _coordinate_system(image, own[0])
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in axes]
    scale, shift = np.ones(len(axes)), np.zeros(len(axes))
    for step in _flattened([*own, *shared]):
        if (kind := step["type"]) not in _AXIS_ALIGNED:
            raise InputError(
                f"{name} places its voxels by a transformation of type {kind}, but a level may "
                "have only a scale and a translation. Export it again."
            )
        if kind != "identity":
            numbers = np.asarray(step[kind] if kind in step else group[step["path"]][:], float)
            if kind == "scale":
                scale, shift = scale * numbers, shift * numbers
            else:
                shift = shift + numbers
    stored.axes = "".join(
        _AXIS_TYPES.get(axis.get("type", "")) or axis_letters([axis["name"]]) for axis in axes
    )
    for axis, dim, size, origin in zip(axes, stored.axes, scale, shift, strict=True):
        set_axis(stored, dim, float(origin), float(size), axis.get("unit"))
    stored.labels = "image-label" in ome
    names = tuple(channel.get("label") for channel in ome.get("omero", {}).get("channels", []))
    stored.channel_names = names if all(names) else ()


def _coordinate_system(image: dict[str, Any], placing: dict[str, Any]) -> tuple[list[Any], Any]:
    """In 0.6, the further transformations to apply to a level, and the axes that they lead to.

    The levels share one system. Others, such as an atlas's, are views of the same voxels; one is
    followed only if it is the only one and merely scales and shifts, as in earlier versions.
    """
    systems = {system["name"]: system["axes"] for system in image["coordinateSystems"]}
    own = _system_name(placing.get("output")) or next(iter(systems))
    onward = [
        transform
        for transform in image.get("coordinateTransformations", [])
        if _system_name(transform.get("input")) == own
        and _system_name(transform.get("output")) in systems
    ]
    if len(onward) == 1 and {step["type"] for step in _flattened(onward)} <= _AXIS_ALIGNED:
        return onward, systems[_system_name(onward[0]["output"])]
    return [], systems[own]


def _system_name(reference: Any) -> Any:
    """Drafts of 0.6 give the bare name."""
    return reference.get("name") if isinstance(reference, dict) else reference


def _flattened(transforms: list[Any]) -> Iterator[dict[str, Any]]:
    for transform in transforms:
        if transform["type"] == "sequence":
            yield from _flattened(transform["transformations"])
        else:
            yield transform
