"""What a user can ask of `denoise`. The command line's help imports this, so it is light."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Family = Literal["gaussian", "poisson", "rician"]
Method = Literal["auto", "paper"]


@dataclass(frozen=True)
class Settings:
    sigma: float | Sequence[float] | str | None = None
    family: Family = "gaussian"
    gain: float | Sequence[float] | str | None = None
    method: Method = "auto"
    slices: bool = False
    seed: int = 0
