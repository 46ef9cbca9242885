"""Images that need no tuning: noise-free ones, blank ones, and one object alone on padding."""

import numpy as np

from volseg.apps.sampling import distinct_values
from volseg.apps.segment.fit.clustering import class_count
from volseg.apps.segment.fit.clustering.clusters import REAL_DIP
from volseg.apps.segment.fit.clustering.scale_space import BLURS
from volseg.apps.segment.fit.clustering.start import Start
from volseg.apps.segment.fit.sample.mosaic import Mosaic
from volseg.apps.segment.fit.screened_sample import ScreenedSample
from volseg.apps.segment.fit.settings import Fitting
from volseg.apps.segment.mean_field import Sweeps
from volseg.apps.segment.model import Model
from volseg.core import regions
from volseg.engine.sample import Tile
from volseg.stats.em import VARIANCE_FLOOR
from volseg.stats.mixture import Mixture
from volseg.stats.padding import dilated

STRUCTURE_LAG, STRUCTURE = 4, 0.15  # noise is less alike than this, so many voxels apart
UNRELATED = 0.07  # the correlation of neighbours that rounding and a camera's pattern can give
MIN_BLANK_VOXELS = 1000
EMPTY_STEP, EMPTY_SHARE = 20, 1e-9  # of a class that is not there; the step in widths of the noise
FIELD_OF_VIEW = 0.5  # a scan fills this share of its image, and an object less
BLANK = "The image shows only one class, so the others are empty."


def noise_free(tiles: list[Tile], channels: int, fitting: Fitting) -> Model | None:
    """An image with no more values than classes is its own answer."""
    most = fitting.count or class_count.MAX_CLASSES
    if fitting.fixes_classes or fitting.tunes:
        return None
    levels = np.array(distinct_values(tiles, channels, most + 1), float)
    if len(levels) > most:
        return None
    unit = np.diag(np.square(levels.std(0) + (levels.std(0) == 0)))
    mixture = Mixture(np.ones(len(levels)), levels, np.array([unit] * len(levels)))
    narrowing = max(min(gap for _, _, gap in mixture.neighbours()) / 20, 1e-6) ** 2
    labels = (mixture.classify(tile.values[:, tile.valid]) for tile in tiles)
    counts = sum(np.bincount(each, minlength=len(levels)) for each in labels) + np.ones(len(levels))
    return Model(
        Mixture(counts / counts.sum(), levels, mixture.covariances * narrowing),
        sweeps=Sweeps(),
        doubts=(),
    )


def is_blank(start: Start) -> bool:
    """Whether the image is noise about one level: it has neither a dip nor any structure."""
    mosaic = start.level.mosaic
    if not start.partition or np.count_nonzero(mosaic.counted) <= MIN_BLANK_VOXELS:
        return False
    steps = np.ptp(start.mixture.means[:, : len(mosaic.values)], axis=0)
    dips = start.partition.has_dip
    if (steps <= 2 * mosaic.quanta).all():  # A dim image also dips between one count and the next.
        if start.level.variance == BLURS[0] and _correlation(mosaic, 1) < UNRELATED:
            return True
        dips = start.valley >= REAL_DIP
    return not dips and _correlation(mosaic, STRUCTURE_LAG) < STRUCTURE


def _correlation(mosaic: Mosaic, lag: int) -> float:
    """Between voxels so far apart, along the axis where it is greatest."""
    values = mosaic.values[:, :256]
    values = values.clip(
        *np.nanquantile(values[..., ::7], [0.005, 0.995], (1, 2, 3), keepdims=True)
    )
    gaps = np.nan_to_num(values - np.nanmean(values, (1, 2, 3), keepdims=True)).astype(np.float32)
    lines = (np.moveaxis(gaps, axis + 1, 0) for axis in mosaic.axes)
    found = max((abs((each[lag:] * each[:-lag]).sum(dtype=float)) for each in lines), default=0)
    return found / (np.square(gaps).sum(dtype=float) + 1e-30)


def one_class(sample: ScreenedSample, count: int) -> Model:
    """All of the scan in the first class. Any others lie above it, where only dust can reach."""
    values = sample.mosaic.flat(sample.mosaic.values)
    values = values[:, :: values.shape[1] // 2**16 | 1].astype(float)
    values = values.clip(*np.quantile(values, [1e-3, 1 - 1e-3], 1, keepdims=True))
    covariance = np.atleast_2d(np.cov(values, bias=True)) + VARIANCE_FLOOR * np.eye(len(values))
    means = values.mean(1) + np.outer(np.arange(count), EMPTY_STEP * np.sqrt(covariance.diagonal()))
    mixture = Mixture(
        np.append(1, [EMPTY_SHARE] * (count - 1)), means, np.array([covariance] * count)
    )
    window = tuple(np.multiply(sample.mosaic.reach, 1 / 3))
    sweeps = Sweeps(start=window) if count > 1 else Sweeps()
    return Model(sample.scale.undo(mixture), sweeps=sweeps, doubts=(BLANK,) * (count > 1))


def padding_is_a_class(sample: ScreenedSample, start: Start, fitting: Fitting) -> bool:
    """Whether objects stand alone on the padding, or it is to be labelled and a class is left."""
    if not (sample.fills and start.partition) or fitting.family == "histogram":
        return False
    seen, count = start.partition.classes_seen, len(start.mixture.means)
    if fitting.label_padding and seen < count:
        return True
    return not _is_field_of_view(sample) and (
        (seen == 1 and count == 2) or not _classes_touch(start)
    )


def _is_field_of_view(sample: ScreenedSample) -> bool:
    """Whether what the padding leaves fills most of the image, a rectangle, or its whole width."""
    mosaic = sample.mosaic
    inside = np.isfinite(mosaic.values[0])
    y, x = (np.broadcast_to(part, inside.shape)[inside][::3] for part in mosaic.places()[2:])
    height, width = regions.extent(sample.bounds)[2:]
    box = (np.ptp(y) + 1) * (np.ptp(x) + 1) / (height * width)
    return 1 - sample.padded > min(FIELD_OF_VIEW, 0.93 * box)


def _classes_touch(start: Start) -> bool:
    """Objects that differ in brightness lie apart, where the parts of one object touch."""
    labels = start.labels()
    inner = ~dilated(labels == 0, 2)
    left, right = labels[..., :-1], labels[..., 1:]
    rim = np.count_nonzero((left == 0) != (right == 0))
    return bool(np.count_nonzero((left != right) & inner[..., 1:]) > 0.02 * rim)
