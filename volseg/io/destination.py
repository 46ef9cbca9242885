"""An output path: whether it may be written, and its state from the first shard to the last.

All work goes into a *workspace*: ``OUT/.unfinished`` for a store or a folder, ``OUT.unfinished``
for a file. Its ``job.json`` holds the request and the model, so that the same command can go on.
"""

import contextlib
import json
import os
import shutil
import uuid
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from volseg.errors import InputError
from volseg.io.durable import commit
from volseg.io.formats import (
    UNFINISHED_SUFFIX,
    Location,
    is_url,
    local_path,
    open_stored,
    split_suffix,
)
from volseg.io.locks import try_lock
from volseg.io.record import check_version

WRITTEN = (".zarr", ".nii", ".nii.gz", ".tif", ".tiff", ".png")
MANIFEST = "volseg.json"  # the record of an output that is a folder
_ROOT_METADATA = ("zarr.json", ".zgroup", ".zattrs", ".zmetadata")


@dataclass(frozen=True)
class Storage:
    """How a Zarr output is stored."""

    ome_version: Literal["0.4", "0.5"] = "0.5"
    pyramid: bool | None = None  # by default, when the image is large
    precision: Literal["uint8", "float32"] = "uint8"  # of probabilities and confidence

    def __post_init__(self) -> None:
        if self.ome_version not in ("0.4", "0.5"):
            raise InputError(f"ome_version must be '0.4' or '0.5', not {self.ome_version!r}.")
        if self.precision not in ("uint8", "float32"):
            raise InputError(f"precision must be 'uint8' or 'float32', not {self.precision!r}.")

    @property
    def zarr_format(self) -> int:
        return 2 if self.ome_version == "0.4" else 3


class Destination:
    def __init__(self, location: Location, inputs: Sequence[Path], overwrite: bool) -> None:
        self.name, self.inputs, self.overwrite = os.fspath(location), inputs, overwrite
        if is_url(location):
            raise InputError(
                f"Cannot write to {self.name}: outputs need a file system that can rename. "
                "Write to a folder and upload the result."
            )
        self.path = local_path(location)
        self._locate()
        folder = existing_folder(self.home)
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"Cannot write {self.name}: {folder} is not a writable folder.")

    def _locate(self) -> None:
        self.stem, self.suffix, module = split_suffix(self.path.name)
        if not self.suffix.lower().endswith(WRITTEN):
            raise InputError(
                f"Cannot write {self.name}: its suffix must be one of {', '.join(WRITTEN)}."
            )
        self.module, self.is_store = str(module), module == "zarr_input"
        self.holds_zarr = self.is_store
        self.home, self.work = self.path.parent, workspace_of(self.path)
        real = self.path.resolve()
        self.lock = real.with_name(f".{real.name}.lock")
        refuse_inputs(self.path, self.name, self.inputs)

    def file_for(self, output: str) -> Path:
        """Where one output of a job goes, when outputs are files."""
        if output in ("label", "image"):
            return self.path
        suffix = ".tif" if self.module == "picture" else self.suffix
        return self.path.with_name(f"{self.stem}_{output}{suffix}")

    def check(self, files: Sequence[Path] = ()) -> None:
        """Refuse unless the output, and these files beside it, are free or ours to replace."""
        resuming = self.unfinished() is not None
        for path in dict.fromkeys([self.path, *files]):
            name = self.name if path == self.path else str(Path(self.name).with_name(path.name))
            refuse_inputs(path, name, self.inputs)
            if not os.path.lexists(path) or (self.is_store and _is_unused(path)):
                continue
            record = record_at(path)
            if record is None:
                raise InputError(
                    f"{name} already exists and volseg did not write it, so even --overwrite "
                    "will not replace it. Choose another name, or delete it."
                )
            if record["complete"] and not (self.overwrite or resuming):
                raise InputError(
                    f"{name} already exists. Add --overwrite to replace it, or choose another name."
                )
        if not self.is_store:
            self._check_workspace()

    def _check_workspace(self) -> None:
        if self.work.exists() and self.unfinished() is None and not _is_workspace(self.work):
            raise InputError(f"{self.work} is in the way, and volseg did not write it. Move it.")

    def unfinished(self) -> dict[str, Any] | None:
        return unfinished_record(self.path)

    def resumable(self, request: dict[str, Any]) -> dict[str, Any] | None:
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
                "the original command to resume it, or add --overwrite to start again."
            )
        return None if changed else record

    def _inputs_changed(self) -> bool:
        from volseg.io.zarr_array import changed_since

        began = (self.work / "job.json").stat().st_mtime
        outer = {parent for path in self.inputs for parent in path.parents}
        return any(changed_since(p, began) for p in set(self.inputs) - outer if p.is_dir())

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. Folders that were made for an output that never came are removed."""
        made = [folder for folder in (self.home, *self.home.parents) if not folder.exists()]
        self.home.mkdir(parents=True, exist_ok=True)
        lock = try_lock(self.lock)
        if lock is None:
            raise InputError(
                f"Another run is writing {self.name}. Wait for it, stop it, or choose another name."
            )
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # Windows deletes it on release instead.
                self.lock.unlink()
            lock.release()
            for folder in made:
                with contextlib.suppress(OSError):
                    folder.rmdir()

    def begin(self, record: dict[str, Any], zarr_format: int) -> None:
        """Start afresh. An old store's members are set aside, not yet deleted."""
        from volseg.io.zarr_output import write_group

        old = record_at(self.path) if self.is_store and self.path.exists() else None
        shutil.rmtree(self.work, ignore_errors=True)
        (self.work / "done").mkdir(parents=True)
        draft = self.work / "job.draft"
        draft.write_text(json.dumps(record, allow_nan=False))
        commit(draft, self.work / "job.json")
        if self.is_store:
            (self.work / "old").mkdir()
            for member in [*(old or {}).get("members", ()), *_ROOT_METADATA]:
                if (self.path / member).exists() and Path(member).name == member:
                    (self.path / member).rename(self.work / "old" / member)
            write_group(self.path, {"volseg": record}, zarr_format)

    def drop_old(self) -> None:
        if (self.work / "old").exists():  # Renamed first, so that half of it is never put back.
            shutil.rmtree((self.work / "old").rename(self.work / "dropped"), ignore_errors=True)

    @contextlib.contextmanager
    def session(self) -> Iterator[Path]:
        """A folder for this run's drafts. Removing it stops tasks that outlive the run."""
        for stale in self.work.glob("run-*"):
            shutil.rmtree(stale, ignore_errors=True)
        folder = self.work / f"run-{uuid.uuid4().hex}"
        folder.mkdir()
        try:
            yield folder
        except BaseException as error:
            shutil.rmtree(folder, ignore_errors=True)
            if not any(self.work.glob("done/*/*")):
                self._take_back(isinstance(error, InputError))
            raise
        shutil.rmtree(self.work, ignore_errors=True)

    def _replaces(self) -> bool:
        return self.path.is_file()

    def _take_back(self, bad_input: bool) -> None:
        """With no shard written, put an old result back, and after bad input leave no trace."""
        old = list(self.work.glob("old/*"))
        replaces = self._replaces() or any(path.name not in _ROOT_METADATA for path in old)
        if not (replaces or bad_input):
            return
        if self.is_store:
            for name in _ROOT_METADATA:
                (self.path / name).unlink(missing_ok=True)
            for member in old if replaces else ():
                member.rename(self.path / member.name)
        shutil.rmtree(self.work, ignore_errors=True)
        if self.is_store and not any(self.path.iterdir()):
            self.path.rmdir()


def workspace_of(path: Path) -> Path:
    if split_suffix(path.name)[2] == "zarr_input" or path.is_dir():
        return path / UNFINISHED_SUFFIX
    return path.with_name(path.name + UNFINISHED_SUFFIX)


def _is_workspace(folder: Path) -> bool:
    return folder.is_dir() and ((folder / "done").is_dir() or not any(folder.iterdir()))


def _is_unused(path: Path) -> bool:
    return path.is_dir() and all(member.name == UNFINISHED_SUFFIX for member in path.iterdir())


def unfinished_record(path: Path) -> dict[str, Any] | None:
    job = workspace_of(path) / "job.json"
    return dict(json.loads(job.read_text())) if job.is_file() else None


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
        from volseg.io.zarr_input import open_node

        try:
            node = open_node(path)
        except ValueError, KeyError, TypeError:
            node = None
        record = None if node is None else node.attrs.get("volseg")
        if isinstance(record, dict):
            return record
        return unfinished_record(path)
    with contextlib.suppress(InputError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return open_stored(path).record
    return None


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
