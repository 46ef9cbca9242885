"""volseg decide"""

import dataclasses
from typing import Annotated, Any

from cyclopts import Parameter

from volseg.apps.decide.settings import Decision, Kind
from volseg.cli import options


def decide(
    layers: Annotated[list[str], Parameter(name="LAYERS")],
    /,
    *,
    output: options.OutputPath,
    filter: str | None = None,
    guide: str | None = None,
    weights: str | None = None,
    sweeps: int = Decision.sweeps,
    coupling: float = Decision.coupling,
    sharpness: float = Decision.sharpness,
    kind: Kind | None = None,
    mask: str | None = None,
    slices: bool = False,
    probabilities: bool = False,
    confidence: bool = False,
    shared: options.Writes = options.WRITES,
) -> int:
    """Turn your own probabilities, such as a network's or ilastik's, into smooth labels.

    Parameters
    ----------
    layers
        A file with one channel a class. Several are fused.
    output
        Ends in .zarr, .nii, .nii.gz, .tif or .png.
    filter
        Such as gaussian:1.5, gaussian:2mm or membrane:20.
    guide
        The image that an edge-aware filter follows.
    weights
        One for each file, such as 0.7,0.3. By default they count equally.
    sweeps
        Posterior sweeps after the filter.
    coupling
        The weight of a voxel's neighbours in those sweeps.
    sharpness
        Multiplies the filtered log-likelihoods.
    kind
        What the layers hold. By default, logarithms or logits if any value is negative.
    mask
        An image that is above 0 where to segment, or the word cylinder.
    slices
        Treat the slices as independent 2-D images.
    probabilities
        Also write each class's probability.
    confidence
        Also write the probability of the chosen class.
    """
    from volseg.apps.decide.recipe import Layering
    from volseg.cli import cohort, jobs, tables
    from volseg.io.inputs import Inputs

    def recipe(case: jobs.Case) -> Layering:
        parts = [Layering.of_layers(path, kind, case.selection) for path in case.images]
        chain = Layering.fused(parts, options.numbers(weights, "--weights"))
        chain = dataclasses.replace(chain, slices=slices).restricted(
            case.path(mask), case.selection
        )
        if filter:
            path = case.path(guide)
            chain = chain.smoothed(filter, Inputs.open(path) if path else None)
        names = options.output_names(probabilities, confidence)
        return chain.decided(Decision(sharpness, sweeps, coupling), names)

    def summary(recipe: Layering, record: dict[str, Any]) -> str:
        return tables.volume_table(record, recipe.grid)

    return jobs.save(recipe, layers, output, shared, summary=summary, table=cohort.VOLUMES)
