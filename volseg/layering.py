"""Layers as a recipe: the files that a chain of stages reads, and what it makes of them."""

import dataclasses
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.blocks.job import Job, Output, check_names
from volseg.blocks.runner import Runner
from volseg.blocks.sample import probe
from volseg.errors import InputError, InputWarning
from volseg.filters.base import Filter, Voxel
from volseg.filters.spec import as_filter
from volseg.filters.sweeps import RING_BYTES, ring_bytes
from volseg.grid import Grid
from volseg.io.inputs import CYLINDER, Inputs, digest
from volseg.io.selection import Selection
from volseg.io.volume import typed_axes
from volseg.methods import Method
from volseg.model import MAX_CLASSES, Model
from volseg.segmentation import LAYER_COPIES, OUTPUTS, label_outputs, voxel_of
from volseg.stages import Fused, Given, Likelihood, Restricted, Smoothed, Stage, Staged

KINDS = None, "probability", "log"
MAX_UNNAMED_CLASSES = 64


@dataclass(frozen=True)
class Layering:
    inputs: Inputs
    stage: Stage
    classes: int
    slices: bool = False
    method: Method | None = None  # None keeps the layers; a method decides
    names: tuple[str, ...] = ("image",)
    seen: tuple[Inputs, tuple[float, ...]] | None = (
        None  # the image that they are of, and its noise
    )

    @classmethod
    def of_image(cls, inputs: Inputs, model: Model, repeated: bool) -> Layering:
        channels = inputs.joined().source.channels
        if channels % model.channels or (channels > model.channels and not repeated):
            raise InputError(
                f"The model is for {model.channels} channel(s), but {inputs.name} has {channels}. "
                "If they are repeated observations, pass repeated=True."
            )
        inputs = dataclasses.replace(inputs, field=model.field)
        noise = model.noise * (channels // model.channels)
        return cls(inputs, Likelihood(model), model.classes, seen=(inputs, noise))

    @classmethod
    def of_layers(cls, layers: Any, kind: str | None, selection: Selection) -> Layering:
        """A user's own layers, whose kind and class axis are found from a few voxels."""
        if kind not in KINDS:
            raise InputError(f"The kind of layers is 'probability' or 'log', not {kind!r}.")
        inputs = _with_class_axis(layers, selection)
        source = inputs.joined().source
        if any(image.stored and image.stored.labels for image in inputs.images):
            raise InputError(
                f"{inputs.name} holds labels. Give the probabilities that go with it, such as a "
                "store's subgroup probability."
            )
        if source.channels > MAX_CLASSES:
            raise InputError(
                f"{inputs.name} has {source.channels} layers, and the limit is {MAX_CLASSES}. "
                "Name its axes with --axes, the classes' as c."
            )
        values = probe(source) if kind is None or source.channels == 1 else np.zeros((1, 0))
        top = float(values.max(initial=0))
        large = kind is None and source.dtype.kind == "f" and top > 1.001 and values.min() >= 0
        if large and not _sums_are_constant(values):
            raise InputError(
                f"Cannot tell whether {inputs.name} holds probabilities or their logarithms. "
                "Say which with --kind probability or --kind log."
            )
        logarithmic = kind == "log" if kind else bool(values.min(initial=0) < -1e-3)
        full = np.iinfo(source.dtype).max if source.dtype.kind in "iu" and top > 1 else 1
        return cls(inputs, Given(logarithmic, full), max(source.channels, 2))

    def restricted(self, mask: Any, selection: Selection | None = None) -> Layering:
        if mask is None:
            return self
        if isinstance(mask, str) and mask == CYLINDER:
            raise InputError("Layers take a mask as a file or an array. An outline will do.")
        inputs = self.inputs.with_flags(mask, selection)
        return dataclasses.replace(self, inputs=inputs, stage=Restricted(self.stage))

    def smoothed(
        self, spec: Filter | str, guide: Inputs | None = None, clamped: Any = None
    ) -> Layering:
        chosen, inputs = as_filter(spec), self.inputs
        guide, noise = (guide, None) if guide or not self.seen else self.seen
        try:
            chosen.check(False, False)
            guided = guide is not None and not Method("msl", chosen).storable
        except InputError:
            chosen.check(guide is not None, noise is not None)
            guided = True
        if guided and guide:
            inputs = inputs.beside(guide)
        if clamped is not None:
            inputs = inputs.with_flags(clamped)
        stage = Smoothed(self.stage, chosen, self.voxel, guided, clamped is not None, noise)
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
            inputs = inputs.beside(part.inputs)
        stage = Fused(tuple(part.stage for part in parts), tuple(map(float, weights)))
        return dataclasses.replace(first, inputs=inputs, stage=stage)

    def decided(self, method: Method, names: tuple[str, ...]) -> Layering:
        check_names(names, OUTPUTS)
        return dataclasses.replace(self, method=method, names=names)

    @property
    def voxel(self) -> Voxel:
        return voxel_of(self.inputs.grid, self.slices)

    @property
    def grid(self) -> Grid:
        grid = self.inputs.grid.without_channels()
        return grid if self.method else dataclasses.replace(grid, dims=grid.dims_with(True))

    @property
    def outputs(self) -> tuple[Output, ...]:
        labels = tuple(range(1, self.classes + 1))
        if self.method:
            return label_outputs(labels, self.names)
        return (Output("image", np.dtype("float32"), "image", labels),)

    def settings(self) -> dict[str, Any]:
        method = self.method and self.method.to_dict()
        return {"layers": digest(_described(self.stage)), "method": method, "slices": self.slices}

    def details(self) -> dict[str, Any]:
        return {}

    def resumed(self, record: dict[str, Any]) -> Layering:
        return self

    def prepared(self, inputs: Inputs, runner: Runner) -> Layering:
        return dataclasses.replace(self, inputs=inputs)

    def job(self) -> Job:
        sources, names = self.inputs.sources(), tuple(output.name for output in self.outputs)
        function = Staged(self.stage, self.voxel, self.method, names)
        channels = sum(source.channels for source in sources)
        sweeps = self.method.sweeps if self.method else 0
        rings = ring_bytes(self.classes, self.classes + 1, sweeps) * 64 * 128
        return Job(
            "decide" if self.method else "layers",
            sources,
            function,
            self.outputs,
            halo=(0, *function.halo),
            workspace=2 * max(RING_BYTES, rings),
            workspace_per_voxel=4 * (LAYER_COPIES * self.classes + 2 * channels + 12),
        )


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


def _sums_are_constant(values: np.ndarray) -> bool:
    """Whether these are probabilities, or their logarithms, with one sum over the classes."""
    sums = (np.exp(values) if values.max(initial=0) <= 0 else values).sum(0)
    return len(values) > 1 and len(sums) > 0 and bool(np.ptp(sums) < 0.02 * sums.max())


def _with_class_axis(layers: Any, selection: Selection) -> Inputs:
    """Files and bare arrays seldom name the class axis, but probabilities sum to one along it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Took .* for a volume", InputWarning)
        usual = Inputs.open(layers, None, selection)
    volume = usual.images[0]
    axes, unnamed = typed_axes(volume), volume.stored and "?" in volume.stored.axes
    bare = bool(volume.array_axes) and not hasattr(layers, "dims")
    if selection.axes or len(usual.images) > 1:
        return usual
    if "c" in axes and (not (bare or unnamed) or _sums_are_constant(probe(usual.joined().source))):
        return usual
    lengths = volume.grid.lengths(axes, volume.source.channels)
    space = "tzyx"[1 - len(axes) :]
    choices = {"c" + space: lengths[0], space + "c": lengths[-1]} if 2 < len(axes) < 6 else {}
    if len(axes) == 5:  # A network's batch comes first.
        choices = {"tczyx": lengths[1], "tzyxc": lengths[-1]}
    if "t" in axes and "c" not in axes:
        choices = {axes.replace("t", "c"): volume.grid.shape[0]}
    found = [
        Inputs.open(layers, None, dataclasses.replace(selection, axes=choice))
        for choice in sorted(choices, key=choices.__getitem__)
        if 1 < choices[choice] <= MAX_UNNAMED_CLASSES
    ]
    for inputs in found:
        if _sums_are_constant(probe(inputs.joined().source)):
            return inputs
    if found and (bare or "t" in axes or "c" in axes):
        return found[0]
    return usual
