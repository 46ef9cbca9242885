"""BigDataViewer's layout of an HDF5 file, and the XML file beside it."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from volseg.io.formats.reader import StoredImage, set_axis
from volseg.io.formats.values import DecodedReader, as_unsigned

_CELLS = re.compile(r"/?t\d{5,}/s(?P<setup>\d{2,})/(?P<level>\d+)/cells")


def views(keys: list[str]) -> list[str]:
    """The images at full resolution, without the coarser levels and the tables that list them."""
    return [key for key in keys if (found := _CELLS.fullmatch(key)) and found["level"] == "0"]


def describe(stored: StoredImage, file: Any, key: str, path: Path) -> None:
    """Add what the layout says of the dataset at `key`, if it is one of its images."""
    if not (found := _CELLS.fullmatch(key)) or len(stored.axes) != 3:
        return
    stored.axes, setup = "zyx", file.get(f"s{found['setup']}")
    # Java has no unsigned types. Files that name no type hold uint16 in the bits of int16.
    stated = np.asarray(getattr(setup, "attrs", {}).get("dataType", "uint16")).astype(str).item()
    if stored.reader.dtype.kind == "i" and stated == f"uint{8 * stored.reader.dtype.itemsize}":
        stored.reader = DecodedReader(stored.reader, as_unsigned)
    xml = path.with_suffix(".xml")
    setups = ElementTree.parse(xml).iterfind(".//ViewSetup") if xml.exists() else ()
    for view in setups:
        sizes = view.findtext("voxelSize/size", "").split()
        if int(view.findtext("id", "-1")) == int(found["setup"]) and sizes:
            level = int(found["level"])
            factors = setup["resolutions"][level].tolist() if level else [1, 1, 1]
            for dim, size, factor in zip("xyz", map(float, sizes), factors, strict=True):
                origin = size * (factor - 1) / 2
                set_axis(stored, dim, origin, size * factor, view.findtext("voxelSize/unit"))
