"""Saving a job: its shards, then a store's pyramid and metadata, or the single files."""

import dataclasses
import math
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from volseg.blocks import regions
from volseg.blocks.job import Job, Output, copy_job
from volseg.blocks.plan import Plan, make_plan
from volseg.blocks.runner import Runner
from volseg.blocks.source import Shrunk
from volseg.blocks.stream import stream
from volseg.grid import Grid, from_engine, pick
from volseg.io import shards, zarr_output
from volseg.io.destination import Destination, Storage, record_at
from volseg.io.durable import commit
from volseg.io.formats import format_module, split_suffix
from volseg.io.reader import Stored
from volseg.io.record import FORMAT_VERSION
from volseg.io.shards import Layout, ShardSink, Target
from volseg.io.volume import InFile
from volseg.io.zarr_array import ZarrArray
from volseg.progress import meter
from volseg.version import __version__

Block = int | tuple[int, ...] | None
SIDECARS = ("probability", "confidence")


@dataclass(frozen=True)
class Writer:
    """Writes some outputs on one grid to one destination."""

    destination: Destination
    grid: Grid
    computed: tuple[Output, ...]
    storage: Storage
    runner: Runner
    block: Block = None

    @property
    def outputs(self) -> tuple[Output, ...]:
        """The outputs with the dtypes that are stored."""
        small = self.destination.holds_zarr and self.storage.precision == "uint8"
        return tuple(
            dataclasses.replace(out, dtype=np.dtype("uint8"))
            if small and out.kind == "fraction"
            else out
            for out in self.computed
        )

    @property
    def factors(self) -> list[tuple[int, ...]]:
        wanted = self.storage.pyramid if self.destination.holds_zarr else False
        return zarr_output.pyramid_factors(self.grid, wanted)

    @property
    def files(self) -> dict[Output, Path]:
        if self.destination.is_store:
            return {}
        if len(self.outputs) == 1:
            return {self.outputs[0]: self.destination.path}
        main, *others = self.outputs
        return {
            main: self.destination.path,
            **{o: self.destination.file_for(o.name) for o in others},
        }

    @property
    def paths(self) -> list[Path]:
        """All that a finished run leaves."""
        return list(self.files.values()) or [self.destination.path]

    def request(self, asked: dict[str, Any]) -> dict[str, Any]:
        """Everything that must be the same for one run to finish another's work."""
        request = {**asked, "outputs": [(o.name, o.dtype.name, o.layers) for o in self.outputs]}
        request["geometry"] = self.grid.to_dict()
        if self.destination.holds_zarr:
            request["storage"] = [self.storage.ome_version, self.factors]
        return request

    def check(self) -> None:
        self.destination.check(list(self.files.values()))
        for output, path in self.files.items():
            _format_of(path).check(self.grid, output, path.name, self.runner.task_memory(1))

    def layout(self, level: int = 0) -> Layout:
        if level == 1:
            return self.layout().shrunk(self.factors[0])
        grid = zarr_output.level_grids(self.grid, self.outputs[0], self.factors)[level]
        by_layers = any(output.kind == "vector" for output in self.outputs)
        return Layout.of(grid.shape, self.outputs, not self.destination.holds_zarr, by_layers)

    def plan(self, job: Job, level: int = 0) -> Plan:
        layout = self.layout(level)
        shard_bytes = layout.task_bytes(job.shape, self.outputs)
        return make_plan(job, layout.shard, shard_bytes, self.runner, None if level else self.block)

    def write(
        self,
        make_job: Callable[[], Job],
        request: dict[str, Any],
        details: dict[str, Any],
        resume: bool,
    ) -> dict[str, Any]:
        """Compute what is missing and finish the output. Returns the record that it carries."""
        destination = self.destination
        record = {
            "format_version": FORMAT_VERSION,
            "volseg_version": __version__,
            "complete": False,
            "grid": self.grid.to_dict(),
            "classes": [value for output in self.outputs for value in output.classes],
            "request": request,
            **details,
        }
        if not resume or not (destination.work / "created").exists():
            destination.begin(record, self.storage.zarr_format)
        with destination.session() as session:
            self.runner.check([session])
            self._create()
            if not (destination.work / "moving").exists():
                self._write_levels(make_job(), session)
            records, frames = destination.work / "done" / "0", self.grid.shape[0]
            record["counts"] = shards.counts_by_frame(records, frames, len(record["classes"]))
            record["complete"] = True
            self._finish(record, session)
        return record

    def _finish(self, record: dict[str, Any], session: Path) -> None:
        if self.destination.is_store:
            self._finish_store(record)
        else:
            self._finish_files(record, session)

    @property
    def _root(self) -> Path:
        return self.destination.work / "store"

    def _root_of(self, output: Output) -> Path:
        return self._root

    @property
    def _zarr_format(self) -> int:
        return self.storage.zarr_format if self.destination.holds_zarr else 3

    def _targets(self, level: int) -> tuple[Target, ...]:
        outputs = (
            self.outputs
            if not level
            else [dataclasses.replace(o, classes=()) for o in self.outputs]
        )
        return tuple(
            zarr_output.target_of(self._root_of(out), self.grid, out, level) for out in outputs
        )

    def _create(self) -> None:
        if (self.destination.work / "created").exists():
            return
        for output in self.outputs:
            for level, grid in enumerate(zarr_output.level_grids(self.grid, output, self.factors)):
                zarr_output.create_level(
                    self._root_of(output),
                    grid,
                    output,
                    level,
                    self.layout(level),
                    self._zarr_format,
                )
                (self.destination.work / "done" / str(level)).mkdir(exist_ok=True)
        (self.destination.work / "created").touch()

    def _write_levels(self, job: Job, session: Path) -> None:
        self._write_level(job, 0, session)
        for level, factors in enumerate(self.factors[1:], 2):
            sources = [
                Shrunk(source_of(target), factors, target.output.kind != "label")
                for target in self._targets(level - 1)
            ]
            self._write_level(copy_job("shrink", sources, self.outputs), level, session)

    def _write_level(self, job: Job, level: int, session: Path) -> None:
        records, plan = self.destination.work / "done" / str(level), self.plan(job, level)
        done = shards.finished_shards(records)
        left = math.prod(job.shape) - sum(
            math.prod(
                regions.clip(plan.shard, [n - at for n, at in zip(job.shape, corner, strict=True)])
            )
            for corner in done
        )
        sink = ShardSink(self._targets(level), records, session)
        if self.factors and not level:
            sink = dataclasses.replace(sink, coarser=self._targets(1), factors=self.factors[0])
        stream(job, plan, sink, done, self.runner, left, self.destination.drop_old)

    def _image_attributes(self, output: Output) -> dict[str, Any]:
        grids = zarr_output.level_grids(self.grid, output, self.factors)
        return zarr_output.image_attributes(grids, output, self.storage.ome_version)

    def _describe_group(self, group: Path, output: Output, record: dict[str, Any]) -> None:
        attributes = {**self._image_attributes(output), "volseg": record}
        zarr_output.write_group(group, attributes, self._zarr_format)
        zarr_output.consolidate(group, self._zarr_format)

    def _finish_store(self, record: dict[str, Any]) -> None:
        path, work, zarr_format = self.destination.path, self.destination.work, self._zarr_format
        attributes: dict[str, Any] = {}
        for output in self.outputs:
            if not (name := zarr_output.group_of(output)):
                attributes = self._image_attributes(output)
            elif (self._root / name).exists():
                self._describe_group(self._root / name, output, record)
        moving = work / "moving"
        if not moving.exists():
            names = sorted(member.name for member in self._root.iterdir() if member.is_dir())
            (work / "members").write_text(
                "\n".join(sorted(names, key=lambda n: n in zarr_output.MAIN_OUTPUTS))
            )
            commit(work / "members", moving)
        record["members"] = moving.read_text().split("\n")
        for name in record["members"]:  # The labels come last.
            if (self._root / name).exists():
                shutil.rmtree(path / name, ignore_errors=True)
                (self._root / name).rename(path / name)
        zarr_output.write_group(path, {**attributes, "volseg": record}, zarr_format)
        zarr_output.consolidate(path, zarr_format)

    def _write_files(self, record: dict[str, Any], folder: Path) -> None:
        for target, path in zip(self._targets(0), self.files.values(), strict=True):
            module, output = _format_of(path), target.output
            order = module.layout(self.grid, output)
            names = list(output.channels or ()) if output.kind == "image" else []
            own = {
                **record,
                "output": output.name,
                "grid": {**record["grid"], "channel_names": names},
            }
            total = math.prod(self.grid.shape) * output.layers
            with meter(f"Write {path.name}", total, self.runner.progress) as advance:
                module.write(
                    folder / path.name, self.grid, output, _bands(target, order, advance), own
                )

    def _finish_files(self, record: dict[str, Any], session: Path) -> None:
        files = self.files
        self._write_files(record, session)
        for name in SIDECARS:  # An earlier run's would no longer match the labels.
            path = self.destination.file_for(name)
            if path.is_file() and path not in (*files.values(), *self.destination.inputs):
                old = record_at(self.destination.path) if self.destination.path.exists() else None
                if old and (record_at(path) or {}).get("request") == old["request"]:
                    path.unlink()
        for path in reversed(files.values()):
            commit(session / path.name, path)


def _format_of(path: Path) -> Any:
    return format_module(str(split_suffix(path.name)[2]))


def source_of(target: Target, as_fractions: bool = False) -> InFile:
    stored = Stored(ZarrArray(zarr.open_array(target.path, mode="r")), target.dims, "Zarr")
    if as_fractions and target.output.kind == "fraction" and target.output.dtype == np.uint8:
        stored.scale = (1 / 255, 0)
    return InFile(stored, target.dims, str(target.path))


def _bands(target: Target, order: str, advance: Callable[[int], None]) -> Iterator[np.ndarray]:
    """An array's voxels in C order over the five axes `order`, a few planes or rows at a time."""
    source = source_of(target)
    shape = pick(order, source.shape, source.channels)
    voxels = shards.SLAB_BYTES / source.dtype.itemsize
    step = list(regions.fill((1,) * 5, shape, voxels))
    for axis, chunk in enumerate(pick(order, source.chunks, 1)):
        if chunk < step[axis] < shape[axis]:
            step[axis] -= step[axis] % chunk
    for band in regions.cells(regions.whole(shape), step):
        parts = dict(zip(order, band, strict=True))
        part = source.select(
            tuple(parts[dim] for dim in "tzyx"), range(source.channels)[parts["c"]]
        )
        yield from_engine(part.read(regions.whole(part.shape)), order)
        advance(regions.size(band))
