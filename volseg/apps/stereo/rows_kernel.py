"""Checking one view against the other and filling what fails, row by row."""

from typing import Any

import numpy as np

from volseg.core.jit import helper, kernel

SLOPE_GAP, SLOPE_MISFIT = 4, 0.4  # pixels


@kernel
def cross_check(
    left: Any, right: Any, lowest: int, tolerance: float, agreed: Any, seen: Any
) -> None:
    """Which left pixels the right view's layers (y, x) confirm, and which they reach at all."""
    rows, columns = left.shape
    for y in range(rows):
        for x in range(columns):
            if not np.isnan(left[y, x]):
                there = x - lowest - int(left[y, x] + 0.5)
                agreed[y, x] = (
                    0 <= there < columns and abs(right[y, there] - left[y, x]) <= tolerance
                )
            if not np.isnan(right[y, x]):
                # A slanted surface is wider in one view, so a match covers both nearest pixels.
                there = x + lowest + int(right[y, x])
                seen[y, max(there, 0) : max(there + 2, 0)] = True


@helper
def _slope(layers: Any, agreed: Any, start: int, direction: int, span: int) -> float:
    """The slope of the agreed pixels after `start` in a row, or 0 unless they lie near a line."""
    count = places = values = squares = products = powers = 0.0
    for place in range(span):
        x = start + direction * place
        if 0 <= x < len(layers) and agreed[x]:
            value = float(layers[x] - layers[start])
            count, places, values = count + 1, places + place, values + value
            squares, products = squares + place * place, products + place * value
            powers += value * value
    if count < span / 2:
        return 0.0
    spread, shared = squares - places * places / count, products - places * values / count
    misfit = powers - values * values / count - shared * shared / spread
    return shared / spread if misfit < count * SLOPE_MISFIT**2 else 0.0


@kernel
def fill(layers: Any, agreed: Any, longest_gap: int, span: int, highest: int, filled: Any) -> None:
    """Fill each pixel that is not agreed from the farther of the two surfaces beside it."""
    rows, columns = layers.shape
    filled[:] = np.inf
    for y in range(rows):
        row, sure = layers[y], agreed[y]
        for direction in (1, -1):
            last, slope = -2 * direction * (columns + longest_gap), 0.0
            for x in range(columns) if direction > 0 else range(columns - 1, -1, -1):
                gap = abs(x - last)
                if sure[x]:
                    last, filled[y, x] = x, row[x]
                elif gap <= longest_gap:
                    if gap <= SLOPE_GAP:  # Over a short way the slope makes no difference.
                        slope = (
                            _slope(row, sure, last, -direction, span) if gap == SLOPE_GAP else 0.0
                        )
                    filled[y, x] = min(filled[y, x], min(max(row[last] - slope * gap, 0), highest))
        for x in range(columns):
            if filled[y, x] == np.inf or np.isnan(row[x]):
                filled[y, x] = row[x]
