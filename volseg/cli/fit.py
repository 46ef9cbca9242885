"""volseg fit"""

from typing import Annotated

from cyclopts import Parameter

from volseg.cli import options


def fit(
    images: Annotated[list[str], Parameter(name="IMAGE")],
    /,
    *,
    output: options.OutputPath,
    classes: int,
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
        How many classes to fit.
    """
    from volseg.cli import jobs, tables
    from volseg.io.inputs import Inputs
    from volseg.io.scratch import Scratch
    from volseg.segmentation import Segmentation
    from volseg.units import format_bytes

    fitting, folder = modelling.fitting(classes, running.seed), running.scratch_for(output)
    inputs = Inputs.open(images, modelling.mask, reading.selection(folder))
    jobs.check_model_path(output, inputs.paths, running.overwrite)
    jobs.introduce(inputs, running)
    with running.runner() as runner, Scratch(folder) as scratch:
        if running.dry_run:
            print(f"Scratch  up to {format_bytes(inputs.scratch_bytes(runner))} in {folder}")
            return
        recipe = Segmentation(inputs, fitting, slices=modelling.slices)
        model = recipe.prepared(inputs.staged(runner, scratch), runner).model
    assert model is not None
    jobs.write_text(output, model.to_json())
    running.say(f"Wrote {output}\n{tables.model_table(model)}")
