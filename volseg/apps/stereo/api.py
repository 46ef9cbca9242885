"""Stereo."""

from collections.abc import Sequence

import xarray as xr

from volseg.apps.stereo.recipe import Stereo
from volseg.apps.stereo.settings import Method, Settings
from volseg.apps.stereo.views import open_pair
from volseg.engine.opening import open_runner
from volseg.engine.plan import BlockShape
from volseg.io.inputs import Image
from volseg.io.paths import Location
from volseg.io.selection import Selection
from volseg.lazy_results import as_names, lazy_dataset
from volseg.run import fit


def stereo(
    left: Image,
    right: Image,
    max_disparity: int,
    *,
    min_disparity: int = Settings.min_disparity,
    method: Method = Settings.method,
    refine: bool = Settings.refine,
    outputs: str | Sequence[str] | None = None,
    axes: str | None = None,
    block: BlockShape = None,
    map_overlap: bool = False,
    seed: int = 0,
    memory: int | str | None = None,
    workers: int | None = None,
    progress: bool = False,
    scratch: Location | None = None,
) -> xr.Dataset:
    """Find how far each pixel of the left view has moved in the right one. The maps are lazy.

    Parameters
    ----------
    left, right : array or path
        Rectified views of one size, so that ``left[y, x]`` shows what ``right[y, x - d]`` does.
        Stacks of views are matched plane by plane.
    max_disparity, min_disparity : int
        The range of d, with both ends. It may be negative.
    method : {"auto", "paper"}
        The paper's is much worse and slower, and makes its counting passes now.
    refine : bool
        Whether the paper's method ends with its refinement by colour and texture.
    outputs : str or sequence of str, optional
        Any of the variables below; by default all.
    axes, block, map_overlap, seed, memory, workers, progress, scratch
        As for `segment`.

    Returns
    -------
    xarray.Dataset
        On the left view's grid. ``disparity`` is float32, in pixels, with occlusions filled; it is
        NaN only where the left view is not finite. ``confidence`` runs from 0, for a filled pixel,
        towards 1. ``occlusion`` is 1 where the right view does not show the pixel; the paper's
        method has none. ``preview`` is the disparity in colour, from blue (far) to red (near).

    Examples
    --------
    >>> import numpy as np, volseg
    >>> scene = np.random.default_rng(0).random((40, 90))
    >>> result = volseg.stereo(scene[:, :80], scene[:, 7:87], max_disparity=15)
    >>> round(float(np.median(result.disparity.values)), 1)
    7.0
    """
    inputs = open_pair(left, right, Selection(axes, scratch=scratch))
    names = None if outputs is None else as_names(outputs)
    settings = Settings(max_disparity, min_disparity, method, refine, seed)
    with open_runner(workers, memory, progress) as runner:
        fitted = fit(Stereo(inputs, settings, names=names), runner, scratch)
    return lazy_dataset(fitted, left, block, map_overlap)
