"""A cascade of three-tap filters over layers that are never held whole.

Each stage mixes a pixel's costs with those of two neighbours, a growing step away, so a few stages
reach far, and only as many rows as the steps span are held. Between stages costs may be capped,
which bounds what another surface can say. A stage may also take its two neighbours from layers on
either side, so that a slanted surface gathers as much support as a level one.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from volseg.apps.stereo.canvas import Guide
from volseg.core import regions
from volseg.core.frame import LANES, aligned
from volseg.core.regions import Region, Shape

STRIP_COLUMNS = 1024
Terms = tuple[tuple[float, float], ...]  # of a cost: each difference's factor, and its cap


@dataclass(frozen=True)
class FilterStep:
    """Averages each cost with its two neighbours'. Intensities run from 0 to 255."""

    axis: int  # 0 for y and 1 for x
    step: int
    weight: float  # of each neighbour in a plain region, beside the pixel's 1
    path: float  # the sum of the guide's jumps on the way at which that weight falls by e
    contrast: float  # and the difference between the two ends at which it does
    cap: float = 0.0  # the most by which a cost then passes the best; 0 for no limit
    slant: int = 0  # the neighbours may also lie this many layers above and below, on a slant
    penalty: float = 0.0  # which costs this much more, times their share

    @property
    def settings(self) -> tuple[float, ...]:
        return self.weight, 1 / self.path, 1 / self.contrast, self.cap, self.slant, self.penalty


def halo_of(stages: Sequence[FilterStep]) -> Shape:
    return tuple(sum(stage.step for stage in stages if stage.axis == axis) for axis in (0, 1))


@dataclass(frozen=True)
class Cascade:
    stages: tuple[FilterStep, ...]

    @property
    def halo(self) -> Shape:
        return halo_of(self.stages)

    def workspace(self, count: int, width: int) -> int:
        """The bytes of the rows that are held."""
        rows = 2 * self.halo[0] + len(self.stages) + 1
        return 4 * rows * count * self._ring_width(min(width, STRIP_COLUMNS))

    def _ring_width(self, columns: int) -> int:
        # An odd number of cache lines keeps the layers from sharing the cache's sets.
        return (math.ceil((columns + 2 * self.halo[1]) / LANES) + 4) * LANES + 16

    def voted(
        self, votes: np.ndarray, cap: float, count: int, guide: Guide, wanted: Region
    ) -> np.ndarray:
        """The best layer when each costs its capped distance from a vote, times its weight."""
        return self.best(votes, votes[:0], ((1, cap),) * 5, np.arange(count), guide, wanted)[0]

    def best(
        self,
        own: np.ndarray,
        other: np.ndarray,
        terms: Terms,
        shifts: np.ndarray,
        guide: Guide,
        wanted: Region,
    ) -> np.ndarray:
        """Pictures of the best layer, with its fraction, and of its lead; NaN around `wanted`."""
        from volseg.apps.stereo.kernels import WORST, best_layers

        canvas = guide.canvas
        found, result = canvas.new(2, 0), np.full((2, *canvas.shape), np.nan, np.float32)
        moves = np.array([(1, 0), *((s.axis, s.step) for s in self.stages)])
        table = [(0,) * 6, *(s.settings for s in self.stages)]
        down, across = (moves[:, 1] * (moves[:, 0] == axis) for axis in (0, 1))
        held = 2 * np.append(down[1:], 0) + 1
        (width,) = regions.extent(wanted[1:])
        columns = math.ceil(width / math.ceil(width / STRIP_COLUMNS))
        rings = aligned((held.sum(), len(shifts) * self._ring_width(columns)))
        column = aligned((len(shifts) + 2, LANES), WORST)
        margins = self.halo - np.stack([down.cumsum(), across.cumsum()], 1)
        for part in regions.cells(wanted[1:], [columns], [wanted[1].start]):
            strip = (wanted[0], *part)
            start = (
                part[0].start - self.halo[1]
            ) // LANES * LANES - LANES  # the rings' first column
            boxes = [regions.widen(strip, margin, canvas.shape) for margin in margins.tolist()]
            limits = [(y.start, y.stop, x.start - start, x.stop - start) for y, x in boxes]
            stages = np.column_stack([moves, limits, down.cumsum(), held.cumsum() - held, held])
            best_layers(
                own,
                other,
                tuple(map(tuple, np.array(terms, np.float32))),
                shifts,
                guide.colours,
                guide.jumps,
                canvas.stride,
                canvas.start + start,
                stages,
                np.array(table, np.float32),
                rings,
                column,
                found,
            )
            result[:, *strip] = canvas.voxels(found)[:, *strip]
        np.copyto(result, np.nan, where=np.isnan(canvas.voxels(guide.colours[0])))
        return result
