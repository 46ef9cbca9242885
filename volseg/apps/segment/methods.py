"""The papers' methods, each a way from a block's likelihood layers to its decision.

The papers are Rivera et al., "Spatial Sampling for Image Segmentation" (MSL), and
Mukherjee et al., "Bilateral Filter Based Mixture Model for Image Segmentation" (BF-GMM).
"""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from volseg.apps.segment.choices import COUPLING, MethodName
from volseg.apps.segment.mean_field import MAX_COUNT, Posterior, Sweeps
from volseg.core import regions
from volseg.engine.block import Block
from volseg.errors import InputError
from volseg.filters.adaptive import Bilateral
from volseg.filters.base import MAX_HALO, BuiltinFilter, Filter, Halo, Surroundings, Voxel
from volseg.filters.spec import as_filter
from volseg.stats.mixture import Mixture
from volseg.stats.softmax import argmax_labels, in_pieces, normalised, softmax, total

NAMES = get_args(MethodName)
FLOOR = 1e-4  # of a normalised likelihood, so that one outlier cannot veto its neighbourhood
TEMPERATURE, STEPS = 0.05, 8
TINY = np.float32(1e-30)


@dataclass(frozen=True)
class Method:
    """Which method labels the voxels, and the settings of those other than the default.

    Attributes
    ----------
    name : {"auto", "msl", "bf-gmm", "gmm", "gmmf"}
    filter : Filter or None
        Of the log-likelihoods (msl), the posteriors (bf-gmm) or the likelihoods (gmmf).
    temperature, steps
        Of bf-gmm.
    sweeps, coupling
        Posterior sweeps that take the method's layers as their data term.
    sharpness : float
        Multiplies the final layers, which calibrates the probabilities.
    """

    name: str = "auto"
    filter: Filter | None = None
    temperature: float = TEMPERATURE
    steps: int = STEPS
    sweeps: int = 0
    coupling: float = COUPLING
    sharpness: float = 1.0

    def __post_init__(self) -> None:
        if self.name not in NAMES:
            raise InputError(f"The method must be one of {', '.join(NAMES)}, not {self.name!r}.")
        if self.filter is not None:
            object.__setattr__(self, "filter", as_filter(self.filter))
            if self.name in ("auto", "gmm"):
                raise InputError(f"A filter goes with msl, bf-gmm or gmmf, not with {self.name}.")
        for name in ("temperature", "coupling", "sharpness"):
            object.__setattr__(self, name, checked_number(name, getattr(self, name), 1e-6, 1e6))
        for name, low in (("steps", 1), ("sweeps", 0)):
            object.__setattr__(self, name, checked_count(name, getattr(self, name), low, MAX_COUNT))

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "filter": self.filter and str(self.filter)}

    @property
    def storable(self) -> bool:
        return not self.filter or all(isinstance(part, BuiltinFilter) for part in self.filter.parts)

    def with_default_filter(self, voxel: Voxel) -> Method:
        """For bf-gmm, a window with about as many voxels in 3-D as in 2-D."""
        if self.name != "bf-gmm" or self.filter:
            return self
        widths = (1.0 if voxel.linked[0] else 2.0) * np.sqrt(voxel.weights)
        return dataclasses.replace(
            self, filter=Bilateral(tuple(widths.round(3)), 1.2, guide="layer")
        )

    def halo(self, voxel: Voxel) -> Halo:
        halo = np.array(self.filter.checked_halo(voxel) if self.filter else (0, 0, 0))
        halo *= self.steps if self.name == "bf-gmm" else 1
        if halo.max() > MAX_HALO:
            raise InputError(
                f"{self.steps} steps of {self.filter} reach {halo.max():,} voxels, and the limit "
                f"is {MAX_HALO:,}. Take fewer steps or a smaller filter."
            )
        return tuple((halo + self._sweeps(voxel).halo).tolist())

    def filtered(self, layers: np.ndarray, shares: np.ndarray, around: Surroundings) -> np.ndarray:
        """The method's logarithmic layers, from log-likelihoods and the classes' shares (K,)."""
        if self.name == "bf-gmm":
            return _logarithm(self.mixing(layers, around)[0])
        if self.name == "gmm":
            return layers + np.log(shares).astype(np.float32)[:, None, None, None]
        if not self.filter:
            return layers
        if self.name == "gmmf":
            plain = dataclasses.replace(around, logarithmic=False)
            return _logarithm(self.filter.apply(softmax(layers) * around.inside, plain))
        return self.filter.apply(layers, around)

    def mixing(self, layers: np.ndarray, around: Surroundings) -> tuple[np.ndarray, np.ndarray]:
        """BF-GMM's π and z after its steps, from equal shares (eq. 12, and 17 with T kept)."""
        assert self.filter is not None
        plain, likelihood = dataclasses.replace(around, logarithmic=False), softmax(layers)
        own = np.float32(self.temperature / (1 + self.temperature))
        posterior = mixing = likelihood * around.inside
        for _ in range(self.steps):
            mixing = own * posterior + (1 - own) * self.filter.apply(posterior, plain)
            posterior = in_pieces(_weighed, len(layers), mixing, likelihood) * around.inside
        return mixing, posterior

    def decided(
        self, layers: np.ndarray, around: Surroundings, keep: regions.Region, names: Sequence[str]
    ) -> dict[str, np.ndarray]:
        """The outputs on the kept voxels (eq. 8 and 12, after any sweeps: eq. 4)."""
        layers = layers * np.float32(self.sharpness)
        if self.sweeps:
            return self._swept(layers, around, keep, names)
        layers, inside = layers[:, *keep], around.inside[keep]
        results = {"label": (argmax_labels(layers) * inside)[None]}
        if tuple(names) != ("label",):
            results["probability"] = softmax(layers) * inside
            results["confidence"] = results["probability"].max(0, keepdims=True)
        return {name: results[name] for name in names}

    def _sweeps(self, voxel: Voxel) -> Sweeps:
        window = tuple(0.25 * np.array(voxel.weights) * bool(self.sweeps))
        return Sweeps(self.sweeps, self.coupling, window=window)

    def _swept(
        self, layers: np.ndarray, around: Surroundings, keep: regions.Region, names: Sequence[str]
    ) -> dict[str, np.ndarray]:
        """The default method's kernel, with the layers as priors and a blank image."""
        count = len(layers)
        blank = Mixture(np.ones(count), np.zeros((count, 1)), np.ones((count, 1, 1)))
        block = np.concatenate([np.zeros_like(layers[:1]), layers - layers.max(0)])
        function = Posterior(blank, self._sweeps(around.voxel), tuple(names), priors=True)
        return function(Block.of(block, mask=around.inside[None]).keeping(keep))


def floored(logs: np.ndarray) -> np.ndarray:
    """The logarithm of one piece's normalised likelihoods (algorithm 1, step 3)."""
    return np.log(normalised(logs) + np.float32(FLOOR)) - np.float32(math.log1p(len(logs) * FLOOR))


def _weighed(mixing: np.ndarray, likelihood: np.ndarray) -> np.ndarray:
    joint = np.maximum(mixing, np.float32(1e-10)) * likelihood
    return joint / total(joint)


def _logarithm(shares: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(shares, TINY))


def checked_number(name: str, value: Any, low: float, high: float) -> float:
    if not (isinstance(value, numbers.Real) and low <= float(value) <= high):
        raise InputError(f"The {name} must be from {low:g} to {high:g}, not {value!r}.")
    return float(value)


def checked_count(name: str, value: Any, low: int, high: int) -> int:
    if not (isinstance(value, numbers.Integral) and low <= int(value) <= high):
        raise InputError(
            f"The number of {name} must be a whole number from {low} to {high}, not {value!r}."
        )
    return int(value)
