"""Sizes in bytes and lengths, as people type and read them."""

import re

from volseg.errors import InputError

# OME's names, with each one's size in metres or seconds and its symbol.
LENGTHS = {
    "femtometer": (1e-15, "fm"),
    "picometer": (1e-12, "pm"),
    "angstrom": (1e-10, "Å"),
    "nanometer": (1e-9, "nm"),
    "micrometer": (1e-6, "µm"),
    "millimeter": (1e-3, "mm"),
    "centimeter": (1e-2, "cm"),
    "inch": (0.0254, "in"),
    "decimeter": (0.1, "dm"),
    "foot": (0.3048, "ft"),
    "meter": (1.0, "m"),
    "kilometer": (1e3, "km"),
}
TIMES = {
    "picosecond": (1e-12, "ps"),
    "nanosecond": (1e-9, "ns"),
    "microsecond": (1e-6, "µs"),
    "millisecond": (1e-3, "ms"),
    "second": (1.0, "s"),
    "minute": (60.0, "min"),
    "hour": (3600.0, "h"),
    "day": (86400.0, "d"),
}
_SPELLINGS = {
    **{symbol.casefold(): name for name, (_, symbol) in (LENGTHS | TIMES).items()},
    **{name: name for name in LENGTHS | TIMES},
    **dict.fromkeys(("um", "micron", "\\u00b5m"), "micrometer"),
    **dict.fromkeys(("us", "usec"), "microsecond"),
    "a": "angstrom",
    "feet": "foot",
    "inches": "inch",
    "msec": "millisecond",
    "sec": "second",
    "hr": "hour",
}


def unit_name(text: object) -> str | None:
    """OME's name for a unit of length or time, or None for anything else, such as "pixel"."""
    word = str(text).strip().casefold().replace("metre", "meter")
    return _SPELLINGS.get(word) or _SPELLINGS.get(word.removesuffix("s"))


def unit_ratio(unit: str | None, target: str | None) -> float:
    """How many `target` make one `unit`; 1 when either is unknown."""
    if unit is None or target is None:
        return 1.0
    sizes = LENGTHS | TIMES
    return float(f"{sizes[unit][0] / sizes[target][0]:.12g}")


def unit_symbol(unit: str) -> str:
    return (LENGTHS | TIMES)[unit][1]


def parse_bytes(size: int | float | str) -> int:
    """A number of bytes from a number or from text such as ``2GB``, ``1.5G`` or ``512 MiB``."""
    if not isinstance(size, str):
        return int(size)
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?", size.strip().lower())
    if not found:
        raise InputError(f"Cannot read the size {size!r}. Write it like 2GB, 1.5GB or 500MB.")
    power = " kmgt".index(found[2] or " ")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def format_bytes(size: float) -> str:
    for prefix in ("", "k", "M", "G", "T"):
        if size < 999.5:
            return f"{size:.3g} {prefix}B"
        size /= 1000
    return f"{size:.3g} PB"


def format_shape(shape: tuple[float, ...] | list[float]) -> str:
    return " × ".join(str(n) if isinstance(n, int) else f"{n:.6g}" for n in shape)
