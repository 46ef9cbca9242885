"""Mislabelled voxels on eight 96³ phantoms, beside each peer at its best setting for that phantom.

    [ANTS_PYTHON=...] python accuracy.py [--seed 0] [--noise-factor 1] [--plot FILE]

volseg is told the count of classes and nothing else. Without ANTS_PYTHON, Atropos is left out.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import peers
import phantoms
import zarr
from measure import heading, row

import volseg

CASES = (
    *(("grains", noise) for noise in (0.3, 0.6, 1.0)),
    *(("coarse", 1.0), ("photons", 0.5), ("streaky", 0.5), ("cracks", 0.4), ("specks", 0.6)),
)


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over 15 bins of confidence."""
    bins = np.minimum(confidence * 15, 14).astype(int).ravel()
    return float(abs(np.bincount(bins, (right - confidence).ravel())).sum() / right.size)


def compare(kind: str, noise: float, seed: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        phantoms.make(kind, Path(folder), seed, 96, noise)
        image, truth = (zarr.open_array(f"{folder}/{name}.zarr")[:] for name in ("image", "truth"))
    classes = int(truth.max())

    def error(labels: np.ndarray) -> float:
        return 100 * float(np.mean(labels != truth))

    result = volseg.segment(image, classes=classes, outputs=["label", "confidence"]).compute()
    ours, right = error(result.label.values), result.label.values == truth
    best = [min(error(peers.blur_and_threshold(image, classes, w)) for w in peers.WIDTHS)]
    if peers.ANTS:
        best.append(min(error(peers.atropos(image, classes, beta)[0]) for beta in peers.BETAS))
    calibration = calibration_error(result.confidence.values, right)
    row(f"{kind} {noise:g}", *best, ours, ours / min(best), f"{calibration:.3f}")
    return [*best, ours]


def plot(path: str, names: list[str], errors: np.ndarray) -> None:
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(8, 3), layout="constrained")
    for index, (name, column) in enumerate(zip(names, errors.T, strict=True)):
        axes.bar(np.arange(len(CASES)) + (index - 1) / 4, column, 0.25, label=name)
    axes.set_xticks(range(len(CASES)), [kind for kind, _ in CASES])
    axes.set_ylabel("mislabelled voxels, %")
    axes.legend(frameon=False, ncols=3, loc="lower left", bbox_to_anchor=(0, 1))
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--noise-factor", type=float, default=1)
    parser.add_argument("--plot")
    options = parser.parse_args()
    others = "blur and threshold", *["Atropos"] * bool(peers.ANTS)
    heading("phantom, noise", *others, "volseg", "ratio to the best", "calibration error")
    errors = np.array(
        [compare(k, noise * options.noise_factor, options.seed) for k, noise in CASES]
    )
    ratios = errors[:, -1] / errors[:, :-1].min(1)
    print(f"\nGeometric mean of the ratios: {np.exp(np.mean(np.log(ratios))):.2f}")
    if options.plot:
        plot(options.plot, [*others, "volseg"], errors)


if __name__ == "__main__":
    main()
