"""volseg fit"""

from typing import Annotated

from cyclopts import Parameter

from volseg.cli import options
from volseg.errors import InputError


def fit(
    images: Annotated[list[str], Parameter(name="IMAGE")],
    /,
    *,
    output: options.OutputPath,
    classes: str | None = None,
    scribbles: str | None = None,
    report: str | None = None,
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
    scribbles
        Strokes to learn the classes from, in place of --classes.
    report
        Write an HTML preview on tiles from the centre, rim and ends, with the full run's time.
    """
    if (classes is None and not modelling.fixes_classes) == (scribbles is None):
        raise InputError(
            "Give one of --classes with a number, --means, --thresholds or --scribbles."
        )
    from volseg.apps.masking import open_inputs
    from volseg.apps.segment import report as reporting
    from volseg.apps.segment.fit.sampling import SAMPLE_BYTES
    from volseg.apps.segment.recipe import Segmentation, beside_priors
    from volseg.cli import jobs, tables
    from volseg.io.output.durable import write_text
    from volseg.io.paths import local_path
    from volseg.io.scratch import Scratch

    if scribbles is not None:
        from volseg.cli.scribbling import Request

        request = Request(scribbles, None, report, modelling, reading, running)
        return request.fit(images, output)
    fitting, folder = modelling.fitting(classes, running.seed), running.scratch_for(output)
    inputs = open_inputs(images, modelling.mask, reading.selection(folder))
    inputs = beside_priors(inputs, modelling.priors)
    # A run that was stopped during its report has left its model, which the fit gives again.
    resuming = bool(report and not local_path(report).exists())
    jobs.check_text_path(output, "model", inputs.paths, running.overwrite or resuming)
    if report:
        jobs.check_text_path(
            report, "report", inputs.paths, running.overwrite, [local_path(output)]
        )
    jobs.introduce(inputs, running)
    with running.runner() as runner, Scratch(folder) as scratch:
        runner.slots_for(max(SAMPLE_BYTES * runner.local, inputs.caching_memory(runner)), "fit")
        if running.dry_run:
            print("Scratch ", jobs.scratch_text(inputs.scratch_bytes(runner), folder))
            return
        recipe = Segmentation(inputs, fitting, slices=modelling.slices)
        recipe = recipe.prepared(inputs.cached(runner, scratch), runner)
        model = recipe.model
        assert model is not None
        saved = local_path(output)
        if not (saved.exists() and saved.read_bytes() == model.to_json().encode()):
            jobs.check_text_path(output, "model", inputs.paths, running.overwrite)
            write_text(output, model.to_json())
        if report:
            write_text(report, reporting.report(recipe, runner))
    running.say(f"Wrote {' and '.join(filter(None, [output, report]))}")
    running.say(tables.settings_table(model, inputs.grid) + "\n")
    running.say(tables.model_table(model))
