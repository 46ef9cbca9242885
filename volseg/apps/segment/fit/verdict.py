"""Whether a fit can be trusted: the reasons for doubt that the image itself gives."""

import numpy as np

from volseg.apps.segment.fit.clustering import clusters
from volseg.apps.segment.fit.clustering.clusters import PLAIN_SHOULDER
from volseg.apps.segment.fit.clustering.start import Start
from volseg.apps.segment.fit.sample.mosaic import Mosaic, Scale, blur_by_variance
from volseg.stats.padding import eroded
from volseg.stats.softmax import argmax_labels

MAX_UNSURE = 0.2  # the expected share of a class's voxels that belong to another
MAX_NESTED = 0.08  # of the objects' outlines: the length of those of much stronger parts in them
DEEP = 4  # voxels inside an object, which its own edge does not reach
FURTHER_VALLEY, FURTHER_SHARE = 0.8, 0.05  # of a class that was not asked for


def of_start(start: Start, scale: Scale, varied: bool) -> tuple[str, ...]:
    """Doubts that the histogram raises. If objects are `varied`, more peaks are no more classes."""
    if not start.partition:
        return ()
    doubts, count = [], len(start.mixture.means)
    more = clusters.partition(start.level.cluster, count + 1, fill=False)
    further = more.valley > FURTHER_VALLEY and more.mixture.weights.min() > FURTHER_SHARE
    if len(more.clusters) > count and further and not varied:
        doubts.append(f"The image shows more than {count} classes, so two of them share a label.")
    weakest = min(start.partition.boundaries, key=lambda each: each.shoulder, default=None)
    if weakest and weakest.shoulder < PLAIN_SHOULDER:
        level = (weakest.first.centre + weakest.second.centre)[0] / 2 * scale.spread[0]
        doubts.append(
            f"The histogram hardly dips between the classes that meet near "
            f"{level + scale.centre[0]:.4g}, so their shares are uncertain."
        )
    return tuple(doubts)


def of_result(probability: np.ndarray, mosaic: Mosaic, start: Start) -> tuple[str, ...]:
    """Doubts about the classes' probabilities (K, z, y, x) on a part of the sample."""
    labels, count, doubts = argmax_labels(probability) - 1, len(probability), []
    found, wrong = labels[mosaic.counted], 1 - probability.max(0)[mosaic.counted]
    counts = np.bincount(found, minlength=count)
    unsure = (np.bincount(found, wrong, count) / np.maximum(counts, 1)).max()
    if start.partition and not counts.all():
        doubts.append(f"Only {np.count_nonzero(counts)} of the {count} classes stand apart.")
    if not start.partition and np.count_nonzero(counts) == 1:
        doubts.append("All of the image falls in one of the given classes. Check their scale.")
    if unsure > MAX_UNSURE:
        doubts.append(f"The classes overlap: about {unsure:.0%} of one is mislabelled.")
    if count == 2 and counts.all() and _nested(labels == counts.argmin(), mosaic) > MAX_NESTED:
        doubts.append(
            "The objects hold parts of over twice their contrast, which two classes cannot show. "
            "Try more classes, or scribbles."
        )
    return tuple(doubts)


def _nested(objects: np.ndarray, mosaic: Mosaic) -> float:
    """The outlines of much stronger parts deep inside the objects, over the objects' own."""
    blurred, objects = blur_by_variance(mosaic.values, mosaic.reach), objects & mosaic.counted
    others = mosaic.counted & ~objects
    background, typical = (
        np.median(mosaic.flat(blurred, part)[:, ::3], 1) for part in (others, objects)
    )
    step = typical - background
    strong = np.tensordot(step, blurred, 1) > step @ background + 2 * step @ step
    deep = eroded(objects, DEEP, mosaic.axes)[..., 1:]
    inner = np.count_nonzero((strong[..., 1:] != strong[..., :-1]) & deep)
    outer = (objects[..., 1:] & others[..., :-1]) | (others[..., 1:] & objects[..., :-1])
    return inner / (np.count_nonzero(outer) + 1)
