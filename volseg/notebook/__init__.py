"""Painting strokes in a Jupyter notebook."""

from typing import TYPE_CHECKING, Any

from volseg.errors import InputError

if TYPE_CHECKING:
    from volseg.notebook.painter import Painter


# Quoted, so that help() can show the signature before the optional widget is imported.
def paint(image: Any, scribbles: Any = None, **options: Any) -> "Painter":  # noqa: UP037
    """A widget to paint strokes in, which shows the segmentation as you go.

    Parameters
    ----------
    image : array, path, or a list of them
        As for `fit`. Only what is in view is read.
    scribbles : array or path, optional
        Strokes to go on from.
    **options
        Any of the following.

    Other Parameters
    ----------------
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
    try:
        from volseg.notebook.painter import Painter
    except ModuleNotFoundError as error:
        raise InputError(
            f"Painting needs {error.name}. Install volseg with its notebook extra."
        ) from error
    return Painter(image, scribbles, **options)
