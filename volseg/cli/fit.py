"""volseg fit"""

from volseg.cli import options


def fit(
    images: options.Images,
    /,
    *,
    output: options.OutputPath,
    classes: str | None = None,
    scribbles: str | None = None,
    report: str | None = None,
    modelling: options.Modelling = options.MODELLING,
    shared: options.Reads = options.READS,
) -> int:
    """Fit a model and save it, for `volseg segment --model`.

    Parameters
    ----------
    images
        Several are the channels of one.
    output
        The JSON file to write. With --each, a folder.
    classes
        How many classes to fit, or auto.
    scribbles
        Strokes to learn the classes from, in place of --classes.
    report
        Write an HTML preview on tiles from the centre, rim and ends, with the full run's time.
    """
    from volseg import run
    from volseg.apps.segment.model import Model
    from volseg.apps.segment.summary import class_rows
    from volseg.cli import cohort, jobs, tables
    from volseg.cli.documents import check_text_path
    from volseg.cli.modelling import recipe_opener, write_report
    from volseg.io.output.durable import write_text
    from volseg.io.paths import local_path

    open_recipe = recipe_opener(modelling, shared, classes, scribbles, report)
    running, each = shared.running, shared.cohort.each

    def fit_one(images: list[str], output: str) -> list[dict[str, object]]:
        """Returns the model's verdict, if it has one."""
        case, saved = jobs.Case.of(images, output, shared, runner), local_path(output)
        recipe, scratch = open_recipe(case), case.selection.scratch
        read = recipe.inputs.paths
        # A stopped cohort or report has left its models, which the fit must then give again.
        resuming = each or bool(report and not local_path(report).exists())
        check_text_path(output, "model", read, running.overwrite or resuming)
        if report:
            check_text_path(report, "report", read, running.overwrite, [saved])
        jobs.introduce(recipe.inputs, running)
        if running.dry_run:
            run.check_memory(recipe, runner)
            if scribbles is not None:
                print("Classes ", ", ".join(map(str, recipe.outputs[0].classes)))
            print("Scratch ", jobs.scratch_text(recipe.inputs.scratch_bytes(runner), scratch))
            return []
        with run.fitting(recipe, runner, scratch) as fitted:
            model = fitted.model if isinstance(fitted.model, Model) else fitted.model.model
            if not (saved.exists() and saved.read_bytes() == model.to_json().encode()):
                check_text_path(output, "model", read, running.overwrite)
                write_text(output, model.to_json())
            if report:
                write_report(report, fitted, runner, None)
        running.say(f"Wrote {' and '.join(filter(None, [output, report]))}")
        running.say(tables.model_table(model, recipe.inputs.grid))
        if not isinstance(model, Model):
            return []
        running.say("\n" + tables.aligned(class_rows(model)))
        return [{"verdict": model.verdict, "doubts": " ".join(model.doubts or ())}]

    with running.runner() as runner:
        if each:
            return cohort.run_each(
                images, output, cohort.model_names, fit_one, running, cohort.JOBS
            )
        fit_one(images, output)
    return 0
