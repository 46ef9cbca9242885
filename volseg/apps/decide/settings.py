"""What a user can ask of `decide`. The command line's help imports this, so it is light."""

from dataclasses import dataclass
from typing import Literal

from volseg.apps.segment.choices import COUPLING

Kind = Literal["probability", "log"]


@dataclass(frozen=True)
class Decision:
    sharpness: float = 1.0
    sweeps: int = 0
    coupling: float = COUPLING
