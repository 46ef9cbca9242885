"""Going on from the sample's fit with passes over every voxel."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from volseg.apps.segment.fit.papers import settled
from volseg.apps.segment.fit.sample.mosaic import Mosaic, Scale
from volseg.apps.segment.fit.screened_sample import ScreenedSample
from volseg.apps.segment.fit.simulation.imaging import regress
from volseg.apps.segment.fit.simulation.rounds import TunedModel
from volseg.engine.block import Block
from volseg.engine.passes import Cells, Pass
from volseg.engine.sample import Tile
from volseg.filters.blur import Taps
from volseg.stats import em
from volseg.stats.mixture import Mixture, Moments
from volseg.stats.padding import Padding, covered
from volseg.stats.regression import Regression

PIECE_VALUES = 2**22  # voxels times classes and channels, in one task
MAX_PASSES, TOLERANCE = 20, 1e-5


@dataclasses.dataclass(frozen=True)
class Passes:
    """Statistics of every valid voxel, from tiles that the image's shape alone decides."""

    sample: ScreenedSample

    def regressed(self, tuned: TunedModel) -> TunedModel:
        """One pass: the classes' shares, means and noise, given the tuned method's labels."""
        guess = tuned.imaging.classes
        regression = self._over(functools.partial(_regression, tuned), len(guess.means))
        classes = regression.solve(guess.means, em.VARIANCE_FLOOR, tuned.imaging.textured)
        return dataclasses.replace(
            tuned, imaging=dataclasses.replace(tuned.imaging, classes=classes)
        )

    def climbed(self, mixture: Mixture, degrees: float | None) -> Mixture:
        """Plain EM, at one pass a step."""

        def expect(mixture: Mixture) -> Moments:
            return self._over(functools.partial(_moments, mixture, degrees), len(mixture.means))

        return settled(em.run_em(mixture, expect, mixture.tied, MAX_PASSES, TOLERANCE))

    def _over(self, statistic: Callable[[Mosaic], Any], classes: int) -> Any:
        sample, sources = self.sample, self.sample.sources
        image = sources["image"]
        voxels = max(PIECE_VALUES / classes / (1 + image.channels), 2**12)
        cells = dataclasses.replace(Cells.of_shape(image.shape, voxels), bounds=sample.bounds)
        function = functools.partial(
            _of_block, sample.scale, sample.mosaic.reach, sample.fills, statistic
        )
        return Pass("fit", sources, function, workspace=32 * PIECE_VALUES).reduce(
            sample.runner, cells
        )


def _of_block(
    scale: Scale,
    reach: Taps,
    fills: Sequence[Padding],
    statistic: Callable[[Mosaic], Any],
    block: Block,
) -> Any:
    image = block["image"]
    tile = Tile(image, block.valid() & ~covered(fills, image), block.cell, block.cell)
    return statistic(Mosaic.of([tile], scale, reach)) if tile.valid.any() else None


def _regression(tuned: TunedModel, mosaic: Mosaic) -> Regression:
    return regress(mosaic, tuned.labels(mosaic), tuned.imaging)[0]


def _moments(mixture: Mixture, degrees: float | None, mosaic: Mosaic) -> Moments:
    return Moments.of(mixture, mosaic.flat(mosaic.values).astype(float), 1.0, degrees)
