"""volseg convert"""

from volseg.cli import options


def convert(
    images: options.Images,
    /,
    *,
    output: options.OutputPath,
    shared: options.Writes = options.WRITES,
) -> int:
    """Copy an image to another format, with its geometry.

    Parameters
    ----------
    images
        Several become the channels of one.
    output
        Ends in .zarr, .nii, .nii.gz, .tif or .png.
    """
    from volseg.apps.convert.recipe import Copy
    from volseg.cli import jobs

    return jobs.save(lambda case: Copy.of(case.inputs()), images, output, shared)
