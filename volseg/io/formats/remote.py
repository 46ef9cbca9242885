"""Images at fsspec URLs. Zarr is read in place; a single file is first copied to this machine."""

import atexit
import hashlib
import re
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import fsspec
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from volseg.core import regions
from volseg.errors import InputError
from volseg.io.formats import zarr_input
from volseg.io.formats.reader import ArrayReader, StoredImage
from volseg.io.formats.retries import is_denied, retried
from volseg.io.formats.watched import WatchedReader
from volseg.io.formats.zarr_remote import RemoteStore
from volseg.io.paths import ZARR_MARKERS, ZIPPED, split_suffix
from volseg.io.scratch import Scratch

type LocalFile = tuple[Path, str | None]  # a path, with its SHA-256 if it is a downloaded copy


def fetch(
    url: str, level: int, dataset: str | None, scratch: Path | None
) -> StoredImage | LocalFile:
    """The Zarr image at a URL, or else a file on this machine for the caller to open."""
    # S3 wants a request to a public bucket unsigned, unless the user has valid credentials.
    on_s3 = re.search(r"(^|::)s3a?://", url)
    for signing in [{}, {"anon": True}] if on_s3 else [{}]:
        try:
            return _fetch(url, level, dataset, scratch, signing)
        except Exception as error:
            # By name, since botocore comes only with the extra.
            if not (is_denied(error) or type(error).__name__ == "NoCredentialsError"):
                raise
    raise InputError(f"Access to {url} is denied. Check the address and your credentials.")


def _options(url: str, for_s3: dict[str, Any]) -> dict[str, Any]:
    """fsspec's options for each protocol in a URL. Its own retries would multiply ours."""
    protocols = re.findall(r"(?:^|::)(https?|s3a?)://", url)
    return {name: for_s3 if name.startswith("s3") else {"retries": 0} for name in protocols}


def _fetch(
    url: str, level: int, dataset: str | None, scratch: Path | None, signing: dict[str, bool]
) -> StoredImage | LocalFile:
    try:
        system, path = fsspec.url_to_fs(url, **_options(url, signing))
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {url}: {error}") from error
    if isinstance(system, LocalFileSystem):
        return Path(path), None
    name = PurePosixPath(urlsplit(path).path if "://" in path else path).name
    if split_suffix(name)[2] in (None, "zarr_input") and not name.lower().endswith(ZIPPED):
        # With more, s3fs would ask for the size of each chunk before it asks for the chunk.
        options = _options(url, signing | {"max_concurrency": 1})
        store = RemoteStore.from_url(url, options, read_only=True)
        stored = zarr_input.read(store, url, level, dataset)
        if isinstance(system, MemoryFileSystem):  # Other processes would see an empty store.
            stored.reader = ArrayReader(stored.reader.read(regions.whole(stored.reader.shape)))
        return stored
    try:
        size = retried(system.size)(path)
    except FileNotFoundError as error:
        if error.__cause__ and getattr(error.__cause__, "status", None) not in (404, 410):
            raise error.__cause__ from None  # fsspec calls every failure a missing file.
        raise InputError(f"{url} does not exist. Check the address.") from error
    # The array that is opened may be read at any time, so the copy lasts as long as the process.
    space = Scratch(scratch)
    atexit.register(space.close)
    copy, download = space.folder(size or 0, url) / name, retried(system.get_file)
    download(path, str(copy))
    if name.lower().endswith((".hdr", ".img")):
        other = {"hdr": "img", "img": "hdr"}[name[-3:].lower()]
        download(path[:-3] + other, str(copy)[:-3] + other)
    with copy.open("rb") as file:
        return copy, hashlib.file_digest(file, "sha256").hexdigest()


def open_zipped(path: Path, name: str, level: int, dataset: str | None) -> StoredImage:
    """The outermost Zarr store in an archive, which may have been zipped with its folder."""
    with zipfile.ZipFile(path) as archive:
        members = map(PurePosixPath, archive.namelist())
        roots = [member.parts[:-1] for member in members if member.name in ZARR_MARKERS]
    if not roots:
        raise InputError(f"{name} holds no Zarr store. Unzip it, and give the path of the image.")
    outermost = min(roots, key=len)
    url = f"zip://{'/'.join(outermost)}::{path}"
    stored = zarr_input.read(RemoteStore.from_url(url, read_only=True), name, level, dataset)
    stored.reader = WatchedReader(stored.reader, name, archive=path)
    stored.folder, status = path, path.stat()
    stored.fingerprint = [stored.reader.fingerprint(), status.st_size, status.st_mtime_ns]
    return stored
