"""volseg convert"""

from typing import Annotated

from cyclopts import Parameter

from volseg.cli import options


def convert(
    images: Annotated[list[str], Parameter(name="IMAGE")],
    /,
    *,
    output: options.OutputPath,
    reading: options.Reading = options.READING,
    storing: options.Storing = options.STORING,
    running: options.Running = options.RUNNING,
) -> None:
    """Copy an image to another format, with its geometry.

    Parameters
    ----------
    images
        Several become the channels of one.
    output
        Ends in .zarr, .nii, .nii.gz, .tif or .png.
    """
    from volseg.cli import jobs
    from volseg.io.inputs import Inputs
    from volseg.run import Copy

    inputs = Inputs.open(images, reading.selection(running.scratch_for(output)))
    with running.runner() as runner:
        task = jobs.saving(Copy.of(inputs), output, runner, storing, running)
        jobs.introduce(inputs, running)
        jobs.carry_out(task, running)
