"""HDF5, through the optional h5py."""

import contextlib
import importlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from volseg.core.regions import Region
from volseg.errors import InputError
from volseg.io.dims import axis_letters
from volseg.io.formats import bigdataviewer
from volseg.io.formats.reader import (
    RAW_COST,
    Reader,
    StoredImage,
    choose,
    optional_module,
    truncated,
)
from volseg.io.formats.values import with_cf


class _Source(NamedTuple):
    """A file that some of a dataset's voxels come from."""

    path: Path
    span: range  # along the dataset's first axis
    raw: bool = False  # whether it holds bare bytes, and is no HDF5 file


class _Dataset(Reader):
    def __init__(self, path: Path, array: Any, name: str) -> None:
        # Behind an external link, the array has its name in another file.
        own = dict.fromkeys([Path(array.file.filename), path])
        self.key, self.shape, self.dtype = array.name, array.shape, array.dtype
        self.chunks = array.chunks or (1,) * (array.ndim - 1) + array.shape[-1:]
        self.cost = 3.0 if array.id.get_create_plist().get_nfilters() else RAW_COST
        # HDF5 looks for raw files in the current folder, which on a worker is not the user's.
        self.raw_folder = _raw_folder(array) if array.external else None
        self.sources = list(_sources(array, name, self.raw_folder))
        self.own_files = tuple(own)
        # If the caller has the file open for writing, its time changes even if the image does not.
        self.writable = array.file.mode != "r"
        self.paths = tuple(own | dict.fromkeys(sorted(source.path for source in self.sources)))

    def _sources_of(self, region: Region) -> list[_Source]:
        start, stop = region[0].start, region[0].stop
        return [s for s in self.sources if s.span.start < stop and start < s.span.stop]

    def files_of(self, region: Region) -> Iterable[Path]:
        if self.writable:
            return ()
        return {*self.own_files, *(source.path for source in self._sources_of(region))}

    def read(self, region: Region) -> np.ndarray:
        import h5py

        others = {source.path for source in self._sources_of(region) if not source.raw}
        with _open(self.paths[0], others) as file:
            access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
            if self.raw_folder:
                access.set_efile_prefix(os.fsencode(self.raw_folder))
            return h5py.Dataset(h5py.h5d.open(file.id, self.key.encode(), access))[region]

    def fingerprint(self) -> Any:
        return [self.key, super().fingerprint()]


def _open(path: Path, sources: Iterable[Path] = ()) -> Any:
    """A file, opened in a way in which HDF5 can open its virtual datasets' sources too."""
    h5py = optional_module("h5py", "hdf5", path)
    with contextlib.suppress(ImportError):  # Only a dataset that needs one of its codecs fails.
        importlib.import_module("hdf5plugin")

    def attempt(locking: bool | None) -> Any:
        for source in sources:
            h5py.File(source, "r", locking=locking).close()
        return h5py.File(path, "r", locking=locking)

    # All of a process's handles on a file must lock alike, and the caller may hold one. But no
    # lock is to be had if another process has the file open for writing, or on some file systems.
    try:
        return attempt(None)
    except OSError:
        return attempt(False)


def _is_image(item: Any) -> bool:
    return getattr(item, "ndim", 0) > 1 and item.dtype.kind in "buifc"


def _images(file: Any) -> list[str]:
    """Those in other files too, even if missing, lest a dark field pass for the only image."""
    names: list[str] = []
    file.visititems(lambda key, item: names.append(key) if _is_image(item) else None)

    def add_external(key: str, link: Any) -> None:
        if hasattr(link, "filename") and (file.get(key) is None or _is_image(file[key])):
            names.append(key)

    file.visititems_links(add_external)
    return bigdataviewer.views(names) or names


@contextlib.contextmanager
def _dataset(file: Any, key: str, name: str) -> Iterator[Any]:
    """The dataset at a key, which may be a link to another file."""
    link = file.get(key, getlink=True)
    if hasattr(link, "filename"):
        with (
            _open(_locate(link.filename, file, "HDF5_EXT_PREFIX", name)) as other,
            _dataset(other, link.path, name) as array,
        ):
            yield array
    elif hasattr(array := file.get(key), "dtype"):
        yield array
    else:
        raise _missing(name, f"{key} in {Path(file.filename).name}")


def _locate(other: str, file: Any, variable: str, name: str) -> Path:
    """Where HDF5 finds a file that another names. `variable` may list folders to search."""
    folder, given = Path(file.filename).parent, Path(other)
    prefixes = os.environ.get(variable, "").replace("${ORIGIN}", str(folder)).split(os.pathsep)
    folders = [*map(Path, filter(None, prefixes)), folder]
    places = [given] * given.is_absolute()
    places += [base / (given.name if given.is_absolute() else given) for base in folders]
    for place in places:
        if place.exists():
            return place.absolute()
    raise _missing(name, other)


def _missing(name: str, source: str) -> InputError:
    return InputError(f"{name} takes its voxels from {source}, which is missing.")


def _raw_folder(array: Any) -> Path:
    folder = Path(array.file.filename).parent
    return folder if (folder / array.external[0][0]).exists() else Path.cwd()


def _sources(array: Any, name: str, raw_folder: Path | None = None) -> Iterator[_Source]:
    """The other files behind a dataset. HDF5 would read what it cannot reach as the fill value."""
    _check_filters(array, name)
    left = array.nbytes
    for other, offset, size in array.external or ():
        path, size = (raw_folder or Path.cwd()) / other, min(size, left)
        if size and not path.exists():
            raise _missing(name, other)
        if size and path.stat().st_size < offset + size:
            raise truncated(name, f"{other}, which holds its voxels, is too short")
        yield from [_Source(path, range(len(array)), raw=True)] * (size > 0)
        left -= size
    for mapping in array.virtual_sources() if array.is_virtual else ():
        # With %b the dataset grows by numbered sources, and ends where they do.
        if "%b" not in mapping.file_name + mapping.dset_name:
            yield from _virtual_source(array, mapping, name)


def _virtual_source(array: Any, mapping: Any, name: str) -> Iterator[_Source]:
    path = Path(array.file.filename)
    if mapping.file_name != ".":
        path = _locate(mapping.file_name.replace("%%", "%"), array.file, "HDF5_VDS_PREFIX", name)
    with _open(path) as file, _dataset(file, mapping.dset_name.replace("%%", "%"), name) as source:
        span = range(len(array))
        if not _is_unlimited(mapping.vspace):
            first, last = mapping.vspace.get_select_bounds()
            span = range(first[0], last[0] + 1)
            # A mapping of a whole source records no shape for it, so only its size can be checked.
            bounds = mapping.src_space.get_select_bounds() if mapping.src_space.shape else None
            beyond = bounds and np.greater_equal(bounds[1], source.shape).any()
            if beyond or source.size < mapping.vspace.get_select_npoints():
                place = f"{source.name} in {Path(source.file.filename).name}"
                raise truncated(name, f"{place} holds too few of its voxels")
        yield _Source(path, span)
        yield _Source(Path(source.file.filename), span)
        yield from (deeper._replace(span=span) for deeper in _sources(source, name))


def _is_unlimited(space: Any) -> bool:
    import h5py

    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    _, _, counts, blocks = space.get_regular_hyperslab()
    return h5py.h5s.UNLIMITED in (*counts, *blocks)


def _check_filters(array: Any, name: str) -> None:
    import h5py

    properties = array.id.get_create_plist()
    for code, *_ in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            raise InputError(
                f"{name} is compressed with the HDF5 filter {code}, which is not installed. Run: "
                "pip install hdf5plugin. For a filter that it lacks, set HDF5_PLUGIN_PATH."
            )


def read(path: Path, name: str, level: int = 0, dataset: str | None = None) -> StoredImage:
    with _open(path) as file:
        # An image that has several names is listed under one, but can be asked for by any.
        if dataset is None or not _is_image(file.get(dataset)):
            dataset = choose(_images(file), dataset, name, "an HDF5 file")
        with _dataset(file, dataset, name) as array:
            labels = [dim.label for dim in array.dims]
            if "axistags" in array.attrs:  # ilastik's
                labels = [axis["key"] for axis in json.loads(array.attrs["axistags"])["axes"]]
            reader = with_cf(_Dataset(path, array, name), array.attrs)
            stored = StoredImage(reader, axis_letters(labels), "HDF5")
            if "element_size_um" in array.attrs:  # Fiji's
                sizes = [float(str(size)) for size in array.attrs["element_size_um"][::-1]]
                stored.step, stored.unit = dict(zip("xyz", sizes, strict=False)), "micrometer"
        bigdataviewer.describe(stored, file, dataset, path)
    return stored
