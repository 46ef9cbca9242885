import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse

from volseg.apps.fibres import coupling, sphere
from volseg.apps.fibres.atoms import Atoms
from volseg.apps.fibres.gradients import Gradients
from volseg.apps.fibres.log_histogram import LogHistogram
from volseg.apps.fibres.neighbours import ball
from volseg.apps.fibres.nnls import Solver, padded
from volseg.apps.fibres.peaks import Peaks
from volseg.apps.fibres.pooling import PoolingWindow
from volseg.apps.fibres.response import Response, fit_floor, fit_response

seeds = st.integers(0, 2**16)


def shells(values, count):
    directions = np.vstack([np.zeros((1, 3)), *[sphere.even_axes(count)] * len(values)])
    return Gradients(np.r_[0.0, np.repeat(values, count)], directions)


@given(seeds, st.integers(1, 40), st.integers(1, 70))
def test_nnls_reaches_scipys_residual(seed, volumes, count):
    random = np.random.default_rng(seed)
    atoms, signals = random.normal(size=(count, volumes)), random.normal(size=(4, volumes))
    weights = Solver(atoms, np.zeros(count))(signals)
    assert (weights >= 0).all()
    expected = [optimize.nnls(atoms.T, signal)[1] for signal in signals]
    np.testing.assert_allclose(
        np.linalg.norm(weights @ atoms - signals, axis=1), expected, atol=2e-3
    )


@pytest.mark.parametrize(("values", "count"), [([700], 64), ([3000], 12), ([1000, 3000], 30)])
@pytest.mark.parametrize("penalty", [0, 0.02])
def test_nnls_is_optimal_on_nearly_dependent_atoms(values, count, penalty):
    solve = Atoms(shells(values, count), Response((0,), (1.7e-3,), (0.3e-3,))).solve
    atoms, costs = solve.columns.T[:131].astype(float), solve.costs[0, :131]
    random = np.random.default_rng(0)
    signals = atoms[random.integers(131, size=(200, 2))].mean(1)
    signals += random.normal(0, 0.03, signals.shape)
    weights = solve(signals, penalty)
    gradient = (signals - weights @ atoms) @ atoms.T - penalty * costs
    assert gradient.max() < 1e-4
    assert np.abs(gradient[weights > 0]).max() < 1e-4
    if not penalty:
        theirs = np.array([optimize.nnls(atoms.T, signal)[0] for signal in signals])
        np.testing.assert_allclose(weights @ atoms, theirs @ atoms, atol=2e-3)


@given(seeds, st.sampled_from([(1, 1, 40), (3, 4, 5), (2, 2, 70)]))
def test_pooling_is_the_weighted_mean_over_a_ball(seed, shape):
    random = np.random.default_rng(seed)
    inside = random.random(shape) < 0.8
    places = np.argwhere(inside)
    signals, guide = random.random((2, len(places), 3))
    width = random.uniform(0.4, 1, len(places))
    window = PoolingWindow.over(inside, ball(6, np.diag([2, 1, 1])), 3)
    window.describe(places, guide, width)
    means, sizes = window.pool(padded(signals), places)
    cost = np.sum((guide[:, None] - guide) ** 2, 2) * 2 / (width[:, None] ** 2 + width**2)
    near = np.sum(((places[:, None] - places) * (2, 1, 1)) ** 2, 2) <= 6
    weights = np.exp(-cost) * (cost < 6) * near
    np.testing.assert_allclose(means[:, :3], weights @ signals / weights.sum(1)[:, None], atol=1e-3)
    np.testing.assert_allclose(sizes, weights.sum(1) ** 2 / (weights**2).sum(1), rtol=1e-3)


def test_the_membrane_solves_equation_39(monkeypatch):
    monkeypatch.setattr(coupling, "SHARPNESS", 3.0)  # so that so few axes are coupled at all
    random = np.random.default_rng(0)
    inside = random.random((5, 6, 7)) < 0.9
    places, membrane = (
        np.argwhere(inside),
        coupling.CoupledMembrane(sphere.even_axes(8), 1, np.eye(3)),
    )
    rows = random.random((len(places), 9))
    near = sparse.csr_array(np.abs(places[:, None] - places).sum(2) == 1, dtype=float)
    system = sparse.diags_array(np.repeat(1 + near.sum(1), 9)) - sparse.kron(
        near, membrane.coupling
    )
    exact = sparse.linalg.spsolve(system.tocsc(), rows.ravel()).reshape(rows.shape)
    np.testing.assert_allclose(membrane.coupling.sum(1), 1)
    np.testing.assert_allclose(membrane(rows, inside, np.arange(len(rows))), exact, atol=0.02)


def test_peaks_are_clusters_of_atoms_longest_first():
    axes = sphere.even_axes(129)
    weights = np.zeros((2, 129), np.float32)
    for axis, weight in enumerate((0.3, 0.5, 0.1)):
        weights[0, np.argsort(-np.abs(axes[:, axis]))[:4]] = weight / 4
    found = Peaks(axes, 35, 0.25)(weights)
    np.testing.assert_allclose(np.abs(found[0]), [[0, 0.5, 0], [0.3, 0, 0], [0, 0, 0]], atol=0.03)
    assert not found[1].any()


def test_harmonics_have_mrtrixs_order_and_signs():
    x, y, z = axis = np.array([2, -3, 6]) / 7
    k = np.sqrt(15 / np.pi) / 2
    second = [
        k * x * y,
        -k * y * z,
        k * (3 * z * z - 1) / 12**0.5,
        -k * x * z,
        k * (x * x - y * y) / 2,
    ]
    np.testing.assert_allclose(sphere.harmonics(axis[None])[0, :6], [(4 * np.pi) ** -0.5, *second])


def test_the_response_and_the_floor_are_recovered():
    gradients, axes = shells([1000, 3000], 30), sphere.even_axes(20)
    cosines = (axes @ gradients.directions.T) ** 2
    power = np.exp(-2 * gradients.b * (0.2e-3 + 1.1e-3 * cosines))
    response = fit_response(7 * power, axes, gradients)
    np.testing.assert_allclose([response.axial, response.radial], [[1.3e-3] * 2, [2e-4] * 2], 1e-3)
    assert fit_floor(power + 0.02, axes, gradients, 0) == pytest.approx(0.02, rel=0.02)


@given(seeds, st.floats(-20, 20))
def test_a_tallys_median_is_right_at_any_scale(seed, exponent):
    values = np.random.default_rng(seed).lognormal(size=2001) * 10**exponent
    histogram = LogHistogram.of(values[:700]).merge(LogHistogram.of(np.r_[values[700:], 0, np.nan]))
    assert histogram.quantile(0.5) == pytest.approx(np.median(values), rel=0.01, abs=0)
