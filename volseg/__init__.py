"""Segment noisy 2-D and 3-D images of any size."""

import importlib
from typing import TYPE_CHECKING, Any

from volseg.errors import InputError, InputWarning
from volseg.version import __version__

if TYPE_CHECKING:
    from volseg.api import fit, open, save, segment
    from volseg.model import Model

__all__ = ["InputError", "InputWarning", "Model", "__version__", "fit", "open", "save", "segment"]


def __getattr__(name: str) -> Any:
    # Importing xarray and Dask takes a second, which the command line need not spend.
    if name in __all__:
        return getattr(importlib.import_module("volseg.api"), name)
    raise AttributeError(f"module 'volseg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
