"""A model of an image's noise, and the change of variables that makes it white, of width one."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from volseg.errors import InputError

Kind = Literal["gaussian", "poisson", "rician"]
PerChannel = tuple[float, ...]

KINDS = ("gaussian", "poisson", "rician")
RAYLEIGH_MEAN = math.sqrt(math.pi / 2)
ANSCOMBE_FLOOR = 2 * math.sqrt(3 / 8)  # the transform of no photons


@dataclass(frozen=True)
class NoiseSettings:
    """What the user says of the noise. One number serves every channel."""

    kind: Kind = "gaussian"
    sigma: PerChannel | None = None
    gain: PerChannel | None = None

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise InputError(f"The noise is one of {', '.join(KINDS)}, not {self.kind!r}.")
        if self.gain is not None and self.kind != "poisson":
            raise InputError("A gain describes Poisson noise. Add `family='poisson'`, or drop it.")
        for name in ("sigma", "gain"):
            if (given := getattr(self, name)) is None:
                continue
            try:
                values = tuple(map(float, given.split(",") if isinstance(given, str) else given))
            except TypeError:
                values = (float(given),)
            except ValueError:
                values = ()
            may_be_zero = name == "sigma" and self.kind == "poisson"
            if not values or not all(0 < v < 1e30 or (may_be_zero and v == 0) for v in values):
                raise InputError(
                    f"The {name} must be a number above 0, or one a channel, not {given!r}. "
                    "Leave it out to have it estimated."
                )
            object.__setattr__(self, name, values)


@dataclass(frozen=True)
class NoiseModel:
    """The variance at a true value v is ``variance + gain * v``, before any Rician magnitude.

    A channel in which both are 0 has no noise to remove.
    """

    kind: Kind
    variance: PerChannel
    gain: PerChannel
    low: PerChannel  # the sample's extremes
    high: PerChannel
    middle: PerChannel  # taken off before rounding to float32
    mixing: tuple[PerChannel, ...] = ()  # a matrix that decorrelates the channels' noise

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> NoiseModel:
        values: Any = {key: tuple(v) if isinstance(v, list) else v for key, v in fields.items()}
        return cls(**values | {"mixing": tuple(map(tuple, fields["mixing"]))})

    @property
    def noisy(self) -> list[int]:
        pairs = enumerate(zip(self.variance, self.gain, strict=True))
        return [channel for channel, pair in pairs if any(pair)]

    @property
    def sigma(self) -> PerChannel:
        """The standard deviation at the sample's middle value."""
        variance = np.multiply(self.gain, self.middle) + self.variance
        return tuple(np.sqrt(variance.clip(0)).tolist())

    def whitened(self, image: np.ndarray) -> np.ndarray:
        """The noisy channels of an image (c, ...) as float32, with noise of width one."""
        result = np.empty((len(self.noisy), *image.shape[1:]), np.float32)
        for target, channel in zip(result, self.noisy, strict=True):
            values = image[channel].astype(np.promote_types(image.dtype, np.float32))
            variance, gain = self.variance[channel], self.gain[channel]
            if gain:
                target[...] = 2 * np.sqrt((values / gain + (3 / 8 + variance / gain**2)).clip(0))
            else:
                target[...] = (values - self.middle[channel]) / math.sqrt(variance)
        return _mixed(np.array(self.mixing), result) if self.mixing else result

    def restored(self, white: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
        """The true values, in a float dtype, whose whitened ones have these means."""
        result = _mixed(np.linalg.inv(self.mixing), white) if self.mixing else white
        result = result.astype(dtype)
        for values, channel in zip(result, self.noisy, strict=True):
            variance, gain = self.variance[channel], self.gain[channel]
            if gain:
                values[...] = _inverse_anscombe(values) * gain - variance / gain
            elif self.kind == "rician":
                sigma = math.sqrt(variance)
                values[...] = _amplitude(values + self.middle[channel] / sigma) * sigma
            else:
                values[...] = values * math.sqrt(variance) + self.middle[channel]
        return result


def _mixed(matrix: np.ndarray, channels: np.ndarray) -> np.ndarray:
    """``matrix @ channels``, without BLAS, whose rounding would depend on the block's shape."""
    result = np.zeros_like(channels)
    for target, row in zip(result, matrix.astype(np.float32), strict=True):
        for weight, channel in zip(row, channels, strict=True):
            target += weight * channel
    return result


def _inverse_anscombe(mean: np.ndarray) -> np.ndarray:
    """Mäkitalo and Foi's closed form of the unbiased inverse of Anscombe's transform."""
    mean, root = np.maximum(mean, ANSCOMBE_FLOOR), math.sqrt(3 / 2)
    bias = (root / 4 + (5 / 8 * root / mean - 11 / 8) / mean) / mean
    return np.maximum(mean * mean / 4 + bias - 1 / 8, 0)


@functools.cache
def _rician_table() -> tuple[np.ndarray, np.ndarray]:
    """Mean magnitudes in units of σ, and by how much their squares pass the true value's."""
    from scipy.special import i0e, i1e

    squares = np.linspace(0, 20, 401) ** 2
    means = RAYLEIGH_MEAN * ((1 + squares / 2) * i0e(squares / 4) + squares / 2 * i1e(squares / 4))
    return means, means**2 - squares


def _amplitude(mean: np.ndarray) -> np.ndarray:
    mean = np.maximum(mean, RAYLEIGH_MEAN)
    return np.sqrt(np.maximum(mean * mean - np.interp(mean, *_rician_table()), 0))


def rician_variance(mean: np.ndarray) -> np.ndarray:
    """The variance of magnitudes that have this mean, both in units of σ."""
    return 2 - np.interp(mean, *_rician_table())
