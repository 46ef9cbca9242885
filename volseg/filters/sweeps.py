"""The default method on one block: an MSL start, then sweeps that filter the posterior.

With the instrument's blur h, a window F that stands in for ``h * h``, its centre weight s, and the
expected image ``m = Σ mean_k q_k``, each sweep is::

    signal = (h * x - F m) / s + m
    gap_k = signal - mean_k
    q_k ← softmax_k(coupling F q_k - s gap_kᵀ Σ_k⁻¹ gap_k / 2 - log|Σ_k| / 2)

The signal is the voxel's value with its neighbours' share of the blur taken out.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.blocks import regions
from volseg.blocks.regions import Region
from volseg.models.gaussian import Mixture

Taps = tuple[float, ...]  # the side tap of a 3-tap filter, along z, y and x

START_TAP = 0.1
MIN_REACH = 0.02  # along a coarser axis than this allows, neighbours are ignored
OUTLIER_WIDTHS = 4  # a value further than this from every class counts as this far
RING_BYTES = 2**22  # keeps the rolling planes in the processor's cache
SLAB_PLANES = 4
MAX_UNROLLED = 4


@dataclass(frozen=True)
class Sweeps:
    """The method's settings. Taps are those of the finest axis."""

    blur: float = 0.2  # the side tap of the instrument's blur, h
    window: float = 0.3  # the side tap of the neighbourhood, F
    coupling: float = 4.5
    count: int = 5

    def check(self) -> None:
        if not (
            0 <= self.blur <= 1 / 3 and 0 < self.window <= 1 / 3 and 0 < self.coupling < math.inf
        ):
            raise ValueError("its blur, window or coupling is out of range")
        if not (isinstance(self.count, int) and 0 <= self.count <= 100):
            raise ValueError("its count of sweeps is not from 0 to 100")

    def taps(self, reach: Taps) -> np.ndarray:
        """The blur's, the start's and the window's taps, each along z, y and x."""
        return np.outer([self.blur, START_TAP, self.window], reach).astype(np.float32)

    def halo(self, reach: Taps) -> tuple[int, ...]:
        return tuple(self.count + 2 if share else 0 for share in reach)


def axis_reach(shape: Sequence[int], step: Sequence[float], slices: bool) -> Taps:
    """How strongly to filter along z, y and x, for the same physical width along each."""
    sizes = [
        abs(size) if length > 1 else math.inf for length, size in zip(shape, step, strict=True)
    ]
    if slices:
        sizes[0] = math.inf
    shares = [(min(sizes) / size) ** 2 if size < math.inf else 0.0 for size in sizes]
    # Rounded, so that a spacing which has been through another format gives the same labels.
    return tuple(round(share, 4) if share >= MIN_REACH else 0.0 for share in shares)


def _lanes(width: int) -> int:
    from volseg.jit import LANES

    return -(-width // LANES) * LANES


def _aligned(*shape: int) -> np.ndarray:
    """NaN in float32, starting on a cache line."""
    buffer = np.full(math.prod(shape) + 16, np.nan, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


def blur(layers: np.ndarray, *taps: np.ndarray) -> np.ndarray:
    """Apply 3-tap filters in turn to layers (n, z, y, x). NaN stays, and is no one's neighbour."""
    from volseg.filters import sweep_kernel
    from volseg.jit import LANES

    count, depth, height, width = layers.shape
    padded = _lanes(width)
    source, target = (_aligned(depth, count, height, padded) for _ in range(2))
    source[..., :width] = layers.swapaxes(0, 1)
    rows, row = _aligned(3, count, padded), _aligned(count, padded + 2 * LANES)
    for each in taps:
        sweep_kernel.blur(source, each, rows, row, target)
        source, target = target, source
    return source[..., :width].swapaxes(0, 1)


@dataclass(frozen=True)
class Posterior:
    """The block function of a fitted model. See `volseg.blocks.job.BlockFunction`."""

    start: Mixture
    classes: Mixture
    sweeps: Sweeps
    reach: Taps
    outputs: tuple[str, ...]

    def __call__(self, blocks: Sequence[np.ndarray], keep: Region) -> dict[str, np.ndarray]:
        count, shape = len(self.classes.weights), regions.extent(keep)
        labels = np.empty(shape, np.uint8)
        soft = self.outputs != ("label",)
        probability = np.empty((count if soft else 0, *shape), np.float32)
        terms, halo = self._terms(), self.sweeps.halo(self.reach)
        for piece in regions.cells(keep, self._piece(shape), regions.corner(keep)):
            wide, place = (
                regions.widen(piece, halo, blocks[0].shape[1:]),
                regions.within(piece, keep),
            )
            parts = [block[:, *wide] for block in blocks]
            self._sweep(
                terms, parts, regions.within(piece, wide), labels[place], probability[:, *place]
            )
        results: dict[str, np.ndarray] = {"label": labels[None], "probability": probability}
        if "confidence" in self.outputs:
            results["confidence"] = probability.max(0, keepdims=True)
        return {name: results[name] for name in self.outputs}

    def _piece(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The whole depth of equal parts of the plane, as large as keeps the rings in cache."""
        count, channels = self.classes.means.shape
        area = max(RING_BYTES / ring_bytes(count, channels, self.sweeps.count), 64 * 128)
        columns = math.ceil(shape[2] / math.ceil(shape[2] / min(2 * math.sqrt(area), 1024)))
        rows = math.ceil(shape[1] / math.ceil(shape[1] * columns / area))
        return shape[0], rows, columns

    def _sweep(
        self,
        terms: Any,
        blocks: list[np.ndarray],
        keep: Region,
        labels: np.ndarray,
        probability: np.ndarray,
    ) -> None:
        from volseg.filters.sweep_kernel import Rings, advance
        from volseg.jit import LANES

        image, *mask = blocks
        channels, depth, height, width = image.shape
        count, sweeps, padded = len(terms.means), self.sweeps.count, _lanes(width)
        layers = max(count - 1, channels)
        rings = Rings(
            values=_aligned(3, channels, height, padded),
            blurred=_aligned(sweeps + 3, channels, height, padded),
            posterior=_aligned(3 * sweeps, count - 1, height, padded),
            rows=_aligned(3, layers, padded),
            row=_aligned(layers, padded + 2 * LANES),
            scratch=_aligned((count + channels) * LANES),
            final=_aligned(count + 1, padded),
        )
        slab = _aligned(channels, SLAB_PLANES, height, padded)
        bounds = np.array([(part.start, part.stop) for part in keep])
        sizes: Any = np.empty(count), np.empty(channels)
        if channels == 1 and count <= MAX_UNROLLED:
            sizes = (0,) * count, (0,)
        # The kernel writes to contiguous arrays, so that it is compiled once.
        outputs = [np.require(array, requirements="C") for array in (labels, probability)]
        origin = terms.origin
        if not (exact := np.can_cast(image.dtype, np.float32)):
            terms = terms._replace(origin=np.zeros_like(origin))
        steps = keep[0].stop + self.sweeps.halo(self.reach)[0]
        for first in range(0, steps, SLAB_PLANES):
            planes = image[:, first : first + SLAB_PLANES]
            values = slab[:, : planes.shape[1], :, :width]
            if exact:
                values[...] = planes
            else:  # Rounding first would lose a small signal on a large offset.
                with np.errstate(over="ignore", invalid="ignore"):
                    np.subtract(
                        planes, origin.astype(float)[:, None, None, None], values, casting="unsafe"
                    )
            if mask:
                np.copyto(values[0], np.nan, where=~mask[0][0, first : first + SLAB_PLANES])
            advance(
                slab, (first, first + SLAB_PLANES), depth, bounds, *sizes, terms, rings, *outputs
            )
        for array, output in zip((labels, probability), outputs, strict=True):
            if output is not array:
                array[...] = output

    def _terms(self) -> Any:
        """Move class 0's mean to the origin and whiten, which keeps float32 accurate."""
        from volseg.filters.sweep_kernel import WINDOW, Terms

        taps = self.sweeps.taps(self.reach)
        centre = float(np.prod(1 - 2 * taps[WINDOW].astype(float)))
        origin = self.classes.means[0].astype(np.float32)
        whiten = np.linalg.inv(np.linalg.cholesky(self.classes.pooled))
        # What float32 could not hold of the origin is taken off after the clamp, with `offset`.
        offset = whiten @ (self.classes.means[0] - origin)
        start, classes = (
            m.mapped(whiten, -whiten @ self.classes.means[0]) for m in (self.start, self.classes)
        )
        widths = OUTLIER_WIDTHS * np.sqrt(np.diagonal(self.classes.covariances, axis1=1, axis2=2))
        limits = [(self.classes.means - widths).min(0), (self.classes.means + widths).max(0)]
        uniform = dataclasses.replace(classes, weights=np.ones(len(classes.weights)))
        polynomials = zip(_polynomial(start, 1.0), _polynomial(uniform, centre), strict=True)
        constant, linear, quadratic = map(np.array, polynomials)
        arrays = (
            origin,
            np.array(limits) - origin,
            whiten,
            offset,
            taps,
            classes.means,
            constant,
            linear,
            quadratic,
        )
        return Terms(
            *(np.ascontiguousarray(array, np.float32) for array in arrays),  # type: ignore[arg-type]
            curved=not (self.start.tied and self.classes.tied),  # type: ignore[misc]
            centre=np.float32(centre),
            coupling=np.float32(self.sweeps.coupling),
        )


def _polynomial(mixture: Mixture, scale: float) -> tuple[np.ndarray, ...]:
    """Each class's log joint, less class 0's, as a polynomial in ``scale × value``."""
    precision = np.linalg.inv(mixture.covariances)
    linear = np.einsum("kcd,kd->kc", precision, mixture.means)
    constant = np.log(mixture.weights) - 0.5 * np.linalg.slogdet(mixture.covariances)[1]
    constant -= 0.5 * scale * (linear * mixture.means).sum(1)
    quadratic = -0.5 / scale * (np.tril(precision) + np.tril(precision, -1))
    return tuple(term - term[0] for term in (constant, linear, quadratic))


def ring_bytes(classes: int, channels: int, sweeps: int) -> int:
    """The workspace for each voxel of a piece's plane."""
    return 4 * (3 * sweeps * (classes - 1) + (sweeps + 6 + SLAB_PLANES) * channels)
