"""volseg segment"""

from collections.abc import Callable
from typing import Any

from volseg.cli import options
from volseg.errors import InputError


def segment(
    images: options.Images,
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
    modelling: options.Modelling = options.MODELLING,
    shared: options.Writes = options.WRITES,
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
    """
    if shared.cohort.each and save_model:
        raise InputError(
            "With --each, every result holds its own model. To share one, see `volseg fit`."
        )
    from volseg.apps.segment.opening import model_in
    from volseg.cli import cohort, jobs, tables
    from volseg.cli.documents import claim_documents
    from volseg.cli.modelling import recipe_opener, write_report
    from volseg.io.output.durable import write_text
    from volseg.run import Fitted, Recipe, Saving

    def documents(task: Saving[Any]) -> Callable[..., None]:
        claim_documents(task, {"model": save_model, "report": report})

        def write(fitted: Fitted[Any], record: dict[str, Any]) -> None:
            if save_model:
                write_text(save_model, model_in(record).to_json())
            if report:
                write_report(report, fitted, task.runner, record)
                shared.running.say(f"Wrote {report}")

        return write

    def summary(recipe: Recipe[Any], record: dict[str, Any]) -> str:
        grid = recipe.grid
        return (
            f"{tables.model_table(model_in(record), grid)}\n\n{tables.volume_table(record, grid)}"
        )

    names = options.output_names(probabilities, confidence)
    return jobs.save(
        recipe_opener(modelling, shared, classes, scribbles, report, model, names),
        images,
        output,
        shared,
        summary=summary,
        table=cohort.VOLUMES,
        documents=documents if save_model or report else None,
    )
