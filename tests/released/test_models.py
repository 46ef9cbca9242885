"""Models of format 1 give the labels that they gave."""

from pathlib import Path

import numpy as np
import pytest

import volseg

FOLDER = Path(__file__).with_name("models")


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_a_released_model_gives_its_labels(path):
    arrays, model = np.load(FOLDER / "arrays.npz"), volseg.Model.from_json(path.read_text())
    assert '"version": 1' in path.read_text() and model.padding == (100,) and model.verdict is None
    for each in (model, volseg.Model.from_json(model.to_json())):
        assert np.array_equal(volseg.segment(arrays["image"], each).label, arrays[path.stem])
