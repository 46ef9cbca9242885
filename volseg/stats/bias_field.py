"""A smooth bias field: a polynomial of position that scales or shifts each channel."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

KINDS = "multiplicative", "additive", "radial"
DRIFT_DEGREE = 3
MAX_LOG = 7  # a gain of a thousand
RADIAL_POWERS = 1, 2, 4, 8  # of the squared radius; cupping is steepest at the rim

Places = tuple[Any, ...]  # t, z, y and x indices, which broadcast


@dataclass(frozen=True)
class Field:
    """Indices become coordinates as ``index × scale + shift``, and y and x then gain `lean` × z.

    An additive field is a polynomial in coordinates from -1 to 1, held constant beyond them. A
    multiplicative one is its exponential, and scales each value's distance from the pivot. A radial
    one is added inside the circle of radius 1 in y and x.
    """

    kind: str
    shape: tuple[int, ...]  # (z, y, x) of the image that it was fitted to
    scale: tuple[float, ...]
    shift: tuple[float, ...]
    lean: tuple[float, ...] = (0.0, 0.0)
    powers: tuple[tuple[int, ...], ...] = ()  # of z, y and x in each term, or of the squared radius
    weights: tuple[tuple[float, ...], ...] = ()  # (channels, terms)
    frames: int = 1  # of the image that it was fitted to
    drift: tuple[tuple[float, ...], ...] = ()  # (channels, powers from 1) of time, from -1 to 1
    pivot: tuple[float, ...] = ()  # one a channel; by default zero
    limits: tuple[tuple[float, ...], ...] = ()  # (channels, 2) the polynomial's range in the fit

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items())[1:]:
            if np.ndim(value):
                rows = np.asarray(value).tolist()
                object.__setattr__(self, name, tuple(tuple(r) if np.ndim(r) else r for r in rows))

    def check(self) -> None:
        sizes = [len(part) for part in (self.shape, self.scale, self.shift, self.lean)]
        powers, numbers = np.array(self.powers), [*self.scale, *self.shift, *self.lean]
        if not (
            self.kind in KINDS
            and sizes == [3, 3, 3, 2]
            and powers.dtype.kind == "i"
            and powers.shape == (np.shape(self.weights)[1], 1 if self.kind == "radial" else 3)
            and 0 <= powers.min() <= powers.max() <= 16
            and np.isfinite(
                np.hstack([numbers, *self.weights, *self.drift, *self.limits, self.pivot])
            ).all()
            and {len(self.drift), len(self.pivot), len(self.limits)} <= {0, len(self.weights)}
            and all(len(pair) == 2 for pair in self.limits)
            and self.frames > bool(self.drift)
        ):
            raise ValueError("its bias field is not whole")

    def _coordinates(self, places: Places) -> list[np.ndarray]:
        z, y, x = (
            (index * scale + shift).astype(np.float32)
            for index, scale, shift in zip(places[1:], self.scale, self.shift, strict=True)
        )
        if self.kind == "radial":
            return [np.square(y + self.lean[0] * z) + np.square(x + self.lean[1] * z)]
        return [part.clip(-1, 1) for part in (z, y, x)]

    def _times(self, places: Places) -> list[np.ndarray]:
        """The powers of time that a drift can have."""
        time = np.float32(2 * places[0] / max(self.frames - 1, 1) - 1)
        return list(itertools.accumulate([time] * min(DRIFT_DEGREE, self.frames - 1), np.multiply))

    @property
    def orders(self) -> np.ndarray:
        """The degree of each of `terms`."""
        return np.append(np.sum(self.powers, 1), np.arange(1, min(DRIFT_DEGREE + 1, self.frames)))

    def terms(self, places: Places) -> np.ndarray:
        """The design matrix (terms, n) at some voxels: the terms of space, then those of time."""
        parts = self._coordinates(places)
        tables = [np.vander(part, np.max(self.powers) + 1, True).T for part in parts]
        terms = np.prod(
            [
                table[list(n)]
                for table, n in zip(tables, zip(*self.powers, strict=True), strict=True)
            ],
            0,
        )
        return np.array([*terms * (parts[0] <= 1), *self._times(places)])

    def polynomial(self, places: Places, channel: int) -> np.ndarray:
        """By Horner's rule along the last coordinate, since only those steps take a whole block."""
        *others, last = self._coordinates(places)
        inside, last = last <= 1, np.minimum(last, 1)
        value: Any = np.float32(0)
        for power in range(max(row[-1] for row in self.powers), -1, -1):
            factor: Any = np.float32(0)
            for row, weight in zip(self.powers, self.weights[channel], strict=True):
                if row[-1] == power:
                    term: Any = np.float32(weight)
                    for part, times in zip(others, row, strict=False):
                        for _ in range(times):
                            term = term * part
                    factor = factor + term
            value = value * last + factor
        value = value * inside if self.kind == "radial" else value
        for time, weight in (
            zip(self._times(places), self.drift[channel], strict=True) if self.drift else ()
        ):
            value = value + time * np.float32(weight)
        return (
            np.clip(value, self.limits[channel][0], self.limits[channel][1])
            if self.limits
            else value
        )

    def at(self, places: Places, channel: int) -> np.ndarray:
        value = self.polynomial(places, channel)
        return np.exp(np.clip(value, -MAX_LOG, MAX_LOG)) if self.kind == "multiplicative" else value

    def corrected(self, values: np.ndarray, places: Places) -> np.ndarray:
        """Values (C, ...) as they would be with no bias, in float32."""
        undo = np.divide if self.kind == "multiplicative" else np.subtract
        result = np.empty(values.shape, np.float32)
        for channel, layer in enumerate(values):
            pivot = np.float32(self.pivot[channel] if self.pivot else 0)
            undo(
                layer - pivot if pivot else layer,
                self.at(places, channel),
                result[channel],
                casting="unsafe",
            )
            if pivot:
                result[channel] += pivot
        return result


def polynomial_powers(lengths: Any, degree: int) -> list[tuple[int, ...]]:
    """Every product of z, y and x up to a degree, which a short axis lowers."""
    highest = [range(min(degree, length - 1) + 1) for length in lengths]
    return sorted((row for row in itertools.product(*highest) if sum(row) <= degree), key=sum)
