"""A folder as an output: one image an output, documents such as a report, and ``volseg.json``.

The folder may hold the user's own files too. ``volseg.json`` lists what volseg wrote there, and
says that the result is complete only once all of it is in place.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from volseg.blocks.job import Output
from volseg.blocks.source import Source
from volseg.errors import InputError
from volseg.io import zarr_output
from volseg.io.destination import (
    MANIFEST,
    Destination,
    manifest_at,
    record_at,
    refuse_inputs,
)
from volseg.io.durable import commit
from volseg.io.formats import UNFINISHED_SUFFIX, Location, split_suffix
from volseg.io.writer import Writer, source_of

SUFFIXES = (".nii.gz", ".nii", ".zarr", ".ome.zarr")
# Takes the result's record and its outputs by name, and gives each document's text by file name.
Compose = Callable[[dict[str, Any], Mapping[str, Source]], Mapping[str, str]]


class Folder(Destination):
    def __init__(
        self, location: Location, inputs: Sequence[Path], overwrite: bool, suffix: str
    ) -> None:
        self.suffix = "." + suffix.lstrip(".")
        if self.suffix not in SUFFIXES:
            raise InputError(f"--suffix must be one of {', '.join(SUFFIXES)}, not {suffix}.")
        super().__init__(location, inputs, overwrite)

    def _locate(self) -> None:
        if split_suffix(self.path.name)[2] or self.path.is_file():
            raise InputError(
                f"The output is a folder, and {self.name} names a file or an image. Name a "
                "folder; --suffix picks the format of the images in it."
            )
        self.is_store, self.holds_zarr = False, self.suffix.endswith(".zarr")
        self.home, self.work = self.path, self.path / UNFINISHED_SUFFIX
        self.lock = self.path / ".volseg.lock"

    def file_for(self, output: str) -> Path:
        return self.path / (output + self.suffix)

    def check(self, files: Sequence[Path] = ()) -> None:
        old, resuming = manifest_at(self.path), self.unfinished() is not None
        if old and old["complete"] and not (self.overwrite or resuming):
            raise InputError(
                f"{self.name} already holds a result. Add --overwrite to replace it, or choose "
                "another folder."
            )
        for path in [*files, self.path / MANIFEST]:
            name = str(Path(self.name, path.name))
            refuse_inputs(path, name, self.inputs)
            if os.path.lexists(path) and not (old and _is_ours(path, old)):
                raise InputError(
                    f"{name} already exists and is not as volseg wrote it, so even --overwrite "
                    "will not replace it. Choose another folder, or delete it."
                )
        self._check_workspace()

    def _replaces(self) -> bool:
        return manifest_at(self.path) is not None

    def publish(self, ready: Path, record: dict[str, Any]) -> None:
        """Replace the old result with what is in `ready`. Repeating it after a crash is safe."""
        if old := manifest_at(self.path):
            self._describe({**old, "complete": False})
            read = {part for path in self.inputs for part in (path, *path.parents)}
            read = {path.resolve() for path in read}
            for path in list(self.path.iterdir()):
                moved = path.name in record["files"] and not (ready / path.name).exists()
                kept = moved or path.name == MANIFEST or path.resolve() in read
                if not kept and _is_ours(path, old):
                    path.rename(ready.parent / f"old-{os.getpid()}-{path.name}")
        self._describe({**record, "complete": False})
        for path in list(ready.iterdir()):
            (Path.rename if path.is_dir() else commit)(path, self.path / path.name)
        self._describe(record)

    def _describe(self, record: dict[str, Any]) -> None:
        draft = self.work / MANIFEST
        draft.write_text(json.dumps({"volseg": record}, indent=1, allow_nan=False))
        commit(draft, self.path / MANIFEST)


def _is_ours(path: Path, manifest: dict[str, Any]) -> bool:
    if path.name not in manifest["files"]:
        return path.name == MANIFEST
    if digest := manifest["files"][path.name]:
        return path.is_file() and _digest(path) == digest
    return record_at(path) is not None


def _digest(path: Path) -> str | None:
    """None for an image, which carries a record of its own."""
    return None if split_suffix(path.name)[2] else hashlib.sha256(path.read_bytes()).hexdigest()


@dataclass(frozen=True)
class FolderWriter(Writer):
    destination: Folder
    documents: tuple[str, ...] = ()
    compose: Compose | None = None

    @property
    def files(self) -> dict[Output, Path]:
        return {output: self.destination.file_for(output.name) for output in self.outputs}

    @property
    def paths(self) -> list[Path]:
        return [*self.files.values(), *(self.destination.path / name for name in self.documents)]

    def request(self, asked: dict[str, Any]) -> dict[str, Any]:
        return {**super().request(asked), "files": [path.name for path in self.paths]}

    def check(self) -> None:
        self.destination.check(self.paths)

    def _root_of(self, output: Output) -> Path:
        """Every output gets a group of its own, which becomes its store."""
        return self._root if zarr_output.group_of(output) else self._root / output.name

    def _finish(self, record: dict[str, Any], session: Path) -> None:
        work = self.destination.work
        ready, moving = work / "ready", work / "moving"
        if not moving.exists():
            shutil.rmtree(ready, ignore_errors=True)
            ready.mkdir()
            results = {target.output.name: source_of(target, True) for target in self._targets(0)}
            texts = self.compose(record, results) if self.compose else {}
            for name in self.documents:
                (ready / name).write_text(texts[name], "utf-8", "replace", newline="")
            if not self.destination.holds_zarr:
                self._write_files(record, ready)
            files = {path.name: _digest(ready / path.name) for path in self.paths}
            (session / "files").write_text(json.dumps(files))
            commit(session / "files", moving)
        for output, path in self.files.items() if self.destination.holds_zarr else ():
            if (group := self._root / output.name).exists():
                self._describe_group(group, output, record)
                group.rename(ready / path.name)
        record["files"] = json.loads(moving.read_text())
        self.destination.publish(ready, record)
