"""The report, in a notebook."""

from dataclasses import dataclass
from typing import Any

import xarray as xr

from volseg.apps.segment.api import segment
from volseg.apps.segment.model import Model
from volseg.apps.segment.recipe import Segmentation
from volseg.apps.segment.report import report
from volseg.engine.opening import open_runner
from volseg.errors import InputError
from volseg.io.inputs import Image
from volseg.io.scratch import Scratch
from volseg.lazy_results import maker_of
from volseg.report.page import element


@dataclass(frozen=True, repr=False)
class Report:
    """A self-contained page, which a notebook shows."""

    html: str

    def __repr__(self) -> str:
        return f"<Report of {len(self.html):,} characters of HTML>"

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 48rem; border: 0; resize: vertical"
        return element("iframe", srcdoc=self.html, sandbox="", style=style, title="volseg").html


def plot(result: Image, model: Model | None = None, **options: Any) -> Report:
    """Slices with their labels, the histogram, the doubt and the settings.

    Only the planes that are shown get computed, so it suits an image of any size.

    Parameters
    ----------
    result : xarray.Dataset, or an image
        What `segment` returned; or an image, with a `model` or ``classes=``.
    **options
        With an image, as for `segment`.
    """
    if model is not None or options:
        result = segment(result, model, **options)
    array = next(iter(result.values()), None) if isinstance(result, xr.Dataset) else result
    maker = maker_of(array)
    if not (maker and isinstance(recipe := maker.fitted.recipe, Segmentation)):
        raise InputError(
            "Give plot an unchanged result of volseg.segment, or an image and a model."
        )
    with open_runner(None, None, False) as runner, Scratch(None) as scratch:
        recipe = recipe.on(recipe.inputs.cached(runner, scratch))
        model = maker.fitted.model if maker.checked else recipe.fit(runner)
        return Report(report(recipe, model, runner))
