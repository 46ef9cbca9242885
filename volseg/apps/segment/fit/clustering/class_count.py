"""How many classes an image shows."""

from collections.abc import Sequence

import numpy as np

from volseg.apps.segment.fit.clustering import clusters
from volseg.apps.segment.fit.clustering.clusters import REAL_DIP, Partition
from volseg.apps.segment.fit.clustering.scale_space import Level, scale_space
from volseg.apps.segment.fit.sample.mosaic import Mosaic

MAX_CLASSES = 16
FURTHER = 0.7  # a further valley must be this deep, beside the first: fringes give shallow ones
THIN = 0.03  # of the step across a class: more blur changes a thin thing's value by more


def evidence(mosaic: Mosaic) -> tuple[float, ...]:
    """For 2, 3 and more classes, the depth of the shallowest valley at the best blur."""
    depths = np.zeros(MAX_CLASSES)
    for level in scale_space(mosaic, mosaic.values):
        for found in clusters.partitions(level.cluster, MAX_CLASSES, fill=False):
            at = len(found.clusters) - 2
            whole = found.classes_seen == len(found.clusters)
            if (
                0 <= at < MAX_CLASSES - 1
                and whole
                and found.valley > depths[at]
                and _are_solid(found, level)
            ):
                depths[at] = found.valley
    return tuple(depths[: supported_count(depths)].round(3).tolist())


def supported_count(depths: Sequence[float] | np.ndarray) -> int:
    """The most classes that valleys part, which is 1 if there is none."""
    least = max(REAL_DIP, FURTHER * max(depths))
    return max((n for n, depth in enumerate(depths, 2) if depth >= least), default=1)


def _are_solid(found: Partition, level: Level) -> bool:
    """Whether no class between two others is made of their thin parts, which blur has mixed."""
    inner = [index for index, cluster in enumerate(found.clusters) if found.is_inner(cluster)]
    if not inner:
        return True
    mosaic, means = level.mosaic, found.mixture.means
    points, (bends,) = (
        mosaic.flat(part, level.where) for part in (level.features, level.bends[None])
    )
    stride = len(bends) // 2**17 | 1
    nearest = np.square(points[:, ::stride] - means[:, :, None]).sum(1).argmin(0)
    usual = [
        np.median(part) if (part := bends[::stride][nearest == k]).size else np.inf
        for k in range(len(means))
    ]
    steps = (
        sum(b.contrast for b in found.boundaries if found.clusters[k] in (b.first, b.second))
        for k in inner
    )
    return all(
        usual[k] <= THIN * step + 1.5 * min(usual) for k, step in zip(inner, steps, strict=True)
    )
