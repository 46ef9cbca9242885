"""What a path or URL says by its name alone, such as its format."""

import importlib
import os
import re
from pathlib import Path
from types import ModuleType

from volseg.errors import InputError

MODULES = {
    "nifti": (".nii", ".nii.gz", ".hdr", ".img", ".hdr.gz", ".img.gz", ".mgz", ".mgh"),
    "tiff": (".ome.tif", ".ome.tiff", ".tif", ".tiff", ".btf", ".tf8", ".lsm", ".svs"),
    "picture": (".png", ".jpg", ".jpeg", ".bmp"),
    "hdf5": (".h5", ".hdf5", ".hdf", ".he5", ".nxs"),
    "mrc": (".mrc", ".mrcs", ".rec", ".map", ".st", ".mrc.gz", ".map.gz"),
    "zarr_input": (".ome.zarr", ".zarr"),
}
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")
GROUP_METADATA = ("zarr.json", ".zgroup", ".zmetadata", ".zattrs")  # those that mark a group first
ZIPPED = (".zip", ".ozx")
UNFINISHED_SUFFIX = ".unfinished"

Location = str | os.PathLike[str]


def split_suffix(name: str) -> tuple[str, str, str | None]:
    """A file name's stem, its suffix and the module for that suffix."""
    for module, suffixes in MODULES.items():
        for suffix in suffixes:
            if name.lower().endswith(suffix):
                return name[: -len(suffix)], name[-len(suffix) :], module
    return name, "", None


def format_module(name: str) -> ModuleType:
    """Formats' libraries are slow to import, so each is imported only when it is needed."""
    return importlib.import_module(f"volseg.io.formats.{name}")


def is_url(location: Location) -> bool:
    return bool(re.match(r"[a-zA-Z][\w+.-]+(://|::)", os.fspath(location)))


def local_path(location: Location) -> Path:
    """An absolute path, because a worker's current folder is not the user's."""
    return Path(os.path.abspath(Path(location).expanduser()))  # noqa: PTH100 (keeps a link's name)


def unfinished(name: str) -> InputError:
    return InputError(f"{name} is unfinished. Run the command that began it again to resume.")
