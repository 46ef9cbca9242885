"""Telling from their names which files of a folder are a stack's slices, and in what order."""

import fnmatch
import glob
import itertools
import math
import os
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from volseg.errors import InputError, warn
from volseg.io.paths import split_suffix

_KINDS = ("tiff", ".png", ".bmp", ".jpg")  # from the likeliest original to the likeliest preview
_NUMBER = r"-?\d+(?:\.\d+)?"
_MAX_PREVIEWS = 2
_MAX_LISTED = 4


def image_files(candidates: list[Path], name: str) -> list[Path]:
    """The TIFFs and pictures, in numerical order. Logs and hidden files lie among them."""
    found = [
        path
        for path in candidates
        if split_suffix(path.name)[2] in ("tiff", "picture") and not path.name.startswith(".")
    ]
    if not found:
        raise InputError(f"{name} holds no TIFF, PNG, JPEG or BMP slices, and is no Zarr store.")
    return sorted(found, key=_numerical)


def one_series(images: list[Path], name: str) -> list[Path]:
    """The slices in order, less any previews. A second series or an uneven count is refused."""
    by_kind = {kind: [path for path in images if _kind(path) == kind] for kind in _KINDS}
    paths = max(by_kind.values(), key=len)
    main, *others = _by_pattern(paths)
    if len(main) == 1:  # No two names are alike, so none is the odd one.
        return paths
    strays = [path for group in others for path in group]
    rivals = [group for group in others if len(group) > 1 or len(strays) > max(len(main) // 4, 1)]
    # Files in another format are previews if they are few, or if they have the slices' names.
    stems = set(map(_stem, paths))
    rest = [path for path in images if _stem(path) not in stems]
    rivals += [group for group in _by_pattern(rest) if len(group) > _MAX_PREVIEWS]
    if rivals:
        choices = ", ".join(_describe(group, images) for group in [main, *rivals][:_MAX_LISTED])
        raise InputError(
            f"{name} holds more than one series of slices: {choices}. Pick one with a quoted glob."
        )
    if strays:
        warn(
            f"Left out {len(strays)} of the files in {name} whose names, "
            f"like {strays[0].name}, do not fit the series."
        )
    return _in_order(main, name)


def _kind(path: Path) -> str:
    _, suffix, module = split_suffix(path.name)
    return "tiff" if module == "tiff" else suffix.lower().replace("jpeg", "jpg")


def _stem(path: Path) -> str:
    return str(path.parent / split_suffix(path.name)[0]).casefold()


def _numerical(path: Path) -> list[str | int]:
    parts = re.split(r"(\d+)", str(path).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _by_pattern(paths: list[Path]) -> list[list[Path]]:
    """Groups of files whose names differ only in their numbers, the largest first."""
    groups = defaultdict(list)
    for path in paths:
        groups[re.sub(_NUMBER, "#", _stem(path)), _kind(path)].append(path)
    return sorted(groups.values(), key=len, reverse=True)


def _describe(group: list[Path], images: list[Path]) -> str:
    """A glob for a group of files, from the folder that holds them all, and their count."""
    folder = os.path.commonpath([path.parent for path in images])
    names = {path: path.relative_to(folder).as_posix() for path in images}
    parts = zip(*(re.split(f"({_NUMBER})", names[path]) for path in group), strict=False)
    columns = [sorted(set(texts)) for texts in parts]
    # No one glob stands for a number and nothing else, so take the one that matches least.
    patterns = [
        "".join(number if len(texts) > 1 else glob.escape(texts[0]) for texts in columns)
        for number in ("*", "*[0-9]", "[-0-9]*")
    ]
    pattern = min(patterns, key=lambda pattern: len(fnmatch.filter(names.values(), pattern)))
    return f"'{pattern}' ({len(group)} file{'s' * (len(group) > 1)})"


def _positions(paths: list[Path]) -> np.ndarray | None:
    """The number, such as -0.5 or 12, in which names of one pattern differ, if it is only one."""
    parts = [re.split(f"({_NUMBER})", _stem(path)) for path in paths]
    fields = [column for column in zip(*parts, strict=True) if len(set(column)) > 1]
    if len(fields) != 1:
        return None
    positions = np.array(fields[0], float)
    return -positions if np.signbit(positions).all() else positions  # The dash may be a hyphen.


def _uneven_at(positions: np.ndarray) -> int | None:
    """The index, in sorted order, of the first position that an unusual gap follows."""
    gaps = np.diff(np.sort(positions))
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    # Positions such as 0, 33 and 67 are even ones that were rounded.
    decimals = next((n for n in range(9) if (positions.round(n) == positions).all()), 9)
    tolerance = min(max(1.01 * 10.0**-decimals, usual / 20), usual / 4)
    odd = np.flatnonzero((np.abs(gaps - usual) > tolerance) | (gaps == 0))
    return int(odd[0]) if len(odd) else None


def _in_order(paths: list[Path], name: str) -> list[Path]:
    """Names may hold several numbers, such as a time, but if one counts it must count evenly."""
    numbers = [map(int, re.findall(r"\d+", _stem(path))) for path in paths]
    fields = [column for column in zip(*numbers, strict=False) if len(set(column)) > 1]
    unique = [np.array(column, float) for column in fields if len(set(column)) == len(paths)]
    counters = [c for c in unique if _uneven_at(c) is None or (np.diff(c) > 0).all()]
    if (positions := _positions(paths)) is not None:
        # A point may only part two numbers, as in scan2.9 and scan2.10.
        counters = [positions, *(counters if len(fields) == 1 and positions.min() >= 0 else [])]
    elif not unique and _counts_along_several_axes(fields):
        raise InputError(
            f"The names in {name} count along {len(fields)} axes, as in {paths[0].name} and "
            f"{paths[-1].name}. Give one quoted glob for each scan, channel or time point."
        )
    for counter in counters:
        if _uneven_at(counter) is None:
            return [paths[index] for index in np.argsort(counter)]
    if not counters:
        return paths
    before, after = (paths[n].name for n in np.argsort(counters[0])[_uneven_at(counters[0]) :][:2])
    raise InputError(
        f"The numbering in {name} jumps from {before} to {after}, so slices are missing or "
        "unevenly spaced. Restore them, pick an even run with a quoted glob, or, if the slices "
        "are evenly spaced after all, number them in turn."
    )


def _counts_along_several_axes(fields: list[tuple[int, ...]]) -> bool:
    """Whether the numbers fill a grid or start again, unlike the parts of a date and time."""
    if len(fields) < 2:
        return False
    rows = list(zip(*fields, strict=True))
    starts = {next(run)[-1] for _, run in itertools.groupby(rows, lambda row: row[:-1])}
    return len(starts) == 1 or len(rows) >= 0.75 * math.prod(len(set(f)) for f in fields)
