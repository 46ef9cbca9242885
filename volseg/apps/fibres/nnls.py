"""Non-negative least squares for many signals and one set of atoms.

This is Lawson and Hanson's active-set method on the Gram matrix. The active atoms' system is
factorised as L D Lᵀ in float64, a row at a time. The gradient serves only to pick the next atom, so
it is float32 lanes. No BLAS is called, because its rounding depends on a row's place in the array.
Indices are unsigned where that spares Numba a test for negative ones.
"""

from typing import Any

import numpy as np

from volseg.core.frame import LANES
from volseg.core.jit import helper, kernel
from volseg.core.simd import if_greater, load, maximum, splat, store

MAX_ACTIVE = 48
ROUNDING = 1e-6  # of the float32 gradient, relative to the largest inner product
RIDGE = 1e-10  # With a penalty, an atom may enter that the active ones already span.


def padded(matrix: np.ndarray) -> np.ndarray:
    """As float32, with zero columns up to a whole number of lanes."""
    result = np.zeros((len(matrix), matrix.shape[1] + -matrix.shape[1] % LANES), np.float32)
    result[:, : matrix.shape[1]] = matrix
    return result


class Solver:
    """Minimises ``|signal - x atoms|² / 2 + penalty (x · costs)`` over x ≥ 0."""

    def __init__(self, atoms: np.ndarray, costs: np.ndarray) -> None:
        self.columns, self.costs = padded(atoms.T), padded(costs[None])
        rounded = atoms.astype(np.float32).astype(float)
        self.gram = rounded @ rounded.T
        self.gram[np.diag_indices(len(atoms))] *= 1 + RIDGE
        self.quick_gram = padded(self.gram)

    def __call__(self, signals: np.ndarray, penalty: Any = 0, tolerance: Any = 0) -> np.ndarray:
        """Weights (signals, atoms). A fit ends once no atom's gradient exceeds its `tolerance`."""
        each = np.empty((2, len(signals)), np.float32)
        each[0], each[1] = penalty, tolerance
        weights = np.zeros((len(signals), len(self.gram)), np.float32)
        signals = np.ascontiguousarray(signals, np.float32)
        _solve(signals, *each, self.columns, self.costs, self.gram, self.quick_gram, weights)
        return weights


def product(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """``rows[:, : len(matrix)] @ matrix``, for a `padded` matrix. It is quick for sparse rows."""
    result = np.empty((len(rows), matrix.shape[1]), np.float32)
    _product(np.ascontiguousarray(rows, np.float32), matrix, result)
    return result


@kernel
def _product(rows: Any, matrix: Any, result: Any) -> None:
    used = np.empty(len(matrix) + 1, np.uint32)
    for row in range(len(rows)):
        count = 0
        for column in range(len(matrix)):
            used[count] = column
            count += rows[row, column] != 0
        for start in range(0, matrix.shape[1], LANES):
            total = splat(0)
            for at in range(count):
                total = total + rows[row, used[at]] * load(matrix, (used[at], start))
            store(result, (row, start), total)


@helper
def _steepest(
    offers: Any, gram: Any, active: Any, x: Any, count: int, lanes: Any
) -> tuple[int, float]:
    """The free atom with the largest gradient, and that gradient."""
    best, place = splat(-np.inf), splat(0)
    for start in range(0, len(offers), LANES):
        slope = load(offers, (start,))
        for at in range(np.uint32(count)):
            slope = slope - x[at] * load(gram, (active[at], start))
        place = if_greater(slope, best, start, place)
        best = maximum(slope, best)
    store(lanes, (0, 0), best)
    store(lanes, (1, 0), place)
    # Positive floats sort as their bits do, and an integer maximum needs no branches.
    winner: Any = 0
    for lane in range(LANES):
        winner = max(winner, np.int64(np.float32(lanes[0, lane]).view(np.int32)) * LANES + lane)
    lane = winner % LANES
    return int(lanes[1, lane]) + lane, lanes[0, lane]


@helper
def _factorise(row: Any, gram: Any, targets: Any, active: Any, lower: Any, work: Any) -> None:
    """One more row of L, with 1 / D in ``work[0]`` and the forward substitution in ``work[1]``."""
    atom = active[row]
    pivot, forward = gram[atom, atom], np.float64(targets[atom])
    for column in range(row):
        value = gram[atom, active[column]]
        for inner in range(column):
            value -= lower[column, inner] * work[2, inner]
        work[2, column] = value
        scaled = value * work[0, column]
        lower[row, column] = scaled
        pivot -= scaled * value
        forward -= scaled * work[1, column]
    work[0, row], work[1, row] = 1 / max(pivot, RIDGE * gram[atom, atom]), forward


@helper
def _advance(count: int, lower: Any, work: Any, x: Any) -> int:
    """Move x towards the active atoms' free optimum. Returns the place that hit 0 first, or -1."""
    goal = work[2]
    for at in range(np.uint32(count)):
        goal[at] = work[0, at] * work[1, at]
    step, blocked = 1.0, -1
    for back in range(count):
        row = np.uint32(count - 1 - back)
        value = goal[row]
        for before in range(row):
            goal[before] -= lower[row, before] * value
        if value < 0 and x[row] < step * (x[row] - value):
            step, blocked = x[row] / (x[row] - value), count - 1 - back
    for at in range(np.uint32(count)):
        x[at] = max(x[at] + step * (goal[at] - x[at]), 0.0)
    return blocked


@kernel
def _solve(
    signals: Any,
    penalty: Any,
    tolerance: Any,
    columns: Any,
    costs: Any,
    gram: Any,
    quick_gram: Any,
    weights: Any,
) -> None:
    targets = np.empty(columns.shape[1], np.float32)
    offers = np.empty_like(targets)  # the targets, with -inf for an atom that may not enter
    lanes = np.empty((2, LANES), np.float32)
    active, x = np.empty(MAX_ACTIVE, np.uint32), np.empty(MAX_ACTIVE)
    lower, work = np.empty((MAX_ACTIVE, MAX_ACTIVE)), np.empty((3, MAX_ACTIVE))
    for row in range(len(signals)):
        for start in range(0, len(targets), LANES):
            total = -penalty[row] * load(costs, (0, start))
            for volume in range(len(columns)):
                total = total + signals[row, volume] * load(columns, (volume, start))
            store(targets, (start,), total)
            store(offers, (start,), total)
        count, enough = 0, np.float64(tolerance[row])
        for turn in range(8 * MAX_ACTIVE):
            new, slope = _steepest(offers, quick_gram, active, x, count, lanes)
            if turn == 0:
                enough = max(enough, ROUNDING * slope)
            if not slope > enough or count == MAX_ACTIVE:
                break
            active[count], x[count], offers[new] = new, 0.0, -np.inf
            stale, count = count, count + 1
            while stale >= 0:
                for at in range(stale, count):
                    _factorise(np.uint32(at), gram, targets, active, lower, work)
                stale = _advance(count, lower, work, x)
                if stale >= 0:
                    # An atom that leaves on entering was let in by rounding, and stays out.
                    if active[stale] != new:
                        offers[active[stale]] = targets[active[stale]]
                    count -= 1
                    for at in range(stale, count):
                        active[at], x[at] = active[at + 1], x[at + 1]
        for at in range(count):
            weights[row, active[at]] = x[at]
