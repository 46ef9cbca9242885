"""Immutable values that hold arrays."""

from typing import Any

import numpy as np


class ArrayValue:
    """A frozen dataclass, with ``eq=False``, whose fields are read-only float64 arrays."""

    def __post_init__(self) -> None:
        for name, values in vars(self).items():
            array = np.array(values, float)
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            map(np.array_equal, vars(self).values(), vars(other).values(), strict=True)
        )

    def __hash__(self) -> int:
        return hash(tuple((values + 0).tobytes() for values in vars(self).values()))

    def to_dict(self) -> dict[str, Any]:
        return {name: values.tolist() for name, values in vars(self).items()}
