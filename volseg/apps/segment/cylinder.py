"""The mask of a scanned core: a cylinder along z, fitted with its tilt and never stored."""

import dataclasses
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.core import regions
from volseg.core.regions import Region
from volseg.engine.block import Block
from volseg.engine.passes import Pass
from volseg.engine.runner import Runner, tick
from volseg.engine.source import InMemory, Source
from volseg.errors import InputError
from volseg.io.inputs import Mask, MaskSearch
from volseg.io.volume import Volume

CYLINDER = "cylinder"
HEIGHTS = 9
CHORDS = 24  # across each of y and x, at each height
BAND = 3  # rows averaged into one chord
RIM = 1.0  # the least depth that is left out, because its voxels are part core and part air
EDGE_WIDTHS = 1.7  # and that depth for a blurred wall, in standard deviations of the blur
RING = 0.12  # of a chord: a bright run that is no longer, outside a gap, may be no part of the core
GONE, WHOLE = 0.5, 0.9  # a slice's share of solid beside the usual one, past an end and within it
PLANE_BYTES = 2**25  # a larger slice is read only along its chords

Chord = tuple[int, int, float, np.ndarray]


@dataclass(frozen=True)
class Cylinder:
    """Lengths are in units of the spacing along x, so that the section is round."""

    centre: tuple[float, float]  # (y, x) at z = 0
    slope: tuple[float, float]  # of the centre, per unit of z
    radius: float
    scale: tuple[float, float]  # the spacing along z and y
    ends: tuple[float, float] = (-math.inf, math.inf)  # the first slice and the last

    def depths(self, chord: Chord) -> np.ndarray:
        """How far inside the wall each of a chord's values lies, measured in its slice."""
        z, axis, at, profile = chord
        y, x = (at, np.arange(len(profile))) if axis == 2 else (np.arange(len(profile)), at)
        down, across = np.add(self.centre, np.multiply(self.slope, z * self.scale[0]))
        return self.radius - np.hypot(np.multiply(y, self.scale[1]) - down, x - across)


class CylinderMask(Source):
    def __init__(self, cylinder: Cylinder, shape: tuple[int, ...]) -> None:
        self.cylinder, self.shape = cylinder, shape
        self.channels, self.dtype = 1, np.dtype(bool)

    def read(self, region: Region) -> np.ndarray:
        shape = self.cylinder
        _, z, y, x = np.ogrid[region]
        height, (down, across) = z * shape.scale[0], shape.slope
        dy = y * shape.scale[1] - shape.centre[0] - down * height
        # The squared distance from the axis is a quadratic in x, whose roots end each row.
        norm = 1 + down**2 + across**2
        a, b = 1 - across**2 / norm, -dy * down * across / norm
        c = dy**2 * (1 - down**2 / norm) - shape.radius**2
        gap = b**2 - a * c
        half = np.where(gap >= 0, np.sqrt(np.abs(gap)) / a, -1)
        middle = shape.centre[1] + across * height - b / a
        x = x.astype(np.int32)
        inside = x >= np.ceil(middle - half).astype(np.int32)
        inside &= x <= np.floor(middle + half).astype(np.int32)
        if np.isfinite(shape.ends).any():
            inside &= (shape.ends[0] <= z) & (z <= shape.ends[1])
        return np.broadcast_to(inside, (1, *regions.extent(region)))

    def fingerprint(self) -> Any:
        return CYLINDER


@dataclass(frozen=True)
class CylinderSearch(MaskSearch):
    """What ``mask="cylinder"`` asks for. It has no file, and its wrappers apply to the image."""

    images: tuple[Volume, ...] = ()

    def find(self, image: Volume, runner: Runner) -> Mask:
        shown = dataclasses.replace(image, source=self._wrapped(image.source))
        inside = CylinderMask(fit_cylinder(shown, runner), image.grid.shape)
        return Mask((Volume(inside, image.grid, "the cylinder"),))

    def memory(self, image: Source) -> int:
        return PLANE_BYTES + image.overhead

    def fingerprints(self) -> list[Any]:
        return [CYLINDER]


def fit_cylinder(image: Volume, runner: Runner) -> Cylinder:
    """Find where chords through a few slices enter and leave the core, and fit its wall."""
    source, (_, depth, height, width) = image.source, image.grid.shape
    z_step, y_step, x_step = map(abs, image.grid.step[1:])
    scale = (z_step / x_step, y_step / x_step)

    outline = Pass(
        "outline",
        {"image": source},
        _chords,
        workspace=PLANE_BYTES + source.overhead,
        reads_blocks=False,
    )

    def chords_at(*planes: int) -> list[Chord]:
        slices = [(slice(0, 1), slice(z, z + 1), slice(0, height), slice(0, width)) for z in planes]
        return [chord for plane in outline.map(runner, slices) for chord in plane]

    chords = chords_at(*sorted({int(depth * (n + 0.5) / HEIGHTS) for n in range(HEIGHTS)}))
    for cut in _air_levels([profile for *_, profile in chords]):
        # A sleeve, or the bright rim of the field of view, lies outside a gap of air.
        walls = (_wall_points(chords, cut, scale, past_ring) for past_ring in (True, False))
        fits = [
            found
            for points in walls
            if len(points) >= CHORDS and (found := _fit_wall(points, scale))
        ]
        if fits:
            wall = fits[0] if _is_hollow(chords, cut, fits[0], fits[-1]) else fits[-1]
            rim = max(RIM, EDGE_WIDTHS * _edge_width(chords, wall))
            first, last = _ends(chords, chords_at, cut, wall, depth)
            along = math.floor(rim / 2 / scale[0])
            return dataclasses.replace(
                wall, radius=wall.radius - rim, ends=(first + along, last - along)
            )
    raise InputError(
        f"Found no bright, round core along z in {image.name}. "
        "Give a mask file instead: one outline, drawn on any slice, will do."
    )


def _is_hollow(chords: list[Chord], cut: float, inner: Cylinder, outer: Cylinder) -> bool:
    """Whether air lies all round just outside the inner wall, and within the outer one."""
    if outer.radius < inner.radius + 2:
        return False
    outside = np.concatenate([c[3][abs(inner.depths(c) + 1.5) < 0.75] for c in chords])
    return bool(len(outside) and np.mean(outside < cut) > 0.9)


def _edge_width(chords: list[Chord], wall: Cylinder) -> float:
    """The standard deviation of the wall's blur, from its steepest rise, less the chords' own."""
    band = max(BAND, max(len(chord[3]) for chord in chords) // 500)
    reach = 2 * band
    depths = np.concatenate([wall.depths(chord) for chord in chords])
    values = np.concatenate([chord[3] for chord in chords])
    shells = [values[abs(depths - depth) < 0.5] for depth in range(-reach, reach + 1)]
    profile = np.array([shell.mean() for shell in shells if len(shell)])
    if len(profile) <= reach + 2 or (steepest := np.diff(profile).max()) <= 0:
        return 0.0
    width = (np.median(profile[-reach // 2 :]) - profile.min()) / steepest / math.sqrt(2 * math.pi)
    return min(math.sqrt(max(width**2 - (band**2 + 2) / 12, 0)), wall.radius / 20)


def _ends(
    chords: list[Chord],
    chords_at: Callable[..., list[Chord]],
    cut: float,
    wall: Cylinder,
    depth: int,
) -> list[float]:
    """The first and last slices that the core fills, or infinity where it leaves the image."""

    def solid_share(found: list[Chord]) -> float:
        inside = np.concatenate([chord[3][wall.depths(chord) > 2 * RIM] for chord in found])
        return float(np.mean(inside > cut)) if len(inside) else 0.0

    shares = {z: solid_share(list(group)) for z, group in itertools.groupby(chords, lambda c: c[0])}
    usual = float(
        np.median([share for share in shares.values() if share >= GONE * max(shares.values())])
    )
    filled = [z for z, share in shares.items() if share >= WHOLE * usual]
    ends = []
    for outside, inside, beyond in ((0, filled[0], -math.inf), (depth - 1, filled[-1], math.inf)):
        if outside == inside or solid_share(chords_at(outside)) >= GONE * usual:
            ends.append(beyond)
            continue
        while abs(inside - outside) > 1:
            middle = (inside + outside) // 2
            if solid_share(chords_at(middle)) >= WHOLE * usual:
                inside = middle
            else:
                outside = middle
        ends.append(inside)
    return ends


def _wall_points(
    chords: list[Chord], cut: float, scale: tuple[float, float], past_ring: bool
) -> np.ndarray:
    """The (z, y, x) at which each chord first and last passes a level."""
    points = []
    for z, axis, at, profile in chords:
        solid = np.flatnonzero(profile > cut)
        if past_ring:
            runs = np.split(solid, np.flatnonzero(np.diff(solid) > 1) + 1)
            for end in (0, -1):
                if len(runs) > 1 and len(runs[end]) < RING * len(profile):
                    del runs[end]
            solid = np.concatenate(runs)
        for end, outward in zip(solid[[0, -1]], (-1, 1), strict=True) if len(solid) > 4 else ():
            if 0 <= end + outward < len(profile):
                edge = end + outward * (profile[end] - cut) / (
                    profile[end] - profile[end + outward]
                )
                y, x = (at, edge) if axis == 2 else (edge, at)
                points.append((z * scale[0], y * scale[1], x))
    return np.array(points)


def _chords(block: Block) -> list[Chord]:
    """Each chord's z, the axis that it crosses, its place on that axis, and its smoothed values."""
    source, plane = block.sources["image"], block.cell
    if regions.size(plane) * source.voxel_bytes <= PLANE_BYTES:
        source = InMemory(source.read(plane), plane)
    chords = []
    for axis in (2, 3):
        length = plane[axis].stop
        band = min(max(BAND, length // 500), length)
        for start in sorted({int((length - band) * (n + 0.5) / CHORDS) for n in range(CHORDS)}):
            tick()
            region = (*plane[:axis], slice(start, start + band), *plane[axis + 1 :])
            values = np.nan_to_num(source.read(region)[0, 0, 0].astype(float), posinf=0, neginf=0)
            width = band | 1
            padded = np.pad(values.mean(axis - 2), width // 2, "edge")
            profile = np.convolve(padded, np.full(width, 1 / width), "valid")
            chords.append((plane[1].start, axis, start + (band - 1) / 2, profile))
    return chords


def _air_levels(profiles: list[np.ndarray]) -> list[float]:
    """Levels to try: halfway from the air to the core's solid, then from the lowest value."""
    from scipy.ndimage import binary_dilation

    values = np.concatenate(profiles)
    middles = np.concatenate([p[len(p) // 3 : 2 * len(p) // 3 + 1] for p in profiles])
    # Reconstruction pads the corners with one value, which may lie far below the air's.
    lowest = values.min()
    measured = values
    if np.mean(values == lowest) > 0.02:
        reach = 2 * max(BAND, max(map(len, profiles)) // 500)  # of the smoothing along a chord
        measured = values[~binary_dilation(values == lowest, iterations=reach)]
    if not len(measured):
        return []
    air, solid = np.quantile(measured, 0.03), np.quantile(middles, 0.7)
    above_padding = float(lowest + solid) / 2
    for _ in range(20):
        cut = (air + solid) / 2
        if not (measured > cut).any() or not (measured <= cut).any():
            return [above_padding]
        air, solid = np.median(measured[measured <= cut]), np.median(measured[measured > cut])
    return [float(cut), above_padding]


def _fit_wall(points: np.ndarray, scale: tuple[float, float]) -> Cylinder | None:
    """Pores at the wall pull points inwards, so the fit follows the densest shell of points."""
    from scipy.optimize import least_squares

    z, across = points[:, 0], points[:, 1:]
    middle = z.mean()

    def gaps(shape: np.ndarray) -> np.ndarray:
        offset, slope = across - shape[:2] - np.outer(z - middle, shape[2:4]), shape[2:4]
        along = (offset @ slope) ** 2 / (1 + slope @ slope)
        return np.sqrt(np.maximum((offset**2).sum(1) - along, 0)) - shape[4]

    centre = np.median(across, 0)
    shape = np.array([*centre, 0, 0, np.median(np.hypot(*(across - centre).T))])
    for width in np.geomspace(shape[4] / 4, max(0.5, shape[4] / 400), 5):
        shape = least_squares(gaps, shape, loss="cauchy", f_scale=width, x_scale="jac").x
    on_wall = np.abs(gaps(shape)) < max(1.5, shape[4] / 50)
    if on_wall.mean() < 0.4 or shape[4] < 4 * RIM or math.hypot(*shape[2:4]) > 1:
        return None
    y, x, down, sideways, radius = shape.tolist()
    return Cylinder((y - down * middle, x - sideways * middle), (down, sideways), radius, scale)
