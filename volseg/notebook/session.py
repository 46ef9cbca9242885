"""The strokes so far on one image, what they teach, and its result in the part that is in view."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from volseg.apps.scribbles import fused
from volseg.apps.scribbles.files import Scribbles
from volseg.apps.scribbles.image_summary import ImageSummary
from volseg.apps.scribbles.recipe import AppliedModel, Labelling, Lesson, Scribbling, Settings
from volseg.apps.scribbles.strokes import Strokes
from volseg.apps.scribbles.texture import ScaleSpace
from volseg.apps.segment.recipe import voxel_of
from volseg.core import regions
from volseg.core.regions import Region
from volseg.engine.block import Block
from volseg.engine.runner import Runner, Threads
from volseg.errors import InputError
from volseg.io.inputs import Inputs
from volseg.run import Fitted

UNDO_STEPS = 200
THINNEST = 0.71  # the radius that covers a voxel wherever the brush is
MAX_STROKE_AREA = 2**26  # of its bounding box
PREVIEW_EDGES, PREVIEW_BYTES = (512, 1024), 2**29


@dataclass(frozen=True)
class _Window:
    """The scale space round a part of one slice."""

    region: Region
    read: Region
    space: ScaleSpace


class PaintingSession:
    """Keeps what a further stroke leaves as it is, so that the stroke shows its effect at once."""

    def __init__(
        self, inputs: Inputs, strokes: Strokes, slices: bool, settings: Settings, runner: Runner
    ) -> None:
        self.inputs, self.strokes, self.slices, self.settings = inputs, strokes, slices, settings
        self.voxel, self.shape = voxel_of(inputs.grid, slices), inputs.grid.shape
        self.summary = summary = ImageSummary.of(inputs, self.voxel, settings.seed, runner)
        self._halo = (0, *fused.widest_halo(summary.scales, self.voxel))
        self._places = np.unique(summary.places)
        self._features = summary.texture_at(inputs, self._places, runner)
        self._history: list[Strokes] = []
        self._window: _Window | None = None
        self._taught: tuple[Strokes, AppliedModel] | None = None
        self._rehearse()

    def _rehearse(self) -> None:
        """Preview two dots, so that the first stroke does not wait for kernels to be loaded."""
        dots, strokes = (
            np.stack(np.unravel_index(self._places[[0, -1]], self.shape), 1),
            self.strokes,
        )
        self.strokes = Strokes(self.shape, np.column_stack([dots, dots + 1, [1, 2]]))
        self.look_at(tuple(slice(at, at + 1) for at in dots[0].tolist()))
        self.preview()
        self.strokes = strokes

    def stroke(
        self, plane: Sequence[int], points: Sequence[Sequence[float]], radius: float, label: int
    ) -> None:
        """Paint a line through points (y, x) of the plane (t, z), or erase it with the label 0."""
        line, reach = np.array(points, float).reshape(-1, 2), math.ceil(radius) + 1
        low = np.maximum(np.floor(line.min(0)).astype(int) - reach, 0)
        high = np.minimum(np.ceil(line.max(0)).astype(int) + reach + 1, self.shape[2:])
        if (high <= low).any():
            return
        if (high - low).prod() > MAX_STROKE_AREA:
            raise InputError("That stroke spans too many voxels. Zoom in, and paint it again.")
        brush = np.zeros(high - low, bool)
        for start, end in zip(line - low, [*line[1:] - low, line[-1] - low], strict=True):
            _cover(brush, start, end, max(radius, THINNEST))
        box = (
            *(slice(at, at + 1) for at in plane),
            *map(slice, low.tolist(), high.tolist(), strict=True),
        )
        block = np.where(brush, np.uint16(label), self.strokes.read(box)[0])
        self._history = [*self._history[1 - UNDO_STEPS :], self.strokes]
        self.strokes = self.strokes.replaced(box, block)

    def undo(self) -> None:
        if self._history:
            self.strokes = self._history.pop()

    def taught(self) -> AppliedModel:
        """The model of the strokes so far, which is what a fit of them would give."""
        if self._taught is None or self._taught[0] is not self.strokes:
            scribbles = Scribbles(self.strokes, "the painting")
            scribbles.check()
            lesson = Lesson(self.inputs, scribbles, self.settings.seed)
            features = self._features_at(np.append(self.summary.places, lesson.places))
            self._taught = self.strokes, lesson.by_default(self.summary, features)
        return self._taught[1]

    def _features_at(self, places: np.ndarray) -> np.ndarray:
        rows = self._places.searchsorted(places).clip(0, len(self._places) - 1)
        new = np.unique(places[self._places[rows] != places])
        if len(new):
            features = np.empty((len(new), self._features.shape[1]), np.float32)
            points, near = np.stack(np.unravel_index(new, self.shape), 1), np.zeros(len(new), bool)
            if window := self._window:
                offsets = points - regions.corner(window.region)
                near[:] = ((offsets >= 0) & (offsets < regions.extent(window.region))).all(1)
                features[near] = window.space.at(
                    (points[near] - regions.corner(window.read))[:, 1:]
                )
            if not near.all():
                here = Threads(None, None, False)
                features[~near] = self.summary.texture_at(self.inputs, new[~near], here)
            before = self._places.searchsorted(new)
            self._features = np.insert(self._features, before, features, 0)
            self._places = np.insert(self._places, before, new)
        return self._features.take(self._places.searchsorted(places), 0)

    @property
    def preview_edge(self) -> int:
        planes = min(2 * self._halo[1] + 1, self.shape[1])
        column = planes * self.summary.scales.voxel_bytes(len(self.summary.pca.matrix))
        return int(np.clip(math.isqrt(PREVIEW_BYTES // column), *PREVIEW_EDGES))

    def look_at(self, region: Region) -> Region:
        """Get ready to preview a part of one slice. Returns it, or its middle if it is large."""
        spare = [max(length - self.preview_edge, 0) for length in regions.extent(region)]
        region = tuple(
            slice(part.start + cut // 2, part.stop - cut + cut // 2)
            for part, cut in zip(region, spare, strict=True)
        )
        if self._window is None or self._window.region != region:
            self._window, scales = None, self.summary.scales
            read = regions.widen(region, self._halo, self.shape)
            wanted = regions.widen(
                region, np.subtract(self._halo, (0, *scales.halo)).tolist(), self.shape
            )
            block = Block(self.inputs.sources(), read, wanted)
            space = ScaleSpace(block["image"], block.valid(), self.summary.pca, scales, block.keep)
            self._window = _Window(region, read, space)
        return region

    def preview(self) -> tuple[np.ndarray, np.ndarray]:
        """The labels and confidence (y, x) of what was last looked at, as a full run gives them."""
        taught, window = self.taught(), self._window
        assert window is not None and isinstance(taught.scorer, fused.Scorer)
        wide = regions.widen(window.region, (0, *taught.scorer.filter.halo(self.voxel)), self.shape)
        near = taught.near.read(wide)[:, 0] if taught.near else None
        inner = regions.within(wide, window.read)[1:]
        layers = taught.scorer.smoothed(*taught.scorer.fused(window.space, inner, near), self.voxel)
        inside = ~np.isnan(window.space.colours[0][regions.within(window.region, window.read)[1:]])
        labelling = Labelling(
            taught.scorer, self.voxel, taught.model.labels, ("label", "confidence")
        )
        kept = layers[:, *regions.within(window.region, wide)[1:]]
        results = labelling.decided(kept, inside, self.strokes.read(window.region)[0, 0])
        return results["label"][0, 0], results["confidence"][0, 0]

    def fitted(
        self, inputs: Inputs, names: dict[int, str], outputs: tuple[str, ...]
    ) -> Fitted[AppliedModel]:
        """For a full run on the user's own files, with the classes' names as they are now."""
        taught = self.taught()
        named = tuple(names.get(label, "") for label in taught.model.labels)
        model = dataclasses.replace(taught.model, names=named)
        scribbles = Scribbles(Strokes(self.shape, self.strokes.boxes, names))
        recipe = Scribbling(inputs, scribbles, self.settings, self.slices, names=outputs)
        return Fitted(recipe, dataclasses.replace(taught, model=model))


def _cover(brush: np.ndarray, start: np.ndarray, end: np.ndarray, radius: float) -> None:
    """Set the pixels that are within a radius of a segment."""
    ends = np.array([np.minimum(start, end) - radius, np.maximum(start, end) + radius + 1])
    box = tuple(map(slice, *ends.clip(0, brush.shape).astype(int).tolist(), strict=True))
    (down, across), (y, x) = (
        end - start,
        (at - by for at, by in zip(np.ogrid[box], start, strict=True)),
    )
    along = ((y * down + x * across) / (down**2 + across**2 or 1)).clip(0, 1)
    brush[box] |= np.hypot(y - along * down, x - along * across) <= radius
