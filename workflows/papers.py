"""Rerun and draw the MSL paper's figures 2 and 3, and the BF-GMM paper's figures and tables.

    [VOLSEG_DATA=...] python papers.py FOLDER [PHOTOGRAPHS]

The papers' synthetic images are not published, so these are made to their description. Figure 2 and
table 2 of BF-GMM need the BSDS photographs under VOLSEG_DATA; PHOTOGRAPHS limits how many are used.
"""

import os
import sys
from pathlib import Path

import numpy as np
from benchmarks.image_scores import rand_index, read_annotations
from benchmarks.measure import heading, row
from comparisons import METHODS
from PIL import Image
from scipy import ndimage, optimize

import volseg
from volseg.report import picture

VARIANCES, WIDTHS = (0.03, 0.07, 0.1), (3, 5, 9)
PUBLISHED = {3: (0.51, 1.79, 3.06), 5: (1.11, 3.81, 8.04), 9: (2.56, 13.6, 21.59)}


def ours(image, classes, **settings):
    return volseg.segment(image, classes=classes, **settings).label.values


OURS = {"bf-gmm": lambda *given: ours(*given, method="bf-gmm"), "default": ours}


def noisy(levels, deviation):
    return levels + np.random.default_rng(0).normal(0, deviation, levels.shape)


def matched(labels, truth):
    """Labels renamed so that most agree with the truth."""
    table = np.histogram2d(labels.ravel(), truth.ravel(), np.arange(truth.max() + 1) + 0.5)[0]
    return optimize.linear_sum_assignment(-table)[1][labels - 1] + 1


def panels(found, truth):
    return {
        f"{name}: {np.mean(each != truth):.2%}": picture.coloured(each)
        for name, each in found.items()
    }


def msl_figures(folder):
    white = np.random.default_rng(1).standard_normal((256, 256))
    land = sum(w * ndimage.gaussian_filter(white, w) for w in (30, 30, 30, 8)) > 0

    def decided(deviation, window):
        layers = volseg.log_likelihood(
            noisy(land, deviation), volseg.Model.given([0, 1], deviation)
        )
        return volseg.decide(volseg.smooth(layers, window)).label.values

    figures = {
        2: (0.5, {"own value": "box:0", "neighbours alone": "box:1,centre=false"}),
        3: (0.7, {f"radius {radius}": f"box:{radius}" for radius in range(5)}),
    }
    for number, (deviation, windows) in figures.items():
        found = {name: decided(deviation, window) for name, window in windows.items()}
        shown = {
            f"noise {deviation}": picture.grey(noisy(land, deviation)),
            **panels(found, land + 1),
        }
        picture.side_by_side(shown).save(folder / f"msl-figure-{number}.png")


def synthetic(folder):
    y, x = np.ogrid[-128:128, -128:128]
    truth = np.where(np.hypot(y, x) < 83, 3, 1 + (y > 0.4 * x))
    images = [noisy((truth - 1) / 2, variance**0.5) for variance in VARIANCES]
    found = {name: matched(run(images[0], 3), truth) for name, run in (METHODS | OURS).items()}
    shown = {"variance 0.03": picture.grey(images[0]), **panels(found, truth)}
    picture.side_by_side(shown).save(folder / "bf-gmm-figure-1.png")
    heading("filter width", "variance", "threshold", "published", "literal loop", "bf-gmm")
    for width in WIDTHS:
        for image, variance, published in zip(images, VARIANCES, PUBLISHED[width], strict=True):
            results = (
                np.digitize(image, [0.25, 0.75]) + 1,
                METHODS["literal BF-GMM"](image, 3, width),
                ours(image, 3, method="bf-gmm", filter=f"bilateral:{width},1,guide=layer"),
            )
            plain, *errors = (100 * np.mean(matched(each, truth) != truth) for each in results)
            row(width, variance, plain, published, *errors)


def photographs(folder, data, most):
    methods, scores, strips = METHODS | OURS, [], []
    heading("photograph", *methods)
    for path in sorted((data / "images").glob("*.jpg"))[:most]:
        image = np.asarray(Image.open(path))
        regions = read_annotations(data / "truth" / f"{path.stem}.mat")
        found = {name: run(image, 5) for name, run in methods.items()}
        scores.append([rand_index(regions, labels) for labels in found.values()])
        row(path.stem, *(f"{score:.3f}" for score in scores[-1]))
        if len(strips) < 4 and image.shape[1] > image.shape[0]:
            shown = {name: picture.coloured(labels) for name, labels in found.items()}
            strips.append(picture.side_by_side({path.stem: image, **shown}))
    row("mean", *(f"{score:.3f}" for score in np.mean(scores, 0)))
    if strips:
        Image.fromarray(np.concatenate(strips)).save(folder / "bf-gmm-figure-2.png")


def main(folder, most=None):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    msl_figures(folder)
    synthetic(folder)
    if "VOLSEG_DATA" in os.environ:
        photographs(folder, Path(os.environ["VOLSEG_DATA"], "bsds"), most and int(most))
    print(f"\nThe figures are in {folder}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
