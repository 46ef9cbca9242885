"""The strip of text that a microscope draws along the top or bottom of a picture."""

import dataclasses

import numpy as np

from volseg.engine.block import Block
from volseg.engine.passes import Pass
from volseg.engine.runner import Runner
from volseg.engine.sample import Tile
from volseg.engine.source import Source

MIN_ROWS, MAX_ROWS = 6, 600
MAX_COLUMNS, STACK_COLUMNS = 4096, 512  # that are read; fewer where chunks may be deep
MAX_SHARE = 0.3  # of the picture's height
MAX_PICTURE = 2**28  # pixels; slides and mosaics have no bar
DRAWN, SCANNED = 0.5, 0.25  # the share of a row's pixels that equal the next, at least and at most
MIN_INK = 0.002


def find_bar(image: Source, runner: Runner) -> tuple[int, ...]:
    """The bar's first row and the one after its last, or nothing."""
    _, depth, height, width = image.shape
    rows = min(int(MAX_SHARE * height), MAX_ROWS)
    if rows < 2 * MIN_ROWS or width < 64 or height * width > MAX_PICTURE or image.dtype.kind == "b":
        return ()
    plane = slice(0, 1), slice(depth // 2, depth // 2 + 1)
    columns = slice(0, min(width, MAX_COLUMNS if depth == 1 else STACK_COLUMNS))
    strips = [(*plane, part, columns) for part in (slice(height - rows, height), slice(0, rows))]
    reading = Pass("sample", {"image": image}, _brightness, workspace_per_voxel=16)
    bottom, top = reading.map(runner, strips)
    if count := _drawn_rows(bottom[::-1]):
        return height - count, height
    return (0, count) if (count := _drawn_rows(top)) else ()


def _brightness(block: Block) -> np.ndarray:
    return block["image"][:, 0].sum(0, dtype=float)


def _drawn_rows(strip: np.ndarray) -> int:
    """How many rows from the first are flat but for some ink, and end at rows that are not."""
    equal = (strip[:, 1:] == strip[:, :-1]).mean(1)
    drawn = np.flatnonzero(equal >= DRAWN)
    count = int(drawn[-1]) + 1 if len(drawn) else 0
    if not MIN_ROWS <= count <= len(strip) - MIN_ROWS:
        return 0
    if equal[count : count + 3].max() > max(SCANNED, equal[count - 1] - 0.5):
        return 0
    values, counts = np.unique(strip[:count], return_counts=True)
    paper = strip[:count] == values[counts.argmax()]
    # The ragged edge of padding or of a clipped class reaches the scan, and ink does not.
    ends_straight = equal[count - 1] > 0.9
    inked = MIN_INK < 1 - paper.mean() < 0.5 and len(drawn) > 0.4 * count
    return count if ends_straight and inked else 0


def without_bar(tiles: list[Tile], bar: tuple[int, ...]) -> list[Tile]:
    if not bar:
        return tiles
    rows = (np.arange(tile.region[2].start, tile.region[2].stop)[:, None] for tile in tiles)
    kept = (
        dataclasses.replace(t, valid=t.valid & ((y < bar[0]) | (y >= bar[1])))
        for t, y in zip(tiles, rows, strict=True)
    )
    return [tile for tile in kept if tile.valid.any()]
