"""What volseg raises and warns of.

A message names a setting as Python does, in backticks: `axes=`, `method='auto'`, `overwrite=True`,
or `volseg.open(level=)` for a keyword that only `open` has. The command line shows each as its
option (`cli/messages.py`).
"""

import warnings
from typing import NamedTuple


class InputError(ValueError):
    """A problem that the user can mend. The message names the file, the cause and the remedy."""


class AmbiguousAxesError(InputError):
    """An array's shape fits two readings, and the wrong one would give a wrong result."""


class InputWarning(UserWarning):
    """volseg had to assume something that the user should check."""


class Note(NamedTuple):
    """What was assumed on opening an image, and the keyword that overrides it."""

    keyword: str
    text: str

    def __str__(self) -> str:
        return f"{self.text} `{self.keyword}=` overrides that."


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=3)
