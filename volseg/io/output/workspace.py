"""Where a run works, and the one protocol by which any result takes the place of another.

A result is a list of entries in one folder: a store's members and metadata, a file and its
sidecars, or a folder's images and manifest. One entry, the *marker*, makes it count as finished.

1. The new result is built whole in the workspace. The old one is not touched.
2. The journal, ``job.json``, gets the list of entries to move. This commits the run.
3. The old entries move into the workspace, marker first. The new ones move out, marker last.
4. The workspace is emptied, and the journal goes last.

Each step is on the disk before the next begins, and can be repeated. So a run that finds a journal
goes on computing if it lists no moves, and finishes the moves if it does.
"""

import contextlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from volseg.io.output.durable import make_folder, sync_contents, sync_folder, sync_tree, write_text
from volseg.io.paths import UNFINISHED_SUFFIX, split_suffix

Record = dict[str, Any]  # see `volseg.io.record`

_JOURNAL = "job.json"
_OWN_NAMES = ("done", "store", "files", "old", "run-*", "unpacked-*", ".*.draft")


@dataclass(frozen=True)
class Journal:
    record: Record
    replaces: Record | None = None  # the finished result that the run was allowed to replace
    leaving: list[str] = field(default_factory=list)  # the old entries, marker first
    arriving: dict[str, str] = field(default_factory=dict)  # each new entry's path in the workspace
    documents: list[str] = field(default_factory=list)  # paths that the run writes after its result


class Workspace:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal_file = path / _JOURNAL
        self.store = path / "store"  # the arrays
        self.files = path / "files"  # the files that are made from them
        self.ledger = path / "done"  # see `volseg.engine.ledger`
        self._begun = path / "begun"  # exists while the arrays and their records can be trusted

    @classmethod
    def of(cls, output: Path) -> Workspace:
        """Inside a store or a folder, and beside a file: always on the output's file system."""
        if split_suffix(output.name)[2] == "zarr_input" or output.is_dir():
            return cls(output / UNFINISHED_SUFFIX)
        return cls(output.with_name(output.name + UNFINISHED_SUFFIX))

    def has_shards(self) -> bool:
        return any(self.ledger.glob("*/*"))

    def is_foreign(self) -> bool:
        """Whether something of the user's has this name."""
        if not os.path.lexists(self.path) or self.journal_file.is_file():
            return False
        return not self.path.is_dir() or not all(
            any(map(entry.match, _OWN_NAMES)) for entry in self.path.iterdir()
        )

    def journal(self) -> Journal | None:
        if not self.journal_file.is_file():
            return None
        record = json.loads(self.journal_file.read_bytes())
        return Journal(record, **record.pop("journal", {}))

    def write(self, journal: Journal) -> None:
        fields = {name: value for name, value in vars(journal).items() if name != "record"}
        write_text(
            self.journal_file, json.dumps({**journal.record, "journal": fields}, allow_nan=False)
        )

    def restart(self, journal: Journal) -> None:
        """Drop all earlier work. The caller creates the arrays, then calls `mark_begun`."""
        make_folder(self.path)
        self._distrust()
        self.write(journal)
        self._empty(must_succeed=True)

    def mark_begun(self) -> None:
        sync_tree(self.path)
        self._begun.touch()

    @property
    def begun(self) -> bool:
        return self._begun.exists()

    @contextlib.contextmanager
    def session(self) -> Iterator[Path]:
        """A folder for one run's drafts. Tasks that outlive it can write nothing."""
        for stale in list(self.path.glob("run-*")):
            _end_session(stale)
        folder = self.path / f"run-{uuid.uuid4().hex}"
        folder.mkdir()
        try:
            yield folder
        except BaseException:
            with contextlib.suppress(OSError):
                _end_session(folder)
            raise
        _end_session(folder)  # It fails if another run has taken the workspace over.

    def keep_files(self, drafts: Path) -> None:
        """Make a folder of finished files into `files`."""
        sync_contents(drafts)
        shutil.rmtree(self.files, ignore_errors=True)
        drafts.rename(self.files)
        sync_folder(self.path)

    def is_published(self, journal: Journal) -> bool:
        sources = list(journal.arriving.values())
        return bool(sources) and not (self.path / sources[-1]).exists()

    def publish(self, journal: Journal, folder: Path) -> None:
        """Make those of the journal's moves, out of and into `folder`, that are still to make."""
        try:
            self._swap(journal, folder)
        except BaseException:
            # Only renames are left, so even Ctrl-C waits for them.
            with contextlib.suppress(OSError):
                self._swap(journal, folder)
            raise

    def _swap(self, journal: Journal, folder: Path) -> None:
        old = self.path / "old"
        leaving = [(folder / name, old / name) for name in journal.leaving]
        arriving = [(self.path / path, folder / name) for name, path in journal.arriving.items()]
        # Once an entry has arrived, an old name may stand for a new entry.
        if leaving and all(source.exists() for source, _ in arriving):
            make_folder(old)
            _move(leaving[:1])
            _move(leaving[1:])
        _move(arriving[:-1])
        _move(arriving[-1:])

    def remove(self) -> None:
        self._distrust()
        self._empty(must_succeed=False)  # NFS keeps a file for as long as a viewer has it open.
        self.journal_file.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self.path.rmdir()

    def _distrust(self) -> None:
        if self.begun:
            self._begun.unlink()
            sync_folder(self.path)

    def _empty(self, must_succeed: bool) -> None:
        for entry in sorted(self.path.iterdir()):
            if entry.match("run-*"):
                _end_session(entry)
            elif entry.is_dir():
                shutil.rmtree(entry, ignore_errors=not must_succeed)
            elif entry != self.journal_file:
                entry.unlink()


def _end_session(folder: Path) -> None:
    """A rename takes the folder from every task at once, even one that is writing in it."""
    shutil.rmtree(folder.rename(folder.with_name(f"run-{uuid.uuid4().hex}")), ignore_errors=True)


def _move(moves: Sequence[tuple[Path, Path]]) -> None:
    for source, place in moves:
        if os.path.lexists(source):
            source.replace(place)
    for folder in {path.parent for move in moves for path in move}:
        if folder.exists():
            sync_folder(folder)
