"""A folder or glob of slices as one volume."""

import contextlib
import dataclasses
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from volseg.blocks import regions
from volseg.blocks.regions import Region
from volseg.errors import InputError, warn
from volseg.io.formats import format_module, split_suffix
from volseg.io.reader import Reader, Stored, reading
from volseg.units import format_shape


def _open_slice(path: Path, alone: bool = True) -> Stored:
    module = split_suffix(path.name)[2]
    options = {"alone": alone} if module == "tiff" else {}
    with reading(str(path)):
        stored: Stored = format_module(str(module)).read(path, str(path), **options)
    return stored


class _Files(Reader):
    """One file for each index of the first axis. The hardest to decode sets the cost."""

    def __init__(self, paths: list[Path], hardest: Reader, greys: dict[int, np.ndarray]) -> None:
        self.paths, self.dtype = tuple(paths), hardest.dtype.newbyteorder("=")
        self.greys = greys  # by slice, the grey that each index of its palette stands for
        self.shape = (len(paths), *hardest.shape)
        self.chunks = (1, *hardest.chunks)
        self.sequential, self.separate_axes = hardest.sequential, 1 + hardest.separate_axes
        self.cost, self._overhead = hardest.cost, hardest.overhead
        self.current: tuple[int, Reader] | None = None
        self.closing: contextlib.ExitStack | None = None

    @property
    def overhead(self) -> int:
        return self._overhead

    @contextlib.contextmanager
    def in_order(self) -> Iterator[Reader]:
        twin = object.__new__(_Files)
        with contextlib.ExitStack() as closing:
            vars(twin).update(vars(self), closing=closing)
            yield twin

    def _slice(self, index: int) -> Reader:
        if self.closing is None:
            return _open_slice(self.paths[index]).reader
        if self.current is None or self.current[0] != index:
            self.closing.close()
            self.current = None
            reader = _open_slice(self.paths[index]).reader
            self.current = index, self.closing.enter_context(reader.in_order())
        return self.current[1]

    def read(self, region: Region) -> np.ndarray:
        result = np.empty(regions.extent(region), self.dtype)
        for plane, index in zip(result, range(region[0].start, region[0].stop), strict=True):
            with reading(str(self.paths[index])):
                plane[...] = self._slice(index).read(region[1:])
            if index in self.greys:
                plane[...] = self.greys[index].take(plane, mode="clip")
        return result


def read(path: Path, name: str, level: int = 0, dataset: str | None = None) -> Stored:
    stored = read_files(list(path.iterdir()), name)
    stored.folder = path
    return stored


def read_files(candidates: list[Path], name: str) -> Stored:
    paths = _slices_among(candidates, name)
    first = alone = _open_slice(paths[0])
    # A slice may still carry the description of the whole stack that it was cut from.
    with contextlib.suppress(InputError) if len(paths) > 1 else contextlib.nullcontext():
        first = _open_slice(paths[0], alone=False)
    if len(paths) == 1 or set(first.reader.paths) >= set(paths):  # an OME-TIFF in many files
        return first
    kinds, palettes, hardest = [], [], alone.reader
    for path in paths:
        each = _open_slice(path)
        kinds.append(f"{format_shape(each.reader.shape)} {each.reader.dtype.name}")
        palettes.append(each.palette)
        hardest = max(hardest, each.reader, key=lambda r: (r.sequential, r.overhead, r.cost))
    usual = Counter(kinds).most_common(1)[0][0]
    for path, kind in zip(paths, kinds, strict=True):
        if kind != usual:
            raise InputError(
                f"{path} is {kind}, but the other slices in {name} are {usual}. "
                "Move it away, or pick the slices with a quoted glob such as 'folder/slice*.tif'."
            )
    axes = first.axes if first.reader.shape == alone.reader.shape else alone.axes
    axes = "".join(
        "1" if length == 1 and dim not in "yx" else dim
        for dim, length in zip(axes, alone.reader.shape, strict=True)
    )
    axes = "t" + axes if "z" in axes or "?" in axes else "?" + axes
    step = {
        dim: size
        for dim, size in first.step.items()
        if dim != "z" or first.record is None or "z" in axes
    }
    greys = _greys(palettes, name)
    return dataclasses.replace(
        first,
        reader=_Files(paths, hardest, greys),
        axes=axes,
        step=step,
        palette=None if greys else first.palette,
        record=None,
        assumed="t",
    )


def _greys(palettes: list[Any], name: str) -> dict[int, np.ndarray]:
    """Programs that shrink PNGs give each its own palette, so that indices cannot be compared."""
    if all(np.array_equal(palette, palettes[0]) for palette in palettes):
        return {}
    tables = {index: table for index, table in enumerate(palettes) if table is not None}
    if any((table != table[:, :1]).any() for table in tables.values()):
        raise InputError(f"The slices in {name} have different palettes. Save them as RGB or grey.")
    return {
        index: (table[:, 0] >> 8 * (table.itemsize - 1)).astype(np.uint8)
        for index, table in tables.items()
    }


def _slices_among(candidates: list[Path], name: str) -> list[Path]:
    """The files of the commonest kind, in numerical order. Logs and previews lie among them."""

    def kind(path: Path) -> str:
        _, suffix, module = split_suffix(path.name)
        return "tiff" if module == "tiff" else suffix.lower().replace("jpeg", "jpg")

    found = [
        path
        for path in candidates
        if split_suffix(path.name)[2] in ("tiff", "picture") and not path.name.startswith(".")
    ]
    if not found:
        raise InputError(f"{name} holds no TIFF, PNG, JPEG or BMP slices, and is no Zarr store.")
    kinds = Counter(map(kind, found))
    usual = max(kinds, key=lambda suffix: (kinds[suffix], suffix == "tiff", suffix))
    found = sorted((path for path in found if kind(path) == usual), key=_numerical)
    if ordered := _by_position(found):
        return ordered
    patterns = Counter(map(_pattern, found))
    (pattern, count), *others = patterns.most_common()
    if others and count > 1:
        odd = next(path for path in found if _pattern(path) != pattern)
        if len(found) - count > max(count // 4, 1):
            raise InputError(
                f"{name} holds more than one series of slices, such as {odd.name} and "
                f"{next(p for p in found if _pattern(p) == pattern).name}. "
                "Pick one with a quoted glob."
            )
        warn(
            f"Left out {len(found) - count} of the files in {name} whose names, "
            f"like {odd.name}, do not fit the series."
        )
        found = [path for path in found if _pattern(path) == pattern]
    _check_numbering(found, name)
    return found


def _by_position(paths: list[Path]) -> list[Path] | None:
    """The files in order, if their names hold evenly spaced positions such as -0.5 and 1.25."""
    parts = [re.split(r"(-?\d+(?:\.\d+)?)", str(path)) for path in paths]
    if len({tuple(part[::2]) for part in parts}) > 1:
        return None
    fields = [column for column in zip(*parts, strict=True) if len(set(column)) > 1]
    if len(fields) != 1:
        return None
    positions = np.array(fields[0], float)
    if np.signbit(positions).all():  # The dash is a hyphen.
        positions = -positions
    gaps = np.diff(np.sort(positions))
    if not gaps.min() > 0.75 * gaps.max():
        return None
    return [paths[index] for index in np.argsort(positions)]


def _pattern(path: Path) -> str:
    return re.sub(r"\d+", "#", str(path.parent / split_suffix(path.name)[0]).casefold())


def _numbers(path: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", str(path))]


def _numerical(path: Path) -> list[str | int]:
    parts = re.split(r"(\d+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _check_numbering(paths: list[Path], name: str) -> None:
    if len(set(map(_pattern, paths))) > 1:
        return
    fields = [column for column in zip(*map(_numbers, paths), strict=False) if len(set(column)) > 1]
    sizes = [len(set(column)) for column in fields]
    if len(fields) > 1 and max(sizes) < len(paths) >= 0.75 * math.prod(sizes):
        raise InputError(
            f"The names in {name} count along {len(fields)} axes, as in {paths[0].name} and "
            f"{paths[-1].name}. Give one quoted glob for each channel or time point."
        )
    if len(fields) == 1:
        gaps = [after - before for before, after in itertools.pairwise(fields[0])]
        usual = Counter(gaps).most_common(1)[0][0]
        for gap, (before, after) in zip(gaps, itertools.pairwise(paths), strict=True):
            if gap != usual:
                warn(
                    f"The numbering in {name} jumps from {before.name} to {after.name}: "
                    "a slice may be missing."
                )
                return
