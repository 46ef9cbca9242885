"""Denoising, stereo and scribbles need no more memory than their jobs tell the plan."""

import math
import tracemalloc

import numpy as np
import pytest
from painting import grains

import volseg
from volseg.core import regions
from volseg.engine.block import Block
from volseg.io.arrays import origin_of

RANDOM = np.random.default_rng(0)


def denoised(shape, dtype, axes, **options):
    return volseg.denoise((100 * RANDOM.random(shape)).astype(dtype), axes=axes, **options)


def matched(shape, highest, **options):
    views = (255 * RANDOM.random((2, *shape))).astype(np.uint8)
    return volseg.stereo(*views, highest, axes="yxc", **options).disparity


def scribbled(shape, channels, **options):
    image, _, strokes = grains(shape)
    layers = np.stack([np.roll(image, shift, -1) for shift in range(channels)])
    return volseg.segment(
        layers, scribbles=strokes, axes="c" + "zyx"[-len(shape) :], **options
    ).label


@pytest.mark.parametrize(
    "make",
    [
        lambda: denoised((60, 128, 128), "u2", "zyx"),
        lambda: denoised((3, 700, 800), "f8", "cyx", family="rician"),
        lambda: denoised((400, 500), "u1", "yx", method="paper"),
        lambda: matched((300, 1100, 3), 40),
        lambda: matched((200, 300, 1), 200),
        lambda: matched((60, 200, 1), 40, method="paper"),
        lambda: scribbled((40, 90, 200), 1),
        lambda: scribbled((500, 600), 3),
        lambda: scribbled((30, 70, 100), 3, method="msl"),
    ],
)
def test_a_block_stays_within_its_workspace(make):
    job = origin_of(make()).maker.fitted.job()
    whole = regions.whole(job.shape)
    arrays = {name: source.read(whole)[:, 0] for name, source in job.sources.items()}
    job.function(Block.of(**{name: a[:, :1, :9, :60] for name, a in arrays.items()}))  # compiles
    tracemalloc.start()
    results = job.function(Block.of(**arrays))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    allowed = job.workspace + job.workspace_per_voxel * math.prod(job.shape)
    assert peak - sum(result.nbytes for result in results.values()) <= allowed
