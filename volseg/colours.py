"""The colour of each class, the same in every viewer and picture."""

import colorsys

# Okabe and Ito's palette, which stays distinct for colour-blind readers.
_PALETTE = ("0072b2", "e69f00", "009e73", "cc79a7", "56b4e9", "d55e00", "f0e442")


def class_colour(index: int) -> tuple[int, ...]:
    """Red, green and blue from 0 to 255, for the class at an index from 0."""
    if index < len(_PALETTE):
        return tuple(bytes.fromhex(_PALETTE[index]))
    shade = colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.65, 0.95 - 0.15 * (index % 3))
    return tuple(round(255 * part) for part in shade)
