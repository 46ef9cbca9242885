"""volseg fit"""

from typing import Annotated

from cyclopts import Parameter

from volseg.cli import options


def fit(
    images: Annotated[list[str], Parameter(name="IMAGE")],
    /,
    *,
    output: options.OutputPath,
    classes: str,
    modelling: options.Modelling = options.MODELLING,
    reading: options.Reading = options.READING,
    running: options.Running = options.RUNNING,
) -> None:
    """Fit a model and save it, for `volseg segment --model`.

    Parameters
    ----------
    images
        Several are the channels of one.
    output
        The JSON file to write.
    classes
        How many classes to fit, or auto.
    """
    from volseg.cli import jobs, tables
    from volseg.fitting.sampling import SAMPLE_BYTES
    from volseg.io.inputs import Inputs
    from volseg.io.scratch import Scratch
    from volseg.segmentation import Segmentation, beside_priors
    from volseg.units import format_bytes

    fitting, folder = modelling.fitting(classes, running.seed), running.scratch_for(output)
    inputs = Inputs.open(images, modelling.mask, reading.selection(folder))
    inputs = beside_priors(inputs, modelling.priors)
    jobs.check_model_path(output, inputs.paths, running.overwrite)
    jobs.introduce(inputs, running)
    with running.runner() as runner, Scratch(folder) as scratch:
        runner.slots_for(max(SAMPLE_BYTES * runner.local, inputs.staging_memory(runner)), "fit")
        if running.dry_run:
            print(f"Scratch  up to {format_bytes(inputs.scratch_bytes(runner))} in {folder}")
            return
        recipe = Segmentation(inputs, fitting, slices=modelling.slices)
        model = recipe.prepared(inputs.staged(runner, scratch), runner).model
    assert model is not None
    jobs.write_text(output, model.to_json())
    running.say(f"Wrote {output}\n{tables.settings_table(model, inputs.grid)}\n")
    running.say(tables.model_table(model))
