"""The smaller of two classes as objects, which may differ in brightness or in width."""

from dataclasses import dataclass

import numpy as np

from volseg.apps.segment.brightness import OwnBrightness, local_maximum
from volseg.apps.segment.fit.clustering.start import CLEAR_GAP, Start
from volseg.apps.segment.fit.sample.mosaic import Mosaic, Scale, blur_by_variance

VARIED = 0.15  # the spread of the objects' brightness beyond the noise, as a share of it
NOISIER = 2  # photon noise alone makes objects this much wider than their background
# What an object keeps of its contrast under more blur: a solid one at least, a thin one at most.
SOLID, THIN = 0.86, 0.93
DIM, MAX_RANGE = 0.2, 6  # the share of the objects that is not dimmed, and the most dimming
MIN_DEPTH, MAX_DEPTH = 1.05, 1.45  # of a thin class's true contrast, over the one that it shows
MAX_SHARE, SPARSE, MIN_POINTS = 0.6, 0.2, 20


@dataclass(frozen=True)
class Objects:
    """Contrasts run from 0 at the background to 1 at the objects' usual level."""

    background: np.ndarray  # (C,)
    step: np.ndarray  # (C,)
    share: float  # of the image that they fill
    noise: float  # of the blurred background
    contrasts: np.ndarray  # at the objects' level voxels, the greatest nearby
    kept: np.ndarray  # and the share of their own that more blur leaves
    reach: tuple[float, ...]

    @classmethod
    def of(cls, start: Start) -> Objects | None:
        if not start.partition or len(start.mixture.means) != 2 or start.rough:
            return None
        mosaic, where, (background, level) = (
            start.level.mosaic,
            start.level.where,
            start.mixture.means,
        )
        across = (level - background) / np.square(level - background).sum()
        along = np.tensordot(across.astype("f4"), mosaic.values, 1) - np.float32(
            across @ background
        )
        variance = max(start.level.variance if start.gap < CLEAR_GAP else 0, 1)
        blurred = blur_by_variance(along[None], variance * np.array(mosaic.reach))
        (own,) = mosaic.flat(blurred, where)
        if not MIN_POINTS < np.count_nonzero(own > 0.5) < len(own) - MIN_POINTS:
            return None
        widths = [
            np.ptp(np.quantile(own[side][::3], [0.16, 0.84])) / 2
            for side in (own <= 0.5, own > 0.5)
        ]
        share = np.mean(mosaic.flat(blurred) > 0.5)
        # The background is the larger class, or of two like ones the more even.
        if share > MAX_SHARE or (share > 1 - MAX_SHARE and widths[0] > widths[1]):
            background, level, blurred, own, widths = (
                level,
                background,
                1 - blurred,
                1 - own,
                widths[::-1],
            )
        (nearby,) = mosaic.flat(local_maximum(blurred[0], mosaic.reach)[None], where)
        (coarse,) = mosaic.flat(blur_by_variance(blurred, mosaic.reach), where)
        inside = (own > np.clip(5 * widths[0], 0.25, 0.5)) & (own > 0.6 * nearby)
        if np.count_nonzero(inside) < MIN_POINTS:
            return None
        return cls(
            background,
            level - background,
            float(min(share, 1 - share)),
            widths[0],
            nearby[inside],
            coarse[inside] / own[inside],
            mosaic.reach,
        )

    @property
    def _differ(self) -> bool:
        """In brightness, beyond what noise and the dimming of small objects explain."""
        logs = np.log(self.contrasts)
        slope = max(np.cov(self.kept, logs)[0, 1] / (self.kept.var() + 1e-6), 0)
        spread = np.ptp(np.quantile(logs - slope * self.kept, [0.1, 0.9])) / 2.5
        return bool(spread**2 - (NOISIER * self.noise) ** 2 > VARIED**2)

    @property
    def varied(self) -> bool:
        """Whether each has its own brightness. In thin ones, width would pass for it."""
        return self._differ and bool(np.median(self.kept) > SOLID)

    @property
    def deepest(self) -> np.ndarray | None:
        """The level that thin objects of one brightness reach where they are widest."""
        if self._differ or np.median(self.kept) > THIN or self.share > SPARSE:
            return None
        depth = np.quantile(self.contrasts, 0.99) - 3 * self.noise
        return self.background + min(depth, MAX_DEPTH) * self.step if depth > MIN_DEPTH else None

    @property
    def levels(self) -> np.ndarray:
        """Of the background and of a dim object."""
        return self.background + np.outer([0, np.quantile(self.contrasts, DIM)], self.step)

    def own_brightness(self, scale: Scale) -> OwnBrightness:
        dim, bright = np.quantile(self.contrasts, [DIM, 0.999]).tolist()
        background, faint = self.levels * scale.spread + scale.centre
        return OwnBrightness(background, faint, min(bright / dim, MAX_RANGE), self.reach)


def evened(mosaic: Mosaic, scale: Scale, brightness: OwnBrightness) -> Mosaic:
    values = brightness.evened(scale.restored(mosaic.values), np.isfinite(mosaic.values[0]))
    return mosaic.with_values(scale.apply(values))
