"""report.html: what was estimated, and the fibres before and after filtering."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from volseg.apps.fibres.orientations import Orientations, colour_of
from volseg.apps.fibres.peaks import MOST
from volseg.apps.fibres.scan import MASK_HALO
from volseg.apps.fibres.summary import facts
from volseg.core import regions
from volseg.core.grid import Grid
from volseg.core.regions import Region
from volseg.core.units import format_shape
from volseg.engine.passes import Pass
from volseg.engine.runner import Runner
from volseg.engine.sample import survey_mask
from volseg.engine.source import Source
from volseg.io.inputs import Inputs
from volseg.report import page

WIDEST = 192  # voxels of a slice
PATCH = 20  # voxels along the edge of the glyphs' patch
# For each view, the scanner's axes that point into the page, down it and to the right.
VIEWS = {
    "Axial": np.array([[0, 0, -1], [0, -1, 0], [1, 0, 0]]),
    "Coronal": np.array([[0, 1, 0], [0, 0, -1], [1, 0, 0]]),
}


def report(
    inputs: Inputs,
    voxelwise: Orientations,
    record: dict[str, Any],
    results: Mapping[str, Source],
    runner: Runner,
) -> str:
    grid, sources = inputs.grid.without_channels(), inputs.sources()
    bounds = survey_mask(results["mask"], runner).bounds or regions.whole(grid.shape)
    unfiltered = Pass("report", sources, voxelwise, halo=(0, *[MASK_HALO] * 3))
    sections: list[page.Markup] = []
    for title, view in VIEWS.items():
        order, axes = _facing(grid, view)
        plane = _middle(bounds, order[0])
        if sections and min(regions.extent(plane)[1 + axis] for axis in order[1:]) < 4:
            continue
        (alone,) = unfiltered.map(runner, [plane])
        panels = {
            "Before: each voxel fitted alone": alone["peaks"],
            f"After: {record['request']['method']}": results["peaks"].read(plane)[:, 0],
        }
        shown = {caption: _upright(peaks, order, axes, grid) for caption, peaks in panels.items()}
        aspect = abs(grid.step[1 + order[1]] / grid.step[1 + order[2]])
        patch = _busiest(list(shown.values())[-1])
        sections.append(
            page.section(
                f"{title} slice, {'zyx'[order[0]]} = {plane[1 + order[0]].start}",
                page.row(*(_map(peaks, patch, name, aspect) for name, peaks in shown.items())),
                page.row(*(_glyphs(p[patch], axes, name, aspect) for name, p in shown.items())),
            )
        )
    rows = [("Voxels", format_shape(grid.shape[:0:-1])), *facts(voxelwise.scan.gradients, record)]
    return page.page(
        f"Fibres of {inputs.name}",
        page.table(rows),
        "Red is left to right, green front to back, and blue up and down. The subject's right is "
        "on the right. Each line is one fibre of a voxel in the white frame. If lines do not run "
        "along their bundles, the gradient table does not match the image's axes.",
        *sections,
    )


def _array_axes(grid: Grid) -> np.ndarray:
    """The scanner's unit vectors along z, y and x, as rows."""
    axes = grid.affine[:3, 2::-1].T
    return axes / np.linalg.norm(axes, axis=1, keepdims=True)


def _facing(grid: Grid, view: np.ndarray) -> tuple[list[int], np.ndarray]:
    """The array's axes that are nearest to a view's, and their vectors, signed as the view's."""
    cosines = view @ _array_axes(grid).T
    order: list[int] = []
    for row in np.abs(cosines):
        row[order] = -1
        order.append(int(row.argmax()))
    return order, _array_axes(grid)[order] * np.copysign(1, cosines[range(3), order])[:, None]


def _middle(bounds: Region, across: int) -> Region:
    centre = tuple(slice(at, at + 1) for at in ((part.start + part.stop) // 2 for part in bounds))
    radius = [0, *(0 if axis == across else WIDEST // 2 for axis in range(3))]
    inner = regions.widen(regions.within(centre, bounds), radius, regions.extent(bounds))
    return regions.shift(inner, regions.corner(bounds))


def _upright(peaks: np.ndarray, order: list[int], axes: np.ndarray, grid: Grid) -> np.ndarray:
    """A plane of peaks (3 MOST, z, y, x) as (down, right, MOST, 3)."""
    plane = np.moveaxis(peaks, 0, -1).transpose(*order, 3)[0]
    backwards = np.sum(axes * _array_axes(grid)[order], 1)[1:] < 0
    return np.flip(plane, tuple(np.flatnonzero(backwards))).reshape(*plane.shape[:2], MOST, 3)


def _busiest(peaks: np.ndarray) -> Region:
    """The patch with the most fibre in it, crossings counting double."""
    mass = np.linalg.norm(peaks, axis=3) @ np.minimum(np.arange(MOST) + 1, 2)
    shape = regions.clip((PATCH, PATCH), mass.shape)
    sums = np.lib.stride_tricks.sliding_window_view(mass, shape).sum((2, 3))
    return regions.shift(regions.whole(shape), np.argwhere(sums == sums.max())[0].tolist())


def _map(peaks: np.ndarray, patch: Region, caption: str, aspect: float) -> page.Markup:
    zoom = max(512 // max(peaks.shape[:2]), 1)
    pixels = (255 * colour_of(peaks)).astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1)
    frame = pixels[tuple(slice(part.start * zoom, part.stop * zoom) for part in patch)]
    frame[:2] = frame[-2:] = frame[:, :2] = frame[:, -2:] = 255
    return page.picture(pixels, caption, aspect)


def _glyphs(peaks: np.ndarray, axes: np.ndarray, caption: str, aspect: float) -> page.Markup:
    height, width = len(peaks) * aspect, peaks.shape[1]
    lines = []
    for row, column, peak in np.argwhere(peaks.any(3))[::-1]:
        vector = peaks[row, column, peak]
        length = np.linalg.norm(vector)
        down, right = 0.5 * min(aspect, 1) * axes[1:] @ vector / np.sqrt(length)
        x, y = column + 0.5 - right, (row + 0.5) * aspect - down
        colour = bytes((55 + 200 * np.abs(vector) / length).astype(np.uint8)).hex()
        path = f"M{x:.2f} {y:.2f}l{2 * right:.2f} {2 * down:.2f}"
        lines.append(page.element("path", d=path, stroke=f"#{colour}"))
    shapes = [
        page.element("rect", width=width, height=height),
        page.element("g", *lines, stroke_width=0.12, stroke_linecap="round"),
    ]
    return page.drawing(width, height, shapes, caption)
