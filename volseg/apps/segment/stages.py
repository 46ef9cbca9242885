"""Steps that make layers, nested so that a whole chain runs in one task a block.

A stage takes a block and gives float32 logarithms (K, z, y, x), which are NaN outside the mask.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from volseg.apps.segment.brightness import OwnBrightness
from volseg.apps.segment.methods import TINY, Method, floored
from volseg.apps.segment.model import Model
from volseg.engine.block import Block
from volseg.engine.job import BlockFunction
from volseg.filters.base import Filter, Halo, Surroundings, Voxel
from volseg.stats.softmax import in_pieces, total

NO_HALO = 0, 0, 0


class Stage(Protocol):
    @property
    def halo(self) -> Halo: ...

    def __call__(self, block: Block) -> np.ndarray: ...


def likelihoods(model: Model, image: np.ndarray, inside: np.ndarray, priors: bool) -> np.ndarray:
    """Floored log-likelihoods, 0 outside. Further sets of channels are repeated observations."""
    channels = len(image) - model.classes * priors

    def piece(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
        values = np.where(counted, values, 0)
        sets = np.split(values[:channels], channels // model.channels)
        logs = total(np.array([model.log_density(each) for each in sets]))
        return floored(logs + values[channels:] if priors else logs) * counted

    return in_pieces(piece, model.classes, image, inside[None])


def _marked(layers: np.ndarray, inside: np.ndarray) -> np.ndarray:
    return layers if inside.all() else np.where(inside, layers, np.float32(np.nan))


def _parted(layers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    inside = np.isfinite(layers).all(0)
    return layers if inside.all() else np.where(inside, layers, np.float32(0)), inside


@dataclass(frozen=True)
class Likelihood:
    model: Model
    halo = NO_HALO

    def __call__(self, block: Block) -> np.ndarray:
        inside = block.valid()
        return _marked(likelihoods(self.model, block["image"], inside, False), inside)


@dataclass(frozen=True)
class Given:
    """A user's own layers. Probabilities may have any scale; a single one is the foreground's."""

    logarithmic: bool
    full: float = 1.0  # the value of certainty in a single layer
    halo = NO_HALO

    def __call__(self, block: Block) -> np.ndarray:
        layers = block["image"].astype(np.float32)
        if len(layers) == 1:
            other = np.zeros_like(layers) if self.logarithmic else np.float32(self.full) - layers
            layers = np.concatenate([other, layers])
        if self.logarithmic:
            return np.where(np.isneginf(layers), np.log(TINY), layers)
        layers, inside = _parted(layers)
        inside &= layers.max(0) > 0
        return _marked(in_pieces(_of_shares, len(layers), layers), inside)


def _of_shares(shares: np.ndarray) -> np.ndarray:
    return floored(np.log(np.maximum(shares, TINY)))


@dataclass(frozen=True)
class Restricted:
    """The layers inside the block's mask, which does not change how they are made."""

    layers: Stage
    earlier: str | None  # the name in the block of the mask that `layers` were made with

    @property
    def halo(self) -> Halo:
        return self.layers.halo

    def __call__(self, block: Block) -> np.ndarray:
        sources = {name: source for name, source in block.sources.items() if name != "mask"}
        if self.earlier:
            sources["mask"] = sources[self.earlier]
        return _marked(self.layers(Block(sources, block.region, block.cell)), block["mask"][0])


@dataclass(frozen=True)
class Reordered:
    """The layers with their classes in another order."""

    layers: Stage
    order: tuple[int, ...]

    @property
    def halo(self) -> Halo:
        return self.layers.halo

    def __call__(self, block: Block) -> np.ndarray:
        return self.layers(block)[list(self.order)]


@dataclass(frozen=True)
class Nested:
    """Layers whose own inputs are read beside another's, under a name: see `Inputs.beside`."""

    layers: Stage
    name: str

    @property
    def halo(self) -> Halo:
        return self.layers.halo

    def __call__(self, block: Block) -> np.ndarray:
        prefix = f"{self.name}/"
        own = {n.removeprefix(prefix): s for n, s in block.sources.items() if n.startswith(prefix)}
        sources = {"image": block.sources[self.name], **own}
        return self.layers(Block(sources, block.region, block.cell))


@dataclass(frozen=True)
class Smoothed:
    layers: Stage
    filter: Filter
    voxel: Voxel
    guide: str | None = None  # these two are names in the block
    clamped: str | None = None
    noise: tuple[float, ...] | None = None

    @property
    def halo(self) -> Halo:
        return tuple(np.add(self.layers.halo, self.filter.checked_halo(self.voxel)).tolist())

    def __call__(self, block: Block) -> np.ndarray:
        layers, inside = _parted(self.layers(block))
        image = block[self.guide] if self.guide else None
        clamped = block[self.clamped][0] if self.clamped else None
        around = Surroundings(inside, self.voxel, image, self.noise, clamped)
        return _marked(self.filter.apply(layers, around), inside)


@dataclass(frozen=True)
class Fused:
    """Eq. 17."""

    parts: tuple[Stage, ...]
    weights: tuple[float, ...]

    @property
    def halo(self) -> Halo:
        return tuple(np.max([part.halo for part in self.parts], 0).tolist())

    def __call__(self, block: Block) -> np.ndarray:
        first, *others = zip(self.parts, map(np.float32, self.weights), strict=True)
        layers = first[0](block) * first[1]
        for part, weight in others:
            layers += part(block) * weight
        return layers


@dataclass(frozen=True)
class Staged:
    """The block function that gives a stage's layers, or with a method its decision."""

    stage: Stage
    voxel: Voxel
    method: Method | None = None
    names: tuple[str, ...] = ("image",)

    @property
    def halo(self) -> Halo:
        own = self.method.halo(self.voxel) if self.method else NO_HALO
        return tuple(np.add(self.stage.halo, own).tolist())

    def __call__(self, block: Block) -> dict[str, np.ndarray]:
        layers = self.stage(block)
        if self.method is None:
            return {"image": layers[:, *block.keep]}
        layers, inside = _parted(layers)
        return self.method.decided(layers, Surroundings(inside, self.voxel), block.keep, self.names)


@dataclass(frozen=True)
class Layered:
    """The block function of a model whose method is one of the papers'."""

    model: Model
    voxel: Voxel
    names: tuple[str, ...]
    priors: bool = False

    def layers(self, block: Block) -> tuple[np.ndarray, Surroundings]:
        model, inside = self.model, block.valid()
        around = Surroundings(inside, self.voxel, block["image"][: model.channels], model.noise)
        return likelihoods(model, block["image"], inside, self.priors), around

    def filtered(self, block: Block) -> tuple[np.ndarray, Surroundings]:
        layers, around = self.layers(block)
        shares = np.ones(self.model.classes) if self.priors else self.model.mixture.weights
        layers = self.model.method.filtered(layers, shares, around)
        return layers, dataclasses.replace(around, image=None)

    def __call__(self, block: Block) -> dict[str, np.ndarray]:
        return self.model.method.decided(*self.filtered(block), block.keep, self.names)


@dataclass(frozen=True)
class Evened:
    """A block function that sees every object at one brightness."""

    function: BlockFunction
    brightness: OwnBrightness

    def __call__(self, block: Block) -> Mapping[str, np.ndarray]:
        return self.function(
            block.holding(image=self.brightness.evened(block["image"], block.valid()))
        )


@dataclass(frozen=True)
class Padded:
    """A block function to which padding is outside, so that it cannot darken the scan's edge."""

    function: BlockFunction
    model: Model

    def __call__(self, block: Block) -> Mapping[str, np.ndarray]:
        image, model = block["image"], self.model
        inside = np.True_ if block.mask is None else block.mask
        flats = [padding.covers(image) & inside for padding in model.fills]
        scanned = inside & ~np.logical_or.reduce(flats)
        results = self.function(block.holding(image=image, mask=scanned[None]))
        for padding, flat in zip(model.fills, flats, strict=True):
            nearest = model.nearest_class(padding.value)
            for name, layers in results.items() if padding.labelled else ():
                layer = layers[nearest if name == "probability" else 0]
                np.copyto(layer, nearest + 1 if name == "label" else 1, where=flat[block.keep])
        return results
