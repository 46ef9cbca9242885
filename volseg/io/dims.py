"""What the name of a dimension means: space, channels, or *frames*, which are separate images."""

import re
from collections.abc import Sequence
from typing import Any

_AXES = {
    **{dim: dim for dim in "tczyx"},
    **dict.fromkeys(("time", "frame", "timepoint"), "t"),
    **dict.fromkeys(("channel", "ch", "band", "rgb", "rgba", "color", "colour", "class"), "c"),
    **dict.fromkeys(("wavelength", "energy", "echo", "contrast", "modality", "feature"), "c"),
    **dict.fromkeys(("stain", "marker", "variable"), "c"),
    **dict.fromkeys(("depth", "slice", "plane", "section"), "z"),
    **dict.fromkeys(("row", "height"), "y"),
    **dict.fromkeys(("col", "column", "width"), "x"),
}
_FRAMES = {"p", "position", "well", "field", "fov", "site", "scene", "series", "tile"}
_FRAMES |= {"batch", "image", "sample", "specimen", "subject", "replicate"}
# What xarray, netCDF and tifffile call a dimension that nobody has named.
_UNNAMED = re.compile(r"(phony_)?dim_?\d+|none|[?iq]?")


def _singular(name: Any) -> str:
    text = str(name).lower()
    forms = text, text.removesuffix("s"), text.removesuffix("es")
    return next((form for form in forms if form in _AXES or form in _FRAMES), text)


def named_axis(name: Any) -> str:
    """The axis that a name plainly stands for, or "?"."""
    return "c" if str(name).endswith("_c") else _AXES.get(_singular(name), "?")


def is_unnamed(name: Any) -> bool:
    return bool(_UNNAMED.fullmatch(str(name).lower()))


def is_unknown(name: Any) -> bool:
    """Whether a dimension has a name, but not one whose meaning is known."""
    return named_axis(name) == "?" and _singular(name) not in _FRAMES and not is_unnamed(name)


def axis_letters(names: Sequence[Any]) -> str:
    """A letter for each dimension, or "?". Every dimension of frames gets a t.

    Beside y and x, any name that is not known for z or for channels is one of frames. To smooth
    across separate images, or to merge them, would be far worse than to keep slices apart.
    """
    letters = [named_axis(name) for name in names]
    if "y" in letters and "x" in letters:
        if letters[-1] == "?" and _singular(names[-1]) in ("s", "sample"):
            letters[-1] = "c"  # Microscopy's readers call a colour pixel's values its samples.
        letters = [
            "t" if letter == "?" and is_unknown(name) else letter
            for letter, name in zip(letters, names, strict=True)
        ]
    return "".join(
        "t" if letter == "?" and _singular(name) in _FRAMES else letter
        for letter, name in zip(letters, names, strict=True)
    )
