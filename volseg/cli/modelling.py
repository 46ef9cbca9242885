"""What `volseg segment` and `volseg fit` share."""

from collections.abc import Callable
from typing import Any

from volseg.apps.segment.fit.settings import Fitting
from volseg.apps.segment.opening import checked_settings, open_segmentation
from volseg.apps.segment.recipe import Segmentation
from volseg.cli.documents import read_model
from volseg.cli.jobs import Case
from volseg.cli.messages import with_options
from volseg.cli.options import Modelling, Reads
from volseg.engine.runner import Runner
from volseg.errors import InputError
from volseg.io.output.durable import write_text
from volseg.io.output.workspace import Record
from volseg.io.paths import local_path
from volseg.run import Fitted, Recipe


def recipe_opener(
    modelling: Modelling,
    shared: Reads,
    classes: str | None,
    scribbles: str | None,
    report: str | None,
    model_path: str | None = None,
    names: tuple[str, ...] = ("label",),
) -> Callable[[Case], Recipe[Any]]:
    """Checks the options that no image can change, so that --each fails on them only once."""
    if shared.cohort.each and report:
        raise InputError("--report is for one image. Run it without --each.")
    if shared.cohort.each and scribbles is not None and "{" not in scribbles:
        raise InputError(
            "With --each, name every image's strokes, as in {folder}/{stem}_strokes.png. To "
            "use one image's for all, run `volseg fit --scribbles`, and then give --model."
        )
    model = read_model(model_path) if model_path else None
    keywords = modelling.keywords(classes)
    keywords |= {"scribbles": scribbles, "seed": shared.running.seed}
    if not isinstance(checked_settings(model, keywords), Fitting) and report:
        raise InputError("--report goes with --classes, not with scribbles. Leave it out.")

    def open_recipe(case: Case) -> Recipe[Any]:
        own = keywords | {name: case.path(keywords[name]) for name in ("mask", "scribbles")}
        own["priors"] = case.paths(modelling.priors)
        recipe = open_segmentation(case.images, model, own, case.selection, case.runner, names)
        return recipe.on(recipe.inputs.protecting(local_path(model_path))) if model_path else recipe

    return open_recipe


def write_report(path: str, fitted: Fitted[Any], runner: Runner, record: Record | None) -> None:
    from volseg.apps.segment.report import report  # which imports Pillow

    assert isinstance(fitted.recipe, Segmentation)  # `recipe_opener` refuses any other.
    write_text(path, with_options(report(fitted.recipe, fitted.model, runner, record)))
