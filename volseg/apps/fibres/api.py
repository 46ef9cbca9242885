"""Fibre orientations."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from volseg.apps.fibres.recipe import NAMES, Fibres
from volseg.apps.fibres.settings import B0_THRESHOLD, DEFAULT_METHOD, Method
from volseg.apps.fibres.sphere import BASIS
from volseg.apps.fibres.tables import Tables
from volseg.apps.masking import with_mask
from volseg.core.grid import World, as_matrix
from volseg.engine.opening import open_runner
from volseg.engine.plan import BlockShape
from volseg.errors import InputError
from volseg.io.formats.series import frames_as_channels
from volseg.io.inputs import Image, Inputs
from volseg.io.paths import Location
from volseg.io.selection import Selection
from volseg.lazy_results import as_names, lazy_dataset
from volseg.run import fit

type Table = Location | ArrayLike
_SCANNER = 1  # NIfTI's code for such an affine


def fibres(
    image: Image,
    bval: Table | None = None,
    bvec: Table | None = None,
    *,
    grad: Table | None = None,
    mask: Image | None = None,
    method: Method = DEFAULT_METHOD,
    noise: float | Image | None = None,
    rician: bool | None = None,
    response: Table | Sequence[Table] | None = None,
    b0_threshold: float = B0_THRESHOLD,
    outputs: str | Sequence[str] = NAMES,
    affine: ArrayLike | None = None,
    axes: str | None = None,
    block: BlockShape = None,
    map_overlap: bool = False,
    memory: int | str | None = None,
    workers: int | None = None,
    progress: bool = False,
    scratch: Location | None = None,
) -> xr.Dataset:
    """Find the fibres in a diffusion MRI scan. Noise and response are estimated now; maps are lazy.

    Parameters
    ----------
    image : path or array
        A preprocessed scan. A bare array's axes are (x, y, z, volume), as nibabel gives them.
    bval, bvec : path or array, optional
        FSL's tables: b in s/mm², and vectors along the image's axes. By default, the files of the
        scan's name beside it.
    grad : path or array, optional
        MRtrix's table, in place of those: rows of x, y, z in scanner space, and b.
    mask : path or array, optional
        Above 0 where to fit. By default, the voxels that look like tissue.
    method : {"pooled", "msl", "gmmf"}
    noise : float, path or array, optional
        The noise's standard deviation in the image's units, or a map of it.
    rician : bool, optional
        Whether the values are magnitudes. By default they are, unless many are negative.
    response : optional
        ``(axial, radial)`` in mm²/s, a ``response.json``, another result's ``attrs["response"]``,
        or a list of those to average.
    b0_threshold : float
        The largest b-value that counts as unweighted.
    outputs : str or sequence of str
        Which variables to compute. By default, all.
    affine : array (4, 4), optional
        A bare array's place in the scanner. Without one, vectors and results are along the array's
        own x, y and z, as in DIPY.
    axes, block, map_overlap, memory, workers, progress, scratch
        As for `segment`.

    Returns
    -------
    xarray.Dataset
        ``peaks`` (x, y, z of up to three fibres in scanner space, each as long as its fraction),
        ``fod`` (45 harmonics in MRtrix's basis), ``fibre_fraction``, ``isotropic_fraction`` (grey
        and fluid), ``count``, ``colour`` and ``mask``. All are 0 outside the mask. `save` writes it
        to a folder, with the response and a report.

    Examples
    --------
    >>> import numpy as np, volseg
    >>> vectors = np.random.default_rng(0).normal(size=(31, 3))
    >>> vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    >>> b = np.r_[0, [1000] * 30]
    >>> along_y = np.exp(-b * (0.3e-3 + 1.4e-3 * vectors[:, 1] ** 2))
    >>> result = volseg.fibres(np.tile(along_y, (4, 4, 4, 1)), b, vectors)
    >>> np.abs(result.peaks.values[0, 0, 0, :3]).round(1)
    array([0., 1., 0.], dtype=float32)
    """
    if (
        axes is None
        and not isinstance(image, xr.DataArray)
        and len(getattr(image, "shape", ())) == 4
    ):
        named = getattr(getattr(image, "metadata", None), "dimension_names", None)
        axes = None if named else "xyzc"
    selection = Selection(axes, scratch=scratch)
    inputs = Inputs.open(image, selection)
    if affine is not None:
        inputs = _placed(inputs, np.asarray(affine, float))
    inputs = with_mask(frames_as_channels(inputs), mask, selection)
    tables = Tables(bval, bvec, grad, b0_threshold).found_beside(image)
    recipe = Fibres.of(inputs, tables, method, noise, rician, response, as_names(outputs))
    with open_runner(workers, memory, progress) as runner:
        fitted = fit(recipe, runner, scratch)
    result = lazy_dataset(fitted, image, block, map_overlap, respaced=affine is not None)
    found = fitted.model
    return result.assign_attrs(
        response=found.response.to_json(), noise=found.noise.sigma * found.level, harmonics=BASIS
    )


def _placed(inputs: Inputs, affine: np.ndarray) -> Inputs:
    if affine.shape != (4, 4) or not np.isfinite(affine).all() or not np.linalg.det(affine):
        raise InputError("The affine must be an invertible 4 × 4 matrix, as nibabel gives it.")
    sizes = np.linalg.norm(affine[:3, :3], axis=0)
    form = as_matrix(affine / [*sizes, 1])
    grid = dataclasses.replace(
        inputs.grid,
        step=(1.0, *sizes[::-1].tolist()),
        origin=(0.0,) * 4,
        unit="millimeter",
        world=World(form, form, _SCANNER, _SCANNER),
    )
    images = tuple(dataclasses.replace(image, grid=grid) for image in inputs.images)
    return dataclasses.replace(inputs, images=images, uncropped=grid)
