"""The default method's kernel against the formula in its docstring."""

import os
import subprocess
import sys

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import noisy

import volseg
from volseg.apps.segment import mean_field_kernel
from volseg.apps.segment.mean_field import OUTLIER_WIDTHS, Posterior, Sweeps
from volseg.engine.block import Block
from volseg.stats.mixture import Mixture


def three_taps(layers, taps):
    for axis, tap in enumerate(taps, 1):
        lines = np.moveaxis(layers, axis, 0)
        padded = np.concatenate([lines[:1], lines, lines[-1:]])
        sides = sum(np.where(np.isnan(side), lines, side) for side in (padded[:-2], padded[2:]))
        layers = np.moveaxis((1 - 2 * tap) * lines + tap * sides, 0, axis)
    return layers


def naive(image, classes, sweeps):
    def along(table):
        return np.reshape(table, (-1, 1, 1, 1))

    def data_term(signal, weight, spread):
        gaps = signal - classes.means[..., None, None, None]
        squared = np.einsum("kc...,kcd,kd...->k...", gaps, np.linalg.inv(classes.covariances), gaps)
        return -0.5 * (weight * squared + spread * along(np.linalg.slogdet(classes.covariances)[1]))

    def softmax(energy):
        powers = np.maximum(1 + (energy - energy.max(0)) / 16, 0.25) ** 16
        return powers / powers.sum(0)

    widths = OUTLIER_WIDTHS * np.sqrt(np.einsum("kcc->kc", classes.covariances))
    image = image.clip(
        along((classes.means - widths).min(0)), along((classes.means + widths).max(0))
    )
    matched, rare = three_taps(image, sweeps.match), along(np.log(classes.weights))
    start = data_term(three_taps(matched, sweeps.start), 1, sweeps.spread)
    posterior = softmax(sweeps.start_gain * start + sweeps.start_rarity * rare)
    for place in np.linspace(-0.5, 0.5, sweeps.count):
        near = three_taps(posterior, sweeps.window)
        own, around = (np.tensordot(classes.means.T, q, 1) for q in (posterior, near))
        signal = own + (matched - own - sweeps.feedback * (around - own)) / sweeps.centre
        data = data_term(signal, sweeps.centre, sweeps.spread / sweeps.centre)
        energy = sweeps.gain * sweeps.gain_growth**place * data
        energy += sweeps.coupling_growth**place * (sweeps.coupling * near + sweeps.rarity * rare)
        posterior = softmax(energy * (sweeps.sharpness if place == 0.5 else 1))
    return np.nan_to_num(posterior)


@given(
    st.tuples(st.integers(1, 7), st.integers(1, 9), st.integers(1, 40)),
    st.sampled_from([(2, 1), (3, 1), (6, 1), (3, 2)]),
    st.booleans(),
    st.integers(0, 2**16),
)
def test_the_kernel_equals_the_formula(shape, sizes, tied, seed):
    random, (count, channels) = np.random.default_rng(seed), sizes
    roots = np.eye(channels) + random.uniform(-0.2, 0.2, (1 if tied else count, channels, channels))
    covariances = np.broadcast_to(roots @ roots.swapaxes(1, 2), (count, channels, channels))
    classes = Mixture(
        random.uniform(1, 3, count), random.normal(9, 1, (count, channels)), covariances
    )
    taps = random.uniform(0, 0.3, (3, 3)) * (random.random(3) < 0.8)
    sweeps = Sweeps(int(random.integers(2, 5)), 3, *taps, *random.uniform(0.6, 1.3, 10))
    image = random.normal(9, 2.5, (channels, *shape))
    image[:, random.random(shape) < 0.1] = np.nan
    found = Posterior(classes, sweeps, ("probability",))(Block.of(image))
    np.testing.assert_allclose(found["probability"], naive(image, classes, sweeps), atol=2e-3)


def test_no_dtype_or_layout_compiles_the_kernel_again():
    image = noisy()
    model = volseg.fit(image, 3)
    expected = volseg.segment(image, model).label.values
    before = len(mean_field_kernel.advance.signatures)
    wide = np.repeat(image, 2, 2)[..., ::2]
    for other in (np.asfortranarray(image), image.astype(">u2"), image.astype("f8"), wide):
        other.flags.writeable = False
        assert np.mean(volseg.segment(other, model, block=13).label.values != expected) < 1e-4
    assert len(mean_field_kernel.advance.signatures) == before


def test_the_kernel_stays_inside_its_arrays(tmp_path):
    code = """
import numpy as np, volseg
for shape in (1, 1, 70), (5, 1, 1), (1, 33, 2), (4, 5, 32):
    image = np.random.default_rng(0).random(shape)
    print(volseg.segment(image, classes=2, outputs="probability", block=3).probability.sum().values)
"""
    settings = {**os.environ, "NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    sums = subprocess.check_output([sys.executable, "-c", code], env=settings).split()
    np.testing.assert_allclose(np.array(sums, float), [70, 5, 66, 640], rtol=1e-5)
