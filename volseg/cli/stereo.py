"""volseg stereo"""

import dataclasses
from typing import Annotated

from cyclopts import Parameter

from volseg.apps.stereo.settings import Method, Settings
from volseg.cli import options
from volseg.errors import InputError


def stereo(
    left: list[str],
    right: str,
    /,
    *,
    output: options.OutputPath,
    max_disparity: int,
    min_disparity: int = Settings.min_disparity,
    method: Method = Settings.method,
    refine: Annotated[bool, Parameter(negative="--no-refine")] = Settings.refine,
    outputs: str | None = None,
    shared: options.Writes = options.WRITES,
) -> int:
    """Find the disparity of a rectified pair of views.

    Parameters
    ----------
    left
        The view that the maps belong to. With --each, several.
    right
        Shows at x - d what the left one shows at x. With --each, such as right/{stem}.png.
    output
        Ends in .tif, .zarr, .nii or .nii.gz. It holds d in pixels, and other maps go beside it.
    max_disparity
        The largest d to try.
    min_disparity
        The smallest. It may be negative.
    method
        The paper's is much worse and slower.
    refine
        Whether the paper's method ends with its refinement by colour and texture.
    outputs
        Some of disparity,confidence,occlusion,preview. By default, all.
    """
    if len(left) > 1 and not shared.cohort.each:
        raise InputError("Give two views, or add --each to match several pairs.")
    if shared.cohort.each:
        if "{" not in right:
            raise InputError("With --each, name every right view, as in right/{stem}.png.")
        shared = dataclasses.replace(shared, suffix=shared.suffix or ".tif")  # PNG has no floats.
    from volseg.apps.stereo.recipe import Stereo
    from volseg.apps.stereo.views import open_pair
    from volseg.cli import jobs

    settings = Settings(max_disparity, min_disparity, method, refine, shared.running.seed)
    names = None if outputs is None else tuple(outputs.split(","))

    def recipe(case: jobs.Case) -> Stereo:
        inputs = open_pair(case.images[0], case.path(right), case.selection)
        return Stereo(inputs, settings, names=names)

    return jobs.save(recipe, left, output, shared)
