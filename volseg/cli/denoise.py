"""volseg denoise"""

from typing import Annotated, Literal

from cyclopts import Parameter

from volseg.cli import options


def denoise(
    images: Annotated[list[str], Parameter(name="IMAGE")],
    /,
    *,
    output: options.OutputPath,
    sigma: str | None = None,
    family: Literal["gaussian", "poisson", "rician"] = "gaussian",
    gain: str | None = None,
    method: Literal["auto", "paper"] = "auto",
    mask: str | None = None,
    slices: bool = False,
    reading: options.Reading = options.READING,
    storing: options.Storing = options.STORING,
    running: options.Running = options.RUNNING,
) -> None:
    """Remove an image's noise, and keep its type, range and geometry.

    Parameters
    ----------
    images
        Several are the channels of one.
    output
        Ends in .zarr, .nii, .nii.gz, .tif or .png.
    sigma
        The noise's standard deviation, or one a channel, such as 12,9,15. By default, estimated.
    family
        Poisson suits counts of photons, and Rician suits magnitude MRI.
    gain
        With Poisson noise, the image's units for one photon; --sigma is then the read noise.
    method
        The paper's filters a layer for each grey level, and is much worse.
    mask
        An image that is above 0 where to denoise, or the word cylinder. The rest is copied.
    slices
        Treat the slices as independent 2-D images that share one level of noise.
    """
    from volseg.apps.denoise.noise import Noise, Stated
    from volseg.apps.denoise.recipe import Denoising
    from volseg.apps.masking import open_inputs
    from volseg.cli import jobs

    stated = Stated(family, sigma, gain)  # type: ignore[arg-type]
    inputs = open_inputs(images, mask, reading.selection(running.scratch_for(output)))
    recipe = Denoising(inputs, stated, method, slices, running.seed)
    with running.runner() as runner:
        task = jobs.saving(recipe, output, runner, storing, running)
        jobs.introduce(inputs, running)
        record = jobs.carry_out(task, running)
    if record:
        found = Noise.from_dict(record["noise"])
        sigmas, gains = (", ".join(f"{v:.4g}" for v in part) for part in (found.sigma, found.gain))
        tail = f" at the median value, gain {gains}" * (family == "poisson")
        running.say(f"{family.capitalize()} noise: sigma {sigmas}{tail}")
