"""The ledger: which parts of a run's steps are finished, on disk."""

import os
import uuid
from dataclasses import dataclass
from pathlib import Path

from volseg.core.regions import Shape
from volseg.errors import InputError


@dataclass(frozen=True)
class Ledger:
    """A folder for each step, with a file for each finished part, named by that part's key."""

    folder: Path
    # For drafts. It exists only while its run is alive, so a stale task can write nothing.
    session: Path

    def check_alive(self) -> None:
        """Raise if the run is over, or if this worker cannot see it."""
        if not self.session.exists():
            raise InputError(
                f"A worker cannot see {self.session.parent}. The output must be on a file system "
                "that every worker mounts at the same path, and stay there during the run."
            )

    def open_step(self, step: str) -> dict[Shape, Path]:
        """Make a step ready for entries. Returns the files of those that it has, by key."""
        self.check_alive()
        (self.folder / step).mkdir(exist_ok=True)
        entries = (self.folder / step).glob("[0-9]*")
        return {tuple(map(int, entry.name.split("-"))): entry for entry in entries}

    def add(self, step: str, key: Shape, content: bytes) -> None:
        """The folder is not synced: an entry that a power cut loses only has its work redone."""
        self.put(content, self.folder / step / "-".join(map(str, key)))

    def put(self, content: bytes | memoryview, place: Path) -> None:
        """Write a file whole or not at all, even if another writer has the same place."""
        draft = self.session / uuid.uuid4().hex
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(place)
