"""HDF5, through the optional h5py."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from volseg.blocks.regions import Region
from volseg.io.reader import RAW_COST, Reader, Stored, axis_letters, choose, optional_module


class _Dataset(Reader):
    def __init__(self, path: Path, array: Any) -> None:
        self.paths, self.key = (path,), array.name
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


def read(path: Path, name: str, level: int = 0, dataset: str | None = None) -> Stored:
    with _open(path) as file:
        names: list[str] = []
        file.visititems(
            lambda key, item: names.append(key) if getattr(item, "ndim", 0) > 1 else None
        )
        # A link is not visited, but can be asked for.
        linked = dataset is not None and getattr(file.get(dataset), "ndim", 0) > 1
        array = file[dataset if linked else choose(names, dataset, name, "an HDF5 file")]
        labels = [dim.label for dim in array.dims]
        if "axistags" in array.attrs:  # ilastik's
            labels = [axis["key"] for axis in json.loads(array.attrs["axistags"])["axes"]]
        stored = Stored(_Dataset(path, array), axis_letters(labels), "HDF5")
        if "element_size_um" in array.attrs:  # Fiji's
            sizes = map(float, array.attrs["element_size_um"][::-1])
            stored.step, stored.unit = dict(zip("xyz", sizes, strict=False)), "micrometer"
    return stored
