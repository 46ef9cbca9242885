"""The files of a result: arrays for the engine to fill, then a store's metadata or single files."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from volseg.core import regions
from volseg.core.grid import Grid, from_engine, pick
from volseg.core.progress import meter
from volseg.engine.job import Output
from volseg.engine.ledger import Ledger
from volseg.engine.source import Source
from volseg.io.output import shards, zarr_output
from volseg.io.output.destination import Destination, File
from volseg.io.output.shards import Layout, ShardSink, Target
from volseg.io.output.storage import Storage
from volseg.io.output.workspace import Record
from volseg.io.paths import GROUP_METADATA, format_module, split_suffix
from volseg.io.record import FORMAT_VERSION
from volseg.version import __version__


@dataclass(frozen=True)
class Writer:
    """Writes some outputs on one grid to one destination."""

    destination: Destination
    grid: Grid
    computed: tuple[Output, ...]
    storage: Storage
    documents: tuple[str, ...] = ()  # the names of text files, which only a folder holds
    progress: bool = False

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
        if not isinstance(self.destination, File):
            return {}
        main, *others = self.outputs
        sidecars = {output: self.destination.sidecar(output.name) for output in others}
        return {main: self.destination.path, **sidecars}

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

    def check(self, memory: int) -> None:
        """Refuse a path, or a format that cannot hold the outputs or be written in `memory`."""
        if self.files:
            names = [path.name for path in self.paths]
        else:
            levels = len(self.factors)
            names = [n for o in self.outputs for n in zarr_output.members_of(self.grid, o, levels)]
        self.destination.check(names)
        for output, path in self.files.items():
            _format_of(path).check(self.grid, output, path.name, memory)

    def _layout(self, level: int = 0) -> Layout:
        if level == 1:
            return self._layout().shrunk(self.factors[0])
        grid = self._grids[level]
        by_layers = any(output.kind == "vector" for output in self.outputs)
        return Layout.of(grid.shape, self.outputs, not self.destination.holds_zarr, by_layers)

    def sinks(self) -> list[ShardSink]:
        """One for each level of the pyramid."""
        sinks = []
        for level, grid in enumerate(self._grids):
            layout = self._layout(level)
            shard_bytes = layout.task_bytes(grid.shape, self.outputs)
            sinks.append(ShardSink(self._targets(level), layout.shard, shard_bytes))
        return sinks

    def results(self) -> dict[str, Source]:
        """The finest level of each output, once it is written."""
        return {target.output.name: target.source(as_fractions=True) for target in self._targets(0)}

    @property
    def _grids(self) -> list[Grid]:
        return zarr_output.level_grids(self.grid, self.outputs[0], self.factors)

    def begin(self, request: Record, details: Record, resume: bool) -> Record:
        """Keep the workspace if it can be resumed, or else empty it. Returns the first record."""
        record = {
            "format_version": FORMAT_VERSION,
            "volseg_version": __version__,
            "complete": False,
            "grid": self.grid.to_dict(),
            "classes": [value for output in self.outputs for value in output.classes],
            "request": request,
            **details,
        }
        if not (resume and self.destination.has_usable_shards()):
            self.destination.begin(record, self.storage.zarr_format)
        return record

    @contextlib.contextmanager
    def session(self) -> Iterator[Ledger]:
        """The time in which the sinks can be written and `finish` called."""
        workspace = self.destination.workspace
        with self.destination.session() as session:
            if not workspace.begun:
                self._create()
            yield Ledger(workspace.ledger, session)

    def finish(self, record: Record, texts: Mapping[str, str], ledger: Ledger) -> dict[str, Path]:
        """Make the result from its arrays and the documents' texts. Returns what to publish."""
        drafts = ledger.session / "files"
        drafts.mkdir()
        for name in self.documents:
            (drafts / name).write_text(texts[name], "utf-8", "replace", newline="")
        arriving = self._assemble(record, drafts)
        self.destination.workspace.keep_files(drafts)
        return arriving

    def _assemble(self, record: Record, drafts: Path) -> dict[str, Path]:
        """Make the whole result, with its single files in `drafts`.

        Returns each entry's path in the workspace once those are kept, with the marker last.
        """
        if self.files:
            return self._write_files(record, drafts)
        for output in self.outputs:
            if not output.main:
                self._describe_group(self._root / output.name, output, record)
        main = next((output for output in self.outputs if output.main), None)
        members = self._describe_group(self._root, main, record)
        names = [*members, *reversed(GROUP_METADATA)]
        return {name: self._root / name for name in names if (self._root / name).exists()}

    @property
    def _root(self) -> Path:
        return self.destination.workspace.store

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
        for output in self.outputs:
            for level, grid in enumerate(zarr_output.level_grids(self.grid, output, self.factors)):
                zarr_output.create_level(
                    self._root_of(output),
                    grid,
                    output,
                    level,
                    self._layout(level),
                    self._zarr_format,
                )
        self.destination.workspace.ledger.mkdir(exist_ok=True)
        self.destination.workspace.mark_begun()

    def _describe_group(self, group: Path, image: Output | None, record: Record) -> list[str]:
        """Write a group's metadata. Returns its members, of which the image is last."""
        attributes: dict[str, Any] = {}
        members = sorted(member.name for member in group.iterdir() if member.is_dir())
        if image:
            grids = zarr_output.level_grids(self.grid, image, self.factors)
            attributes = zarr_output.image_attributes(grids, image, self.storage.ome_version)
            members.sort(key=lambda name: name == image.name)
        attributes["volseg"] = {**record, "members": members}
        zarr_output.write_group(group, attributes, self._zarr_format)
        zarr_output.consolidate(group, self._zarr_format)
        return members

    def _write_files(self, record: Record, drafts: Path) -> dict[str, Path]:
        """Write each output as a single file. Returns them by name, the main one last."""
        for target, path in zip(self._targets(0), self.files.values(), strict=True):
            module, output = _format_of(path), target.output
            order = module.layout(self.grid, output)
            names = [] if output.kind == "vector" else list(output.channels or ())
            own = {
                **record,
                "output": output.name,
                "grid": {**record["grid"], "channel_names": names},
            }
            total = math.prod(self.grid.shape) * output.layers
            with meter(f"Write {path.name}", total, self.progress) as advance:
                module.write(
                    drafts / path.name, self.grid, output, _bands(target, order, advance), own
                )
        kept = self.destination.workspace.files
        return {path.name: kept / path.name for path in reversed(self.files.values())}


def _format_of(path: Path) -> Any:
    return format_module(str(split_suffix(path.name)[2]))


def _bands(target: Target, order: str, advance: Callable[[int], None]) -> Iterator[np.ndarray]:
    """An array's voxels in C order over the five axes `order`, a few planes or rows at a time."""
    source = target.source()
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
