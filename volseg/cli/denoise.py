"""volseg denoise"""

from typing import Any

from volseg.apps.denoise.settings import Family, Method, Settings
from volseg.cli import options


def denoise(
    images: options.Images,
    /,
    *,
    output: options.OutputPath,
    sigma: str | None = None,
    family: Family = Settings.family,
    gain: str | None = None,
    method: Method = Settings.method,
    mask: str | None = None,
    slices: bool = False,
    shared: options.Writes = options.WRITES,
) -> int:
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
    from volseg.apps.denoise.noise import NoiseModel
    from volseg.apps.denoise.recipe import Denoising
    from volseg.cli import jobs

    settings = Settings(sigma, family, gain, method, slices, shared.running.seed)

    def summary(recipe: Denoising, record: dict[str, Any]) -> str:
        found = NoiseModel.from_dict(record["noise"])
        sigmas, gains = (", ".join(f"{v:.4g}" for v in part) for part in (found.sigma, found.gain))
        tail = f" at the median value, gain {gains}" if family == "poisson" else ""
        return f"{family.capitalize()} noise: sigma {sigmas}{tail}"

    return jobs.save(
        lambda case: Denoising(case.inputs(mask), settings), images, output, shared, summary=summary
    )
