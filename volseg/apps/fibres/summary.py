"""A result's estimates and counts in words, for the terminal and the report."""

from typing import Any

import numpy as np

from volseg.apps.fibres.calibration import Calibration
from volseg.apps.fibres.gradients import Gradients
from volseg.apps.fibres.response import UNIT

SHOWN_SHELLS = 4
NOTABLE_GAIN = 1.1


def facts(gradients: Gradients, record: dict[str, Any]) -> list[tuple[str, str]]:
    found = Calibration.from_dict(record["calibration"])
    noise, response = found.noise, found.response
    about = f"σ = {noise.sigma * found.level:.4g}, SNR {1 / noise.sigma:.3g} at b = 0, "
    about += "Rician" if noise.lift else "Gaussian"
    if noise.gain > NOTABLE_GAIN:
        about += f"; correlated, so counted {noise.gain:.2g} times"
    shells = [
        f"{axial / UNIT:.2f} and {radial / UNIT:.2f} at b = {b:.0f}"
        for b, axial, radial in zip(response.b, response.axial, response.radial, strict=True)
    ]
    shells[SHOWN_SHELLS - 1 : -1] = ["..."] * (len(shells) > SHOWN_SHELLS)
    counts = np.sum(record["counts"], 0)
    shares = [
        f"{count:,} with {fibres} ({count / max(counts.sum(), 1):.0%})"
        for fibres, count in zip(record["classes"], counts, strict=True)
    ]
    return [
        ("Volumes", gradients.summary()),
        ("Noise", about),
        ("Response", f"axial and radial, in µm²/ms: {', '.join(shells)}"),
        *[("Fibres", f"voxels: {', '.join(shares)}")] * bool(shares),
    ]
