"""What volseg raises and warns of."""

import warnings


class InputError(ValueError):
    """A problem that the user can mend. The message names the file, the cause and the remedy."""


class AmbiguousAxesError(InputError):
    """An array's shape fits two readings, and the wrong one would give a wrong result."""


class InputWarning(UserWarning):
    """volseg had to assume something that the user should check."""


def warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=3)
