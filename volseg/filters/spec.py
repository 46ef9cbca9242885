"""Filters as text, such as ``gaussian:2mm`` or ``(trilateral:1,0.2+membrane:0.5)*3``."""

import dataclasses
import re
from typing import Any

from volseg.errors import InputError
from volseg.filters.adaptive import Bilateral, Structure, Trilateral
from volseg.filters.base import NUMBER, Chain, Filter
from volseg.filters.membrane import Diffusion, Membrane
from volseg.filters.path import Path
from volseg.filters.windows import Ball, Box, Gaussian

FILTERS: dict[str, Any] = {
    kind.__name__.lower(): kind
    for kind in (Box, Ball, Gaussian, Diffusion, Membrane, Structure, Bilateral, Trilateral, Path)
}
MAX_LENGTH = 100_000
_TRUTHS = {"true": True, "yes": True, "false": False, "no": False}
_SPELLINGS = {"center": "centre", "sigma": "width", "lambda": "stiffness", "range": "contrast"}


def as_filter(spec: Filter | str) -> Filter:
    if isinstance(spec, Filter):
        return spec
    if not isinstance(spec, str) or len(spec) > MAX_LENGTH or spec.count("(") > 100:
        raise InputError(
            f"A filter is a volseg.Filter or text such as gaussian:1.5, not {spec!r:.60}."
        )
    text = re.sub(r"(?<=\d)[eE]\+(?=\d)", "e", spec.strip().strip("\"'").lower())
    tokens = [token.strip() for token in re.split(r"([+*()])", text) if token.strip()]
    try:
        found = _chain(tokens)
        if tokens:
            raise InputError(f"it has a stray {tokens[0]!r}.")
    except InputError as error:
        cause = str(error)
        raise InputError(
            f"Cannot read the filter {spec!r}: {cause[0].lower()}{cause[1:]}"
        ) from None
    return found


def _chain(tokens: list[str]) -> Filter:
    parts = [_repeated(tokens)]
    while _takes(tokens, "+"):
        parts.append(_repeated(tokens))
    return parts[0] if len(parts) == 1 else Chain(*parts)


def _takes(tokens: list[str], symbol: str) -> bool:
    return tokens[:1] == [symbol] and bool(tokens.pop(0))


def _repeated(tokens: list[str]) -> Filter:
    if _takes(tokens, "("):
        found = _chain(tokens)
        if not _takes(tokens, ")"):
            raise InputError("a bracket is not closed.")
    else:
        found = _single(tokens.pop(0) if tokens else "")
    if _takes(tokens, "*"):
        if not (tokens and re.fullmatch(r"[0-9]{1,9}", tokens[0])):
            raise InputError("a * must be followed by a count, as in box:1*3.")
        found *= int(tokens.pop(0))
    return found


def _single(text: str) -> Filter:
    name, _, rest = (part.strip() for part in text.partition(":"))
    if name not in FILTERS:
        raise InputError(f"write it like gaussian:1.5, with one of {', '.join(FILTERS)}.")
    fields = dataclasses.fields(FILTERS[name])
    unnamed = [field.name for field in fields if not field.kw_only]
    settings: dict[str, Any] = {}
    for part in filter(str.strip, rest.split(",")):
        key, _, value = (piece.strip() for piece in part.rpartition("="))
        key = _SPELLINGS.get(key, key) or (unnamed.pop(0) if unnamed else "")
        if key not in [field.name for field in fields] or key in settings:
            raise InputError(
                f"{name} takes {', '.join(field.name for field in fields)}. Decimals take a point, "
                "and a size for each axis reads like 1x2x2."
            )
        settings[key] = _value(value)
        if (key == "centre") != isinstance(settings[key], bool):
            raise InputError(f"{value!r} does not suit {key}.")
    return FILTERS[name](**settings)


def _value(text: str) -> Any:
    if len(parts := re.split(r"(?<![po])\s*[x×]\s*(?=[-\d.])", text)) > 1:
        # In 1x2x2mm the one unit is that of every axis.
        unit = re.sub(NUMBER, "", parts[-1], count=1)
        return tuple(_value(part + unit * bool(re.fullmatch(NUMBER, part))) for part in parts)
    return float(text) if re.fullmatch(NUMBER, text) else _TRUTHS.get(text, text)
