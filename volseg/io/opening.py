"""Opening a path or URL with the module for its format."""

import os
import re
from pathlib import Path

from volseg.errors import InputError
from volseg.io.formats.reader import StoredImage, reading
from volseg.io.formats.slices import read_files
from volseg.io.formats.watched import WatchedReader
from volseg.io.paths import (
    UNFINISHED_SUFFIX,
    ZARR_MARKERS,
    ZIPPED,
    Location,
    format_module,
    is_url,
    local_path,
    split_suffix,
    unfinished,
)
from volseg.io.selection import Selection
from volseg.io.volume import Volume, volume_of

READ = "Zarr, NIfTI, Analyze, MGZ, TIFF, PNG, JPEG, HDF5 and MRC"


def open_stored(
    location: Location,
    level: int = 0,
    dataset: str | None = None,
    scratch: Location | None = None,
    name: str | None = None,
) -> StoredImage:
    """`name` is what messages call the image, if `location` is only a copy of it."""
    name = name or os.fspath(location)
    with reading(name):
        if is_url(location):
            return _open_url(name, level, dataset, local_path(scratch) if scratch else None)
        path = local_path(location)
        if not path.exists():
            return _open_missing(path, name, level, dataset)
        module = split_suffix(path.name)[2]
        if path.is_dir():
            marked = any((path / marker).exists() for marker in ZARR_MARKERS)
            if module == "zarr_input" and not marked and (path / UNFINISHED_SUFFIX).exists():
                raise unfinished(name)
            module = "zarr_input" if marked or module == "zarr_input" else "slices"
        elif path.suffix.lower() in ZIPPED:
            return format_module("remote").open_zipped(path, name, level, dataset)
        elif module in (None, "zarr_input"):
            raise InputError(f"{name} is not in a format that volseg reads: {READ}.")
        elif not path.stat().st_size:
            raise InputError(f"{name} is empty (0 bytes). Copy or export the file again.")
        assert module is not None
        if level and module not in ("zarr_input", "tiff", "slices"):
            raise InputError(f"{name} has no pyramid, so it has no `level={level}`.")
        if dataset is not None and module not in ("zarr_input", "tiff", "slices", "hdf5"):
            raise InputError(f"{name} holds one image, so it needs no `dataset=`.")
        stored: StoredImage = format_module(module).read(path, name, level, dataset)
        # A Zarr store watches its own chunks, of which there may be millions.
        return stored if module == "zarr_input" else _watched(stored, name)


def _open_url(url: str, level: int, dataset: str | None, scratch: Path | None) -> StoredImage:
    match format_module("remote").fetch(url, level, dataset, scratch):
        case path, None:
            return open_stored(path, level, dataset)
        case copy, digest:
            stored = open_stored(copy, level, dataset, name=url)
            stored.fingerprint = [url, digest]
            return stored
        case store:
            return store


def _watched(stored: StoredImage, name: str) -> StoredImage:
    stored.reader = WatchedReader(stored.reader, name)
    return stored


def _open_missing(path: Path, name: str, level: int, dataset: str | None) -> StoredImage:
    if re.search(r"[*?\[]", name):
        # Brackets in the name of a folder that exists are not a pattern.
        base = next(folder for folder in path.parents if folder.exists())
        if not (matches := list(base.glob(str(path.relative_to(base))))):
            raise InputError(f"No file matches {name}. Check the path.")
        return _watched(read_files(matches, name, level, dataset), name)
    if path.with_name(path.name + UNFINISHED_SUFFIX).exists():
        raise unfinished(name)
    raise InputError(f"{name} does not exist. Check the path.")


def open_uncropped(location: Location, selection: Selection) -> Volume:
    dataset = None if selection.dataset is None else str(selection.dataset)  # It may be a number.
    stored = open_stored(location, selection.level, dataset, selection.scratch)
    axes = selection.axes
    if axes and stored.format in ("NIfTI", "Analyze", "MGH"):
        axes = axes[::-1]  # Users know these arrays in Fortran's order, with x first.
    return selection.calibrate(volume_of(stored, os.fspath(location), axes))
