"""Layers as a recipe: the files that a chain of stages reads, and what it makes of them."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from volseg.apps.decide.class_axis import sums_are_constant, with_class_axis
from volseg.apps.decide.settings import Decision, Kind
from volseg.apps.masking import with_mask
from volseg.apps.sampling import empty_mask
from volseg.apps.segment.correction import Corrected, check_field
from volseg.apps.segment.mean_field import RING_BYTES, ring_bytes
from volseg.apps.segment.methods import TINY, Method
from volseg.apps.segment.model import MAX_CLASSES, Model
from volseg.apps.segment.recipe import LAYER_COPIES, label_outputs, voxel_of, with_own_labels
from volseg.apps.segment.stages import (
    Fused,
    Given,
    Likelihood,
    Nested,
    Reordered,
    Restricted,
    Smoothed,
    Stage,
    Staged,
)
from volseg.core import regions
from volseg.core.grid import Grid
from volseg.core.regions import Region
from volseg.engine.block import Block
from volseg.engine.job import Job, JobOutline, Output
from volseg.engine.runner import Runner
from volseg.engine.sample import any_inside, fingerprint, probe
from volseg.engine.source import Source, View
from volseg.errors import InputError
from volseg.filters.base import Filter, Voxel
from volseg.filters.spec import as_filter
from volseg.io.inputs import Image, Inputs, digest
from volseg.io.output.workspace import Record
from volseg.io.selection import Selection
from volseg.run import Recipe

MAX_LABEL = 2**16 - 1
CORNER_EDGE = 4  # voxels


@dataclass(frozen=True)
class Layering(Recipe[None]):
    stage: Stage
    classes: int
    slices: bool = False
    method: Method | None = None  # None keeps the layers; a method decides
    # The image that they are of, and its noise.
    seen: tuple[Inputs, tuple[float, ...]] | None = None
    class_names: tuple[Any, ...] = ()  # text or numbers, if the layers came with any

    @classmethod
    def of_image(cls, inputs: Inputs, model: Model, repeated: bool) -> Layering:
        channels = inputs.joined().source.channels
        if channels % model.channels or (channels > model.channels and not repeated):
            raise InputError(
                f"The model is for {model.channels} channel(s), but {inputs.name} has {channels}. "
                "If they are repeated observations, pass `repeated=True`."
            )
        if model.fingerprint and model.fingerprint != fingerprint(inputs.joined().source):
            model = model.without_place()
        if model.field:
            check_field(model.field, inputs)
            correct = functools.partial(Corrected, field=model.field, fills=())
            inputs = dataclasses.replace(inputs, wrappers=(correct,))
        noise = model.noise * (channels // model.channels)
        numbers = tuple(range(1, model.classes + 1))
        stage = Likelihood(model)
        return cls(inputs, stage, model.classes, seen=(inputs, noise), class_names=numbers)

    @classmethod
    def of_layers(cls, layers: Any, kind: str | None, selection: Selection) -> Layering:
        """A user's own layers, whose kind and class axis are found from a few voxels."""
        if kind not in (None, *get_args(Kind)):
            raise InputError(f"The kind of layers is 'probability' or 'log', not {kind!r}.")
        inputs, doubt = with_class_axis(layers, selection)
        volume = inputs.joined()
        source = volume.source
        if any(image.stored and image.stored.labels for image in inputs.images):
            raise InputError(
                f"{inputs.name} holds labels. Give the probabilities that go with it, such as a "
                "store's subgroup probability."
            )
        if source.channels > MAX_CLASSES:
            raise InputError(
                f"{inputs.name} has {source.channels} layers, and the limit is {MAX_CLASSES}. "
                "Name its axes with `axes=`, the classes' as c."
            )
        values = probe(source) if kind is None or source.channels == 1 else np.zeros((1, 0))
        top = float(values.max(initial=0))
        large = kind is None and source.dtype.kind == "f" and top > 1.001 and values.min() >= 0
        if large and not sums_are_constant(values):
            raise InputError(
                f"Cannot tell whether {inputs.name} holds probabilities or their logarithms. "
                "Say which with `kind='probability'` or `kind='log'`."
            )
        if doubt:
            raise doubt
        logarithmic = kind == "log" if kind else bool(values.min(initial=0) < -1e-3)
        full = np.iinfo(source.dtype).max if source.dtype.kind in "iu" and top > 1 else 1
        layering = cls(inputs, Given(logarithmic, full), max(source.channels, 2))
        return layering.named(volume.grid.channel_names)

    def named(self, class_names: tuple[Any, ...]) -> Layering:
        """Names count only if each class has one of its own."""
        distinct = len(set(class_names)) == len(class_names) == self.classes
        return dataclasses.replace(self, class_names=class_names if distinct else ())

    def restricted(self, mask: Image | None, selection: Selection) -> Layering:
        """With a mask. One that the layers already have goes among the extras."""
        if mask is None:
            return self
        inputs, earlier = self.inputs, None
        if inputs.mask:
            earlier = _unused_name("mask", inputs)
            inputs = dataclasses.replace(inputs, extras={**inputs.extras, earlier: inputs.mask})
        inputs = with_mask(inputs, mask, selection, *[] if self.seen else [_UnlikeCorner])
        return dataclasses.replace(self, inputs=inputs, stage=Restricted(self.stage, earlier))

    def smoothed(
        self, spec: Filter | str, guide: Inputs | None = None, clamped: Any = None
    ) -> Layering:
        chosen, inputs = as_filter(spec), self.inputs
        guide, noise = (guide, None) if guide or not self.seen else self.seen
        chosen.check(guide is not None, noise is not None)
        guide_name = clamped_name = None
        if guide and chosen.uses_guide:
            inputs = inputs.beside(guide_name := _unused_name("guide", inputs), guide)
        if clamped is not None:
            clamped_name = _unused_name("clamped", inputs)
            flags = inputs.open_mask(clamped, Selection()).interpreted()
            inputs = dataclasses.replace(inputs, extras={**inputs.extras, clamped_name: flags})
        stage = Smoothed(self.stage, chosen, self.voxel, guide_name, clamped_name, noise)
        chosen.checked_halo(self.voxel)
        return dataclasses.replace(self, inputs=inputs, stage=stage)

    @classmethod
    def fused(cls, parts: list[Layering], weights: Any = None) -> Layering:
        weights = np.ones(len(parts)) / max(len(parts), 1) if weights is None else np.ravel(weights)
        if not (len(weights) == len(parts) > 0 and weights.min() >= 0 < weights.sum() < np.inf):
            raise InputError(f"Give one weight from 0 up for each of the {len(parts)} sources.")
        first, inputs = parts[0], parts[0].inputs
        for part in parts[1:]:
            if part.classes != first.classes:
                raise InputError(
                    f"{first.inputs.name} has {first.classes} classes and {part.inputs.name} has "
                    f"{part.classes}, so they cannot be fused."
                )
        named = next((part for part in parts if part.class_names), first)
        # Text cannot be matched to numbers, so the first part of each kind keeps its order.
        leaders = {bool(part._words): part for part in reversed(parts) if part.class_names}
        stages = [_in_order_of(leaders.get(bool(part._words), part), part) for part in parts]
        for index, part in enumerate(parts[1:], 1):
            name = _unused_name("layers", inputs)
            inputs, stages[index] = inputs.beside(name, part.inputs), Nested(stages[index], name)
        stage = Fused(tuple(stages), tuple(map(float, weights)))
        return dataclasses.replace(first, inputs=inputs, stage=stage, class_names=named.class_names)

    def decided(self, decision: Decision, names: tuple[str, ...]) -> Layering:
        method = Method("msl", **vars(decision))
        return dataclasses.replace(self, method=method, names=names)

    @property
    def voxel(self) -> Voxel:
        return voxel_of(self.inputs.grid, self.slices)

    @property
    def grid(self) -> Grid:
        grid = self.inputs.grid.without_channels()
        return grid if self.method else dataclasses.replace(grid, dims=grid.dims_with(True))

    @property
    def labels(self) -> tuple[int, ...]:
        """The classes' own numbers, if those can be labels; otherwise 1 to K."""
        names = self.class_names
        if names and all(type(name) is int and 0 < name <= MAX_LABEL for name in names):
            return names
        return tuple(range(1, self.classes + 1))

    @property
    def offered(self) -> tuple[Output, ...]:
        if not self.method:
            names = self.class_names or self.labels
            return (Output("image", np.dtype("float32"), "image", names, main=True),)
        along_c = self._words or self.labels
        return tuple(
            dataclasses.replace(output, channels=along_c) if output.channels else output
            for output in label_outputs(self.labels)
        )

    @property
    def _words(self) -> tuple[str, ...]:
        return self.class_names if any(isinstance(n, str) for n in self.class_names) else ()

    def request(self) -> Record:
        method = self.method and self.method.to_dict()
        layers = _described(self.stage)
        if self.class_names not in ((), tuple(range(1, self.classes + 1))):
            layers = [layers, self.class_names]
        return {"layers": digest(layers), "method": method, "slices": self.slices}

    def record(self, model: None) -> Record:
        return {"class_names": list(self._words)} if self._words else {}

    def fit(self, runner: Runner) -> None:
        """Layers have no model, but their mask must cover something."""
        if (mask := self.inputs.mask) and not any_inside(mask.source(), runner):
            raise empty_mask(self.inputs.name, mask)

    def outline(self) -> JobOutline:
        return self.job(None)

    def job(self, model: None) -> Job:
        sources, names = self.inputs.sources(), tuple(output.name for output in self.outputs)
        function = Staged(self.stage, self.voxel, self.method, names)
        channels = sum(source.channels for source in sources.values())
        sweeps = self.method.sweeps if self.method else 0
        rings = ring_bytes(self.classes, self.classes + 1, sweeps) * 64 * 128
        return Job(
            "decide" if self.method else "layers",
            sources,
            functools.partial(_numbered, function, self.labels),
            self.outputs,
            halo=(0, *function.halo),
            masked=bool(self.method),  # Layers are NaN outside the mask, and not 0.
            workspace=2 * max(RING_BYTES, rings),
            workspace_per_voxel=4 * (LAYER_COPIES * self.classes + 2 * channels + 12),
        )


class _UnlikeCorner(View):
    """How far layers are from those in the corner of the middle slice, where a core has air."""

    def __init__(self, layers: Source) -> None:
        super().__init__(layers)
        self.channels, self.dtype = 1, np.dtype(np.float32)
        box = regions.whole(regions.clip((1, 1, CORNER_EDGE, CORNER_EDGE), layers.shape))
        corner = layers.read(regions.shift(box, (0, layers.shape[1] // 2, 0, 0)))
        self.air = np.median(_finite(corner), (1, 2, 3, 4), keepdims=True)

    def compute(self, region: Region, *blocks: np.ndarray) -> np.ndarray:
        return np.abs(_finite(blocks[0]) - self.air).sum(0, keepdims=True)


def _finite(layers: np.ndarray) -> np.ndarray:
    return np.nan_to_num(layers.astype(np.float32), posinf=0, neginf=np.log(TINY))


def _numbered(function: Staged, labels: tuple[int, ...], block: Block) -> dict[str, np.ndarray]:
    return with_own_labels(function(block), labels)


def _unused_name(role: str, inputs: Inputs) -> str:
    """A chain may have several masks, guides or sets of layers."""
    return f"{role} {len(inputs.extras)}"


def _described(value: Any) -> Any:
    if isinstance(value, Model):
        return value.to_dict()
    if isinstance(value, Filter):
        return str(value)
    if isinstance(value, tuple):
        return [_described(part) for part in value]
    if dataclasses.is_dataclass(value):
        return [type(value).__name__, *map(_described, vars(value).values())]
    return value


def _in_order_of(named: Layering, part: Layering) -> Stage:
    """A part's layers, in the order of another's. Without names, they are taken as they come."""
    wanted, own = named.class_names, part.class_names
    if own == wanted or not own:
        return part.stage
    if set(own) == set(wanted):
        return Reordered(part.stage, tuple(map(own.index, wanted)))
    counting = tuple(range(len(own))), tuple(range(1, len(own) + 1))
    if own in counting and wanted in counting:
        return part.stage
    raise InputError(
        f"The classes of {named.inputs.name} are {', '.join(map(str, wanted))}, but those of "
        f"{part.inputs.name} are {', '.join(map(str, own))}. Name them alike to fuse them, as "
        "assign_coords(c=...) does."
    )
