"""Estimating the noise once, from the flattest windows of a sample.

White noise has independent DCT coefficients. So half of a window's coefficients can say whether it
is flat, and the other half measure its noise, without the choice biasing the measurement.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from volseg.apps.denoise.noise import NoiseModel, NoiseSettings, rician_variance
from volseg.apps.denoise.passes import dct_basis
from volseg.engine.sample import Tile
from volseg.errors import InputError, warn

EDGES = (8, 4, 2)  # smaller windows serve a thin mask or a tiny image
WINDOWS, FEW_WINDOWS = 3000, 16
MEASURED = 0.4  # the lowest frequency that measures, as a share of the highest
COARSE_FREQUENCY = 4
# Reconstructed or resampled noise, as in CT, lies at low frequencies. Between these ratios of their
# power to that of high ones, the estimate moves to their level. Texture seldom reaches the first.
SHARED_EXCESS = (3.5, 5.0)
FLAT_SHARE = 0.4  # of the windows that each of the two tests of flatness keeps
WHITE_TILT = 1.3  # a window with more spectral tilt holds an edge
MIN_SHARE = 0.03  # of the windows that are kept, even if the image is full of edges
CLIPPED_SHARE = 1 / 8  # of a window's values at an extreme, past which its noise has been cut off
BRIGHTNESS_BINS = 8
CHANCE_CORRELATION = 0.25  # faint detail that channels share can look like this much
MIN_EIGENVALUE = 0.01  # keeps channels that repeat each other from being divided by 0


@dataclasses.dataclass(frozen=True)
class _Spectra:
    mean: np.ndarray  # (n,) of each window
    detail: np.ndarray  # (n,) the mean power of the coefficients that test flatness
    tilt: np.ndarray  # (n,) its ratio to that of the finer ones: about 1 for noise, more at edges
    coefficients: np.ndarray  # (n, m) those that measure the noise
    coarse: np.ndarray  # (n, k) coarser ones, which measure noise that neighbours share

    @classmethod
    def of(cls, windows: np.ndarray) -> _Spectra:
        """From windows (n, rows, columns)."""
        count, rows, columns = windows.shape
        spectra = windows.reshape(count, -1) @ np.kron(dct_basis(rows), dct_basis(columns)).T
        frequency = np.indices((rows, columns)).sum(0).ravel()
        measuring = (frequency % 2 == frequency[-1] % 2) & (frequency >= MEASURED * frequency[-1])
        coarse = frequency == COARSE_FREQUENCY if min(rows, columns) == EDGES[0] else measuring
        choosing = ~measuring & ~coarse & (frequency > 0)
        weights = choosing / np.maximum(frequency, 1)  # Detail shows first at low frequencies.
        mean = spectra[:, 0] / math.sqrt(rows * columns)
        both = np.stack([weights, choosing * frequency], 1)
        detail, fine = (spectra**2 @ (both / np.maximum(both.sum(0), 1e-9))).T
        return cls(
            mean, detail, detail / (fine + 1e-300), spectra[:, measuring], spectra[:, coarse]
        )

    def whitest(self, among: np.ndarray) -> np.ndarray:
        white = np.mean(self.tilt[among] < WHITE_TILT)
        return _least(self.tilt, among, float(np.clip(white, MIN_SHARE, FLAT_SHARE)))

    def flattest(self, among: np.ndarray) -> np.ndarray:
        return _least(self.detail, self.whitest(among), FLAT_SHARE)

    def by_brightness(self, among: np.ndarray) -> list[np.ndarray]:
        order = among[np.argsort(self.mean[among], kind="stable")]
        bins = min(max(int(FLAT_SHARE * len(order)) // FEW_WINDOWS, 1), BRIGHTNESS_BINS)
        return np.array_split(order, bins)

    def variance(self, chosen: np.ndarray, divisors: np.ndarray | float = 1.0) -> float:
        """The median, corrected to the mean of a chi-squared variable (Wilson and Hilferty)."""
        powers = (self.coefficients[chosen] ** 2).mean(1) / divisors
        return float(np.median(powers)) / (1 - 2 / (9 * self.coefficients.shape[1])) ** 3


def _least(scores: np.ndarray, among: np.ndarray, share: float) -> np.ndarray:
    count = max(int(share * len(among)), FEW_WINDOWS)
    return among[np.argsort(scores[among], kind="stable")[:count]]


def estimate(
    tiles: Sequence[Tile], known: NoiseSettings, axes: Sequence[int], name: str
) -> NoiseModel:
    """`axes` are the two of (z, y, x) along which voxels are closest."""
    values = [
        t.values.reshape(len(t.values), -1) if t.valid.all() else t.values[:, t.valid]
        for t in tiles
    ]
    low = np.min([part.min(1) for part in values], 0).astype(float)
    high = np.max([part.max(1) for part in values], 0).astype(float)
    windows = _windows(tiles, axes)
    channels = len(low)
    if not windows.shape[1]:
        if (low < high).any() and not (known.gain if known.kind == "poisson" else known.sigma):
            option = "`gain=`" if known.kind == "poisson" else "`sigma=`"
            raise InputError(
                f"{name} has no patch of usable voxels to estimate the noise from. Give {option}."
            )
        middle = np.median(np.concatenate(values, 1), 1)
    else:
        middle = np.median(windows[:, :, 0, 0], 1)
    sigmas, gains = (
        np.broadcast_to(given or np.nan, channels).tolist() for given in (known.sigma, known.gain)
    )
    levels = [
        _level(windows[c], low[c], high[c], known.kind, sigmas[c], gains[c], name)
        for c in range(channels)
    ]
    variance, gain = zip(*levels, strict=True)
    noise = NoiseModel(
        known.kind, variance, gain, *(tuple(a.tolist()) for a in (low, high, middle))
    )
    if len(noise.noisy) > 1 and windows.shape[1]:
        return dataclasses.replace(noise, mixing=_mixing(noise.whitened(windows)))
    return noise


def _windows(tiles: Sequence[Tile], axes: Sequence[int]) -> np.ndarray:
    """Windows (c, n, rows, columns) that lie wholly inside and are not constant."""
    view = np.lib.stride_tricks.sliding_window_view
    longest = np.max([tile.valid.shape for tile in tiles], 0)[list(axes)]
    best = np.empty((len(tiles[0].values), 0, 1, 1))
    for edge in EDGES:
        shape, found = tuple(np.minimum(edge, longest)), []
        for tile in tiles:
            valid = np.moveaxis(tile.valid, axes, (1, 2))
            if (np.array(valid.shape[1:]) < shape).any():
                continue
            values = np.moveaxis(tile.values, np.add(axes, 1), (2, 3))
            every = np.s_[..., :: edge // 2, :: edge // 2, :, :]
            whole = view(valid, shape, (1, 2))[every]
            places = np.argwhere(
                np.ones(whole.shape[:3], bool) if valid.all() else whole.all((3, 4))
            )
            found.append((view(values, shape, (2, 3))[every], places))
        total = sum(len(places) for _, places in found)
        # A mostly blank image needs a closer look to yield enough windows.
        for skip in dict.fromkeys([total // WINDOWS + 1, total // (16 * WINDOWS) + 1]):
            parts = [values[:, *places[::skip].T] for values, places in found]
            parts = [part[:, _varies(part).any(0)] for part in parts if part.size]
            if sum(part.shape[1] for part in parts) > best.shape[1]:
                best = np.concatenate(parts, 1, dtype=float)
            if best.shape[1] >= WINDOWS / 8:
                break
        if best.shape[1] >= FEW_WINDOWS:
            break
    return best


def _varies(windows: np.ndarray) -> np.ndarray:
    return (windows != windows[..., :1, :1]).any((-2, -1))


def _level(
    windows: np.ndarray, low: float, high: float, kind: str, sigma: float, gain: float, name: str
) -> tuple[float, float]:
    """One channel's variance and gain. `sigma` and `gain` are NaN unless they were stated."""
    if gain > 0 or (kind != "poisson" and sigma > 0):
        return (sigma**2 if sigma > 0 else 0.0), (gain if gain > 0 else 0.0)
    usable = _varies(windows)
    clipped = windows == high
    if kind != "poisson":  # No photons is a fair count.
        clipped |= windows == low
    unclipped = usable & (clipped.mean((1, 2)) <= CLIPPED_SHARE)
    among = np.flatnonzero(unclipped if unclipped.sum() >= FEW_WINDOWS else usable)
    if not len(among):
        return 0.0, 0.0
    spectra = _Spectra.of(windows)
    if kind == "poisson":
        variance, gain = _line(spectra, among, sigma**2)
        if gain > 0:
            return variance, gain
        warn(f"The noise of {name} does not grow with brightness, so it is taken as Gaussian.")
    # Where noise grows with brightness, the flattest of all would be the darkest. Only the Rician
    # model allows for that.
    bins = [among] if kind == "rician" else spectra.by_brightness(spectra.whitest(among))
    flat = np.concatenate([_least(spectra.detail, members, FLAT_SHARE) for members in bins])
    variance = spectra.variance(flat)
    if variance <= (1e-9 * (high - low)) ** 2:  # only rounding
        return 0.0, 0.0
    if kind == "rician":
        for _ in range(8):
            shares = rician_variance(spectra.mean[flat] / math.sqrt(variance))
            variance = spectra.variance(flat, shares)
        return variance, 0.0
    excess = dataclasses.replace(spectra, coefficients=spectra.coarse).variance(flat) / variance
    return variance * float(np.interp(excess, SHARED_EXCESS, (1, 0.8 * excess))), 0.0


def _line(spectra: _Spectra, among: np.ndarray, floor: float) -> tuple[float, float]:
    """The variance at 0, unless it is stated as `floor`, and its slope against brightness."""
    chosen = [
        _least(spectra.detail, members, FLAT_SHARE) for members in spectra.by_brightness(among)
    ]
    # Between two plain regions' brightnesses, every window holds an edge.
    chosen = [flat for flat in chosen if np.median(spectra.tilt[flat]) < WHITE_TILT] or chosen
    means = np.array([spectra.mean[flat].mean() for flat in chosen])
    variances = np.array([spectra.variance(flat) for flat in chosen])
    if variances.min() <= 0:
        return 0.0, 0.0
    if math.isnan(floor) and np.ptp(means) ** 2 > 4 * variances.max():
        gain, floor = np.polyfit(means, variances, 1, w=1 / variances)
        # Detail in one range of brightness tilts the line, so a doubtful slope is not believed.
        return float(floor), float(gain) if gain * np.ptp(means) > variances.mean() / 10 else 0.0
    floor = 0.0 if math.isnan(floor) else floor  # One brightness cannot tell the two apart.
    return floor, float((variances - floor).sum() / means.sum()) if means.sum() > 0 else 0.0


def _mixing(windows: np.ndarray) -> tuple[tuple[float, ...], ...]:
    """Make the channels' noise independent, and gather their detail into as few as possible."""
    spectra = [_Spectra.of(channel) for channel in windows]
    joint = dataclasses.replace(spectra[0], detail=np.sum([each.detail for each in spectra], 0))
    flat = joint.flattest(np.arange(windows.shape[1]))
    coefficients = np.array([each.coefficients[flat].ravel() for each in spectra])
    coefficients /= np.maximum(np.linalg.norm(coefficients, axis=1, keepdims=True), 1e-30)
    correlation = coefficients @ coefficients.T
    np.fill_diagonal(correlation, 1)
    correlation[np.abs(correlation) < CHANCE_CORRELATION] = 0
    powers, axes = np.linalg.eigh(correlation)
    whitening = (axes / np.sqrt(np.maximum(powers, MIN_EIGENVALUE))).T
    detail = (windows - windows.mean((2, 3), keepdims=True)).reshape(len(windows), -1).astype(float)
    _, axes = np.linalg.eigh(whitening @ (detail @ detail.T) @ whitening.T)
    return tuple(map(tuple, (axes.T[::-1] @ whitening).tolist()))
