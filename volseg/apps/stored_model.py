"""What every model that users keep as JSON shares: its header, and the errors of reading it."""

import json
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

from volseg.errors import InputError

FORMAT = "volseg-model"  # every model's format starts with this
SCRIBBLES_FORMAT = f"{FORMAT}-of-scribbles"
SCRIBBLES_KEY = "scribble_model"  # in an output's record, and in a dataset's attributes


class StoredModel(ABC):
    format: ClassVar[str] = FORMAT
    version: ClassVar[int] = 1

    @abstractmethod
    def _fields(self) -> dict[str, Any]: ...

    @classmethod
    @abstractmethod
    def _from_fields(cls, fields: dict[str, Any]) -> Self:
        """May raise any built-in error for fields that make no model."""

    def to_dict(self) -> dict[str, Any]:
        return {"format": self.format, "version": self.version, **self._fields()}

    def to_json(self) -> str:
        """The model as JSON text, from which `from_json` gives back an equal one."""
        lines = (f"  {json.dumps(key)}: {json.dumps(part)}" for key, part in self.to_dict().items())
        return "{\n" + ",\n".join(lines) + "\n}\n"

    @classmethod
    def from_json(cls, text: str | bytes, name: str = "The text") -> Self:
        """The model in some JSON text. `name` is what an error calls that text."""
        return cls.from_dict(parse_json(text, name), name)

    @classmethod
    def from_dict(cls, fields: Any, name: str = "The record") -> Self:
        if not isinstance(fields, dict) or not str(fields.get("format")).startswith(FORMAT):
            raise InputError(f"{name} is not a volseg model. Fit one, and save it as JSON.")
        if fields["format"] != cls.format:
            raise InputError(f"{name} is a {fields['format']}, which {cls.__name__} does not read.")
        if isinstance(fields.get("version"), int) and fields["version"] > cls.version:
            raise InputError(f"{name} is a model from a newer volseg. Upgrade volseg.")
        try:
            return cls._from_fields({k: v for k, v in fields.items() if k not in _HEADER})
        except _DAMAGE as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise InputError(f"{name} is a damaged volseg model: {cause}. Fit it again.") from error


def parse_json(text: str | bytes, name: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not a volseg model: it is not JSON ({error}).") from error


_HEADER = "format", "version"
_DAMAGE = InputError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError
