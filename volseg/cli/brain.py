"""volseg brain"""

from typing import Annotated, Any

from cyclopts import Parameter

from volseg.apps.brain.settings import Contrast, Settings
from volseg.cli import options


def brain(
    images: options.Images,
    /,
    *,
    output: options.OutputPath,
    mask: str | None = None,
    priors: Annotated[list[str] | None, Parameter(consume_multiple=1)] = None,
    contrast: Contrast | None = None,
    bias: Annotated[bool, Parameter(negative="--no-bias")] = Settings.bias,
    shared: options.Writes = options.WRITES,
) -> int:
    """Find CSF, grey and white matter in a skull-stripped or masked scan.

    Parameters
    ----------
    images
        Several are registered contrasts of one head.
    output
        The folder to write to.
    mask
        Above 0 in the brain. By default, the voxels of the first image that are not 0.
    priors
        Probability maps of CSF, grey and white matter, on the image's grid.
    contrast
        Of the first image. By default T1, which is checked.
    bias
        Fit and undo a bias field.
    """
    from volseg.apps.brain.recipe import Brain
    from volseg.apps.segment.model import Model
    from volseg.apps.segment.recipe import beside_priors
    from volseg.apps.segment.summary import verdict_text
    from volseg.cli import cohort, jobs, tables

    def recipe(case: jobs.Case) -> Brain:
        inputs = beside_priors(case.inputs(mask), case.paths(priors))
        return Brain(inputs, Settings(contrast, bias, shared.running.seed))

    def summary(recipe: Brain, record: dict[str, Any]) -> str:
        verdict = verdict_text(Model.from_dict(record["model"]))
        return f"{verdict}\n\n{tables.volume_table(record, recipe.grid)}"

    return jobs.save(
        recipe, images, output, shared, summary=summary, table=cohort.VOLUMES, folders=True
    )
