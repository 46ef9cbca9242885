"""Classes for a colour picture of textured things.

Such classes are regions, not materials: what varies inside one is texture, and no simulation of an
instrument tells how much of it to smooth. So the settings are fixed, and favour whole regions.
"""

import numpy as np

from volseg.filters.sweeps import Sweeps
from volseg.fitting import start
from volseg.fitting.mosaic import Mosaic
from volseg.model import Model
from volseg.models import em
from volseg.models.gaussian import Mixture, Moments

STEPS, VOXELS, STRIDE = 24, 2**18, 7
STILL = 1e-3  # the share of the labels that changes in a step


def fit_regions(mosaic: Mosaic, classes: int, seed: int) -> Model:
    """From k-means, refit each class to the region that the sweeps give it."""
    reach = np.array(mosaic.reach)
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
    level = next(start.ladder(mosaic, mosaic.values, first=2))
    mixture = em.k_means(mosaic.flat(level.features), classes, seed)
    labels = start.Start(level, mixture).labels()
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
    return Model(mixture, sweeps=sweeps)
