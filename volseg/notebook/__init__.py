"""Painting strokes in a Jupyter notebook."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from volseg.errors import InputError
from volseg.io.inputs import Image
from volseg.io.paths import Location
from volseg.io.selection import Spacing

if TYPE_CHECKING:
    from volseg.notebook.painter import Painter


def paint(
    image: Image,
    scribbles: Image | None = None,
    *,
    classes: Sequence[str] | Mapping[int, str] = (),
    size: int = 512,
    mask: Image | None = None,
    slices: bool = False,
    axes: str | None = None,
    spacing: Spacing | None = None,
    seed: int = 0,
    scratch: Location | None = None,
    memory: int | str | None = None,
    workers: int | None = None,
) -> "Painter":  # noqa: UP037 (so that help() needs no widget library)
    """A widget to paint strokes in, which shows the segmentation as you go.

    Parameters
    ----------
    image : array, path, or a list of them
        As for `fit`. Only what is in view is read.
    scribbles : array or path, optional
        Strokes to go on from.
    classes : sequence of str, or mapping of int to str
        The classes' names, by label from 1.
    size : int
        The view's edge in screen pixels.
    mask, slices, axes, spacing, seed, scratch
        As for `fit`.
    memory, workers
        As for `save`.

    Returns
    -------
    Painter
        With ``model``, ``result()``, ``save_scribbles(path)`` and ``run(path)``.
    """
    keywords = locals()
    try:
        from volseg.notebook.painter import Painter
    except ModuleNotFoundError as error:
        raise InputError(
            f"Painting needs {error.name}. Install volseg with its notebook extra."
        ) from error
    return Painter(**keywords)
