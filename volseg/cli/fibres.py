"""volseg fibres"""

import contextlib
import functools
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from volseg.cli import options
from volseg.errors import InputError


def fibres(
    images: Annotated[list[str], Parameter(name="DWI")],
    /,
    *,
    output: options.OutputPath,
    bval: str | None = None,
    bvec: str | None = None,
    grad: str | None = None,
    mask: str | None = None,
    method: Literal["pooled", "msl", "gmmf"] = "pooled",
    noise: str | None = None,
    rician: Annotated[bool | None, Parameter(negative="--no-rician")] = None,
    response: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    b0_threshold: Annotated[float, Parameter(name="--b0-threshold")] = 100,
    each: bool = False,
    suffix: str = ".nii.gz",
    reading: options.Reading = options.READING,
    storing: options.Storing = options.STORING,
    running: options.Running = options.RUNNING,
) -> int:
    """Find the fibre orientations in a preprocessed diffusion MRI scan.

    Parameters
    ----------
    images
        A 4-D scan. With --each, several.
    output
        A folder for the peaks, harmonics, fractions and report.
    bval
        FSL's b-values. By default, the file of the scan's name beside it.
    bvec
        FSL's vectors, found in the same way.
    grad
        MRtrix's table of x y z b rows, in place of those two.
    mask
        An image that is above 0 where to fit. By default, the voxels that look like tissue.
    method
        pooled averages the signal of like neighbours; msl and gmmf smooth the fitted weights.
    noise
        The noise's standard deviation, or an image of it. By default it is estimated.
    rician
        Whether the values are magnitudes. By default they are, unless many are negative.
    response
        The response.json of earlier runs, which are averaged, or AXIAL,RADIAL in mm²/s.
    b0_threshold
        The largest b-value that counts as unweighted.
    each
        Give every scan a folder. In other paths, {folder} and {stem} stand for the scan's.
    suffix
        The images' format: .nii.gz, .nii or .zarr.
    """
    if len(images) > 1 and not each:
        raise InputError("Give one 4-D scan, or add --each to run several as separate jobs.")
    from volseg.apps.fibres.recipe import Fibres
    from volseg.apps.fibres.response import response_file
    from volseg.apps.fibres.summary import facts
    from volseg.apps.fibres.tables import Tables
    from volseg.apps.masking import with_mask
    from volseg.cli import cohort, jobs
    from volseg.cli.tables import aligned
    from volseg.engine.runner import Runner
    from volseg.io.formats.series import frames_as_channels
    from volseg.io.inputs import Inputs
    from volseg.run import Saving

    def prepare(runner: Runner, paths: list[str], mask: str | None, target: str) -> Saving:
        own = functools.partial(cohort.companion, paths[0])
        selection = reading.selection(running.scratch_for(target))
        inputs = with_mask(frames_as_channels(Inputs.open(paths, selection)), mask, selection)
        tables = Tables(own(bval), own(bvec), own(grad), b0_threshold).found_beside(paths[0])
        sigma: Any = own(noise)
        with contextlib.suppress(TypeError, ValueError):
            sigma = float(sigma)
        recipe = Fibres.of(inputs, tables, method, sigma, rician, response)
        also_read = [*tables.paths, *filter(None, map(response_file, response or ()))]
        task = jobs.saving(recipe, target, runner, storing, running, also_read, suffix)
        jobs.introduce(recipe.inputs, running)
        running.say(f"Gradients from {' and '.join(path.name for path in tables.paths)}")
        return task

    with running.runner() as runner:
        if each:
            one = functools.partial(prepare, runner)
            return cohort.run_each(images, mask, output, suffix, one, running, folders=True)
        task = prepare(runner, images, cohort.companion(images[0], mask), output)
        record = jobs.carry_out(task, running)
    if record:
        assert isinstance(task.recipe, Fibres)
        running.say(aligned(facts(task.recipe.gradients, record), left=2))
    return 0
