"""volseg brain"""

import functools
from typing import Annotated, Literal

from cyclopts import Parameter

from volseg.cli import options


def brain(
    images: Annotated[list[str], Parameter(name="IMAGE")],
    /,
    *,
    output: options.OutputPath,
    mask: str | None = None,
    priors: Annotated[list[str] | None, Parameter(consume_multiple=1)] = None,
    contrast: Literal["t1", "t2", "pd", "flair"] | None = None,
    bias: Annotated[bool, Parameter(negative="--no-bias")] = True,
    each: bool = False,
    suffix: str = ".nii.gz",
    reading: options.Reading = options.READING,
    storing: options.Storing = options.STORING,
    running: options.Running = options.RUNNING,
) -> int:
    """Find CSF, grey and white matter in a skull-stripped or masked scan.

    Parameters
    ----------
    images
        Several are registered contrasts of one head.
    output
        The folder to write to.
    mask
        Above 0 in the brain. By default, the voxels of the first image that are not 0.
    priors
        Probability maps of CSF, grey and white matter, on the image's grid.
    contrast
        Of the first image. By default T1, which is checked.
    bias
        Fit and undo a bias field.
    each
        Run the images as separate jobs, and write one table of volumes.
    suffix
        The format of the images in the folder, such as .zarr.
    """
    from volseg.apps.brain.recipe import Brain
    from volseg.apps.masking import open_inputs
    from volseg.apps.segment.model import Model
    from volseg.apps.segment.recipe import beside_priors
    from volseg.apps.segment.summary import verdict_text
    from volseg.cli import cohort, jobs, tables
    from volseg.engine.runner import Runner
    from volseg.run import Saving

    def prepare(runner: Runner, paths: list[str], mask: str | None, target: str) -> Saving:
        inputs = open_inputs(paths, mask, reading.selection(running.scratch_for(target)))
        maps = [cohort.companion(paths[0], prior) for prior in priors or ()]
        recipe = Brain(beside_priors(inputs, maps), contrast, bias, running.seed)
        task = jobs.saving(recipe, target, runner, storing, running, suffix=suffix)
        jobs.introduce(inputs, running)
        return task

    with running.runner() as runner:
        if each:
            start = functools.partial(prepare, runner)
            return cohort.run_each(images, mask, output, suffix, start, running, folders=True)
        task = prepare(runner, images, mask, output)
        record = jobs.carry_out(task, running)
    if record:
        running.say(verdict_text(Model.from_dict(record["model"])) + "\n")
        running.say(tables.volume_table(record, task.recipe.grid))
    return 0
