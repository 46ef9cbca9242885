import runpy
from pathlib import Path

from painting import twins

WORKFLOWS = Path(__file__).parents[2] / "workflows"


def test_every_method_of_figure_6_finds_a_plain_object(monkeypatch):
    monkeypatch.syspath_prepend(WORKFLOWS)
    image, truth, strokes = (each[:, :80] for each in twins())
    found, confidences = runpy.run_path(WORKFLOWS / "scribble_figures.py")["compare"](
        image, strokes
    )
    assert len(found) == 5 and len(confidences) == 4
    for name, labels in found.items():
        assert (labels == truth).mean() > 0.8, name
