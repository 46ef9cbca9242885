"""volseg fibres"""

import contextlib
from typing import Annotated, Any

from cyclopts import Parameter

from volseg.apps.fibres.settings import B0_THRESHOLD, DEFAULT_METHOD, Method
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
    method: Method = DEFAULT_METHOD,
    noise: str | None = None,
    rician: Annotated[bool | None, Parameter(negative="--no-rician")] = None,
    response: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    b0_threshold: Annotated[float, Parameter(name="--b0-threshold")] = B0_THRESHOLD,
    shared: options.Writes = options.WRITES,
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
    """
    if len(images) > 1 and not shared.cohort.each:
        raise InputError("Give one 4-D scan, or add --each to run several as separate jobs.")
    from volseg.apps.fibres.recipe import Fibres
    from volseg.apps.fibres.summary import facts
    from volseg.apps.fibres.tables import Tables
    from volseg.apps.masking import with_mask
    from volseg.cli import cohort, jobs
    from volseg.cli.tables import aligned
    from volseg.io.formats.series import frames_as_channels

    def recipe(case: jobs.Case) -> Fibres:
        inputs = with_mask(frames_as_channels(case.inputs()), case.path(mask), case.selection)
        tables = Tables(case.path(bval), case.path(bvec), case.path(grad), b0_threshold)
        tables = tables.found_beside(case.images[0])
        sigma: Any = case.path(noise)
        with contextlib.suppress(TypeError, ValueError):
            sigma = float(sigma)
        shared.running.say(f"Gradients from {' and '.join(path.name for path in tables.paths)}")
        return Fibres.of(inputs, tables, method, sigma, rician, case.paths(response))

    def summary(recipe: Fibres, record: dict[str, Any]) -> str:
        return aligned(facts(recipe.gradients, record), left=2)

    return jobs.save(
        recipe, images, output, shared, summary=summary, table=cohort.VOLUMES, folders=True
    )
