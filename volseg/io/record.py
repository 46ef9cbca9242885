"""The record that volseg stores with every output: how it was made, and its exact geometry."""

import math
from collections.abc import Sequence
from typing import Any

from volseg.core.grid import AXES, World
from volseg.core.units import unit_ratio
from volseg.errors import InputError
from volseg.io.formats.reader import StoredImage

FORMAT_VERSION = 1


def check_version(record: dict[str, Any], name: str) -> None:
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{name} was written by volseg {record['volseg_version']}, in a newer format than "
            "this version reads. Upgrade volseg."
        )


def given_names(coordinates: Sequence[Any]) -> tuple[Any, ...]:
    """The names of channels, unless they only count them from 0."""
    return () if list(coordinates) == list(range(len(coordinates))) else tuple(coordinates)


def stored_names(record: dict[str, Any]) -> tuple[Any, ...]:
    """The names of the channels or classes in a single file."""
    classes = record["classes"] if record["output"] == "probability" else ()
    return given_names(record["grid"]["channel_names"] or classes)


def restore_grid(stored: StoredImage, record: dict[str, Any]) -> None:
    """Add what the format itself cannot hold, unless another program has changed the image."""
    stored.record, grid = record, record["grid"]
    stored.labels = record["output"] == "label"
    lengths = dict(zip(stored.axes, stored.reader.shape, strict=True))
    steps = dict(zip(AXES, grid["step"], strict=True))
    ratio = unit_ratio(stored.unit, grid["unit"])
    if [lengths.get(dim, 1) for dim in AXES] == list(grid["shape"]) and all(
        math.isclose(abs(stored.step[dim]) * ratio, abs(steps[dim]), rel_tol=1e-4)
        for dim in "zyx"
        if dim in stored.step and lengths.get(dim, 1) > 1
    ):
        stored.step, stored.origin = steps, dict(zip(AXES, grid["origin"], strict=True))
        stored.unit, stored.time_unit = grid["unit"], grid["time_unit"]
        stored.world = grid["world"] and World.from_dict(grid["world"])
        stored.channel_names = stored_names(record) or stored.channel_names
        stored.assumed, stored.notes = "", ()
        stored.assumed_spacing = grid.get("assumed_spacing", "")
