"""Going on from the sample's fit with passes over every voxel."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from volseg.apps.segment.fit.imaging import regress
from volseg.apps.segment.fit.mosaic import Mosaic, Scale
from volseg.apps.segment.fit.papers import settled
from volseg.apps.segment.fit.rounds import Tuned
from volseg.apps.segment.fit.scene import Scene
from volseg.core import regions
from volseg.core.regions import Region
from volseg.engine import sample
from volseg.engine.runner import Task
from volseg.engine.sample import Tile
from volseg.engine.source import Source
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

    scene: Scene

    def regressed(self, tuned: Tuned) -> Tuned:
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

        return settled(em.climb(mixture, expect, mixture.tied, MAX_PASSES, TOLERANCE))

    def _over(self, statistic: Callable[[Mosaic], Any], classes: int) -> Any:
        scene, sources = self.scene, self.scene.sources
        voxels = max(PIECE_VALUES / classes / (1 + sources[0].channels), 2**12)
        step = regions.grow((1,) * 4, sources[0].shape, voxels, (0, 1, 1, 1))
        tasks = (
            Task(
                sources,
                region,
                (region, scene.scale, scene.mosaic.reach, scene.fills, statistic),
                regions.size(region),
            )
            for region in regions.cells(scene.bounds, step)
        )
        needed = 32 * PIECE_VALUES
        needed += sum(math.prod(step) * source.voxel_bytes + source.overhead for source in sources)
        return scene.runner.reduce("fit", _of_tile, tasks, regions.size(scene.bounds), needed)


def _of_tile(
    sources: Sequence[Source],
    region: Region,
    scale: Scale,
    reach: Taps,
    fills: Sequence[Padding],
    statistic: Callable[[Mosaic], Any],
) -> Any:
    blocks = [source.read(region)[:, 0] for source in sources]
    tile = Tile(blocks[0], sample.valid_voxels(blocks) & ~covered(fills, blocks[0]), region, region)
    return statistic(Mosaic.of([tile], scale, reach)) if tile.valid.any() else None


def _regression(tuned: Tuned, mosaic: Mosaic) -> Regression:
    return regress(mosaic, tuned.labels(mosaic), tuned.imaging)[0]


def _moments(mixture: Mixture, degrees: float | None, mosaic: Mosaic) -> Moments:
    return Moments.of(mixture, mosaic.flat(mosaic.values).astype(float), 1.0, degrees)
