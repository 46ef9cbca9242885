"""volseg stereo"""

import dataclasses
from typing import Annotated, Literal

from cyclopts import Parameter

from volseg.cli import options


def stereo(
    left: str,
    right: str,
    /,
    *,
    output: options.OutputPath,
    max_disparity: int,
    min_disparity: int = 0,
    method: Literal["auto", "paper"] = "auto",
    refine: Annotated[bool, Parameter(negative="--no-refine")] = True,
    outputs: str | None = None,
    reading: options.Reading = options.READING,
    storing: options.Storing = options.STORING,
    running: options.Running = options.RUNNING,
) -> None:
    """Find the disparity of a rectified pair of views.

    Parameters
    ----------
    left
        The view that the maps belong to.
    right
        Shows at x - d what the left one shows at x.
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
    from volseg.apps.stereo.recipe import Stereo
    from volseg.apps.stereo.views import open_pair
    from volseg.cli import jobs

    inputs = open_pair(left, right, reading.selection(running.scratch_for(output)))
    names = None if outputs is None else tuple(outputs.split(","))
    recipe = Stereo(inputs, min_disparity, max_disparity, method, refine, names, running.seed)
    running = dataclasses.replace(running, block=running.block or recipe.block)
    with running.runner() as runner:
        task = jobs.saving(recipe, output, runner, storing, running)
        jobs.introduce(inputs, running)
        jobs.carry_out(task, running)
