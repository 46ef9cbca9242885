"""An output path: whether it may be written, and which of the entries there are volseg's."""

import contextlib
import dataclasses
import json
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from volseg.errors import InputError
from volseg.io.locks import give_up, try_lock
from volseg.io.opening import open_stored
from volseg.io.output.durable import commit, make_folder
from volseg.io.output.workspace import Journal, Record, Workspace
from volseg.io.paths import (
    GROUP_METADATA,
    UNFINISHED_SUFFIX,
    ZARR_MARKERS,
    Location,
    is_url,
    local_path,
    split_suffix,
)
from volseg.io.record import check_version
from volseg.version import __version__

WRITTEN = (".zarr", ".nii", ".nii.gz", ".tif", ".tiff", ".png")
MANIFEST = "volseg.json"  # the record of an output that is a folder


class Destination(ABC):
    """A store, a file with its sidecars, or a folder. `io.output.workspace` has the protocol."""

    holds_zarr: bool
    home: Path  # where the lock and the scratch space go
    folder: Path  # where the result's entries go

    def __init__(self, location: Location, inputs: Sequence[Path], overwrite: bool) -> None:
        self.name, self.inputs, self.overwrite = os.fspath(location), inputs, overwrite
        if is_url(location):
            raise InputError(
                f"Cannot write to {self.name}: outputs need a file system that can rename. "
                "Write to a folder and upload the result."
            )
        self.path = local_path(location)
        self.workspace = Workspace.of(self.path)
        self.documents: list[Path] = []  # written after the result, such as a report
        self._locate()
        folder = existing_folder(self.home)
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"Cannot write {self.name}: {folder} is not a writable folder.")

    @abstractmethod
    def _locate(self) -> None:
        """Set the attributes above, or refuse the path."""

    @abstractmethod
    def result(self) -> Record | None:
        """The record that the marker now carries."""

    @abstractmethod
    def _check_entries(self, names: Sequence[str], journal: Journal | None) -> None: ...

    @abstractmethod
    def _leaving(self, arriving: Sequence[str]) -> list[str]:
        """The entries that must make way for these, marker first."""

    @property
    def lock(self) -> Path:
        real = self.path.resolve()
        return real.with_name(f".{real.name}.lock")

    def check(self, names: Sequence[str]) -> None:
        """Refuse unless the entries of these names are free, or ours to replace."""
        if self.workspace.is_foreign():
            raise InputError(
                f"{self.workspace.path} is in the way, and volseg did not write it. Move it."
            )
        journal = self.workspace.journal()
        if journal and not self.workspace.is_published(journal):
            names = list(dict.fromkeys([*names, *journal.leaving, *journal.arriving]))
        self._check_entries(names, journal)

    def _may_replace(self, found: Record, journal: Journal | None) -> bool:
        """A resumed run may replace what it was allowed to at its start, and its own result."""
        known = [journal.replaces, journal.arriving and journal.record] if journal else []
        requests = [record["request"] for record in known if record]
        return self.overwrite or not found["complete"] or found["request"] in requests

    def _check_image(self, found: Record | None, name: str, journal: Journal | None) -> None:
        if found is None:
            raise InputError(
                f"{name} already exists and volseg did not write it, so even `overwrite=True` "
                "will not replace it. Choose another name, or delete it."
            )
        if not self._may_replace(found, journal):
            raise InputError(
                f"{name} already exists. Add `overwrite=True` to replace it, or choose another "
                "name."
            )

    def unfinished(self) -> Record | None:
        journal = self.workspace.journal()
        return journal.record if journal else None

    def resumable(self, request: dict[str, Any]) -> Record | None:
        """The record of an unfinished run of this request. Another request's run is refused."""
        record = self.unfinished()
        if record is None:
            return None
        check_version(record, self.name)
        changed = differences(record["request"], request)
        if not changed and self._inputs_changed():
            changed = ["input"]
        if changed and not self.overwrite:
            raise InputError(
                f"{self.name} is an unfinished run whose {' and '.join(changed)} differed. Repeat "
                "the original command to resume it, or add `overwrite=True` to start again."
            )
        return None if changed else record

    def _inputs_changed(self) -> bool:
        from volseg.io.formats.zarr_array import changed_since

        began = self.workspace.journal_file.stat().st_mtime
        outer = {parent for path in self.inputs for parent in path.parents}
        return any(changed_since(p, began) for p in set(self.inputs) - outer if p.is_dir())

    def has_usable_shards(self) -> bool:
        """Another version might compute them otherwise, and leave a seam."""
        journal = self.workspace.journal()
        computing = journal and not journal.arriving and self.workspace.begun
        return bool(journal and computing and journal.record["volseg_version"] == __version__)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. Folders that were made for an output that never came are removed."""
        made = [folder for folder in (self.home, *self.home.parents) if not folder.exists()]
        make_folder(self.home)
        lock = try_lock(self.lock)
        if lock is None:
            raise InputError(
                f"Another run is writing {self.name}. Wait for it, stop it, or choose another name."
            )
        try:
            yield
        finally:
            try:
                _remove_if_empty([self.workspace.path])
            finally:
                give_up(lock)
            _remove_if_empty(made)

    def _finished(self) -> Record | None:
        found = self.result()
        return found if found and found["complete"] else None

    def begin(self, record: Record, zarr_format: int) -> None:
        """Start afresh. An old result stays as it is."""
        self.workspace.restart(Journal(record, self._finished()))

    @contextlib.contextmanager
    def session(self) -> Iterator[Path]:
        """Until its first shard, a run that fails on its input or over a result leaves nothing."""
        taken_over = True
        try:
            with self.workspace.session() as folder:
                try:
                    yield folder
                finally:
                    taken_over = not folder.exists()
        except BaseException as error:
            nothing_done = not taken_over and not self.workspace.has_shards()
            if nothing_done and (isinstance(error, InputError) or self._finished()):
                self._abandon()
            raise

    def _abandon(self) -> None:
        self.workspace.remove()

    def publish(self, record: Record, arriving: Mapping[str, Path]) -> None:
        """Replace the old result by these entries of the workspace, of which the marker is last."""
        self.check(list(arriving))  # The run may have taken hours.
        sources = {
            name: path.relative_to(self.workspace.path).as_posix()
            for name, path in arriving.items()
        }
        leaving = self._leaving(list(arriving))
        self.workspace.write(Journal(record, self._finished(), leaving, sources))
        self.finish_publishing()

    def finish_publishing(self) -> bool:
        """Make the moves that the journal lists. Returns whether its result is now in place."""
        journal = self.workspace.journal()
        if not journal or not journal.arriving:
            return False
        if not self.workspace.is_published(journal):
            self.workspace.publish(journal, self.folder)
        found = self._finished()
        whole = all((self.folder / name).exists() for name in journal.arriving)
        return bool(whole and found and found["request"] == journal.record["request"])

    def note_documents(self) -> None:
        """From now on, resuming this run may replace its documents."""
        journal = self.workspace.journal()
        if journal and self.documents:
            paths = {*journal.documents, *map(str, self.documents)}
            self.workspace.write(dataclasses.replace(journal, documents=sorted(paths)))

    def wrote_document(self, path: Path) -> bool:
        journal = self.workspace.journal()
        return journal is not None and str(path) in journal.documents


class File(Destination):
    """One image file, which is the marker, and beside it a sidecar for each further output."""

    holds_zarr = False

    def _locate(self) -> None:
        self.stem, self.suffix, self.module = split_suffix(self.path.name)
        if not self.suffix.lower().endswith(WRITTEN):
            raise InputError(
                f"Cannot write {self.name}: its suffix must be one of {', '.join(WRITTEN)}."
            )
        self.home = self.folder = self.path.parent
        refuse_inputs(self.path, self.name, self.inputs)

    def sidecar(self, output: str) -> Path:
        suffix = ".tif" if self.module == "picture" else self.suffix
        return self.path.with_name(f"{self.stem}_{output}{suffix}")

    def result(self) -> Record | None:
        return record_at(self.path) if self.path.exists() else None

    def _check_entries(self, names: Sequence[str], journal: Journal | None) -> None:
        for name in names:
            path, typed = self.folder / name, str(Path(self.name).with_name(name))
            refuse_inputs(path, typed, self.inputs)
            if os.path.lexists(path):
                self._check_image(record_at(path) if path.is_file() else None, typed, journal)

    def _leaving(self, arriving: Sequence[str]) -> list[str]:
        names = [self.path.name, *arriving]
        if old := self.result():  # Its sidecars would no longer match the new file.
            read = {path.resolve() for path in self.inputs}
            for output, *_ in old["request"]["outputs"][1:]:
                path = self.sidecar(output)
                found = record_at(path) if path.is_file() and path.resolve() not in read else None
                if found and found["request"] == old["request"]:
                    names.append(path.name)
        names = list(dict.fromkeys(names))
        if len(names) == 1:  # One rename replaces one file, with no moment between.
            return []
        return [name for name in names if os.path.lexists(self.folder / name)]


class Store(Destination):
    """A Zarr group, whose metadata is the marker. It may hold the user's own files too."""

    holds_zarr = True

    def _locate(self) -> None:
        self.home, self.folder = self.path.parent, self.path
        refuse_inputs(self.path, self.name, self.inputs)

    def result(self) -> Record | None:
        return _store_record(self.path) if self.path.is_dir() else None

    def _check_entries(self, names: Sequence[str], journal: Journal | None) -> None:
        if not os.path.lexists(self.path) or self._entries() == []:
            return
        if journal and not any((self.path / name).exists() for name in ZARR_MARKERS):
            return  # The run was stopped between one marker and the next.
        found = self.result()
        self._check_image(found, self.name, journal)
        ours = [*(found or {}).get("members", names), *GROUP_METADATA]
        for name in names:
            if name not in ours and os.path.lexists(self.path / name):
                self._check_image(None, str(Path(self.name, name)), journal)

    def _entries(self) -> list[str] | None:
        """The names in the store besides the workspace, or None if it is no folder."""
        if not self.path.is_dir():
            return None
        return [entry.name for entry in self.path.iterdir() if entry.name != UNFINISHED_SUFFIX]

    def _leaving(self, arriving: Sequence[str]) -> list[str]:
        members, present = (self.result() or {}).get("members", []), self._entries() or []
        names = dict.fromkeys([*GROUP_METADATA, *reversed(members), *arriving])
        return [name for name in names if name in present]

    def begin(self, record: Record, zarr_format: int) -> None:
        """A store with no result yet gets metadata that tells every reader so."""
        from volseg.io.output.zarr_output import write_group

        super().begin(record, zarr_format)
        if not self._finished():
            drafts = self.workspace.files
            write_group(drafts, {"volseg": {**record, "members": []}}, zarr_format)
            self._remove_metadata()
            for name in reversed(GROUP_METADATA):
                if (drafts / name).exists():
                    commit(drafts / name, self.path / name)

    def _remove_metadata(self) -> None:
        for name in GROUP_METADATA:
            (self.path / name).unlink(missing_ok=True)

    def _abandon(self) -> None:
        if not self._finished():
            self._remove_metadata()
        super()._abandon()
        _remove_if_empty([self.path])

    def finish_publishing(self) -> bool:
        """The metadata that arrives lists only volseg's members, so the user's are added here."""
        from volseg.io.output.zarr_output import consolidate

        if not super().finish_publishing():
            return False
        theirs = set(self._entries() or ()) - set((self.result() or {})["members"])
        if any((self.path / name / marker).exists() for name in theirs for marker in ZARR_MARKERS):
            consolidate(self.path, 3 if (self.path / "zarr.json").exists() else 2)
        return True


def _remove_if_empty(folders: Sequence[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()


def unfinished_record(path: Path) -> Record | None:
    """The record of a run whose result is not yet in place."""
    workspace = Workspace.of(path)
    journal = workspace.journal()
    if journal is None or workspace.is_published(journal):
        return None
    return {**journal.record, "complete": False}


def manifest_at(folder: Path) -> dict[str, Any] | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        record = dict(json.loads((folder / MANIFEST).read_bytes())["volseg"])
        return record if "files" in record else None
    return None


def record_at(path: Path) -> dict[str, Any] | None:
    """The record of an output that volseg wrote, finished or not; None for anything else."""
    if record := manifest_at(path):
        return record
    if path.is_dir():
        return _store_record(path) or unfinished_record(path)
    with contextlib.suppress(InputError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return open_stored(path).record
    return None


def _store_record(path: Path) -> Record | None:
    from volseg.io.formats.zarr_input import open_node

    try:
        node = open_node(path)
    except ValueError, KeyError, TypeError:
        return None
    record = None if node is None else node.attrs.get("volseg")
    return record if isinstance(record, dict) else None


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    new = json.loads(json.dumps(new))
    return [key for key in {**old, **new} if old.get(key) != new.get(key)]


def existing_folder(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())


def refuse_inputs(path: Path, name: str, inputs: Sequence[Path]) -> None:
    real = path.resolve()
    for source in inputs:
        other = source.resolve()
        same = real == other or (real.exists() and other.exists() and real.samefile(other))
        if same or other.is_relative_to(real) or real.is_relative_to(other):
            relation = "is" if same else "lies inside" if real.is_relative_to(other) else "holds"
            raise InputError(
                f"The output {name} {relation} the input {source}, and inputs are never changed. "
                "Choose another output path."
            )
