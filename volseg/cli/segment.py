"""volseg segment"""

import functools
from typing import Annotated, Any

from cyclopts import Parameter

from volseg.cli import options
from volseg.cli.messages import with_options
from volseg.errors import InputError


def segment(
    images: Annotated[list[str], Parameter(name="IMAGE")],
    /,
    *,
    output: options.OutputPath,
    classes: str | None = None,
    scribbles: str | None = None,
    model: str | None = None,
    probabilities: bool = False,
    confidence: bool = False,
    save_model: str | None = None,
    report: str | None = None,
    each: bool = False,
    suffix: str | None = None,
    modelling: options.Modelling = options.MODELLING,
    reading: options.Reading = options.READING,
    storing: options.Storing = options.STORING,
    running: options.Running = options.RUNNING,
) -> int:
    """Label every voxel of an image.

    Parameters
    ----------
    images
        Files, stores, folders or quoted globs of slices, or URLs. Several are the channels of one.
    output
        Ends in .zarr, .nii, .nii.gz, .tif or .png. With --each, a folder.
    classes
        How many classes to fit, or auto.
    scribbles
        Strokes to learn the classes from: a label image, or colours on a transparent layer.
    model
        A saved model, or an earlier result, to use in place of fitting.
    probabilities
        Also write each class's probability.
    confidence
        Also write the probability of the chosen class.
    save_model
        Write the model to this JSON file.
    report
        Write an HTML page with slices, the histogram, volumes and settings.
    each
        Run the images as separate jobs, and write one table of volumes.
    suffix
        With --each, the outputs' format, such as .zarr. By default each input's own.
    """
    if [classes or modelling.fixes_classes or None, scribbles, model].count(None) != 2:
        raise InputError(
            "Give exactly one of --classes with a number, --means, --thresholds, --scribbles with "
            "strokes, or --model with a saved model."
        )
    if each and save_model:
        raise InputError(
            "With --each, every result holds its own model. To share one, see `volseg fit`."
        )
    if each and report:
        raise InputError("--report is for one image. Run it without --each.")
    if suffix and not each:
        raise InputError("--suffix goes with --each. Otherwise the output's name picks the format.")
    from volseg.apps.masking import open_inputs
    from volseg.apps.segment.model import Model
    from volseg.apps.segment.recipe import Segmentation, beside_priors
    from volseg.cli import cohort, jobs, tables
    from volseg.engine.runner import Runner
    from volseg.io.output.durable import write_text
    from volseg.io.paths import local_path
    from volseg.run import Saving

    names = options.output_names(probabilities, confidence)
    if classes is None:
        from volseg.cli.scribbling import Request, holds_model

        if scribbles is not None or (model and holds_model(model)):
            request = Request(scribbles, model, report, modelling, reading, running, names)
            return request.segment(images, output, storing, save_model, each, suffix)
    fitting = modelling.fitting(jobs.read_model(model) if model else classes, running.seed)

    def prepare(runner: Runner, paths: list[str], mask: str | None, target: str) -> Saving:
        inputs = open_inputs(paths, mask, reading.selection(running.scratch_for(target)))
        priors = [cohort.companion(paths[0], prior) for prior in modelling.priors or ()]
        recipe = Segmentation(beside_priors(inputs, priors), fitting, names, modelling.slices)
        also_read = [local_path(model)] if model else []
        task = jobs.saving(recipe, target, runner, storing, running, also_read)
        jobs.introduce(inputs, running)
        return task

    with running.runner() as runner:
        if each:
            return cohort.run_each(
                images, modelling.mask, output, suffix, functools.partial(prepare, runner), running
            )
        task = prepare(runner, images, modelling.mask, output)
        jobs.claim_documents(task, {"model": save_model, "report": report})

        def write_documents(recipe: Segmentation, record: dict[str, Any]) -> None:
            if save_model:
                write_text(save_model, Model.from_dict(record["model"]).to_json())
            if report:
                from volseg.apps.segment.report import report as page

                write_text(report, with_options(page(recipe, runner, record)))
                running.say(f"Wrote {report}")

        record = jobs.carry_out(task, running, write_documents)
    if record:
        fitted = Model.from_dict(record["model"])
        running.say(tables.settings_table(fitted, task.recipe.grid) + "\n")
        running.say(tables.volume_table(record, task.recipe.grid))
    return 0
