"""HDF5, through the optional h5py."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from volseg.blocks.regions import Region
from volseg.errors import InputError
from volseg.io.reader import RAW_COST, Reader, Stored, axis_letters, choose, optional_module


class _Dataset(Reader):
    def __init__(self, path: Path, array: Any) -> None:
        # Behind an external link, the array has its name in another file.
        self.paths, self.key = tuple(dict.fromkeys([Path(array.file.filename), path])), array.name
        self.shape, self.dtype = array.shape, array.dtype
        self.chunks = array.chunks or (1,) * (array.ndim - 1) + array.shape[-1:]
        self.cost = 3.0 if array.compression else RAW_COST

    def read(self, region: Region) -> np.ndarray:
        with _open(self.paths[0]) as file:
            return file[self.key][region]

    def stamp(self) -> Any:
        return [self.key, super().stamp()]


def _open(path: Path) -> Any:
    return optional_module("h5py", "hdf5", path).File(path, "r", locking=False)


def _is_image(item: Any) -> bool:
    return getattr(item, "ndim", 0) > 1 and item.dtype.kind in "buifc"


def _images(file: Any) -> list[str]:
    """Those in other files too, even if missing, lest a dark field pass for the only image."""
    names: list[str] = []
    file.visititems(lambda key, item: names.append(key) if _is_image(item) else None)

    def add_external(key: str, link: Any) -> None:
        if hasattr(link, "filename") and (file.get(key) is None or _is_image(file[key])):
            names.append(key)

    file.visititems_links(add_external)
    return names


def _virtual_sources(array: Any, name: str) -> tuple[Path, ...]:
    """The files behind a virtual dataset. HDF5 would read a missing one as the fill value."""
    names = {source.file_name for source in array.virtual_sources()} if array.is_virtual else set()
    folder, paths = Path(array.file.filename).parent, []
    for other in sorted(other for other in names if other != "." and "%b" not in other):
        places = (folder / other, folder / Path(other).name)  # where HDF5 looks
        if not (found := [place for place in places if place.exists()]):
            raise InputError(f"{name} takes its voxels from {other}, which is missing.")
        paths.append(found[0])
    return tuple(paths)


def read(path: Path, name: str, level: int = 0, dataset: str | None = None) -> Stored:
    with _open(path) as file:
        # An image that has several names is listed under one, but can be asked for by any.
        if dataset is None or not _is_image(file.get(dataset)):
            dataset = choose(_images(file), dataset, name, "an HDF5 file")
        if (array := file.get(dataset)) is None:
            other = file.get(dataset, getlink=True).filename
            raise InputError(f"{name} takes its voxels from {other}, which is missing.")
        labels = [dim.label for dim in array.dims]
        if "axistags" in array.attrs:  # ilastik's
            labels = [axis["key"] for axis in json.loads(array.attrs["axistags"])["axes"]]
        stored = Stored(_Dataset(path, array), axis_letters(labels), "HDF5")
        stored.reader.paths += _virtual_sources(array, name)
        if "element_size_um" in array.attrs:  # Fiji's
            sizes = [float(str(size)) for size in array.attrs["element_size_um"][::-1]]
            stored.step, stored.unit = dict(zip("xyz", sizes, strict=False)), "micrometer"
    return stored
