"""Putting files in place so that a crash or a power cut leaves each one whole or absent."""

import errno
import glob
import os
import uuid
from pathlib import Path

from volseg.io.paths import Location, local_path

# Windows cannot open a folder, and some network file systems cannot sync one.
_NO_FOLDER_SYNC = (errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOTSUP)


def sync_file(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def sync_folder(path: Path) -> None:
    """Put a folder's names on the disk. Syncing a file does not sync its name."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in _NO_FOLDER_SYNC:
            raise


def sync_contents(folder: Path) -> None:
    """Sync a folder with the files that lie directly in it."""
    for path in filter(Path.is_file, folder.iterdir()):
        sync_file(path)
    sync_folder(folder)


def sync_tree(root: Path) -> None:
    for folder, _, _ in root.walk(top_down=False):
        sync_contents(folder)


def make_folder(path: Path) -> None:
    """Make a folder with its missing parents, and sync their names."""
    missing = [folder for folder in (path, *path.parents) if not folder.exists()]
    for folder in reversed(missing):
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def commit(draft: Path, place: Path) -> None:
    """Give a finished file its name."""
    sync_file(draft)
    draft.replace(place)
    sync_folder(place.parent)


def write_text(name: Location, text: str) -> None:
    path = local_path(name)
    make_folder(path.parent)
    for abandoned in path.parent.glob(f".{glob.escape(path.name)}.{'?' * 8}.draft"):
        abandoned.unlink(missing_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.draft")
    try:
        draft.write_text(text, "utf-8", "replace", newline="")
        commit(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
