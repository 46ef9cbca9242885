"""Where a TIFF states its voxel size: OME-XML, ImageJ's or an instrument's tags, its resolution."""

import re
from typing import Any
from xml.etree import ElementTree

from volseg.core.units import LENGTHS, TIMES, unit_name, unit_ratio
from volseg.errors import Note
from volseg.io.formats.reader import StoredImage

_RESOLUTION_UNITS = {2: "inch", 3: "centimeter", 4: "millimeter", 5: "micrometer"}
_SCREEN_DPI = (72, 96)
_PAPER_DPI = (150, 300)
_LEAST_SCANNER_DPI = 600
_TESCAN_TAG = 50431
# Kinds of series for which tifffile has no size but the resolution tags', or we read it ourselves.
_PLAIN_KINDS = ("generic", "uniform", "shaped", "imagej", "ome")
_UNSTATED_TIME_UNITS = {"lsm": "second", "mmstack": "millisecond", "ndtiff": "millisecond"}


def read_geometry(stored: StoredImage, file: Any, series: Any, index: int) -> None:
    """Set the steps, units and channel names of the file's series of this index."""
    xml = file.ome_metadata
    every = list(ElementTree.fromstring(xml).iterfind(".//{*}Pixels")) if xml else []
    if index < len(every):
        _from_ome(stored, every[index])
    if series.kind not in _PLAIN_KINDS and "x" not in stored.step:
        _from_series(stored, series)
    if every or "x" in stored.step:
        return
    if file.is_fei or file.is_sem or _TESCAN_TAG in series.keyframe.tags:
        _from_electron_microscope(stored, file, series.keyframe)
    elif file.imagej_metadata:
        _from_imagej(stored, series.keyframe, file.imagej_metadata)
    else:
        _from_resolution(stored, series.keyframe)


def _from_ome(stored: StoredImage, pixels: ElementTree.Element) -> None:
    for dim in "xyz":
        if size := pixels.get(f"PhysicalSize{dim.upper()}"):
            unit = unit_name(pixels.get(f"PhysicalSize{dim.upper()}Unit", "µm"))
            stored.unit = stored.unit or unit
            stored.step[dim] = float(size) * unit_ratio(unit, stored.unit)
    if interval := pixels.get("TimeIncrement"):
        stored.step["t"] = float(interval)
        stored.time_unit = unit_name(pixels.get("TimeIncrementUnit", "s"))
    names = tuple(channel.get("Name") for channel in pixels.iterfind("{*}Channel"))
    if all(names) and not stored.channel_names:
        stored.channel_names = names


def _from_series(stored: StoredImage, series: Any) -> None:
    """What tifffile has read of an instrument's own metadata, as in LSM, SVS and STK files."""
    steps = {axis: float(f"{abs(step):.12g}") for axis, step in series.coord_scales.items()}
    units = {axis: unit_name(text) for axis, text in series.coord_units.items()}
    # Inches and centimetres come from the resolution tags, which have a rule of their own.
    if units.get("X") in set(LENGTHS) - {"inch", "centimeter"}:
        stored.unit = units["X"]
        for axis in set("ZYX") & set(steps):
            stored.step[axis.lower()] = steps[axis] * unit_ratio(units.get(axis), stored.unit)
    time_unit = units.get("T") or _UNSTATED_TIME_UNITS.get(series.kind)
    if "T" in steps and time_unit in TIMES:
        stored.step["t"], stored.time_unit = steps["T"], time_unit
    names = series.coords.get("C")
    if names is not None and names.dtype.kind == "U" and not stored.channel_names:
        stored.channel_names = tuple(names.tolist())


def _from_electron_microscope(stored: StoredImage, file: Any, page: Any) -> None:
    """Their resolution tags give a print size, and a tag of their own the pixel's size."""
    height = width = None
    unit: str | None = "meter"
    if file.is_fei:
        scan = file.fei_metadata.get("Scan", {})
        height, width = scan.get("PixelHeight"), scan.get("PixelWidth")
    elif file.is_sem:  # Zeiss's entries are (title, value, unit).
        for key, pixels in (("ap_width", page.imagewidth), ("ap_image_pixel_size", 1)):
            if len(entry := file.sem_metadata.get(key, ())) == 3:
                height = width = entry[1] / pixels
                unit = unit_name(entry[2])
    else:
        text = bytes(page.tags.valueof(_TESCAN_TAG))
        sizes = dict(re.findall(rb"PixelSize([XY])=([-+.\deE]+)", text))
        height, width = sizes.get(b"Y"), sizes.get(b"X")
    if height and width and unit:
        stored.unit = "micrometer"
        for dim, size in (("y", height), ("x", width)):
            stored.step[dim] = float(f"{float(size) * unit_ratio(unit, stored.unit):.12g}")


def _pixel_sizes(page: Any) -> dict[str, float]:
    """From the resolution tags, in whatever unit they have."""
    fractions = {dim: page.tags.valueof(f"{dim.upper()}Resolution", (0, 0)) for dim in "xy"}
    return {dim: length / count for dim, (count, length) in fractions.items() if count and length}


def _from_imagej(stored: StoredImage, page: Any, imagej: dict[str, Any]) -> None:
    unit, sizes = unit_name(imagej.get("unit")), _pixel_sizes(page)
    # ImageJ adopts the resolution of a file that it opens, even one for printing.
    if unit == "inch" and "spacing" not in imagej and _drop_print_size(stored, sizes, unit):
        unit, sizes = None, {}
    stored.unit = unit
    for dim, size in sizes.items():
        if unit or size != 1:
            stored.step[dim] = size * unit_ratio(unit_name(imagej.get(f"{dim}unit")), unit)
    if "spacing" in imagej:
        depth = abs(float(imagej["spacing"])) * unit_ratio(unit_name(imagej.get("zunit")), unit)
        stored.step = {"y": 1.0, "x": 1.0, **stored.step, "z": depth}
    elif unit and "slices" in imagej:
        # ImageJ leaves the spacing out when it is 1, but also when nobody has set it.
        stored.step["z"] = 1.0
        stored.assumed_spacing = "z"
    if "finterval" in imagej:
        stored.step["t"] = float(imagej["finterval"])
        stored.time_unit = unit_name(imagej.get("tunit", "s"))


def _from_resolution(stored: StoredImage, page: Any) -> None:
    unit, sizes = _RESOLUTION_UNITS.get(page.resolutionunit), _pixel_sizes(page)
    if set(sizes.values()) - {1} and not _drop_print_size(stored, sizes, unit):
        stored.step |= sizes
        stored.unit = unit


def _drop_print_size(stored: StoredImage, sizes: dict[str, float], unit: str | None) -> bool:
    """Whether a resolution is one for screens or paper, which says nothing of the specimen."""
    if "x" not in sizes or unit not in ("inch", "centimeter", None):
        return False
    dpi = unit_ratio("inch", unit) / sizes["x"]
    whole = round(dpi)
    for_print = abs(dpi - whole) < 0.1 and (
        whole < _LEAST_SCANNER_DPI if unit == "inch" else whole in _SCREEN_DPI + _PAPER_DPI
    )
    if for_print and whole not in _SCREEN_DPI:
        text = f"Took a resolution of {whole} dots per inch for a print setting, not a pixel size."
        stored.notes += (Note("spacing", text),)
    return for_print
