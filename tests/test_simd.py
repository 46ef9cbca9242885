"""The vector type against NumPy, bit for bit."""

import numba
import numpy as np
import pytest

from volseg.core import simd
from volseg.core.frame import LANES
from volseg.core.simd import load, store

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(0, 9, (2, LANES)).astype(np.float32)
A[:4], B[2:6] = (np.inf, 0, np.nan, np.nan), (np.nan, 1, np.nan, 0)

# Each operation on vectors, and its twin on arrays.
OPERATIONS = {
    "arithmetic": (lambda a, b: (a + b) * a / (b - a),) * 2,
    "scalars": (lambda a, b: 1 / (0.1 * a - 3) + (2 - b) * 0.7,) * 2,
    "splat": (lambda a, b: simd.splat(0.1), lambda a, b: np.float32(0.1)),
    "maximum": (lambda a, b: simd.maximum(a, b), lambda a, b: np.where(a > b, a, b)),
    "minimum": (lambda a, b: simd.minimum(a, b), lambda a, b: np.where(a < b, a, b)),
    "unless_nan": (lambda a, b: simd.unless_nan(a, b), lambda a, b: np.where(a == a, a, b)),
    "if_greater": (lambda a, b: simd.if_greater(a, b, 1, b), lambda a, b: np.where(a > b, 1, b)),
    "root": (lambda a, b: simd.root(simd.absolute(a)), lambda a, b: np.sqrt(np.abs(a))),
}


def applied(operation, a, b):
    compiled, result = numba.njit(operation), np.empty(LANES, np.float32)
    numba.njit(lambda a, b, out: store(out, (0,), compiled(load(a, (0,)), load(b, (0,)))))(
        a, b, result
    )
    return result


@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_rounds_and_treats_nan_as_numpy_does(name):
    operation, twin = OPERATIONS[name]
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(applied(operation, A, B), twin(A, B))


def test_differing_bits_are_counted():
    a, b = RANDOM.integers(2**24, size=(2, LANES))
    found = applied(lambda a, b: simd.differing_bits(a, b), a.astype("f4"), b.astype("f4"))
    np.testing.assert_array_equal(found, np.bitwise_count(a ^ b))


def test_lanes_are_summed_by_halves():
    values = expected = (RANDOM.normal(size=LANES) * np.logspace(0, 6, LANES)).astype("f4")
    while len(expected) > 1:
        expected = np.add(*np.split(expected, 2))
    assert numba.njit(lambda a: simd.summed(load(a, (0,))))(values) == expected[0]


def test_falloff_is_the_exponential_until_it_is_cut_off():
    costs = np.array([*np.linspace(0, 15.9, LANES - 3), 16, np.inf, np.nan], np.float32)
    found = applied(lambda a, b: simd.falloff(a), costs, costs)
    np.testing.assert_allclose(found[:-3], np.exp(-costs[:-3]), atol=1e-5)
    assert found[0] == 1 and not found[-3:].any()


def copy(source, start, target):
    store(target, (1, 3), load(source, (0, start)))


def test_a_vector_moves_between_unaligned_places_and_touches_no_other():
    source, target = RANDOM.random((2, 50), np.float32), np.zeros((2, 50), np.float32)
    numba.njit(copy)(source, 5, target)
    np.testing.assert_array_equal(target[1, 3 : 3 + LANES], source[0, 5 : 5 + LANES])
    assert np.count_nonzero(target) == LANES


def test_bounds_checking_covers_the_last_lane():
    checked, values = numba.njit(copy, boundscheck=True), np.zeros((2, 50), np.float32)
    checked(values, 50 - LANES, values)
    with pytest.raises(IndexError):
        checked(values, 51 - LANES, values)


@pytest.mark.parametrize("source", [np.zeros((2, 50)), np.zeros((2, 99), np.float32)[:, ::2]])
def test_only_contiguous_float32_compiles(source):
    with pytest.raises(numba.TypingError):
        numba.njit(copy)(source, 0, np.zeros((2, 50), np.float32))
