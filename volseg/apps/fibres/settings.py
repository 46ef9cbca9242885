"""What a user can ask of `fibres`. The command line's help imports this, so it is light."""

from typing import Literal

Method = Literal["pooled", "msl", "gmmf"]
DEFAULT_METHOD: Method = "pooled"
B0_THRESHOLD = 100.0  # HCP's 7 T protocol has unweighted volumes at 55 to 65 s/mm²
