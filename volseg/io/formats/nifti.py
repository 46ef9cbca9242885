"""NIfTI-1 and -2, Analyze and MGH: reading all of them, and writing NIfTI as one stream."""

import dataclasses
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.spatialimages import SpatialImage

from volseg.core.grid import Grid, World, as_matrix
from volseg.core.units import unit_name, unit_ratio
from volseg.engine.job import Output
from volseg.errors import InputError, warn
from volseg.io.formats.reader import GzipReader, RawReader, StoredImage
from volseg.io.record import stored_names

_UNITS = {"meter": "meter", "millimeter": "mm", "micrometer": "micron"}
_TIME_UNITS = {"second": "sec", "millisecond": "msec", "microsecond": "usec"}
_CLASSES_FOURTH = "classes"  # an intent name: tools expect classes where the standard puts time
_COMMENT = 6  # the extension code
_RECORD_KEY = "volseg"
_ALIGNED = 2


def read(path: Path, name: str, level: int = 0, dataset: str | None = None) -> StoredImage:
    if path.name.lower().endswith((".img", ".img.gz")):
        # nibabel would say only that it does not know the file type.
        header_name = nib.Nifti1Pair.filespec_to_file_map(path)["header"].filename
        if not Path(header_name).exists():
            raise InputError(f"{name} needs its header, {Path(header_name).name}, beside it.")
    image: Any = nib.load(path)
    header, proxy = image.header, image.dataobj
    is_nifti = isinstance(header, nib.Nifti1Header)
    shape, dtype = tuple(int(n) for n in proxy.shape), proxy.dtype
    if not isinstance(image, SpatialImage) or image.affine is None:
        raise InputError(f"{name} holds no voxel grid. volseg does not read surfaces or CIFTI.")
    fourth = "c" if is_nifti and header.get_intent()[2] == _CLASSES_FOURTH else "t"
    axes = "".join(
        "1" if length == 1 and axis > 2 else letter
        for axis, (letter, length) in enumerate(zip(f"xyz{fourth}c??", shape, strict=False))
    )[::-1]
    shape = shape[::-1]
    names: tuple[str, ...] = ()
    if dtype.names:  # RGB and RGBA
        names = ("red", "green", "blue", "alpha")[: len(dtype.names)]
        shape, axes, dtype = (*shape, len(names)), axes + "c", dtype[0]
    data = Path(proxy.file_like)
    kind = GzipReader if data.name.lower().endswith((".gz", ".mgz")) else RawReader
    stored = StoredImage(
        kind(data, proxy.offset, shape, dtype, 2 if names else 1),
        axes,
        "NIfTI" if is_nifti else "MGH" if isinstance(image, nib.MGHImage) else "Analyze",
        channel_names=names,
        # The standard has readers ignore the scaling of colours.
        scale=(1.0, 0.0) if names else (float(proxy.slope), float(proxy.inter)),
        unit="millimeter",
        time_unit="millisecond",
        assumed="t",
    )
    stored.reader.paths = (
        data,
        *{Path(f.filename) for f in image.file_map.values() if Path(f.filename).exists()} - {data},
    )
    # A NIfTI's affine is the authority: sizes that differ from it by more than rounding are stale.
    lengths = np.linalg.norm(image.affine[:3, :3], axis=0)
    zooms = [float(str(zoom)) for zoom in header.get_zooms()]
    for dim, zoom, length in zip("xyz", [*zooms, 1.0, 1.0], lengths, strict=False):
        stale = is_nifti and not np.isclose(zoom, length, rtol=1e-3)
        stored.step[dim] = (float(length) if stale else zoom) or 1.0
    if len(zooms) > 3:
        stored.step["t"] = zooms[3]
    forms, codes = [image.affine] * 2, [_ALIGNED, 0]
    if is_nifti:
        stored.unit, stored.time_unit = map(unit_name, _units(header))
        codes = [int(header["sform_code"]), int(header["qform_code"])]
        if codes[1]:
            forms[1] = header.get_qform()
        if not any(codes):
            warn(f"{name} has no orientation (its qform and sform codes are 0), nor will outputs.")
        elif codes[0] == codes[1] and not np.allclose(
            forms[0], forms[1], atol=0.01 * min(stored.step[d] for d in "xyz")
        ):
            warn(f"The sform and qform of {name} disagree. Using the sform, and keeping both.")
        stored.record, stored.labels = _record(header), header.get_intent()[0] == "label"
        if stored.record:
            stored.channel_names = stored_names(stored.record) or names
            stored.assumed_spacing = stored.record["grid"].get("assumed_spacing", "")
    to_index = np.diag([1 / stored.step[dim] for dim in "xyz"] + [1])
    stored.world = World(as_matrix(forms[0] @ to_index), as_matrix(forms[1] @ to_index), *codes)
    return stored


def _units(header: Any) -> tuple[str, str]:
    labels, code = nib.nifti1.unit_codes.label, int(header["xyzt_units"])
    return labels.get(code & 7, ""), labels.get(code & 56, "")


def _record(header: Any) -> dict[str, Any] | None:
    for extension in header.extensions:
        if extension.get_code() == _COMMENT and extension.content.startswith(b'{"volseg":'):
            return dict(json.loads(extension.content)[_RECORD_KEY])
    return None


def layout(grid: Grid, output: Output) -> str:
    """The order in which `write` takes the voxels."""
    return "ctzyx"


def check(grid: Grid, output: Output, name: str, memory: int) -> None:
    """NIfTI holds any image."""


def write(
    path: Path, grid: Grid, output: Output, bands: Iterable[np.ndarray], record: dict[str, Any]
) -> None:
    dtype = np.dtype({"bool": "uint8", "float16": "float32"}.get(output.dtype.name, output.dtype))
    header = _header(grid, output, dtype)
    text = json.dumps({_RECORD_KEY: record}, allow_nan=False)
    header.extensions.append(nib.nifti1.Nifti1Extension(_COMMENT, text.encode()))
    compressed = path.name.lower().endswith(".gz")
    with igzip.IGzipFile(path, "wb", 1, mtime=0) if compressed else path.open("wb") as file:
        header.write_to(file)
        file.write(bytes(header.get_data_offset() - file.tell()))
        for band in bands:
            file.write(np.ascontiguousarray(band, dtype).reshape(-1).view(np.uint8).data)


def _header(grid: Grid, output: Output, dtype: np.dtype[Any]) -> Any:
    frames, *space = grid.shape
    shape = space[::-1]
    classes_fourth = output.kind != "image" and output.layers > 1 and frames == 1
    if classes_fourth:
        shape += [output.layers]
    elif output.layers > 1:
        shape += [frames, output.layers]
    elif frames > 1:
        shape += [frames]
    elif grid.spatial_dims == "yx":
        shape.pop()
    header = nib.Nifti2Header() if max(shape) > 32767 else nib.Nifti1Header()
    header.set_data_shape(shape)
    header.set_data_dtype(dtype)
    header.set_slope_inter(1, 0)
    # Neuroimaging tools take every affine for millimetres, whatever the header's unit.
    unit = grid.unit if grid.unit in (None, *_UNITS) else "millimeter"
    if grid.unit and unit_ratio(grid.unit, "micrometer") < 1:
        unit = "micrometer"
    time_unit = grid.time_unit if grid.time_unit in (None, *_TIME_UNITS) else "second"
    scale = np.diag([unit_ratio(grid.unit, unit)] * 3 + [1])
    world = grid.world or World(as_matrix(np.eye(4)), as_matrix(np.eye(4)), _ALIGNED, _ALIGNED)
    sform, qform = (
        scale @ form @ grid.index_to_coordinate() for form in dataclasses.astuple(world)[:2]
    )
    header.set_sform(sform, world.sform_code)
    header.set_qform(qform, world.qform_code)
    if frames > 1:
        header["pixdim"][4] = abs(grid.step[0]) * unit_ratio(grid.time_unit, time_unit)
    header.set_xyzt_units(_UNITS.get(unit or ""), _TIME_UNITS.get(time_unit or ""))
    if output.kind == "label":
        header.set_intent("label")
    elif classes_fourth:
        header.set_intent("none", name=_CLASSES_FOURTH)
    return header
