"""The kernels against plain twins."""

import itertools

import numpy as np
import pytest
from scipy import fft, ndimage

from volseg.apps.denoise import passes
from volseg.apps.denoise.patches import FLAT, SOLID, THICK
from volseg.core import regions


def plain_patch_mean(step, noisy, pilot):
    margin = [(0, 0), *((n, n) for n in step.halo)]
    noisy, pilot = (np.pad(a.astype(float), margin, constant_values=np.nan) for a in (noisy, pilot))
    values = np.nan_to_num([*(pilot + step.noisy_share * (noisy - pilot)), pilot[0] * 0 + 1])
    sums = step.centre_weight * values
    for offset in itertools.product(*(range(-int(r), int(r) + 1) for r in step.search)):
        length = sum((o / r) ** 2 for o, r in zip(offset, step.search, strict=True) if o)
        if not 0 < length <= 1 or (sum(offset) % 2 and np.linalg.norm(offset) > passes.DENSE):
            continue
        gaps = ((pilot - np.roll(pilot, offset, (1, 2, 3))) ** 2 - step.noise_distance).sum(0)
        distance = ndimage.uniform_filter(np.nan_to_num(gaps), 2 * np.array(step.patch) + 1)
        weight = np.exp(-distance.clip(0) / step.contrast**2 / len(pilot) ** passes.POOLING)
        weight = ndimage.uniform_filter(weight, 2 * np.array(step.spread) + 1)
        sums += weight * np.roll(values, offset, (1, 2, 3))
    inner = [slice(n, length - n) for n, length in zip(step.halo, noisy.shape[1:], strict=True)]
    return (sums[:-1] / (sums[-1] + pilot[0] * 0))[:, *inner]


def plain_shrinkage(step, noisy, pilot):
    frequency = np.linalg.norm(np.moveaxis(np.indices(step.window), 0, -1) / step.window, axis=-1)
    noise = np.exp(step.slope * (frequency - 0.5)) * (frequency > 0)
    sums, weights = np.zeros((2, *noisy.shape))
    for corner in np.ndindex(*np.subtract(noisy.shape, (1, *step.window)) + 1):
        box = corner[0], *regions.shift(regions.whole(step.window), corner[1:])
        coefficients, guide = (fft.dctn(a[box].astype(float), norm="ortho") for a in (noisy, pilot))
        if np.isfinite(coefficients).all():
            power = step.pilot_weight * guide**2 + step.noisy_weight * coefficients**4
            gain = power / (power + noise)
            sums[box] += fft.idctn(coefficients * gain, norm="ortho") / (gain**2).sum()
            weights[box] += 1 / (gain**2).sum()
    estimate = np.divide(sums, weights, out=pilot.astype(float), where=weights > 0)
    return pilot + step.share * (estimate - pilot)


@pytest.mark.parametrize("step", [*FLAT, *SOLID, *THICK])
@pytest.mark.parametrize("channels", [1, 2])
def test_a_pass_equals_its_plain_twin(step, channels):
    random = np.random.default_rng(channels)
    shape = (channels, 6, 9, 13) if step.halo[0] else (channels, 1, 19, 37)
    clean = 3 * (np.indices(shape)[3] > 6)
    noisy = random.normal(clean, 1).astype(np.float32)
    noisy[:, 0, 2, 3] = np.nan
    pilot = noisy if getattr(step, "fresh", 0) == 1 else (0.8 * clean + 0.2 * noisy).astype("f4")
    twin = plain_patch_mean if isinstance(step, passes.NonLocalMeans) else plain_shrinkage
    found = step(noisy, pilot, regions.whole(shape[1:]))
    np.testing.assert_allclose(found, twin(step, noisy, pilot), atol=2e-3)
