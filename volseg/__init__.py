"""Segment noisy 2-D and 3-D images of any size."""

import importlib
from typing import TYPE_CHECKING, Any

from volseg.errors import InputError as InputError
from volseg.errors import InputWarning as InputWarning
from volseg.version import __version__ as __version__

if TYPE_CHECKING:
    from volseg.api.files import open as open
    from volseg.api.files import save as save
    from volseg.api.segmenting import fit as fit
    from volseg.api.segmenting import segment as segment
    from volseg.model import Model as Model

# Importing xarray and Dask takes a second, which the command line need not spend.
_LAZY = {
    "api.files": "open save",
    "api.segmenting": "fit segment",
    "model": "Model",
}
_HOMES = {name: module for module, names in _LAZY.items() for name in names.split()}
__all__ = ["InputError", "InputWarning", "__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"volseg.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'volseg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
