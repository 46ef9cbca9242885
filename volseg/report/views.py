"""Slices of an image with their labels, computed on the spot by the job's own function."""

import dataclasses
import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from volseg.core import regions
from volseg.core.regions import Region
from volseg.engine.block import Block
from volseg.engine.job import BlockFunction, Job
from volseg.engine.runner import Runner

SLICE_EDGE, TILE_EDGE = 512, 192
TIMED_VOXELS = 2**22


@dataclass(frozen=True)
class View:
    """One plane of a job, as arrays (rows, columns)."""

    name: str
    region: Region
    values: np.ndarray  # of the first channel
    labels: np.ndarray
    confidence: np.ndarray


def _around(point: Sequence[float], flat: int, edge: int, bounds: Region) -> Region:
    """A plane across one of the axes (z, y, x), about a point given in shares of the bounds."""
    parts = []
    for axis, (share, part) in enumerate(zip(point, bounds[1:], strict=True)):
        length = 1 if axis == flat else min(edge, part.stop - part.start)
        start = int(part.start + share * (part.stop - part.start) - length // 2)
        start = min(max(start, part.start), part.stop - length)
        parts.append(slice(start, start + length))
    return (slice(bounds[0].start, bounds[0].start + 1), *parts)


def orthogonal(bounds: Region) -> dict[str, Region]:
    lengths = regions.extent(bounds)[1:]
    flats = [axis for axis in range(3) if min(np.delete(lengths, axis)) > 1] or [0]
    planes = {axis: _around([0.5] * 3, axis, SLICE_EDGE, bounds) for axis in flats}
    return {f"{'zyx'[axis]} = {plane[axis + 1].start}": plane for axis, plane in planes.items()}


def outlying(bounds: Region) -> dict[str, Region]:
    """Where one model is likeliest to fail: cupping shows at the rim, and decay at the ends."""
    points = {"centre": (0.5, 0.5, 0.5), "rim": (0.5, 0.5, 0.97)}
    if regions.extent(bounds)[1] > 1:
        points |= {"first end": (0.03, 0.5, 0.5), "last end": (0.97, 0.5, 0.5)}
    else:
        points |= {"top": (0, 0.03, 0.5), "bottom": (0, 0.97, 0.5)}
    return {name: _around(point, 0, TILE_EDGE, bounds) for name, point in points.items()}


def compute(job: Job, planes: dict[str, Region], runner: Runner) -> list[View]:
    """The job must give the label and the confidence."""
    preview = job.as_pass("preview", functools.partial(_view, job.compute))
    return list(preview.map(runner, list(planes.values()), planes))


def _view(function: BlockFunction, block: Block, name: str) -> View:
    results, extent = function(block), list(regions.extent(block.keep))
    extent.remove(1)
    layers = block["image"][0][block.keep].copy(), results["label"], results["confidence"]
    return View(name, block.cell, *(layer.reshape(extent) for layer in layers))


def estimate_seconds(job: Job, bounds: Region, runner: Runner) -> float:
    """The whole job's reading and computing, from the time of one box in the middle."""
    box = regions.grow(job.lead.chunks, job.shape, TIMED_VOXELS / job.lead.channels)
    box = regions.clip((1, *box[1:]), job.shape)
    middle = [(part.start + part.stop) // 2 for part in bounds]
    corner = [
        min(at // edge * edge, n - edge) for at, edge, n in zip(middle, box, job.shape, strict=True)
    ]
    region = regions.shift(regions.whole(box), corner)
    timing = job.as_pass("time", functools.partial(_timed, job.compute))
    (seconds,) = dataclasses.replace(timing, halo=(0, 0, 0, 0)).map(runner, [region])
    return seconds * regions.size(bounds) / math.prod(box) / runner.slots


def _timed(function: BlockFunction, block: Block) -> float:
    began = time.perf_counter()
    function(block)
    return time.perf_counter() - began
