"""Steps that make layers, nested so that a whole chain runs in one task a block.

A stage takes the blocks that it needs, in order, from an iterator. It gives float32 logarithms
(K, z, y, x), which are NaN outside the mask.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from volseg.apps.segment.brightness import OwnBrightness
from volseg.apps.segment.methods import TINY, Method, floored
from volseg.apps.segment.model import Model
from volseg.core.regions import Region
from volseg.engine.job import BlockFunction
from volseg.engine.sample import valid_voxels
from volseg.filters.base import Filter, Halo, Surroundings, Voxel
from volseg.stats.softmax import in_pieces, total

Blocks = Iterator[np.ndarray]
NO_HALO = 0, 0, 0


class Stage(Protocol):
    @property
    def halo(self) -> Halo: ...

    def __call__(self, blocks: Blocks) -> np.ndarray: ...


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

    def __call__(self, blocks: Blocks) -> np.ndarray:
        image = next(blocks)
        inside = valid_voxels([image])
        return _marked(likelihoods(self.model, image, inside, False), inside)


@dataclass(frozen=True)
class Given:
    """A user's own layers. Probabilities may have any scale; a single one is the foreground's."""

    logarithmic: bool
    full: float = 1.0  # the value of certainty in a single layer
    halo = NO_HALO

    def __call__(self, blocks: Blocks) -> np.ndarray:
        layers = next(blocks).astype(np.float32)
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
    """The layers inside a mask."""

    layers: Stage

    @property
    def halo(self) -> Halo:
        return self.layers.halo

    def __call__(self, blocks: Blocks) -> np.ndarray:
        return _marked(self.layers(blocks), next(blocks)[0])


@dataclass(frozen=True)
class Reordered:
    """The layers with their classes in another order."""

    layers: Stage
    order: tuple[int, ...]

    @property
    def halo(self) -> Halo:
        return self.layers.halo

    def __call__(self, blocks: Blocks) -> np.ndarray:
        return self.layers(blocks)[list(self.order)]


@dataclass(frozen=True)
class Smoothed:
    layers: Stage
    filter: Filter
    voxel: Voxel
    guided: bool = False
    clamped: bool = False
    noise: tuple[float, ...] | None = None

    @property
    def halo(self) -> Halo:
        return tuple(np.add(self.layers.halo, self.filter.checked_halo(self.voxel)).tolist())

    def __call__(self, blocks: Blocks) -> np.ndarray:
        layers, inside = _parted(self.layers(blocks))
        image = next(blocks) if self.guided else None
        clamped = next(blocks)[0] if self.clamped else None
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

    def __call__(self, blocks: Blocks) -> np.ndarray:
        first, *others = zip(self.parts, map(np.float32, self.weights), strict=True)
        layers = first[0](blocks) * first[1]
        for part, weight in others:
            layers += part(blocks) * weight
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

    def __call__(self, blocks: Sequence[np.ndarray], keep: Region) -> dict[str, np.ndarray]:
        layers = self.stage(iter(blocks))
        if self.method is None:
            return {"image": layers[:, *keep]}
        layers, inside = _parted(layers)
        return self.method.decided(layers, Surroundings(inside, self.voxel), keep, self.names)


@dataclass(frozen=True)
class Layered:
    """The block function of a model whose method is one of the papers'."""

    model: Model
    voxel: Voxel
    names: tuple[str, ...]
    priors: bool = False

    def layers(self, blocks: Sequence[np.ndarray]) -> tuple[np.ndarray, Surroundings]:
        model, inside = self.model, valid_voxels(blocks)
        around = Surroundings(inside, self.voxel, blocks[0][: model.channels], model.noise)
        return likelihoods(model, blocks[0], inside, self.priors), around

    def filtered(self, blocks: Sequence[np.ndarray]) -> tuple[np.ndarray, Surroundings]:
        layers, around = self.layers(blocks)
        shares = np.ones(self.model.classes) if self.priors else self.model.mixture.weights
        layers = self.model.method.filtered(layers, shares, around)
        return layers, dataclasses.replace(around, image=None)

    def __call__(self, blocks: Sequence[np.ndarray], keep: Region) -> dict[str, np.ndarray]:
        return self.model.method.decided(*self.filtered(blocks), keep, self.names)


@dataclass(frozen=True)
class Evened:
    """A block function that sees every object at one brightness."""

    function: BlockFunction
    brightness: OwnBrightness

    def __call__(self, blocks: Sequence[np.ndarray], keep: Region) -> Mapping[str, np.ndarray]:
        return self.function([self.brightness.evened(blocks[0], valid_voxels(blocks))], keep)


@dataclass(frozen=True)
class Padded:
    """A block function to which padding is outside, so that it cannot darken the scan's edge."""

    function: BlockFunction
    model: Model

    def __call__(self, blocks: Sequence[np.ndarray], keep: Region) -> Mapping[str, np.ndarray]:
        (image, *mask), model = blocks, self.model
        inside = mask[0][0] if mask else np.True_
        flats = [padding.covers(image) & inside for padding in model.fills]
        results = self.function([image, (inside & ~np.logical_or.reduce(flats))[None]], keep)
        for padding, flat in zip(model.fills, flats, strict=True):
            nearest = model.nearest_class(padding.value)
            for name, layers in results.items() if padding.labelled else ():
                layer = layers[nearest if name == "probability" else 0]
                np.copyto(layer, nearest + 1 if name == "label" else 1, where=flat[keep])
        return results
