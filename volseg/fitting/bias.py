"""Fitting a bias field inside EM, on the level voxels of the blurred sample."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.blocks import regions
from volseg.blocks.regions import Region
from volseg.fitting.mosaic import Mosaic, Scale
from volseg.fitting.start import Level
from volseg.io.cylinder import Cylinder
from volseg.models import em
from volseg.models.field import DEGREE, RADIAL_POWERS, Field, Places, polynomial_powers
from volseg.models.gaussian import Moments

POINTS = 2**14
STEPS = 12  # of EM for each degree
RIDGE = 1e-4  # a voxel; holds the curved terms still where the sample says little


@dataclass(frozen=True)
class Biased:
    field: Field
    score: float  # the mean log-likelihood of the uncorrected values


def flat_field(shape: tuple[int, ...], bounds: Region) -> Field:
    """A multiplicative field over a box, yet to be fitted."""
    lengths, corner = np.array(regions.extent(bounds)), np.array(regions.corner(bounds))
    scale = 2 / np.maximum(lengths - 1, 1)
    shift = -(corner + (lengths - 1) / 2) * scale
    powers = tuple(polynomial_powers(lengths))
    return Field("multiplicative", shape, tuple(scale), tuple(shift), powers=powers)


def radial_field(shape: tuple[int, ...], core: Cylinder) -> Field:
    radius = core.radius + 1.5  # the wall itself, which the mask leaves out
    scale = np.array([*core.scale, 1]) / radius
    shift = -np.array([0, *core.centre]) / radius
    lean, powers = -np.array(core.slope), tuple((power,) for power in RADIAL_POWERS)
    return Field("radial", shape, tuple(scale), tuple(shift), tuple(lean), powers)


def fit_field(
    mosaic: Mosaic, scale: Scale, level: Level, field: Field, classes: int, seed: int
) -> Biased:
    """Climb from no field, and from the one that flattens the image; keep the likelier."""
    voxels = np.flatnonzero(level.where)
    voxels = np.random.default_rng(seed).permutation(voxels)[:POINTS]
    index: Any = np.unravel_index(voxels, level.where.shape)
    z, y, x = (np.broadcast_to(part, level.where.shape)[index] for part in mosaic.places())
    values = level.features[: len(scale.centre), *index].astype(float)
    values += (scale.centre / scale.spread)[:, None]  # A gain acts about the image's own zero.
    priors = mosaic.priors[:, *index]
    found = [
        _climb(values, (z, y, x), priors, field, classes, seed, flat) for flat in (False, True)
    ]
    weights, score = max(found, key=lambda pair: pair[1])
    if field.kind == "radial":
        weights = weights * scale.spread[:, None]
    return Biased(dataclasses.replace(field, weights=weights), score)  # type: ignore[arg-type]


def _climb(
    values: np.ndarray,
    places: Places,
    priors: np.ndarray,
    field: Field,
    classes: int,
    seed: int,
    flatten: bool,
) -> tuple[np.ndarray, float]:
    design, additive = field.terms(places).astype(float), field.kind == "radial"
    orders = np.full(len(design), 1) if additive else np.sum(field.powers, 1)
    # The constant term only keeps the field's mean logarithm at zero.
    means = design.mean(1) * (not additive)
    design -= means[:, None]
    weights = np.zeros((len(values), len(design)))

    def corrected() -> np.ndarray:
        return values - weights @ design if additive else values / np.exp(weights @ design)

    def step(posterior: np.ndarray, centres: np.ndarray, trust: np.ndarray, degree: int) -> None:
        """Weighted least squares for the field and the classes' means together."""
        used = (orders >= 1) & (orders <= degree)
        for channel, seen in enumerate(corrected()):
            expected = centres[:, channel] @ posterior
            slope = np.ones_like(seen) if additive else expected
            columns = np.concatenate([design[used] * slope, posterior])
            ridge = np.full(len(columns), 1e-9)
            ridge[: used.sum()] += (trust @ slope**2) * np.where(orders[used] > 1, RIDGE, 1e-6)
            pull = ridge * np.append(weights[channel, used], np.zeros(len(posterior)))
            gram = (columns * trust) @ columns.T + np.diag(ridge)
            change = np.linalg.lstsq(gram, (columns * trust) @ (seen - expected) - pull)[0]
            weights[channel, used] += change[: used.sum()].clip(
                *[None, None] if additive else [-1, 1]
            )

    ones = np.ones(values.shape[1])
    for _ in range(4 * flatten):
        step(ones[None], corrected().mean(1)[None], ones, 2)
    for degree in range(1, DEGREE + 1):
        if len(priors):
            mixture = em.with_priors(corrected(), priors, STEPS)
        else:
            mixture = em.fit_mixture(corrected(), classes, True, seed, rough=True).mixture
        for _ in range(STEPS):
            seen = corrected()
            found = em.posterior_under(mixture, seen, priors)
            moments = Moments.weighted(mixture, seen, found.posterior)
            mixture = moments.update(mixture, degree == 1, em.VARIANCE_FLOOR)
            # Narrow classes show the field best, and outliers do not show it at all.
            precision = (1 / np.trace(mixture.covariances, axis1=1, axis2=2)) @ found.posterior
            trust = precision / (1 + found.squared / (4 * len(values)))
            step(found.posterior, mixture.means, trust, degree)
    weights[:, 0] -= weights @ means
    return weights, found.score


def corrected(mosaic: Mosaic, scale: Scale, field: Field) -> Mosaic:
    centre, spread = np.array([scale.centre, scale.spread], np.float32)[..., None, None, None]
    values = field.corrected(mosaic.values * spread + centre, mosaic.places())
    return mosaic.with_values((values - centre) / spread)
