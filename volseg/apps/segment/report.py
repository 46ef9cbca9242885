"""The report of a segmentation, or the preview of a model on the image that it is for."""

import dataclasses
from pathlib import PurePath
from typing import Any

import numpy as np

from volseg.apps.segment import summary
from volseg.apps.segment.fit.sample import sampling
from volseg.apps.segment.model import Model
from volseg.apps.segment.recipe import Segmentation
from volseg.core import regions
from volseg.core.colours import class_colour
from volseg.core.grid import Grid
from volseg.core.units import format_shape
from volseg.engine.runner import Runner
from volseg.report import page, picture, views
from volseg.report.histogram import histogram
from volseg.report.views import View

OVERLAY = 0.4


def report(
    recipe: Segmentation, model: Model, runner: Runner, record: dict[str, Any] | None = None
) -> str:
    """A page for a recipe on cached inputs. Without a finished run's record, it is a preview."""
    inputs, grid = recipe.inputs, recipe.grid
    job = dataclasses.replace(recipe, names=("label", "confidence")).job(model)
    tiles = sampling.draw_tiles(inputs, job.sources["image"], 1, recipe.voxel.weights, 0, runner)
    bounds, values = tiles[0].bounds, np.concatenate([t.values[0][t.valid] for t in tiles])
    values = values[:: len(values) // 2**19 | 1]
    if model.padding:
        values = values[values != model.padding[0]] if np.ptp(values) else values
    limits = np.quantile(values.astype(float), [0.005, 0.995])
    shown = views.compute(job, views.orthogonal(bounds), runner)
    rows = summary.volume_rows(record, grid) if record else summary.class_rows(model)
    table = [[_swatch(index), *row] for index, row in enumerate(rows[1:])]
    about = f"{format_shape(grid.lengths(grid.dims))} ({', '.join(grid.dims)})"
    parts: list[page.Markup | str] = [
        f"{about}, {summary.describe_spacing(grid)}.",
        summary.verdict_text(model),
        page.section("Volumes" if record else "Classes", page.table(table, ["", *rows[0]])),
        page.section("Slices", *_pictures(shown, grid, limits)),
    ]
    if not record:
        seconds = views.estimate_seconds(recipe.job(model), bounds, runner)
        parts[2:2] = [f"{summary.estimate(seconds, runner.slots)} The shares are the sample's."]
        outlying = views.compute(job, views.outlying(bounds), runner)
        parts.append(page.section("Centre, rim and ends", *_pictures(outlying, grid, limits)))
    caption = "The first channel, on a square-root scale. Voxels that mix classes lie between them."
    parts += [
        page.section(
            "Where it is unsure",
            "Bright voxels are those whose class is in doubt.",
            page.row(*(_figure(_doubt(view), view, grid) for view in shown)),
        ),
        page.section("Histogram and classes", page.row(histogram(values, model.mixture, caption))),
        page.section("Settings", page.table(summary.setting_rows(model, grid))),
    ]
    name = " and ".join(PurePath(image.name).name for image in inputs.images)
    return page.page(f"{'Segmentation' if record else 'Preview'} of {name}", *parts)


def _swatch(index: int) -> page.Markup:
    return page.element("span", "■", style=f"color: rgb{class_colour(index)}")


def _pictures(shown: list[View], grid: Grid, limits: np.ndarray) -> list[page.Markup]:
    greys = [picture.grey(view.values, limits) for view in shown]
    overlays = [
        (grey * (1 - OVERLAY) + picture.coloured(view.labels) * OVERLAY).astype(np.uint8)
        for grey, view in zip(greys, shown, strict=True)
    ]
    return [
        page.row(*(_figure(pixels, view, grid) for pixels, view in zip(row, shown, strict=True)))
        for row in (greys, overlays)
    ]


def _doubt(view: View) -> np.ndarray:
    doubt = (2 * (1 - view.confidence)).clip(0, 1) * (view.labels > 0)
    return (255 * doubt[..., None] ** np.array([0.5, 1, 3])).astype(np.uint8)


def _figure(pixels: np.ndarray, view: View, grid: Grid) -> page.Markup:
    flat = regions.extent(view.region)[1:].index(1)
    down, across = np.delete(np.abs(grid.step[1:]), flat)
    # Scanners count upwards, and pictures downwards.
    return page.picture(
        pixels[::-1] if grid.world else pixels, view.name, np.clip(down / across, 0.125, 8)
    )
