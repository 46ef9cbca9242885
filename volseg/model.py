"""A fitted model: the few numbers that, with an image, decide every label."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from volseg.errors import InputError
from volseg.filters.sweeps import Sweeps
from volseg.models.gaussian import Mixture

FORMAT, VERSION = "volseg-model", 1
MAX_CLASSES, MAX_CHANNELS = 255, 256


@dataclass(frozen=True)
class Model:
    """An immutable value, fitted once for a whole image by `volseg.fit`.

    Attributes
    ----------
    mixture : Mixture
        Each class's share, mean and noise covariance, in the image's units. Class k, counted from
        0, has the label k + 1.
    start : Mixture
        The same classes as they look in the lightly blurred image.
    sweeps : Sweeps
        The settings of the spatial filter.
    """

    mixture: Mixture
    start: Mixture
    sweeps: Sweeps

    @property
    def classes(self) -> int:
        return len(self.mixture.means)

    @property
    def channels(self) -> int:
        return int(self.mixture.means.shape[1])

    @property
    def means(self) -> np.ndarray:
        """An array (classes, channels)."""
        return self.mixture.means

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "version": VERSION,
            "mixture": self.mixture.to_dict(),
            "start": self.start.to_dict(),
            "sweeps": dataclasses.asdict(self.sweeps),
        }

    def to_json(self) -> str:
        """The model as JSON text, from which `from_json` gives back an equal one."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, name: str = "The text") -> "Model":
        """The model in some JSON text. `name` is what an error calls that text."""
        try:
            fields = json.loads(text)
        except ValueError as error:
            raise InputError(f"{name} is not a volseg model: it is not JSON ({error}).") from error
        return cls.from_dict(fields, name)

    @classmethod
    def from_dict(cls, fields: Any, name: str = "The record") -> "Model":
        if not isinstance(fields, dict) or fields.get("format") != FORMAT:
            raise InputError(f"{name} is not a volseg model. Make one with --save-model.")
        try:
            if fields["version"] > VERSION:
                raise InputError(f"{name} is a model from a newer volseg. Upgrade volseg.")
            model = cls(
                Mixture(**fields["mixture"]), Mixture(**fields["start"]), Sweeps(**fields["sweeps"])
            )
            for part in (model.mixture, model.start, model.sweeps):
                part.check()
            if (
                model.start.means.shape != model.means.shape
                or not 2 <= model.classes <= MAX_CLASSES
            ):
                raise ValueError("its classes do not add up")
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"{name} is a damaged volseg model: {cause}. Fit it again.") from error
        return model
