"""What a user can ask of `stereo`. The command line's help imports this, so it is light."""

from dataclasses import dataclass
from typing import Literal

Method = Literal["auto", "paper"]


@dataclass(frozen=True)
class Settings:
    max_disparity: int
    min_disparity: int = 0
    method: Method = "auto"
    refine: bool = True
    seed: int = 0
