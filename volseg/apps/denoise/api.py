"""Denoising."""

from collections.abc import Sequence

import xarray as xr

from volseg.apps.denoise.recipe import Denoising
from volseg.apps.denoise.settings import Family, Method, Settings
from volseg.apps.masking import open_inputs
from volseg.engine.opening import open_runner
from volseg.engine.plan import BlockShape
from volseg.io.inputs import Image
from volseg.io.paths import Location
from volseg.io.selection import Selection, Spacing
from volseg.lazy_results import lazy_dataset
from volseg.run import fit


def denoise(
    image: Image,
    sigma: float | Sequence[float] | None = None,
    *,
    family: Family = Settings.family,
    gain: float | Sequence[float] | None = None,
    method: Method = Settings.method,
    mask: Image | None = None,
    slices: bool = False,
    axes: str | None = None,
    spacing: Spacing | None = None,
    block: BlockShape = None,
    map_overlap: bool = False,
    seed: int = 0,
    memory: int | str | None = None,
    workers: int | None = None,
    progress: bool = False,
    scratch: Location | None = None,
) -> xr.DataArray:
    """Remove noise. Its level is estimated now, once for the image; the result is lazy.

    Parameters
    ----------
    image : array, path, or a list of them
        As for `fit`. Channels are denoised together, and time points one by one.
    sigma : float, or one a channel, optional
        The noise's standard deviation, in the image's units. With Poisson noise it is the read
        noise, and with Rician noise that of the real and the imaginary part.
    family : {"gaussian", "poisson", "rician"}
        Poisson suits counts of photons, and Rician suits magnitude MRI.
    gain : float, or one a channel, optional
        With Poisson noise, the image's units for one photon.
    method : {"auto", "paper"}
        The paper's filters a layer for each grey level, and is much worse.
    mask : array, path or "cylinder", optional
        Voxels outside it, like those that are not finite, keep their values and affect no others.
    slices : bool
        Treat the slices as independent 2-D images that share one level of noise.
    axes, spacing, block, map_overlap, seed, memory, workers, progress, scratch
        As for `segment`.

    Returns
    -------
    xarray.DataArray
        With the image's shape, dtype and geometry. ``attrs["sigma"]`` lists each channel's noise at
        its median value, and with Poisson noise ``attrs["gain"]`` its gain.

    Examples
    --------
    >>> import numpy as np, volseg
    >>> truth = np.zeros((64, 64)); truth[:, 30:] = 100
    >>> clean = volseg.denoise(truth + np.random.default_rng(0).normal(0, 20, truth.shape))
    >>> round(clean.attrs["sigma"][0], -1), bool((clean - truth).std() < 4)
    (20.0, True)
    """
    inputs = open_inputs(image, mask, Selection(axes, spacing, scratch=scratch))
    recipe = Denoising(inputs, Settings(sigma, family, gain, method, slices, seed))
    with open_runner(workers, memory, progress) as runner:
        fitted = fit(recipe, runner, scratch)
    result = lazy_dataset(fitted, image, block, map_overlap, respaced=spacing is not None)["image"]
    result.attrs["sigma"] = list(fitted.model.sigma)
    if family == "poisson":
        result.attrs["gain"] = list(fitted.model.gain)
    return result
