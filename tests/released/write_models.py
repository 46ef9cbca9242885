"""Writes `models/`: an image, models of it, and their labels. Run it with volseg 0.1.0."""

from pathlib import Path

import numpy as np

import volseg
from volseg.apps.demo.phantom import rock

FOLDER = Path(__file__).with_name("models")
SETTINGS = {
    "default": {},
    "field": {"bias": "multiplicative"},
    "radial": {"bias": "radial"},
    "msl": {"method": "msl", "family": "student"},
    "histogram": {"method": "msl", "family": "histogram"},
    "spare": {"classes": 4},
}

if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    image = np.pad(rock((8, 30, 34), 0.25)[1], [(0, 0), (4, 4), (4, 4)], constant_values=100)
    arrays = {"image": image}
    for name, settings in SETTINGS.items():
        model = volseg.fit(image, **{"classes": 3, **settings})
        (FOLDER / f"{name}.json").write_text(model.to_json())
        arrays[name] = volseg.segment(image, model).label.values
    np.savez_compressed(FOLDER / "arrays.npz", **arrays)
