"""The default method on one block: an MSL start, then sweeps that filter the posterior.

P is a 3-tap filter that matches the instrument's blur and undoes the noise's correlation, F is the
neighbourhood, and ``m = Σ mean_k q_k`` is the expected image. Each sweep is::

    signal = m + (P x - m - feedback (F m - m)) / centre
    q_k ← softmax_k(coupling F q_k + gain centre log N(signal; mean_k, Σ_k) + bias_k)

The signal is the voxel's value with its neighbours' share of the blur taken out. The start is the
data term alone, on a little more blur. `fit/simulation/tuning.py` chooses the settings.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.core import regions
from volseg.core.frame import LANES, aligned, round_up
from volseg.engine.block import Block
from volseg.filters.blur import Taps
from volseg.stats.mixture import Mixture

OUTLIER_WIDTHS = 4  # a value further than this from every class counts as this far
RING_BYTES = 2**22  # keeps the rolling planes in the processor's cache
SLAB_PLANES = 4
MAX_UNROLLED = 4
MAX_COUNT = 100
NO_TAPS = (0.0, 0.0, 0.0)


@dataclass(frozen=True)
class Sweeps:
    """The method's settings. At their defaults, each voxel is classed by its own value alone."""

    count: int = 0
    coupling: float = 0.0
    match: Taps = NO_TAPS  # P
    start: Taps = NO_TAPS  # the start's further blur
    window: Taps = NO_TAPS  # F
    feedback: float = 1.0
    centre: float = 1.0  # the voxel's share of its own signal
    start_gain: float = 1.0
    gain: float = 1.0
    gain_growth: float = 1.0  # from the first sweep to the last
    coupling_growth: float = 1.0
    sharpness: float = 1.0  # of the last sweep, which calibrates the probabilities
    start_rarity: float = 0.0  # the weight of log(share) in the start's bias
    rarity: float = 0.0  # and in each sweep's
    spread: float = 1.0  # the weight of log|Σ|, as against that of the squared distance
    shifts: tuple[float, ...] = ()  # of each class's log-likelihood, which move the boundaries

    def __post_init__(self) -> None:
        for name in ("match", "start", "window", "shifts"):
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))

    def check(self) -> None:
        if not (isinstance(self.count, int) and 0 <= self.count <= MAX_COUNT):
            raise ValueError(f"its count of sweeps is not from 0 to {MAX_COUNT}")
        finite = np.isfinite(np.hstack(dataclasses.astuple(self))).all()
        positive = min(self.centre, self.feedback, self.gain_growth, self.coupling_growth) > 0
        if not (
            finite and positive and self.taps().shape == (3, 3) and abs(self.taps()).max() <= 1
        ):
            raise ValueError("a setting of its sweeps is out of range")

    def taps(self) -> np.ndarray:
        return np.array([self.match, self.start, self.window], np.float32)

    def along(self, linked: Sequence[bool]) -> Sweeps:
        """The settings for an image that has neighbours along only these axes."""
        match, start, window = np.array([self.match, self.start, self.window]) * linked
        return dataclasses.replace(self, match=match, start=start, window=window)

    @property
    def halo(self) -> tuple[int, ...]:
        return tuple((self.count + 2) * bool(used) for used in abs(self.taps()).sum(0))


def _blank(*shape: int) -> np.ndarray:
    return aligned(shape, np.nan)


@dataclass(frozen=True)
class Posterior:
    """The block function of a fitted model. See `volseg.engine.job.BlockFunction`."""

    classes: Mixture
    sweeps: Sweeps
    outputs: tuple[str, ...]
    priors: bool = False  # whether the image's last K channels are the logarithms of priors
    offsets: tuple[float, ...] = ()  # added to each class's log-likelihood

    def __call__(self, block: Block) -> dict[str, np.ndarray]:
        image, mask, keep = block["image"], block.mask, block.keep
        count, shape = len(self.classes.weights), regions.extent(keep)
        labels = np.empty(shape, np.uint8)
        soft = self.outputs != ("label",)
        probability = np.empty((count if soft else 0, *shape), np.float32)
        terms, halo = self._terms, self.sweeps.halo
        # A flat image has thousands of pieces, mostly of one shape.
        workspace = functools.lru_cache(1)(self._workspace)
        for piece in regions.cells(keep, self._piece(shape), regions.corner(keep)):
            wide = regions.widen(piece, halo, image.shape[1:])
            pairs = zip(regions.within(piece, wide), regions.within(piece, keep), strict=True)
            bounds = np.array([(part.start, part.stop, place.start) for part, place in pairs])
            inside = None if mask is None else mask[wide]
            self._sweep(workspace, terms, image[:, *wide], inside, bounds, labels, probability)
        results: dict[str, np.ndarray] = {"label": labels[None], "probability": probability}
        if "confidence" in self.outputs:
            results["confidence"] = probability.max(0, keepdims=True)
        return {name: results[name] for name in self.outputs}

    def _piece(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The whole depth of equal parts of the plane, as large as keeps the rings in cache."""
        count, channels = self._terms.means.shape
        area = max(RING_BYTES / ring_bytes(count, channels, self.sweeps.count), 64 * 128)
        columns = math.ceil(shape[2] / math.ceil(shape[2] / min(2 * math.sqrt(area), 1024)))
        rows = math.ceil(shape[1] / math.ceil(shape[1] * columns / area))
        return shape[0], rows, columns

    def _workspace(self, channels: int, depth: int, height: int, width: int) -> tuple[Any, Any]:
        """The kernel's rings, and a slab of input planes."""
        from volseg.apps.segment.mean_field_kernel import Rings

        count, sweeps, padded = len(self.classes.means), self.sweeps.count, round_up(width)
        layers = max(count - 1, channels)
        rings = Rings(
            values=_blank(3, channels, height, padded),
            blurred=_blank(sweeps + 3, channels, height, padded),
            posterior=_blank(3 * sweeps, count - 1, height, padded),
            rows=_blank(3, layers, padded),
            row=_blank(layers, padded + 2 * LANES),
            scratch=_blank((count + channels) * LANES),
            final=_blank(count + 1, padded),
        )
        at_once = min(max(SLAB_PLANES, 2**16 // (height * padded)), depth + sweeps + 2)
        return rings, _blank(channels, at_once, height, padded)

    def _sweep(
        self,
        workspace: Callable[..., tuple[Any, Any]],
        terms: Any,
        image: np.ndarray,
        mask: np.ndarray | None,
        bounds: np.ndarray,
        labels: np.ndarray,
        probability: np.ndarray,
    ) -> None:
        from volseg.apps.segment.mean_field_kernel import advance

        channels, depth, height, width = image.shape
        count = len(terms.means)
        rings, slab = workspace(channels, depth, height, width)
        at_once = slab.shape[1]
        sizes: Any = np.empty(count), np.empty(channels)
        if channels == 1 and count <= MAX_UNROLLED:
            sizes = (0,) * count, (0,)
        origin = terms.origin
        if not (exact := np.can_cast(image.dtype, np.float32)):
            terms = terms._replace(origin=np.zeros_like(origin))
        steps = bounds[0, 1] + self.sweeps.halo[0]
        for first in range(0, steps, at_once):
            planes = image[:, first : first + at_once]
            values = slab[:, : planes.shape[1], :, :width]
            if exact:
                values[...] = planes
            else:  # Rounding first would lose a small signal on a large offset.
                with np.errstate(over="ignore", invalid="ignore"):
                    np.subtract(
                        planes, origin.astype(float)[:, None, None, None], values, casting="unsafe"
                    )
            if mask is not None:
                np.copyto(values[0], np.nan, where=~mask[first : first + at_once])
            advance(
                slab,
                (first, first + at_once),
                depth,
                bounds,
                *sizes,
                terms,
                rings,
                labels,
                probability,
            )

    @functools.cached_property
    def _terms(self) -> Any:
        """Move class 0's mean to the origin and whiten, which keeps float32 accurate."""
        from volseg.apps.segment.mean_field_kernel import Terms

        sweeps, means, count = self.sweeps, self.classes.means, len(self.classes.means)
        origin = means[0].astype(np.float32)
        whiten = np.linalg.inv(np.linalg.cholesky(self.classes.pooled))
        white = self.classes.mapped(whiten, -whiten @ means[0])
        widths = OUTLIER_WIDTHS * np.sqrt(np.diagonal(self.classes.covariances, axis1=1, axis2=2))
        limits = np.array([(means - widths).min(0), (means + widths).max(0)])
        constant, linear, quadratic, coupling = _energies(white, sweeps, self.offsets)
        terms = {
            "origin": origin,
            "limits": limits - origin,
            "whiten": whiten,
            # What float32 could not hold of the origin is taken off after the clamp.
            "offset": whiten @ (means[0] - origin),
            "means": white.means * sweeps.feedback,
            "linear": linear,
            "quadratic": quadratic,
        }
        if self.priors:
            for name, array in terms.items():
                channel_axes = 2 if name in ("whiten", "quadratic") else 1
                pad = [(0, 0)] * (array.ndim - channel_axes) + [(0, count)] * channel_axes
                terms[name] = np.pad(array, pad)
            terms["limits"][0, -count:] = -1e3
            terms["whiten"][-count:, -count:] = terms["linear"][:, :, -count:] = np.eye(count)
        terms |= {"taps": sweeps.taps(), "constant": constant, "coupling": coupling}
        return Terms(
            **{name: np.ascontiguousarray(array, np.float32) for name, array in terms.items()},
            curved=not self.classes.tied,
            own=np.float32(1 - (1 - sweeps.centre) / sweeps.feedback),
        )


def _energies(white: Mixture, sweeps: Sweeps, offsets: Sequence[float]) -> tuple[np.ndarray, ...]:
    """For the start and each sweep: the classes' energies, less class 0's, and the coupling.

    An energy is a polynomial in ``centre × signal``.
    """
    along = np.linspace(-0.5, 0.5, sweeps.count) if sweeps.count > 1 else np.zeros(sweeps.count)
    sharpness = np.ones(sweeps.count + 1)
    sharpness[-1] = sweeps.sharpness
    gain = sharpness * np.append(sweeps.start_gain, sweeps.gain * sweeps.gain_growth**along)
    growth = sharpness * np.append(0, sweeps.coupling_growth**along)
    centre = np.append(1, np.full(sweeps.count, sweeps.centre))
    rarity = growth * sweeps.rarity
    rarity[0] = sweeps.start_rarity
    precision = np.linalg.inv(white.covariances)
    linear = np.einsum("kcd,kd->kc", precision, white.means)
    constant = np.outer(rarity, np.log(white.weights))
    constant -= np.outer(gain * centre / 2, (linear * white.means).sum(1))
    constant -= np.outer(gain / centre * sweeps.spread / 2, np.linalg.slogdet(white.covariances)[1])
    if sweeps.shifts:
        constant += np.outer(gain, sweeps.shifts)
    if offsets:  # They put the boundaries where the user wants them, however rare a class is.
        constant += np.outer(gain, offsets) - np.outer(rarity, np.log(white.weights))
    quadratic = np.tril(precision) + np.tril(precision, -1)
    terms = (
        constant,
        np.multiply.outer(gain, linear),
        np.multiply.outer(-gain / centre / 2, quadratic),
    )
    return (*(term - term[:, :1] for term in terms), growth * sweeps.coupling)


def ring_bytes(classes: int, channels: int, sweeps: int) -> int:
    """The workspace for each voxel of a piece's plane."""
    return 4 * (3 * sweeps * (classes - 1) + (sweeps + 6 + SLAB_PLANES) * channels)
