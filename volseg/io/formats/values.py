"""Conventions by which a stored number stands for another, and a reader that applies one."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from volseg.core import regions
from volseg.core.regions import Region
from volseg.io.formats.reader import PIECE_BYTES, Reader, ReaderWrapper, native

_CF_FILLS = ("_FillValue", "missing_value")
_CF_SCALING = {"scale_factor": 1, "add_offset": 0}


class DecodedReader(ReaderWrapper):
    """Another reader's values, each passed through `decode` with these keyword arguments."""

    def __init__(self, parent: Reader, decode: Callable[..., np.ndarray], **options: Any) -> None:
        super().__init__(parent)
        self.decode = functools.partial(decode, **options)
        self.dtype = self.decode(np.zeros(1, native(parent.dtype))).dtype

    @property
    def overhead(self) -> int:
        piece = max(regions.size(regions.whole(self.chunks)) * self.dtype.itemsize, PIECE_BYTES)
        return self.parent.overhead + 2 * piece

    def read(self, region: Region) -> np.ndarray:
        result = np.empty(regions.extent(region), self.dtype)
        # Decoding piece by piece never holds the region twice, but would restart a stream.
        step = regions.fill(self.chunks, result.shape, PIECE_BYTES / self.dtype.itemsize)
        for piece in regions.cells(region, self.shape if self.sequential else step):
            stored = self.parent.read(piece).astype(native(self.parent.dtype), copy=False)
            result[regions.within(piece, region)] = self.decode(stored)
        return result

    def fingerprint(self) -> Any:
        return [self.decode.func.__name__, super().fingerprint()]


def as_unsigned(values: np.ndarray) -> np.ndarray:
    """The same bits, from a program that had only signed integers to store them in."""
    return values.view(f"u{values.itemsize}")


def shift_sign(values: np.ndarray) -> np.ndarray:
    """Signed integers plus half their range, or unsigned ones less half of theirs."""
    shifted = as_unsigned(values) ^ (1 << 8 * values.itemsize - 1)
    return shifted if values.dtype.kind == "i" else shifted.view(f"i{values.itemsize}")


def invert(values: np.ndarray, bits: int) -> np.ndarray:
    """Brightness, from samples of this many bits that are least where the picture is white."""
    if values.dtype.kind == "u":
        return (1 << bits) - 1 - values
    return 1 - values if values.dtype.kind == "f" else ~values


def polynomial(values: np.ndarray, coefficients: Sequence[float]) -> np.ndarray:
    """The constant term comes first."""
    return np.polynomial.polynomial.polyval(values, coefficients).astype(np.float32)


def nan_where(values: np.ndarray, missing: Sequence[float]) -> np.ndarray:
    result = values.astype(np.promote_types(values.dtype, np.float32))
    result[np.isin(result, np.array(missing, result.dtype))] = np.nan
    return result


def with_cf(reader: Reader, attributes: Mapping[str, Any]) -> Reader:
    """An array's values as xarray gives them, if it has the CF conventions' attributes."""
    encoding: dict[str, Any] = {}
    # xarray computes in the type of these two, and float32 is exact for up to 16 bits.
    precision = np.promote_types(reader.dtype, np.float32).type
    for key, neutral in _CF_SCALING.items():
        numbers = _numbers(attributes, key)  # Several are no CF scale, but a pyramid's, say.
        encoding[key] = precision(numbers[0] if len(numbers) == 1 else neutral)
    if encoding == _CF_SCALING:
        encoding = {}
    fills = [(key, value) for key in _CF_FILLS for value in _numbers(attributes, key)]
    encoding.update(fills[:1])
    if "_Unsigned" in attributes and reader.dtype.kind in "iu":
        encoding["_Unsigned"] = np.asarray(attributes["_Unsigned"]).astype(str).item().lower()
    if not encoding:
        return reader
    return DecodedReader(
        reader, decode_cf, encoding=encoding, missing=[value for _, value in fills[1:]]
    )


def _numbers(attributes: Mapping[str, Any], key: str) -> list[Any]:
    found = np.ravel(attributes.get(key, ()))
    return found[~np.isnan(found)].tolist() if found.dtype.kind in "iuf" else []


def decode_cf(
    values: np.ndarray, encoding: Mapping[str, Any], missing: Sequence[float]
) -> np.ndarray:
    """`missing` holds any further fill values, of which xarray would warn for every piece."""
    import xarray as xr  # It is slow to import, and most files do without it.

    stored = xr.Dataset({"image": ("voxel", values.reshape(-1), encoding)})
    result = xr.decode_cf(stored).image.values.reshape(values.shape)
    for value in missing:
        result = np.where(values == value, np.nan, result)
    return result
