"""What a TIFF's stored samples mean: WhiteIsZero, ImageJ's calibration and GDAL's no-data."""

from typing import Any

import numpy as np
import tifffile

from volseg.errors import InputError
from volseg.io.formats import values
from volseg.io.formats.reader import Reader
from volseg.io.formats.values import DecodedReader

_SIGNED_CALIBRATION = [-32768, 1]  # how ImageJ, which has no such type, stores int16
_POLYNOMIAL_FITS = range(4)  # ImageJ's numbers for degrees 1 to 4


def decoded(reader: Reader, file: Any, series: Any, name: str) -> Reader:
    page = series.keyframe
    if series.transform:
        return DecodedReader(reader, series.transform)
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE and not file.is_imagej:
        return reader
    if missing := _no_data(page):
        reader = DecodedReader(reader, values.nan_where, missing=missing)
    elif _white_is_zero(file, page):
        if any(page.extrasamples):
            raise InputError(f"{name} is WhiteIsZero with alpha. Save it as plain grey.")
        reader = DecodedReader(reader, values.invert, bits=page.bitspersample)
    imagej = file.imagej_metadata or {}
    if imagej.get("cf") in _POLYNOMIAL_FITS and reader.dtype.kind == "u":
        coefficients = [imagej.get(f"c{power}", 0) for power in range(imagej["cf"] + 2)]
        if coefficients == _SIGNED_CALIBRATION and reader.dtype.itemsize == 2:
            reader = DecodedReader(reader, values.shift_sign)
        elif coefficients != [0, 1]:
            reader = DecodedReader(reader, values.polynomial, coefficients=coefficients)
    return reader


def _no_data(page: Any) -> list[float]:
    """Not tifffile's `nodata`, which is also 0 for a page that has none."""
    text = page.tags.valueof("GDAL_NODATA")
    if not text or page.dtype == bool or np.isnan(value := float(text.replace(",", "."))):
        return []
    if page.dtype.kind != "f":
        limits = np.iinfo(page.dtype)
        return [value] if limits.min <= value <= limits.max else []
    # The type's extreme is the usual choice, and programs round it when they write it as text.
    extreme = float(np.copysign(np.finfo(page.dtype).max, value))
    if np.isclose(value, extreme, rtol=1e-5):
        return [min(value, extreme, key=abs), extreme]
    return [value]


def _white_is_zero(file: Any, page: Any) -> bool:
    # For ImageJ and OME it only inverts the display: Fiji's masks are 255 inside, shown black.
    if file.is_imagej or file.is_ome:
        return False
    # tifffile marks every boolean array so, without inverting it.
    if page.dtype == bool and (page.is_shaped or page.software.startswith("tifffile")):
        return False
    return bool(page.tags.valueof("PhotometricInterpretation") == tifffile.PHOTOMETRIC.MINISWHITE)
