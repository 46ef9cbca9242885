"""Axes on the sphere, and functions of them."""

import functools

import numpy as np

ORDER = 8
DEGREES = np.array([n for n in range(0, ORDER + 1, 2) for _ in range(2 * n + 1)])
BASIS = "MRtrix3 (DIPY: tournier07, legacy=False), in scanner axes"


@functools.cache
def even_axes(count: int) -> np.ndarray:
    """Unit axes (count, 3), spread by letting a spiral's points and their opposites repel."""
    height, turn = 1 - (np.arange(count) + 0.5) / count, np.arange(count) * np.pi * (1 + 5**0.5)
    ring = np.sqrt(1 - height**2)
    axes = np.stack([ring * np.cos(turn), ring * np.sin(turn), height], 1)
    for _ in range(100):
        cosines = axes @ axes.T
        np.fill_diagonal(cosines, 0)
        nearness = 1 / (count * (1 - cosines**2))
        axes -= 0.03 * (cosines * nearness**3) @ axes
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    return axes


def closeness(axes: np.ndarray, sharpness: float) -> np.ndarray:
    """``exp(-sharpness sin²)`` of the angle between every two axes."""
    return np.exp(-sharpness * (1 - (axes @ axes.T) ** 2))


def monomials(directions: np.ndarray, degree: int) -> np.ndarray:
    """Columns that span the even harmonics up to an even degree. For 2: zz, yz, yy, xz, xy, xx."""
    x, y, z = directions.T
    powers = [(i, j) for i in range(degree + 1) for j in range(degree + 1 - i)]
    return np.stack([x**i * y**j * z ** (degree - i - j) for i, j in powers], 1)


def harmonics(axes: np.ndarray) -> np.ndarray:
    """MRtrix's real, even spherical harmonics (axes, 45). Column l(l + 1)/2 + m holds (l, m)."""
    from scipy.special import sph_harm_y

    orders = np.arange(len(DEGREES)) - DEGREES * (DEGREES + 1) // 2
    polar, azimuth = np.arccos(axes[:, 2].clip(-1, 1)), np.arctan2(axes[:, 1], axes[:, 0])
    values = sph_harm_y(DEGREES, np.abs(orders), polar[:, None], azimuth[:, None] % (2 * np.pi))
    return np.where(orders < 0, values.imag, values.real) * np.where(orders, np.sqrt(2), 1)
