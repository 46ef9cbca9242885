"""How a Zarr output is stored. The command line's help imports this, so it is light."""

from dataclasses import dataclass
from typing import Literal, get_args

from volseg.errors import InputError

OmeVersion = Literal["0.4", "0.5"]
Precision = Literal["uint8", "float32"]


@dataclass(frozen=True)
class Storage:
    ome_version: OmeVersion = "0.5"
    pyramid: bool | None = None  # by default, when the image is large
    precision: Precision = "uint8"  # of probabilities and confidence

    def __post_init__(self) -> None:
        for name, kind in (("ome_version", OmeVersion), ("precision", Precision)):
            if (value := getattr(self, name)) not in get_args(kind):
                choices = " or ".join(map(repr, get_args(kind)))
                raise InputError(f"`{name}=` must be {choices}, not {value!r}.")

    @property
    def zarr_format(self) -> int:
        return 2 if self.ome_version == "0.4" else 3
