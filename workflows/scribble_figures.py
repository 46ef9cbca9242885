"""Redraw figure 6 and table 1 of the MSL paper on the GrabCut photographs, beside the default.

    VOLSEG_DATA=... python workflows/scribble_figures.py OUTPUT_FOLDER [--strokes dense] [--all]

GMMF and QMMF get the same colour histograms as MSL. With --all, the mean IoU covers every
photograph, and not just the five that are drawn. It needs the `benchmarks` extra.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from comparisons import quadratic_field
from matplotlib.figure import Figure

import volseg

sys.path.insert(0, str(Path(__file__).parent / "benchmarks"))
from image_scores import iou
from measure import heading, row
from stroke_cases import photographs

DRAWN = "69020", "304074", "388016", "banana3", "208001"
STIFFNESS = 20.0  # the paper's λ, for all three


def compare(image: np.ndarray, strokes: np.ndarray) -> tuple[dict[str, np.ndarray], dict]:
    """Each method's labels, and the sources' confidences."""
    model = volseg.fit(image, scribbles=strokes, method="msl")
    colour, painted = model.with_confidences({"colour": 1}), strokes > 0
    likelihood = volseg.segment(image, colour, filter="box:0", outputs="probability").probability
    shares = np.where(painted, [strokes == 1, strokes == 2], likelihood).astype(np.float32)
    # GMMF smooths the likelihoods themselves, where MSL smooths their logarithms.
    membrane = volseg.Membrane(STIFFNESS)
    gmmf = volseg.smooth(shares, membrane, clamped=painted, kind="log", axes="cyx").values
    qmmf = quadratic_field(-np.log(np.maximum(shares, 1e-6)), STIFFNESS)
    found = {
        "GMMF, colour": gmmf.argmax(0) + 1,
        "QMMF, colour": qmmf.argmax(0) + 1,
        "MSL, colour": volseg.segment(image, colour).label.values,
        "MSL, colour and texture": volseg.segment(image, model).label.values,
        "volseg's default": volseg.segment(image, scribbles=strokes).label.values,
    }
    return {name: np.where(painted, strokes, each) for name, each in found.items()}, model.weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--strokes", choices=["sparse", "dense"], default="dense")
    parser.add_argument("--all", action="store_true")
    options = parser.parse_args()
    figure, scores = Figure(figsize=(17, 13), layout="constrained"), []
    grid = figure.subplots(len(DRAWN), 6, subplot_kw={"xticks": [], "yticks": []})
    heading("image", "g", "g11", "g12", "g22")
    for name, image, strokes, truth in photographs(options.strokes):
        if name not in DRAWN and not options.all:
            continue
        found, weights = compare(image, strokes)
        scores.append([iou(truth, labels, 2) for labels in found.values()])
        if name not in DRAWN:
            continue
        shares = [weights[key] for key in ("colour", "tensor xx", "tensor yx", "tensor yy")]
        row(name, *(f"**{s:.4f}**" if s == max(shares) else f"{s:.4f}" for s in shares))
        first, *others = grid[DRAWN.index(name)]
        paints = np.uint8([(0, 0, 0), (0, 114, 255), (255, 200, 0)])
        first.imshow(np.where(strokes[..., None] > 0, paints[strokes], image))
        first.set_title(name)
        for axis, (title, labels), score in zip(others, found.items(), scores[-1], strict=True):
            axis.imshow(np.where(labels[..., None] == 2, image, 255))
            axis.set_title(f"{title}: IoU {score:.0f}")
    heading("photographs", *found)
    row(len(scores), *(f"{mean:.1f}" for mean in np.mean(scores, 0)))
    options.folder.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.folder / "figure6.png", dpi=90)


if __name__ == "__main__":
    main()
