"""What a user can ask of `brain`. The command line's help imports this, so it is light."""

from dataclasses import dataclass
from typing import Literal

Contrast = Literal["t1", "t2", "pd", "flair"]


@dataclass(frozen=True)
class Settings:
    contrast: Contrast | None = None
    bias: bool = True
    seed: int = 0
