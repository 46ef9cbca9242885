"""The options that say which part of a file to read and how to measure it."""

import dataclasses
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from volseg.core import regions
from volseg.core.grid import AXES, Grid, Matrix, World
from volseg.core.regions import Region
from volseg.core.units import LENGTHS, unit_name, unit_ratio
from volseg.errors import InputError
from volseg.io.volume import FileSource, Volume

Span = int | slice | tuple[int, int] | str
Spacing = float | Sequence[float] | Mapping[str, float] | str


@dataclass(frozen=True)
class Selection:
    """See `volseg.open` for the meaning of each field."""

    axes: str | None = None
    spacing: Spacing | None = None
    unit: str | None = None
    channels: int | Sequence[int | str] | str | None = None
    time: Span | None = None
    region: Mapping[str, Span] | str | None = None
    level: int = 0
    dataset: str | None = None
    scratch: str | os.PathLike[str] | None = None

    def calibrate(self, volume: Volume) -> Volume:
        if self.spacing is None and self.unit is None:
            return volume
        grid = volume.grid
        sizes, unit = parse_spacing({} if self.spacing is None else self.spacing, grid.spatial_dims)
        unit = unit or (_length_unit(self.unit) if self.unit else grid.unit)
        ratio = unit_ratio(grid.unit, unit) if sizes else 1.0
        step, origin = list(grid.step), list(grid.origin)
        for axis, dim in enumerate(AXES[1:], 1):
            step[axis] = math.copysign(sizes.get(dim, step[axis] * ratio), step[axis])
            origin[axis] *= step[axis] / grid.step[axis]
        assumed = grid.assumed_spacing if grid.calibrated or not sizes else grid.spatial_dims
        grid = dataclasses.replace(
            grid,
            assumed_spacing="".join(dim for dim in assumed if dim not in sizes),
            step=tuple(step),
            origin=tuple(origin),
            unit=unit,
            world=grid.world and _in_other_unit(grid.world, ratio),
        )
        notes = tuple(note for note in volume.notes if note.keyword != "spacing" or not sizes)
        return dataclasses.replace(volume, grid=grid, notes=notes)

    def box(self, grid: Grid, name: str) -> Region:
        spans: dict[str, Any] = dict(
            _fields(self.region, grid.spatial_dims, "the region", "z=100:200,y=0:512")
            if isinstance(self.region, str)
            else self.region or {}
        )
        if self.time is not None:
            spans["t"] = self.time
        box = list(regions.whole(grid.shape))
        for dim, span in spans.items():
            if dim not in set(grid.dims) - {"c"}:
                raise InputError(
                    f"{name} has no axis {dim} to pick from: its axes are {', '.join(grid.dims)}."
                )
            box[AXES.index(dim)] = _span(span, grid.shape[AXES.index(dim)], dim, name)
        return tuple(box)

    def crop(self, volume: Volume) -> Volume:
        source, grid = volume.source, volume.grid
        assert isinstance(source, FileSource)
        box, picked = self.box(grid, volume.name), self._channels(volume)
        names = grid.channel_names and tuple(grid.channel_names[index] for index in picked)
        grid = dataclasses.replace(grid.crop(box), channel_names=names)
        return dataclasses.replace(volume, source=source.select(box, picked), grid=grid)

    def _channels(self, volume: Volume) -> list[int]:
        count, wanted = volume.source.channels, self.channels
        if wanted is None:
            return list(range(count))
        names = [str(name).casefold() for name in volume.grid.channel_names]
        if isinstance(wanted, str):
            whole_name = wanted.strip().casefold() in names
            separator = "[,;]" if re.search("[a-zA-Z]", wanted) else r"[,;\s]"
            wanted = [wanted] if whole_name else re.split(separator, _plain(wanted))
        picked: list[int] = []
        for item in wanted if isinstance(wanted, Iterable) else [wanted]:
            text = str(item).strip()
            wavelength = text in names and text.isdigit() and int(text) >= count
            if re.fullmatch(r"-?\d+|(-?\d+)?:(-?\d+)?", text) and not wavelength:
                picked += range(count)[_span(text, count, "c", volume.name)]
            elif text.casefold() in names:
                picked.append(names.index(text.casefold()))
            elif text:
                known = ", ".join(map(str, volume.grid.channel_names)) or f"0 to {count - 1}"
                raise InputError(
                    f"{volume.name} has no channel {text!r}. It has: {known}. "
                    "Write a list like 0,2, or a range like 0:2."
                )
        if not picked:
            raise InputError("`channels=` names no channel. Write it like 0,2.")
        return picked


def _in_other_unit(world: World, ratio: float) -> World:
    def convert(form: Matrix) -> Matrix:
        return (*((*row[:3], row[3] * ratio) for row in form[:3]), form[3])

    return dataclasses.replace(world, sform=convert(world.sform), qform=convert(world.qform))


def _plain(text: str) -> str:
    return text.strip().strip("()[]\"'").strip()


def _fields(text: str, dims: str, what: str, example: str) -> dict[str, str]:
    """Text such as ``z=1,y=2``, or one unnamed value for each of `dims`."""
    tight = re.sub(r"\s*([=:])\s*", r"\1", _plain(text))
    parts = [part for part in re.split(r"[,;\s]+", tight) if part]
    if parts and all(re.match(r"[a-zA-Z]=", part) for part in parts):
        fields = {part[0].lower(): part[2:] for part in parts}
        if len(fields) == len(parts):
            return fields
    elif len(parts) == len(dims) and "=" not in tight:
        return dict(zip(dims, parts, strict=True))
    raise InputError(
        f"Cannot read {what} {text!r}. Give one value for each of {', '.join(dims)}, or name "
        f"the axes as in {example}. Decimals take a point."
    )


def _span(span: Span, length: int, dim: str, name: str) -> slice:
    ends: Any = span
    if isinstance(span, str):
        if not re.fullmatch(r"-?\d+|(-?\d+)?:(-?\d+)?", text := "".join(span.split())):
            raise InputError(
                f"Cannot read {span!r} as a range along {dim}. Write an index, or START:STOP, "
                "where counting starts at 0 and STOP is left out."
            )
        ends = [int(end) if end else None for end in text.split(":")]
        ends = ends[0] if len(ends) == 1 else ends
    elif isinstance(span, slice):
        if span.step not in (None, 1):
            raise InputError(f"A range along {dim} cannot have a step. Slice the opened array.")
        ends = span.start, span.stop
    if not isinstance(ends, tuple | list):
        ends = int(ends), int(ends) + 1 or None
    start, stop = (
        default if end is None else int(end) + length * (end < 0)
        for end, default in zip(ends, (0, length), strict=True)
    )
    if not 0 <= start < stop <= length:
        raise InputError(
            f"{dim}={span} is empty or outside {name}, whose {dim} runs from 0 to {length - 1}."
        )
    return slice(start, stop)


def _length_unit(text: str) -> str:
    if (unit := unit_name(text)) not in LENGTHS:
        raise InputError(f"{text!r} is not a unit of length. Use nm, um, mm, cm or m.")
    return unit


def parse_spacing(spacing: Spacing, dims: str) -> tuple[dict[str, float], str | None]:
    """Sizes by dim, and their unit if the text names one, as in ``2,0.5,0.5um``."""
    unit = None
    sizes: dict[str, Any]
    if isinstance(spacing, str):
        text = re.sub(r"(?<![,;\s])\s*[x×]\s*(?=[\d.])", ",", _plain(spacing))
        text = re.sub(r"(?<=[\d.])\s+(?=[^\W\d]+\b(?!\s*=))", "", text)
        single = not re.search(r"[,;=\s]", text)
        fields = (
            dict.fromkeys(dims, text)
            if single
            else _fields(text, dims, "the spacing", "z=2,y=0.5,x=0.5um")
        )
        found = {
            d: re.fullmatch(r"((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)(\D*)", v)
            for d, v in fields.items()
        }
        if not all(found.values()):
            raise InputError(f"Cannot read the spacing {spacing!r}. Write it like 2,0.5,0.5um.")
        units = {dim: _length_unit(match[2]) for dim, match in found.items() if match and match[2]}
        unit = next(reversed(units.values()), None)
        sizes = {d: float(m[1]) * unit_ratio(units.get(d), unit) for d, m in found.items() if m}
    elif isinstance(spacing, Mapping):
        sizes = dict(spacing)
    elif not hasattr(spacing, "__len__"):
        sizes = dict.fromkeys(dims, spacing)
    elif len(values := list(spacing)) == len(dims):  # type: ignore[arg-type]
        sizes = dict(zip(dims, values, strict=True))
    else:
        raise InputError(
            f"The spacing needs one size for each of {', '.join(dims)}: got {spacing}."
        )
    if not all(dim in set(dims) and 0 < size < math.inf for dim, size in sizes.items()):
        raise InputError(
            f"The spacing {spacing!r} must give sizes above 0 along {', '.join(dims)}. "
            "Decimals take a point."
        )
    return {dim: float(size) for dim, size in sizes.items()}, unit
