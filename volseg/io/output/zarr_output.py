"""The groups and metadata of a Zarr output, which xarray and OME-Zarr readers both open."""

import dataclasses
import json
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from volseg.core.colours import class_colour
from volseg.core.grid import AXES, Grid, pick
from volseg.core.regions import Shape
from volseg.engine.job import Output
from volseg.io.output.durable import sync_contents
from volseg.io.output.shards import Layout, Target, create_array

LARGE_VOXELS, LARGE_AXIS = 512**3, 4096  # an image past either gets a pyramid by default
TOP_VOXELS, TOP_AXIS = 256**3, 2048  # what a viewer shows at once


def pyramid_factors(grid: Grid, pyramid: bool | None) -> list[Shape]:
    """By how much each level shrinks the one before. Thick axes wait for the others."""
    if pyramid is None:
        pyramid = math.prod(grid.shape[1:]) > LARGE_VOXELS or max(grid.shape[1:]) > LARGE_AXIS
    factors: list[Shape] = []
    while pyramid and max(grid.shape[1:]) > 1:
        if factors and math.prod(grid.shape[1:]) <= TOP_VOXELS and max(grid.shape[1:]) <= TOP_AXIS:
            break
        axes = list(zip(grid.shape[1:], map(abs, grid.step[1:]), strict=True))
        finest = min(step for length, step in axes if length > 1)
        factors.append(
            (1, *(2 if length > 1 and step < 2 * finest else 1 for length, step in axes))
        )
        grid = grid.shrink(factors[-1], average=False)
    return factors


def members_of(grid: Grid, output: Output, levels: int) -> list[str]:
    """The names that an output takes in a store's root."""
    if not output.main:
        return [output.name]
    coarser = (f"s{level}" for level in range(1, levels + 1))
    return [*grid.dims_with(output.channels is not None), *coarser, output.name]


def level_grids(grid: Grid, output: Output, factors: list[Shape]) -> list[Grid]:
    grids = [grid]
    for factor in factors:
        grids.append(grids[-1].shrink(factor, average=output.kind != "label"))
    return grids


def level_path(output: Output, level: int) -> str:
    return f"s{level}/{output.name}" if level else output.name


def target_of(root: Path, grid: Grid, output: Output, level: int) -> Target:
    dims = grid.dims_with(output.channels is not None)
    group = root if output.main else root / output.name
    return Target(output, dims, group / level_path(output, level))


def create_level(
    root: Path, grid: Grid, output: Output, level: int, layout: Layout, zarr_format: int
) -> None:
    """One level's array, beside the coordinates by which xarray places it."""
    target = target_of(root, grid, output, level)
    group = zarr.open_group(target.path.parent, mode="a", zarr_format=zarr_format)
    array = create_array(target.path, target.dims, grid.shape, output, layout, zarr_format)
    attributes: dict[str, Any] = {}
    if output.kind == "fraction" and output.dtype == np.uint8:
        attributes["scale_factor"] = 1 / 255
    if grid.world:
        attributes["world"] = json.dumps(dataclasses.asdict(grid.world))
    array.update_attributes(attributes)
    for dim in target.dims:
        values, about = np.array(output.channels), {}
        if dim != "c":
            values, about = grid.coordinates(dim), coordinate_attributes(grid, dim)
        elif values.dtype.kind not in "iuf":
            values = values.astype(np.dtypes.StringDType())
        options: dict[str, Any] = {"dimension_names": [dim], "attributes": about}
        if zarr_format == 2:
            options = {"fill_value": None, "attributes": {**about, "_ARRAY_DIMENSIONS": [dim]}}
        group.create_array(dim, data=values, config={"write_empty_chunks": True}, **options)


def coordinate_attributes(grid: Grid, dim: str) -> dict[str, Any]:
    unit = grid.time_unit if dim == "t" else grid.unit
    assumed = {"assumed": True} if dim in grid.assumed_spacing else {}
    return {"step": grid.step[AXES.index(dim)], **({"units": unit} if unit else {}), **assumed}


def image_attributes(grids: list[Grid], output: Output, version: str) -> dict[str, Any]:
    """The attributes that make a group an OME-Zarr image."""
    grid, dims = grids[0], grids[0].dims_with(output.channels is not None)
    kinds = {"t": ("time", grid.time_unit), "c": ("channel", None)}
    axes = []
    for dim in dims:
        kind, unit = kinds.get(dim, ("space", grid.unit))
        axes.append({"name": dim, "type": kind, **({"unit": unit} if unit else {})})
    datasets = [
        {
            "path": level_path(output, level),
            "coordinateTransformations": [
                {"type": "scale", "scale": pick(dims, placed.step, 1.0)},
                {"type": "translation", "translation": pick(dims, placed.origin, 0.0)},
            ],
        }
        for level, placed in enumerate(grids)
    ]
    own_version = {"version": version} if version == "0.4" else {}
    method = "nearest" if output.kind == "label" else "mean"
    image = {"name": output.name, "axes": axes, "datasets": datasets, "type": method}
    ome: dict[str, Any] = {"multiscales": [image | own_version]}
    if output.kind == "label":
        colours = [
            {"label-value": value, "rgba": [*class_colour(index), 255]}
            for index, value in enumerate(output.classes)
        ]
        ome["image-label"] = ({"colors": colours} if colours else {}) | own_version
    return ome if version == "0.4" else {"ome": {"version": version, **ome}}


def write_group(path: Path, attributes: dict[str, Any], zarr_format: int) -> None:
    """Replace the metadata of a group in a workspace, and leave its members."""
    attributes = json.loads(json.dumps(attributes, allow_nan=False))
    for file in filter(Path.is_file, list(path.glob("*"))):  # A crash may have torn one.
        file.unlink()
    zarr.create_group(path, zarr_format=zarr_format, attributes=attributes)


def consolidate(path: Path, zarr_format: int) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns that format 3 has not yet adopted this.
        zarr.consolidate_metadata(path, zarr_format=zarr_format)
    sync_contents(path)
