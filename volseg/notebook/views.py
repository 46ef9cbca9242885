"""Pictures of the part of a slice that is in view, as PNG."""

import contextlib
import dataclasses
import io
import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from volseg.apps.scribbles.strokes import Strokes
from volseg.core import regions
from volseg.core.regions import Region
from volseg.errors import InputError
from volseg.io.inputs import Inputs
from volseg.io.selection import Selection
from volseg.io.volume import Volume

MAX_EDGE = 4096  # voxels of one level that a view may span
DOUBT_COLOUR = 255, 40, 160


class Viewer:
    """Reads no more of an image than a view needs, from a coarser level if it has one."""

    def __init__(self, image: Any, inputs: Inputs, selection: Selection, values: np.ndarray):
        """`values` (C, n) is a sample, which sets the brightness of every view alike."""
        full = inputs.joined()
        self.levels = [(full, np.ones(4))]
        if isinstance(image, str | os.PathLike):
            self.levels += _coarser(image, selection)
        self.limits = np.quantile(values[:3].astype(float), [0.002, 0.998], 1)[..., None, None]
        if len(values) == 3 and values.dtype == np.uint8:
            self.limits = np.array([0, 255])

    @property
    def widest(self) -> float:
        """The most voxels that a view may span."""
        return float(MAX_EDGE * self.levels[-1][1][2:].min())

    def picture(self, region: Region, stride: int) -> bytes:
        volume, factors = [level for level in self.levels if level[1][2:].max() <= stride][-1]
        steps, shape = (1, 1, stride, stride), volume.source.shape
        lines = [
            np.minimum((np.arange(part.start, part.stop, step) + step / 2) // factor, length - 1)
            for part, step, factor, length in zip(region, steps, factors, shape, strict=True)
        ]
        box = tuple(slice(int(line[0]), int(line[-1]) + 1) for line in lines)
        rows, columns = ((line - line[0]).astype(int) for line in lines[2:])
        plane = volume.source.read(box)[:3, 0, 0].take(rows, 1).take(columns, 2)
        low, high = self.limits
        scaled = np.nan_to_num((plane - low) / np.where(high > low, high - low, 1)).clip(0, 1)
        levels = list(np.rint(scaled * 255).astype(np.uint8))
        if len(levels) == 2:  # Magenta and green stay apart for colour-blind readers.
            levels.append(levels[0])
        return _png(Image.fromarray(np.stack(levels, -1) if len(levels) > 1 else levels[0]))


def _coarser(path: Any, selection: Selection) -> list[tuple[Volume, np.ndarray]]:
    """Each level with its voxel's size in the finest voxels."""
    plain, levels = dataclasses.replace(selection, spacing=None), []
    finest = Inputs.open(path, plain).grid
    with contextlib.suppress(InputError):  # There is no such level.
        for level in itertools.count(1):
            volume = Inputs.open(path, dataclasses.replace(plain, level=level)).joined()
            levels.append((volume, np.divide(finest.shape, volume.grid.shape)))
    return levels


def strokes_in(strokes: Strokes, region: Region, stride: int) -> np.ndarray:
    """The labels (y, x) at every `stride` voxels, among which no stroke is too thin to show."""
    steps = 1, 1, stride, stride
    placement = tuple(
        (step, part.start + step / 2) for part, step in zip(region, steps, strict=True)
    )
    shape = regions.counts(regions.extent(region), steps)
    return strokes.part(region).placed(placement, shape).read(regions.whole(shape))[0, 0, 0]


def label_picture(labels: np.ndarray, colours: Mapping[int, Sequence[int]]) -> bytes:
    """Transparent where the label is 0."""
    indices = np.zeros(max(colours) + 1, np.uint8)
    indices[list(colours)] = range(1, len(colours) + 1)
    return _indexed(indices.take(labels), [(0, 0, 0, 0), *((*c, 255) for c in colours.values())])


def doubt_picture(confidence: np.ndarray) -> bytes:
    """Opaque where the chosen class is no likelier than all others together."""
    doubt = np.where(confidence > 0, np.minimum(2 - 2 * confidence, 1), 0)
    return _indexed((doubt * 31).astype(np.uint8), [(*DOUBT_COLOUR, 8 * n) for n in range(32)])


def _indexed(indices: np.ndarray, palette: Sequence[Sequence[int]]) -> bytes:
    picture = Image.fromarray(indices)
    picture.putpalette(bytes(itertools.chain.from_iterable(palette)), "RGBA")
    return _png(picture)


def _png(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()
