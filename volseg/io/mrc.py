"""MRC, whose header the optional mrcfile reads."""

from pathlib import Path

import numpy as np

from volseg.errors import InputError
from volseg.io.reader import Gzipped, Raw, Stored, optional_module

_IMOD_STAMP, _IMOD_OFFSET = 1146047817, 152


def read(path: Path, name: str, level: int = 0, dataset: str | None = None) -> Stored:
    mrcfile = optional_module("mrcfile", "mrc", path)
    with mrcfile.open(path, header_only=True, permissive=True) as file:
        header, sizes = file.header, file.voxel_size
    if header is None:
        raise InputError(f"{name} has no MRC header. Copy or export the file again.")
    shape = tuple(int(n) for n in mrcfile.utils.data_shape_from_header(header))
    dtype = mrcfile.utils.data_dtype_from_header(header)
    stamp, flags = np.frombuffer(header.tobytes(), header.mode.dtype, 2, _IMOD_OFFSET)
    if header.mode == 0 and stamp == _IMOD_STAMP and not flags & 1:
        dtype = "uint8"  # IMOD's bytes are unsigned unless it says otherwise.
    order = [int(header.maps), int(header.mapr), int(header.mapc)]
    axes = "".join("xyz"[n - 1] for n in order) if sorted(order) == [1, 2, 3] else "zyx"
    kind = Gzipped if path.suffix.lower() == ".gz" else Raw
    reader = kind(path, header.nbytes + int(header.nsymbt), shape, dtype)
    stored = Stored(reader, ("t" + axes)[-len(shape) :], "MRC")
    stored.step = {dim: size for dim in "zyx" if (size := float(str(sizes[dim]))) > 0}
    stored.origin = {dim: float(header.origin[dim]) for dim in "zyx"}
    stored.unit = "angstrom" if stored.step else None
    return stored
