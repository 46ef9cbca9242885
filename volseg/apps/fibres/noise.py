"""The noise of a scan: what it does to the signal, and measuring it without repeated volumes."""

from dataclasses import dataclass

import numpy as np

from volseg.apps.fibres.gradients import Gradients
from volseg.apps.fibres.sphere import monomials

RICIAN_LIFT = 2.0
LAGS = (1, 2)


@dataclass(frozen=True)
class ScanNoise:
    sigma: float  # the deviation of one measurement, unless a map gives it
    lift: float = RICIAN_LIFT  # the mean square exceeds the signal's by lift σ²; 0 for real values
    gain: float = 1.0  # how much more it disturbs a fit than independent noise of that size would

    def spread(self, sigma: np.ndarray) -> np.ndarray:
        """The deviation of independent noise that would disturb a fit as much."""
        return sigma * np.float32(self.gain)

    def debiased(self, signals: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        """Single measurements (voxels, volumes) with most of the noise floor taken off."""
        if not self.lift:
            return signals
        return self.from_additive(signals * signals - (self.lift / 2 * sigma * sigma)[:, None])

    def make_additive(self, signals: np.ndarray, sigma: np.ndarray) -> None:
        """Turn measurements, in place, into values whose mean has no bias."""
        if self.lift:
            signals *= signals
            signals -= (self.lift * sigma * sigma)[:, None]

    def from_additive(self, values: np.ndarray) -> np.ndarray:
        return np.sqrt(np.maximum(values, 0, out=values), out=values) if self.lift else values


def gain_of(correlations: np.ndarray) -> float:
    """`ScanNoise.gain`, from the correlation of residuals at `LAGS`.

    Interpolation shares noise between next neighbours, so it no longer averages out. A denoiser
    leaves noise just where it resembles signal, unseen by residuals, and correlates them further.
    The form is empirical: it gives about the best gain on phantoms processed in either way.
    """
    near, far = correlations.clip(0, (1, 0.5))
    return float((1 + near) / (1 - far) ** 2)


def residual_basis(gradients: Gradients) -> tuple[np.ndarray, np.ndarray]:
    """Some volumes, and an orthonormal basis of their residuals after a smooth angular fit."""
    large = [shell for shell in gradients.shells if len(shell) >= 12]
    volumes = large[0] if large else gradients.lowest(20)
    degree = 6 if len(volumes) >= 45 else 4 if len(volumes) >= 22 else 2
    b, directions = gradients.b[volumes], gradients.directions[volumes]
    design = monomials(directions, degree if large else 2)
    if np.ptp(b) > 0.03 * b.mean():
        design = np.c_[design, b / b.mean()]
    if not large:
        design = np.c_[design, (b / b.mean()) ** 2]
    left = np.linalg.svd(design)[0]
    return volumes, left[:, np.linalg.matrix_rank(design, rtol=1e-4) :].T.astype(np.float32)


def rician_variance(signals: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Each voxel's σ², from magnitudes (volumes, voxels): var(M²) = 4σ² (mean(M²) - σ²)."""
    power = signals * signals
    mean, variance = power.mean(0), np.mean((basis @ power) ** 2, 0)
    root = np.sqrt(np.maximum(mean * mean - variance, 0))
    return np.minimum(variance / np.maximum(mean + root, 1e-30), mean) / 2


def residual_products(residuals: np.ndarray, inside: np.ndarray, own: np.ndarray) -> np.ndarray:
    """For each lag, the sum of the cosines between residuals (r, z, y, x), and their number."""
    units = residuals / np.sqrt(np.einsum("r...,r...", residuals, residuals) + np.float32(1e-30))
    sums = np.zeros((len(LAGS), 2))
    for row, lag in zip(sums, LAGS, strict=True):
        for axis in range(3):
            here, there = ((*[slice(None)] * axis, s) for s in (slice(-lag), slice(lag, None)))
            pairs = own[here] & inside[there]
            cosines = np.einsum("r...,r...", units[:, *here], units[:, *there])[pairs]
            row += cosines.sum(dtype=float), len(cosines)
    return sums
