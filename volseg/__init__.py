"""Segment noisy 2-D and 3-D images of any size."""

import importlib
from typing import TYPE_CHECKING, Any

from volseg.errors import InputError as InputError
from volseg.errors import InputWarning as InputWarning
from volseg.version import __version__ as __version__

if TYPE_CHECKING:
    from volseg.apps.brain.api import brain as brain
    from volseg.apps.convert.api import open as open
    from volseg.apps.convert.api import save as save
    from volseg.apps.decide.api import decide as decide
    from volseg.apps.decide.api import fuse as fuse
    from volseg.apps.decide.api import log_likelihood as log_likelihood
    from volseg.apps.decide.api import smooth as smooth
    from volseg.apps.denoise.api import denoise as denoise
    from volseg.apps.fibres.api import fibres as fibres
    from volseg.apps.scribbles.model import ScribbleModel as ScribbleModel
    from volseg.apps.segment.api import fit as fit
    from volseg.apps.segment.api import segment as segment
    from volseg.apps.segment.model import Model as Model
    from volseg.apps.segment.plotting import plot as plot
    from volseg.apps.stereo.api import stereo as stereo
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
    from volseg.notebook import paint as paint

# Importing xarray and Dask takes a second, which the command line need not spend.
_LAZY = {
    "apps.denoise.api": "denoise",
    "apps.fibres.api": "fibres",
    "apps.convert.api": "open save",
    "apps.stereo.api": "stereo",
    "apps.decide.api": "log_likelihood smooth fuse decide",
    "apps.segment.plotting": "plot",
    "apps.brain.api": "brain",
    "apps.segment.api": "fit segment",
    "filters.adaptive": "Bilateral Structure Trilateral",
    "filters.base": "Chain Filter",
    "filters.membrane": "Diffusion Membrane",
    "filters.path": "Path",
    "filters.windows": "Ball Box Gaussian",
    "apps.segment.model": "Model",
    "notebook": "paint",
    "apps.scribbles.model": "ScribbleModel",
}
_HOMES = {name: module for module, names in _LAZY.items() for name in names.split()}
__all__ = ["InputError", "InputWarning", "__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"volseg.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'volseg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
