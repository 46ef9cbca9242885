"""Brain tissue."""

import xarray as xr

from volseg.apps.brain.recipe import Brain
from volseg.apps.brain.settings import Contrast, Settings
from volseg.apps.masking import open_inputs
from volseg.apps.segment.recipe import beside_priors
from volseg.engine.opening import open_runner
from volseg.engine.plan import BlockShape
from volseg.io.inputs import Image
from volseg.io.paths import Location
from volseg.io.selection import Selection, Spacing
from volseg.lazy_results import lazy_dataset
from volseg.run import fit


def brain(
    image: Image,
    *,
    mask: Image | None = None,
    priors: Image | None = None,
    contrast: Contrast | None = None,
    bias: bool = Settings.bias,
    axes: str | None = None,
    spacing: Spacing | None = None,
    block: BlockShape = None,
    map_overlap: bool = False,
    seed: int = 0,
    memory: int | str | None = None,
    workers: int | None = None,
    progress: bool = False,
    scratch: Location | None = None,
) -> xr.Dataset:
    """CSF, grey and white matter in a skull-stripped or masked scan.

    Parameters
    ----------
    image : array, path, or a list of them
        Several are registered contrasts of one head.
    mask : array or path, optional
        By default, the voxels of the first image that are not 0.
    priors : three arrays or paths, optional
        Of CSF, grey and white matter, on the image's grid.
    contrast : {"t1", "t2", "pd", "flair"}, optional
        Of the first image. By default T1, which is checked.
    bias : bool
        Fit and undo a bias field.
    axes, spacing, block, map_overlap, seed, memory, workers, progress, scratch
        As for `segment`.

    Returns
    -------
    xarray.Dataset
        Lazy ``label`` (1 CSF, 2 grey, 3 white), ``probability_*`` and ``fraction_*`` for csf, grey
        and white, ``corrected`` and ``bias``. `save` writes it to a folder, with a report.
    """
    inputs = beside_priors(
        open_inputs(image, mask, Selection(axes, spacing, scratch=scratch)), priors
    )
    with open_runner(workers, memory, progress) as runner:
        fitted = fit(Brain(inputs, Settings(contrast, bias, seed)), runner, scratch)
    result = lazy_dataset(fitted, image, block, map_overlap, respaced=spacing is not None)
    return result.assign_attrs(model=fitted.model.to_json())
