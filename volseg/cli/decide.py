"""volseg decide"""

from typing import Annotated, Literal

from cyclopts import Parameter

from volseg.cli import options


def decide(
    layers: Annotated[list[str], Parameter(name="LAYERS")],
    /,
    *,
    output: options.OutputPath,
    filter: str | None = None,
    guide: str | None = None,
    weights: str | None = None,
    sweeps: int = 0,
    coupling: float = 4.5,
    sharpness: float = 1.0,
    kind: Literal["probability", "log"] | None = None,
    mask: str | None = None,
    slices: bool = False,
    probabilities: bool = False,
    confidence: bool = False,
    reading: options.Reading = options.READING,
    storing: options.Storing = options.STORING,
    running: options.Running = options.RUNNING,
) -> None:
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
        An image that is above 0 where to segment.
    slices
        Treat the slices as independent 2-D images.
    probabilities
        Also write each class's probability.
    confidence
        Also write the probability of the chosen class.
    """
    import dataclasses

    from volseg.apps.decide.recipe import Layering
    from volseg.apps.segment.methods import Method
    from volseg.cli import jobs, tables
    from volseg.io.inputs import Inputs

    selection = reading.selection(running.scratch_for(output))
    parts = [Layering.of_layers(path, kind, selection) for path in layers]
    recipe = Layering.fused(parts, options.numbers(weights, "--weights"))
    recipe = dataclasses.replace(recipe, slices=slices).restricted(mask, selection)
    if filter:
        recipe = recipe.smoothed(filter, Inputs.open(guide) if guide else None)
    method = Method("msl", sweeps=sweeps, coupling=coupling, sharpness=sharpness)
    recipe = recipe.decided(method, options.output_names(probabilities, confidence))
    with running.runner() as runner:
        task = jobs.saving(recipe, output, runner, storing, running)
        for part in parts:
            jobs.introduce(part.inputs, running)
        record = jobs.carry_out(task, running)
    if record:
        running.say(tables.volume_table(record, recipe.grid))
