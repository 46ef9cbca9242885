"""How an output is cut into shards, and writing each one whole."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import MemoryStore, StorePath

from volseg.core import regions
from volseg.core.grid import from_engine, pick
from volseg.core.regions import Region, Shape
from volseg.engine.job import Output
from volseg.engine.ledger import Ledger
from volseg.engine.plan import LONG_ROWS
from volseg.errors import InputError
from volseg.io.formats.reader import StoredImage
from volseg.io.formats.zarr_array import ZarrArray, fused_pipeline
from volseg.io.output.durable import sync_folder
from volseg.io.volume import FileSource

CHUNK_BYTES = 2**21
SHARD_BYTES = 2**25  # of all the outputs together
FEW_SHARDS = 64  # a smaller image gets smaller shards, so that many cores can share it
SLAB_BYTES = 2**25  # of whole planes, when the shards are on their way into a single file


@dataclass(frozen=True)
class Layout:
    """Chunks and shards along (t, z, y, x). They follow from the shape and the dtypes alone."""

    chunk: Shape
    shard: Shape

    @classmethod
    def of(
        cls,
        shape: Shape,
        outputs: Sequence[Output],
        by_planes: bool = False,
        by_layers: bool = False,
    ) -> Layout:
        """`by_planes` makes chunks flat enough for the array to be read back plane by plane.

        They can be deeper, and so waste less on halos, if it is also read `by_layers`.
        """
        voxel_bytes = _voxel_bytes(outputs)
        most = SHARD_BYTES / voxel_bytes
        itemsize = max(out.dtype.itemsize for out in outputs)
        voxels = min(CHUNK_BYTES / itemsize, most)
        reach = list(shape)
        if by_planes:
            plane_bytes = shape[2] * shape[3] * (itemsize if by_layers else voxel_bytes)
            reach[1] = min(2 ** max((SLAB_BYTES // plane_bytes).bit_length() - 1, 0), shape[1])
        chunk = regions.grow((1,) * 4, reach, voxels, (0, 1, 1, 1))
        widest = 1024 if shape[1] == 1 else 256 if by_planes else 1024
        chunk = regions.clip(regions.clip(chunk, shape), (1, widest, widest, widest))
        target = min(max(math.prod(shape[1:]) / FEW_SHARDS, voxels), most)
        return cls(chunk, regions.grow(chunk, shape, target, LONG_ROWS))

    def shrunk(self, factors: Shape) -> Layout:
        """The layout of a coarser level that has one shard for each of these."""
        shard = regions.counts(self.shard, factors)
        return Layout(regions.clip(self.chunk, shard), shard)

    def task_bytes(self, shape: Shape, outputs: Sequence[Output]) -> int:
        """A shard's arrays, and the largest one's chunks and their join, as Zarr encodes them."""
        largest = max(out.layers * out.dtype.itemsize for out in outputs)
        voxels = math.prod(regions.clip(self.shard, shape))
        return voxels * (_voxel_bytes(outputs) + 2 * largest) + 10 * CHUNK_BYTES


def _voxel_bytes(outputs: Sequence[Output]) -> int:
    return sum(output.layers * output.dtype.itemsize for output in outputs)


def create_array(
    path: Path, dims: str, shape: Shape, output: Output, layout: Layout, zarr_format: int = 3
) -> Any:
    shuffle = "bitshuffle" if output.kind == "label" else "shuffle"
    codec = (
        "zstd"
        if output.kind == "label" or (output.kind, output.dtype.itemsize) == ("image", 1)
        else "lz4"
    )
    blosc = {"cname": codec, "clevel": 1, "blocksize": 2**18}
    options: dict[str, Any]
    if zarr_format == 3:
        options = {
            "shards": pick(dims, layout.shard, output.layers),
            "dimension_names": tuple(dims),
            "compressors": zarr.codecs.BloscCodec(**blosc, shuffle=shuffle),
        }
    else:
        options = {
            "fill_value": None,  # xarray would turn a fill value of 0 into NaN.
            "chunk_key_encoding": {"name": "v2", "separator": "/"},
            "attributes": {"_ARRAY_DIMENSIONS": list(dims)},
            "compressors": {"id": "blosc", **blosc, "shuffle": -1},
        }
    return zarr.create_array(
        path,
        shape=pick(dims, shape, output.layers),
        chunks=pick(dims, layout.chunk, 1),
        dtype=output.dtype,
        zarr_format=zarr_format,
        **options,
    )


@dataclass(frozen=True)
class Target:
    output: Output  # with the dtype that is stored
    dims: str
    path: Path

    def write(self, shard: Region, values: np.ndarray, ledger: Ledger) -> None:
        """The shard is encoded in memory, so that the ledger can put each file in place whole."""
        metadata = zarr.open_array(self.path, mode="r").metadata
        if metadata.zarr_format == 3 and not values.any():
            return
        encoded: dict[str, Any] = {}
        place = StorePath(MemoryStore(encoded))
        with fused_pipeline():
            twin = zarr.Array(zarr.AsyncArray(metadata, place, {"write_empty_chunks": True}))
        twin[pick(self.dims, shard, slice(None))] = from_engine(values[:, None], self.dims)
        folders = sorted({self.path / folder for key in encoded for folder in Path(key).parents})
        for folder in folders[1:]:  # Not the array's own, which may have been published.
            folder.mkdir(exist_ok=True)
        for key, buffer in encoded.items():
            ledger.put(buffer.as_numpy_array().data, self.path / key)
        for folder in folders:
            sync_folder(folder)

    def source(self, as_fractions: bool = False) -> FileSource:
        """What has been written. `as_fractions` undoes the steps of 1/255."""
        stored = StoredImage(ZarrArray(zarr.open_array(self.path, mode="r")), self.dims, "Zarr")
        if as_fractions and self.output.kind == "fraction" and self.output.dtype == np.uint8:
            stored.scale = (1 / 255, 0)
        return FileSource(stored, self.dims, str(self.path))


@dataclass(frozen=True)
class ShardSink:
    """The Zarr arrays of one level, as the engine's `Sink`."""

    targets: tuple[Target, ...]
    shard: Shape
    shard_bytes: int

    @property
    def outputs(self) -> tuple[Output, ...]:
        return tuple(target.output for target in self.targets)

    def fill(self, name: str, target: np.ndarray, values: np.ndarray) -> None:
        if values.dtype.kind == "f" and target.dtype == np.uint8:
            for layer, fractions in zip(target, values, strict=True):
                for plane, part in zip(layer, fractions, strict=True):
                    steps = part * np.float32(255) + np.float32(0.5)
                    if not (steps.min() >= 0 and steps.max() < 256):
                        raise InputError(
                            f"The {name} has values that are NaN or outside 0 to 1, which steps of "
                            "1/255 cannot hold. Save it with `precision='float32'`."
                        )
                    plane[...] = steps
        else:
            target[...] = values

    def write(self, shard: Region, arrays: Mapping[str, np.ndarray], ledger: Ledger) -> list[int]:
        """Returns the count of each class."""
        counts = []
        for target in self.targets:
            target.write(shard, arrays[target.output.name], ledger)
            counts += count_labels(arrays[target.output.name], target.output.classes)
        return counts

    def sources(self) -> dict[str, FileSource]:
        return {target.output.name: target.source() for target in self.targets}


def count_labels(labels: np.ndarray, classes: Sequence[int]) -> list[int]:
    counts = np.zeros(len(classes), np.int64)
    flat = labels.reshape(-1)
    for start in range(0, flat.size if classes else 0, 2**18):
        piece = flat[start : start + 2**18]
        if len(classes) <= 16:  # Comparing bytes is many times faster than `bincount`.
            counts += [np.count_nonzero(piece == value) for value in classes]
        else:
            counts += np.bincount(piece, minlength=max(classes) + 1)[list(classes)]
    return list(counts.tolist())


def counts_by_frame(entries: Mapping[Shape, Path], frames: int, classes: int) -> list[list[int]]:
    """The sums of the shards' entries in the ledger, whose keys are the shards' corners."""
    totals = np.zeros((frames, classes), np.int64)
    for (frame, *_), entry in entries.items() if classes else ():
        totals[frame] += json.loads(entry.read_text())
    return list(totals.tolist())
