"""The response: the tensor that stands for one fibre, at each b-value."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from volseg.apps.fibres.gradients import SHELL_GAP, Gradients
from volseg.errors import InputError, warn
from volseg.io.paths import local_path

FILE = "response.json"
UNIT = 1e-3  # mm²/s
FASTEST = 3.5  # in that unit: a little above free water at body temperature
TYPICAL, LEEWAY = (1.6, 0.4), 0.2  # axial and radial, and how far they are expected to differ
FLOOR_B = 1500  # s/mm², below which the signal along a fibre hides the floor
MAX_FILE_BYTES = 2**20


@dataclass(frozen=True)
class Response:
    """Diffusivities along and across a fibre, in mm²/s, at rising b-values.

    Between those b-values they are interpolated. A single b of 0 stands for every b.
    """

    b: tuple[float, ...]
    axial: tuple[float, ...]
    radial: tuple[float, ...]

    def at(self, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.interp(b, self.b, self.axial), np.interp(b, self.b, self.radial)

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1) + "\n"

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Response:
        return cls(*(tuple(map(float, fields[key])) for key in ("b", "axial", "radial")))


def given_response(given: Any, gradients: Gradients) -> Response:
    """From a pair (axial, radial), a file, JSON, or a list of those, whose mean is taken."""
    several = isinstance(given, Sequence | np.ndarray) and not isinstance(given, str)
    parts = given if several and not all(isinstance(part, Real) for part in given) else [given]
    b = np.array([gradients.b[shell].mean() for shell in gradients.shells])
    responses = [_one_response(part, b) for part in parts]
    if len(responses) == 1 and responses[0].b != (0,):
        return responses[0]
    axial, radial = np.mean([response.at(b) for response in responses], 0).tolist()
    return Response(tuple(b.tolist()), tuple(axial), tuple(radial))


def response_file(given: Any) -> Path | None:
    """The file that a response names, if any. A result's folder stands for the response in it."""
    if not isinstance(given, str | os.PathLike) or _is_json(given):
        return None
    path = local_path(given)
    return path / FILE if path.is_dir() else path if path.exists() else None


def _is_json(given: Any) -> bool:
    return isinstance(given, str) and given.startswith("{") and '"' in given


def _one_response(given: Any, b: np.ndarray) -> Response:
    name = str(given)[:200]
    try:
        if path := response_file(given):
            with path.open("rb") as file:
                response = Response.from_dict(json.loads(file.read(MAX_FILE_BYTES)))
        elif _is_json(given):
            response = Response.from_dict(json.loads(given))
        else:
            axial, radial = map(float, given.split(",") if isinstance(given, str) else given)
            response = Response((0.0,), (axial,), (radial,))
        along, across = response.at(b)
    except OSError, ValueError, KeyError, TypeError:
        raise InputError(
            f"{name} is not a response. Give the {FILE} of an earlier run, or the axial and "
            "radial diffusivities, such as 1.7e-3,0.3e-3."
        ) from None
    if not np.all((across >= 0) & (across < along) & (along <= 1.01 * FASTEST * UNIT)):
        raise InputError(
            f"The response {name} needs 0 <= radial < axial <= {FASTEST * UNIT:g}, in mm²/s, "
            "such as 1.7e-3,0.3e-3."
        )
    if response.b != (0,) and np.abs(b - b.clip(response.b[0], response.b[-1])).max() > SHELL_GAP:
        warn(f"The response {name} does not cover this scan's b-values; its nearest was used.")
    return response


def fit_response(power: np.ndarray, axes: np.ndarray, gradients: Gradients) -> Response:
    """From the noise-free squared signal (voxels, volumes) of single fibres along `axes`."""
    power = power / power[:, ~gradients.weighted].mean()
    found, last = [], np.array(TYPICAL)
    for shell in gradients.shells:
        # Where noise hides the signal of a high shell, it stays near the shell before.
        last = _fit_shell(power, axes, gradients, shell, last)
        found.append((gradients.b[shell].mean(), *last * UNIT))
    return Response(*map(tuple, np.transpose(found).tolist()))


def fit_floor(power: np.ndarray, axes: np.ndarray, gradients: Gradients, least: float) -> float:
    """The squared signal that remains along single fibres, where their own has decayed."""
    shell, unweighted = gradients.shells[-1], power[:, ~gradients.weighted].mean()
    if gradients.b[shell].mean() < FLOOR_B:
        return least
    floor = _fit_shell(power / unweighted, axes, gradients, shell, np.array([*TYPICAL, 0]))[2]
    return max(float(floor * unweighted), least)


def _fit_shell(
    power: np.ndarray, axes: np.ndarray, gradients: Gradients, shell: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Axial and radial diffusivity, and a floor if `start` has one, by Gauss-Newton steps."""
    cosines, b = (axes @ gradients.directions[shell].T) ** 2, gradients.b[shell] * UNIT
    exponents = -2 * np.stack([b * cosines, b * (1 - cosines)], -1).reshape(-1, 2)
    constant, values = np.ones((len(exponents), len(start) - 2)), start.copy()
    for _ in range(30):
        predicted = np.exp(exponents @ values[:2])
        misfit = power[:, shell].ravel() - predicted - constant @ values[2:]
        slopes = np.c_[predicted[:, None] * exponents, constant]
        hold = (np.mean(misfit**2) / LEEWAY**2 + 1e-12) * np.eye(len(start))
        step = np.linalg.solve(
            slopes.T @ slopes + hold, slopes.T @ misfit + hold @ (start - values)
        )
        values += step / max(np.abs(step).max() / LEEWAY, 1)
        values[0] = np.clip(values[0], 0.1, FASTEST)
        values[1] = np.clip(values[1], 0, 0.8 * values[0])
    return values
