"""A folder as an output: one image an output, documents such as a report, and ``volseg.json``.

The folder may hold the user's own files too. ``volseg.json`` lists what volseg wrote there. It is
the marker, so it is there only while all of a result is.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from volseg.engine.job import Output
from volseg.errors import InputError
from volseg.io.output.destination import (
    MANIFEST,
    Destination,
    manifest_at,
    record_at,
    refuse_inputs,
)
from volseg.io.output.workspace import Journal, Record, Workspace
from volseg.io.output.writer import Writer
from volseg.io.paths import UNFINISHED_SUFFIX, Location, split_suffix

SUFFIXES = (".nii.gz", ".nii", ".zarr", ".ome.zarr")


class Folder(Destination):
    def __init__(
        self, location: Location, inputs: Sequence[Path], overwrite: bool, suffix: str
    ) -> None:
        self.suffix = "." + suffix.lstrip(".")
        if self.suffix not in SUFFIXES:
            raise InputError(f"`suffix=` must be one of {', '.join(SUFFIXES)}, not {suffix}.")
        super().__init__(location, inputs, overwrite)

    def _locate(self) -> None:
        if split_suffix(self.path.name)[2] or self.path.is_file():
            raise InputError(
                f"The output is a folder, and {self.name} names a file or an image. Name a "
                "folder; `suffix=` picks the format of the images in it."
            )
        self.holds_zarr = self.suffix.endswith(".zarr")
        self.home = self.folder = self.path
        self.workspace = Workspace(self.path / UNFINISHED_SUFFIX)

    @property
    def lock(self) -> Path:
        return self.path / ".volseg.lock"

    def file_for(self, output: str) -> Path:
        return self.path / (output + self.suffix)

    def result(self) -> Record | None:
        return manifest_at(self.path)

    def _check_entries(self, names: Sequence[str], journal: Journal | None) -> None:
        old = self.result()
        if old and not self._may_replace(old, journal):
            raise InputError(
                f"{self.name} already holds a result. Add `overwrite=True` to replace it, or "
                "choose another folder."
            )
        manifests = [old] if old else []
        if journal and journal.arriving:  # The entries may be half of one and half of the other.
            manifests += filter(None, [journal.replaces, journal.record])
        for name in [*names, MANIFEST]:
            path, typed = self.path / name, str(Path(self.name, name))
            refuse_inputs(path, typed, self.inputs)
            ours = old if name == MANIFEST else any(_is_ours(path, each) for each in manifests)
            if os.path.lexists(path) and not ours:
                raise InputError(
                    f"{typed} already exists and is not as volseg wrote it, so even "
                    "`overwrite=True` will not replace it. Choose another folder, or delete it."
                )

    def _leaving(self, arriving: Sequence[str]) -> list[str]:
        """The old result, but for what the user has changed and what this run reads."""
        old = self.result()
        if not old:
            return []
        read = {part.resolve() for path in self.inputs for part in (path, *path.parents)}
        paths = (path for path in sorted(self.path.iterdir()) if path.resolve() not in read)
        return [MANIFEST, *(path.name for path in paths if _is_ours(path, old))]


def _is_ours(path: Path, manifest: dict[str, Any]) -> bool:
    if path.name not in manifest["files"] or not path.exists():
        return False
    if digest := manifest["files"][path.name]:
        return path.is_file() and _digest(path) == digest
    return record_at(path) is not None


def _digest(path: Path) -> str | None:
    """None for an image, which carries a record of its own."""
    return None if split_suffix(path.name)[2] else hashlib.sha256(path.read_bytes()).hexdigest()


@dataclass(frozen=True)
class FolderWriter(Writer):
    destination: Folder

    @property
    def files(self) -> dict[Output, Path]:
        return {output: self.destination.file_for(output.name) for output in self.outputs}

    @property
    def paths(self) -> list[Path]:
        return [*self.files.values(), *(self.destination.path / name for name in self.documents)]

    def request(self, asked: dict[str, Any]) -> dict[str, Any]:
        return {**super().request(asked), "files": [path.name for path in self.paths]}

    def check(self, memory: int) -> None:
        self.destination.check([path.name for path in self.paths])

    def _root_of(self, output: Output) -> Path:
        """Every output gets a group of its own, which becomes its store."""
        return self._root / output.name if output.main else self._root

    def _assemble(self, record: Record, drafts: Path) -> dict[str, Path]:
        kept = self.destination.workspace.files
        entries = {name: kept / name for name in self.documents}
        if self.destination.holds_zarr:
            for output, path in reversed(self.files.items()):
                entries[path.name] = self._root / output.name
                self._describe_group(entries[path.name], output, record)
        else:
            entries |= self._write_files(record, drafts)
        record["files"] = {path.name: _digest(drafts / path.name) for path in self.paths}
        (drafts / MANIFEST).write_text(json.dumps({"volseg": record}, indent=1, allow_nan=False))
        return {**entries, MANIFEST: kept / MANIFEST}
