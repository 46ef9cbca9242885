"""Clipped voxels, which belong to a class and say only "at least this" or "at most this"."""

import numpy as np

PILE = 20  # voxels at the greatest or least value, and
PILE_FACTOR = 3  # this many times as many as just inside it, show clipping
COARSE = 0.04  # of the range: with steps this large, a pile is only a flat class, rounded
HIDDEN = 0.97  # a class that is clipped this much shows nothing of its noise
POINTS, STEPS = 2**14, 30


def clip_levels(values: np.ndarray) -> np.ndarray | None:
    """The levels (2, C) at which values (C, n) pile up, with infinity where they do not."""
    levels = np.array([[-np.inf], [np.inf]]).repeat(len(values), 1)
    for channel, row in enumerate(values):
        for side, inwards in enumerate((row - row.min(), row.max() - row)):
            pile, rest = np.count_nonzero(inwards == 0), inwards[inwards > 0]
            fine = rest.size and rest.min() < COARSE * rest.max()
            if (
                fine
                and pile >= PILE
                and pile > PILE_FACTOR * np.count_nonzero(rest < 1.5 * rest.min())
            ):
                levels[side, channel] = row.max() if side else row.min()
    return levels if np.isfinite(levels).any() else None


def imputed(
    values: np.ndarray, shares: np.ndarray, means: np.ndarray, levels: np.ndarray
) -> np.ndarray:
    """Values (C, n) in which the clipped ones are drawn from what they may have been.

    `shares` (K, n) are the blurred labels. EM finds each class's mean and noise for the draw.
    """
    from scipy import special

    values, random = values.copy(), np.random.default_rng(0)
    some = slice(None, None, values.shape[1] // POINTS | 1)
    for row, centres, (low, high) in zip(values, means.T, levels.T, strict=True):
        side = (row >= np.float32(high)).astype(float) - (row <= np.float32(low))
        # Every voxel of a rare class counts, and a sample of the common ones.
        chosen = shares[shares.sum(1) < POINTS / 8].sum(0) > 0.01
        chosen[some] = True
        design, seen, sign = (
            shares[:, chosen].astype(float),
            row[chosen].astype(float),
            side[chosen],
        )
        gram, clipped = design @ design.T + 1e-3 * np.eye(len(design)), sign != 0
        mass = design.sum(1) + 1e-3
        core = design > 0.99
        hidden = (core & clipped).sum(1) > HIDDEN * core.sum(1)
        residual = seen - centres @ design
        variances = design @ residual**2 / mass + 1e-8
        for _ in range(STEPS):
            width = np.sqrt(variances @ design[:, clipped])
            residual = seen - centres @ design
            beyond = sign[clipped] * residual[clipped] / width
            hazard = np.sqrt(2 / np.pi) / special.erfcx(np.maximum(beyond, -20) / np.sqrt(2))
            residual[clipped] = sign[clipped] * width * hazard
            squares = residual**2
            squares[clipped] = width**2 * (1 + beyond * hazard)
            centres = centres + 1.5 * np.linalg.solve(gram, design @ residual)
            variances = design @ squares / mass + 1e-8
            variances[hidden] = min(variances[~hidden], default=1e-8)
        clipped = side != 0
        expected, width = centres @ shares[:, clipped], np.sqrt(variances @ shares[:, clipped])
        tail = special.log_ndtr(side[clipped] * (expected - row[clipped]) / width)
        draws = -special.ndtri_exp(tail + np.log(1 - random.random(len(tail))))
        row[clipped] = expected + side[clipped] * width * draws.clip(-5, None)
    return values
