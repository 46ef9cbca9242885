"""MRC, whose header the optional mrcfile reads."""

from pathlib import Path
from typing import Any

import numpy as np

from volseg.errors import InputError
from volseg.io.formats.reader import GzipReader, RawReader, Reader, StoredImage, optional_module
from volseg.io.formats.values import DecodedReader, shift_sign

_IMOD_STAMP, _IMOD_OFFSET = 1146047817, 152
_IMOD_SIGNED_BYTES, _IMOD_STANDARD_ORIGIN = 1, 4  # bits of its flags
_STANDARD_VERSIONS = range(20140, 21000)  # a year and a digit; older files hold anything there


def read(path: Path, name: str, level: int = 0, dataset: str | None = None) -> StoredImage:
    mrcfile = optional_module("mrcfile", "mrc", path)
    with mrcfile.open(path, header_only=True, permissive=True) as file:
        header, sizes = file.header, file.voxel_size
    if header is None:
        raise InputError(f"{name} has no MRC header. Copy or export the file again.")
    shape = tuple(int(n) for n in mrcfile.utils.data_shape_from_header(header))
    dtype = mrcfile.utils.data_dtype_from_header(header)
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, 2, _IMOD_OFFSET)
    imod_flags = int(flags) if stamp == _IMOD_STAMP else None
    if header.mode == 0 and not _has_signed_bytes(header, imod_flags):
        dtype = np.dtype("uint8")
    order = [int(header.maps), int(header.mapr), int(header.mapc)]
    axes = "".join("xyz"[n - 1] for n in order) if sorted(order) == [1, 2, 3] else "zyx"
    kind = GzipReader if path.suffix.lower() == ".gz" else RawReader
    reader: Reader = kind(path, header.nbytes + int(header.nsymbt), shape, dtype)
    # IMOD takes 128 off every byte that it writes, which puts all of a mask's labels below zero.
    if dtype == np.int8 and imod_flags is not None and header.dmin == -128 and header.dmax < 0:
        reader = DecodedReader(reader, shift_sign)
    stored = StoredImage(reader, ("t" + axes)[-len(shape) :], "MRC")
    stored.step = {dim: size for dim in "zyx" if (size := float(str(sizes[dim]))) > 0}
    stored.origin = _origin(header, imod_flags, axes, stored.step)
    stored.unit = "angstrom" if stored.step else None
    return stored


def _has_signed_bytes(header: Any, imod_flags: int | None) -> bool:
    """The standard of 2014 made bytes signed. Before it, most programs wrote unsigned ones."""
    if imod_flags is not None:
        return bool(imod_flags & _IMOD_SIGNED_BYTES)
    if header.dmax > 127 and header.dmin >= 0:
        return False
    # A minimum above the maximum marks both as unknown.
    return int(header.nversion) in _STANDARD_VERSIONS or header.dmin < min(header.dmax, 0)


def _origin(
    header: Any, imod_flags: int | None, axes: str, step: dict[str, float]
) -> dict[str, float]:
    """Microscopy's programs give it as a length; crystallography's as the first voxel's index."""
    origin = {dim: float(header.origin[dim]) for dim in "zyx"}
    if not any(origin.values()):
        starts = zip(axes, (header.nzstart, header.nystart, header.nxstart), strict=True)
        return {dim: int(start) * step.get(dim, 1.0) for dim, start in starts}
    standard = int(header.nversion) in _STANDARD_VERSIONS
    if imod_flags is not None and not (standard or imod_flags & _IMOD_STANDARD_ORIGIN):
        return {dim: -at for dim, at in origin.items()}  # Old IMOD gave it the other sign.
    return origin
