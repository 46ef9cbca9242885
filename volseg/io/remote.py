"""Images at fsspec URLs. Zarr is read in place; a single file is first copied to this machine."""

import atexit
import hashlib
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import fsspec

from volseg.errors import InputError
from volseg.io import zarr_input
from volseg.io.formats import open_stored, split_suffix
from volseg.io.reader import Stored
from volseg.io.scratch import Scratch


def open_url(url: str, level: int, dataset: str | None, scratch: Path | None) -> Stored:
    try:
        system, path = fsspec.url_to_fs(url)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {url}: {error}") from error
    if "file" in system.protocol:
        return open_stored(path, level, dataset)
    name = PurePosixPath(urlsplit(url.partition("::")[0]).path or path).name
    if split_suffix(name)[2] in (None, "zarr_input"):
        return zarr_input.read(url, url, level, dataset)
    if not system.exists(path):
        raise InputError(f"{url} does not exist. Check the address.")
    # The array that is opened may be read at any time, so the copy lasts as long as the process.
    space = Scratch(scratch)
    atexit.register(space.close)
    copy = space.folder(system.size(path) or 0, url) / name
    system.get_file(path, str(copy))
    if name.lower().endswith((".hdr", ".img")):
        other = {"hdr": "img", "img": "hdr"}[name[-3:].lower()]
        system.get_file(path[:-3] + other, str(copy)[:-3] + other)
    with copy.open("rb") as file:
        file_digest = hashlib.file_digest(file, "sha256").hexdigest()
    stored = open_stored(copy, level, dataset)
    stored.stamp = [url, file_digest]
    return stored
