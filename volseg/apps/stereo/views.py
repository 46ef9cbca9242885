"""Opening a pair of views, and bringing both to one scale."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.core.units import format_shape
from volseg.engine.sample import Tile
from volseg.errors import InputError
from volseg.io.inputs import Inputs
from volseg.io.selection import Selection
from volseg.stats.softmax import total

MAX_CHANNELS = 16
SAMPLE_PIXELS = 2**13
TAIL = 0.005  # of the values at each end, which may lie outside 0 to 255
LIKE_EXPOSURE = 0.04  # of the range: views differ by this much just by showing different things
FAR = 1e6  # past this a value is a marker, such as that for no data


def open_pair(left: Any, right: Any, selection: Selection) -> Inputs:
    """The two views as the channels of one image."""
    views = []
    for image, side in ((left, "the left view"), (right, "the right view")):
        view, *others = Inputs.open([image], selection).images
        assert not others
        views.append(dataclasses.replace(view, name=side) if view.name == "the image" else view)
        if view.source.channels > MAX_CHANNELS:
            raise InputError(
                f"{views[-1].name} has {view.source.channels} channels, and the limit is "
                f"{MAX_CHANNELS}. Check `axes=`, or pick some with `volseg.open(channels=)`."
            )
    if views[0].grid.shape != views[1].grid.shape:
        sizes = [format_shape(view.grid.lengths(view.grid.dims_with(False))) for view in views]
        raise InputError(
            f"The views differ in size: {views[0].name} is {sizes[0]}, and {views[1].name} is "
            f"{sizes[1]}. Rectify them to one size."
        )
    return Inputs(tuple(views))


@dataclass(frozen=True)
class Exposure:
    split: int  # how many of the joined channels are the left view's
    black: tuple[float, ...]  # of each view, the value that becomes 0
    white: tuple[float, ...]  # and 255

    @classmethod
    def of(cls, tiles: Sequence[Tile], split: int, names: Sequence[str]) -> Exposure:
        """One range serves both views, unless they were plainly exposed or stored differently."""
        skip = sum(tile.valid.size for tile in tiles) // SAMPLE_PIXELS | 1
        flat = [(t.values.reshape(len(t.values), -1), t.valid.ravel()) for t in tiles]
        few = np.concatenate([v[:, ::skip][:, valid[::skip]] for v, valid in flat], 1, dtype=float)
        marks = []
        for name, channels in zip(names, (slice(split), slice(split, None)), strict=True):
            shares = np.linspace(TAIL, 1 - TAIL, 21)
            found = np.quantile(few[channels], shares) if few.size else np.zeros(1)
            if found[0] == found[-1]:  # Sparse dots, say.
                values = np.concatenate([v[channels, valid].ravel() for v, valid in flat])
                found = np.linspace(float(values.min()), float(values.max()), len(shares))
            if found[0] == found[-1]:
                raise InputError(f"{name} is constant, so nothing can be matched. Check the file.")
            marks.append(found)
        left, right = marks
        black, white = (left[0] + right[0]) / 2, (left[-1] + right[-1]) / 2
        if np.median(np.abs(left - right)) <= LIKE_EXPOSURE * (white - black):
            return cls(split, (black, black), (white, white))
        scale = right.std() / left.std()
        black, white = right.mean() + scale * (left[[0, -1]] - left.mean())
        return cls(split, (left[0], black), (left[-1], white))

    def views(self, joined: np.ndarray) -> list[np.ndarray]:
        """Two float32 views (c, y, x), NaN where they show nothing. Grey goes with grey."""
        views, working = [], np.promote_types(joined.dtype, np.float32).type
        for values, black, white in zip(
            np.split(joined, [self.split]), self.black, self.white, strict=True
        ):
            with np.errstate(over="ignore", invalid="ignore"):
                view = ((values - working(black)) * working(255 / (white - black))).astype("f4")
            if joined.dtype.kind == "f":
                np.copyto(view, np.nan, where=~(np.abs(view) < FAR).all(0))
            views.append(total(view)[None] / len(view) if 2 * len(view) != len(joined) else view)
        return views
