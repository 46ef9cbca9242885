"""The colour of each class, and of a scale, the same in every viewer and picture."""

import colorsys

import numpy as np

# Okabe and Ito's palette, which stays distinct for colour-blind readers.
_PALETTE = ("0072b2", "e69f00", "009e73", "cc79a7", "56b4e9", "d55e00", "f0e442")
_RAMP = ("281e6e", "2864dc", "1ebed2", "50d264", "e6e13c", "f5871e", "b41414")


def class_colour(index: int) -> tuple[int, ...]:
    """Red, green and blue from 0 to 255, for the class at an index from 0."""
    if index < len(_PALETTE):
        return tuple(bytes.fromhex(_PALETTE[index]))
    shade = colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.65, 0.95 - 0.15 * (index % 3))
    return tuple(round(255 * part) for part in shade)


def ramp(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Red, green and blue (3, ...) from blue at `low` to red at `high`, and black for NaN."""
    anchors = np.frombuffer(bytes.fromhex("".join(_RAMP)), np.uint8).reshape(-1, 3).T
    places = np.linspace(0, len(_RAMP) - 1, 1024)
    table = np.array([[*np.interp(places, range(len(_RAMP)), a), 0] for a in anchors], np.uint8)
    steps = ((values - np.float32(low)) * np.float32(1023 / (high - low))).clip(0, 1023)
    return table.take(np.where(np.isnan(steps), 1024, steps).astype(np.intp), 1)
