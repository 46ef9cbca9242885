"""A smooth field as a robust regression of values on their class and place, cross-validated."""

import dataclasses
import math
from dataclasses import dataclass

import numpy as np

from volseg.apps.segment.fit.sample.mosaic import Scale
from volseg.stats.bias_field import MAX_LOG, Field, Places

FOLDS, CELLS = 5, 40  # about so many cells of the image are dealt out to the folds
DEGREES = 0, 1, 2, 4, 8
RIDGE = 1e-5  # a point; holds the field still where the sample says little
WORTH_DEGREE = 0.01  # nats a point, that each higher degree must gain
FINEST = 0.02  # of the smallest step between classes: less variation is of no account


@dataclass(frozen=True)
class Design:
    """A field that is yet to be fitted, at the sample's points."""

    blank: Field
    terms: np.ndarray  # (terms, n)
    offsets: np.ndarray  # (terms,) the means that were taken off
    cells: np.ndarray  # (n,)
    folds: np.ndarray  # (n,)

    @classmethod
    def of(cls, blank: Field, places: Places) -> Design:
        terms, cells = blank.terms(places).astype(float), np.zeros(len(places[0]), int)
        spans = [place - place.min() for place in places[1:] if np.ptp(place)]
        along = math.ceil(CELLS ** (1 / max(len(spans), 1)))
        for place in spans:
            cells = cells * along + place * along // (place.max() + 1)
        folds = np.random.default_rng(0).permutation(along ** len(spans))[cells] % FOLDS
        offsets = terms.mean(1) * (blank.kind != "radial")  # which is zero outside its circle
        return cls(blank, terms - offsets[:, None], offsets, cells, folds)


@dataclass(frozen=True)
class Estimate:
    design: Design
    pivot: np.ndarray | None  # (C,) the value that a gain leaves alone; None for an added field
    weights: np.ndarray  # (C, terms)
    limits: np.ndarray  # (C, 2)
    benefit: float  # in held-out log-likelihood a point
    size: float  # its range, over the smallest step between classes

    def corrected(self, values: np.ndarray) -> np.ndarray:
        field = (self.weights @ self.design.terms).clip(self.limits[:, :1], self.limits[:, 1:])
        if self.pivot is None:
            return values - field
        return self.pivot[:, None] + (values - self.pivot[:, None]) / np.exp(field)

    def field(self, scale: Scale) -> Field:
        """In the image's units, without the terms that are not used."""
        blank, pivot = self.design.blank, self.pivot
        unit = scale.spread[:, None] if pivot is None else 1
        weights = self.weights * unit
        weights[:, 0] -= weights @ self.design.offsets
        spatial, drift = np.split(weights, [len(blank.powers)], 1)
        used = spatial.any(0) | (np.arange(spatial.shape[1]) == 0)
        return dataclasses.replace(
            blank,
            kind="additive" if pivot is None and blank.kind != "radial" else blank.kind,
            powers=np.array(blank.powers)[used].tolist(),
            weights=spatial[:, used].tolist(),
            drift=drift.tolist() if drift.any() else (),
            pivot=() if pivot is None else (pivot * scale.spread + scale.centre).round(9).tolist(),
            limits=(self.limits * unit).tolist(),
        )


@dataclass(frozen=True)
class ClassFit:
    """Points with their classes."""

    values: np.ndarray  # (C, n)
    member: np.ndarray  # (K, n)
    means: np.ndarray  # (K, C)
    step: float  # the smallest between classes
    solid: np.ndarray  # (n,) weights that discount thin things

    @classmethod
    def of(cls, values: np.ndarray, bends: np.ndarray, labels: np.ndarray) -> ClassFit:
        member = labels == np.arange(labels.max() + 1)[:, None]
        means = np.array([np.median(values[:, chosen], 1) for chosen in member])
        steps = np.linalg.norm(np.diff(means, axis=0), axis=1)
        step = float(steps.min() if len(steps) else np.sqrt(values.var(1).sum())) + 1e-4
        # Thin things are dim for being thin, and may gather in one part of the image.
        usual = min(np.median(bends[chosen]) for chosen in member)
        return cls(
            values, member, means, step, (1 + (bends / max(FINEST * step, 2 * usual)) ** 2) ** -2
        )

    def estimate(self, design: Design, pivot: np.ndarray | None, highest: int) -> Estimate:
        """The field of the degree, up to the `highest`, that predicts held-out points best."""
        degrees = sorted({min(each, highest, design.blank.orders.max()) for each in DEGREES})
        channels = [
            self._regressed(design, channel, pivot, degrees) for channel in range(len(self.values))
        ]
        solutions, losses, slopes = map(np.array, zip(*channels, strict=True))
        losses = losses.mean(0)
        best = int(np.argmin(losses + WORTH_DEGREE * np.arange(len(degrees))))
        leverage = np.linalg.norm(slopes, axis=0) * self.solid
        telling = leverage >= 0.2 * leverage.mean()
        field = solutions[:, best] @ design.terms[:, telling]
        margin = 0.1 * np.ptp(field, axis=1)
        limits = np.transpose([field.min(1) - margin, field.max(1) + margin])
        ranges = np.ptp(np.quantile(field, [0.01, 0.99], axis=1), axis=0)
        size = np.linalg.norm(ranges * abs(slopes[:, telling]).mean(1)) / self.step
        limits = limits if pivot is None else limits.clip(-MAX_LOG, MAX_LOG)
        return Estimate(
            design, pivot, solutions[:, best], limits, losses[0] - losses[best], float(size)
        )

    def _regressed(
        self, design: Design, channel: int, pivot: np.ndarray | None, degrees: list[int]
    ) -> tuple[np.ndarray, list[float], np.ndarray]:
        """Each degree's weights and held-out loss, and how the values change with the field."""
        seen, means, count = self.values[channel], self.means[:, channel], len(self.means)
        labels, weights = self.member.argmax(0), np.zeros(len(design.terms))
        cap = 4 * self._widths(seen - means[labels])
        # Gauss-Newton. A gain of high degree could run away, so it waits for the last step.
        for degree in (2, 4 if pivot is None else 2, None):
            field = weights @ design.terms
            if pivot is None:
                gain, slope, residual = 1, np.ones_like(seen), seen - means[labels] - field
            else:
                gain = np.exp(field.clip(-MAX_LOG, MAX_LOG))
                slope = (means[labels] - pivot[channel]) * gain
                residual = seen - pivot[channel] - slope
            trust = self.solid / (self._widths(residual)[labels] ** 2 + residual**2 / 4)
            columns = np.concatenate([self.member * gain, design.terms * slope])
            ridge = np.append(np.zeros(count), np.full(len(weights), RIDGE * (trust @ slope**2)))
            problem = _LeastSquares.of(
                columns, residual + slope * field, trust, ridge, design.folds
            )
            orders = np.append(np.zeros(count), design.blank.orders)
            if degree:
                change, weights = np.split(
                    problem.solved(orders <= min(degree, degrees[-1]))[-1], [count]
                )
                means = means + change
        solutions = np.array([problem.solved(orders <= degree) for degree in degrees])
        held_out = (
            residual + slope * field - (each @ columns)[design.folds, np.arange(len(seen))]
            for each in solutions
        )
        return (
            solutions[:, -1, count:],
            [self._loss(np.minimum(abs(each), cap[labels])) for each in held_out],
            slope,
        )

    def _widths(self, residual: np.ndarray) -> np.ndarray:
        typical = np.array([np.median(abs(residual[chosen])) for chosen in self.member])
        return np.hypot(1.5 * typical, FINEST * self.step)

    def _loss(self, errors: np.ndarray) -> float:
        """The classes' mean logarithmic width, in which the commonest does not rule."""
        widths = self.member @ (errors * self.solid) / (self.member @ self.solid)
        return float(
            np.average(
                np.log(np.hypot(widths, FINEST * self.step)), weights=self.member.mean(1) ** 0.5
            )
        )


@dataclass(frozen=True)
class _LeastSquares:
    """Normal equations without each fold in turn, and last with all of them."""

    grams: np.ndarray
    sums: np.ndarray

    @classmethod
    def of(
        cls,
        columns: np.ndarray,
        target: np.ndarray,
        trust: np.ndarray,
        ridge: np.ndarray,
        folds: np.ndarray,
    ) -> _LeastSquares:
        rows = np.concatenate([columns, target[None]]) * np.sqrt(trust)
        parts = np.array(
            [part @ part.T for part in (rows.compress(folds == n, 1) for n in range(FOLDS))]
        )
        products = np.concatenate([parts.sum(0) - parts, [parts.sum(0)]])
        floor = 1e-9 + 1e-10 * products[-1].diagonal()[:-1]
        return cls(products[:, :-1, :-1] + np.diag(ridge + floor), products[:, :-1, -1])

    def solved(self, used: np.ndarray) -> np.ndarray:
        found = np.zeros(self.sums.shape)
        found[:, used] = np.linalg.solve(self.grams[:, used][:, :, used], self.sums[:, used, None])[
            ..., 0
        ]
        return found
