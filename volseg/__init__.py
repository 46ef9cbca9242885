"""Segment noisy 2-D and 3-D images of any size."""

import importlib
from typing import TYPE_CHECKING, Any

from volseg.errors import InputError as InputError
from volseg.errors import InputWarning as InputWarning
from volseg.version import __version__ as __version__

if TYPE_CHECKING:
    from volseg.api.denoising import denoise as denoise
    from volseg.api.fibres import fibres as fibres
    from volseg.api.files import open as open
    from volseg.api.files import save as save
    from volseg.api.layers import decide as decide
    from volseg.api.layers import fuse as fuse
    from volseg.api.layers import log_likelihood as log_likelihood
    from volseg.api.layers import smooth as smooth
    from volseg.api.matching import stereo as stereo
    from volseg.api.plotting import plot as plot
    from volseg.api.segmenting import fit as fit
    from volseg.api.segmenting import segment as segment
    from volseg.api.tissues import brain as brain
    from volseg.filters.adaptive import Bilateral as Bilateral
    from volseg.filters.adaptive import Structure as Structure
    from volseg.filters.adaptive import Trilateral as Trilateral
    from volseg.filters.base import Chain as Chain
    from volseg.filters.base import Filter as Filter
    from volseg.filters.membrane import Diffusion as Diffusion
    from volseg.filters.membrane import Membrane as Membrane
    from volseg.filters.path import Path as Path
    from volseg.filters.windows import Ball as Ball
    from volseg.filters.windows import Box as Box
    from volseg.filters.windows import Gaussian as Gaussian
    from volseg.model import Model as Model
    from volseg.notebook import paint as paint
    from volseg.scribbles.model import ScribbleModel as ScribbleModel

# Importing xarray and Dask takes a second, which the command line need not spend.
_LAZY = {
    "api.denoising": "denoise",
    "api.fibres": "fibres",
    "api.files": "open save",
    "api.matching": "stereo",
    "api.layers": "log_likelihood smooth fuse decide",
    "api.plotting": "plot",
    "api.tissues": "brain",
    "api.segmenting": "fit segment",
    "filters.adaptive": "Bilateral Structure Trilateral",
    "filters.base": "Chain Filter",
    "filters.membrane": "Diffusion Membrane",
    "filters.path": "Path",
    "filters.windows": "Ball Box Gaussian",
    "model": "Model",
    "notebook": "paint",
    "scribbles.model": "ScribbleModel",
}
_HOMES = {name: module for module, names in _LAZY.items() for name in names.split()}
__all__ = ["InputError", "InputWarning", "__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"volseg.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'volseg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
