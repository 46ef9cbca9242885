"""Classes for a colour picture of textured things.

Such classes are regions, not materials: what varies inside one is texture, and no simulation of an
instrument tells how much of it to smooth. So the settings are fixed, and favour whole regions.
"""

import numpy as np

from volseg.apps.segment.fit.clustering.scale_space import scale_space
from volseg.apps.segment.fit.clustering.start import Start
from volseg.apps.segment.fit.screened_sample import ScreenedSample
from volseg.apps.segment.fit.settings import Fitting
from volseg.apps.segment.fit.simulation.imaging import Imaging
from volseg.apps.segment.mean_field import Sweeps
from volseg.apps.segment.model import Model
from volseg.stats import em
from volseg.stats.mixture import Mixture, Moments

STEPS, VOXELS, STRIDE = 24, 2**18, 7
# A dark field's least share, and its greatest spread beside the image's.
BACKGROUND, PLAIN = 0.5, 0.25
STILL = 1e-3  # the share of the labels that changes in a step


def is_photograph(start: Start, imaging: Imaging, fitting: Fitting) -> bool:
    """A flat, textured colour picture of several classes, none of which is a plain background."""
    mosaic, found = start.level.mosaic, start.partition
    settings = (
        fitting.noise,
        fitting.blur,
        fitting.correlation,
        fitting.coupling,
        fitting.sweeps,
        fitting.family,
        fitting.covariance,
        fitting.preset,
    )
    free = (
        all(value is None for value in settings)
        and fitting.wanted.name in ("auto", "bf-gmm")
        and not fitting.every_voxel
    )
    if not (free and found and imaging.textured and len(found.clusters) > 2) or mosaic.reach[0]:
        return False
    if (
        len(mosaic.values) != 3
        or np.linalg.matrix_rank(start.level.cluster.covariance, rtol=1e-5) < 3
    ):
        return False
    darkest = min(found.clusters, key=lambda cluster: cluster.centre.sum())
    return (
        darkest.size < BACKGROUND * start.level.cluster.size
        or darkest.covariance.trace() > PLAIN**2
    )


def fit_regions(sample: ScreenedSample, classes: int) -> Model:
    """From k-means, refit each class to the region that the sweeps give it."""
    mosaic, reach = sample.mosaic, np.array(sample.mosaic.reach)
    sweeps = Sweeps(
        count=16,
        coupling=3.0,
        match=tuple(0.15 * reach),
        start=tuple(0.3 * reach),
        window=tuple(reach / 3),
        start_gain=0.1,
        gain=0.1,
        rarity=-0.03,  # The sweeps alone would let large classes swallow small ones.
    )
    level = next(scale_space(mosaic, mosaic.values, first=2))
    mixture = em.k_means(mosaic.flat(level.features), classes, 0)
    labels = Start(level, mixture).labels()
    planes = mosaic.typical(labels, VOXELS)
    mosaic, labels = mosaic.planes(planes), labels[planes]
    stride = STRIDE if labels.size > VOXELS / 8 else 1
    values, before = mosaic.flat(mosaic.values)[:, ::stride].astype(float), 0
    for _ in range(STEPS):
        found = labels[mosaic.counted][::stride]
        member = found == np.arange(1, classes + 1)[:, None]
        refitted = Moments.weighted(mixture, values, member).update(mixture, False, 1e-5)
        mixture = Mixture(np.maximum(refitted.weights, 1e-3), refitted.means, refitted.covariances)
        if np.mean(found != before) < STILL:
            break
        labels, before = mosaic.classify(mixture, sweeps)[0], found
    return Model(sample.scale.undo(mixture), sweeps=sweeps, preset="photograph")
