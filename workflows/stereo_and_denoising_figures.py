"""Redraw figures 7 and 8 of the MSL paper, with volseg's default method and the peers beside them.

    VOLSEG_DATA=... python workflows/stereo_and_denoising_figures.py OUTPUT_FOLDER

It needs the `benchmarks` extra, and adds BM3D if the package `bm3d` is installed.
"""

import importlib.util
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from skimage.restoration import denoise_nl_means

import volseg

sys.path.insert(0, str(Path(__file__).parent / "benchmarks"))
from image_scores import psnr, read_array
from measure import data_folder
from stereo_peer import semi_global
from stereo_scenes import middlebury

SIGMA = 64  # a quarter of the dynamic range


def stereo_row(name: str, lowest: int, highest: int) -> dict[str, np.ndarray]:
    scene = middlebury(name)
    left, right, columns = scene.left.astype(float), scene.right, np.arange(scene.truth.shape[1])
    shifted = (right[:, (columns - d).clip(0)] for d in range(lowest, highest + 1))
    residuals = [((left - view) ** 2).sum(-1) for view in shifted]

    def match(**options: object) -> np.ndarray:
        result = volseg.stereo(scene.left, right, highest, min_disparity=lowest, **options)
        return result.disparity.values

    maps = {
        "b) each pixel alone": lowest + np.argmin(residuals, 0),
        "c) paper": match(method="paper", refine=False),
        "d) paper, refined": match(method="paper"),
        "volseg": match(),
        "SGBM, weighted median": semi_global(scene.left, right, highest),
    }
    scored = {f"{title}\n{scene.bad(found)[0]:.1f}% wrong": found for title, found in maps.items()}
    greys = {title: found * (255 / highest) for title, found in scored.items()}
    return {"a) left view": scene.left, **greys, "truth": scene.truth * (255 / highest)}


def denoising_row(number: int) -> dict[str, np.ndarray]:
    clean = read_array(data_folder() / "denoise" / "set12" / f"{number:02}.png")
    noisy = np.random.default_rng(number).normal(clean, SIGMA).astype(np.float32)
    images = {
        "noisy": noisy,
        "paper": volseg.denoise(noisy, method="paper").values,
        "volseg": volseg.denoise(noisy).values,
        "non-local means": denoise_nl_means(noisy, 9, 6, 0.5 * SIGMA, sigma=SIGMA),
    }
    if importlib.util.find_spec("bm3d"):
        images["BM3D"] = importlib.import_module("bm3d").bm3d(noisy, SIGMA)
    scored = {f"{title}, {psnr(clean, image):.1f} dB": image for title, image in images.items()}
    return {**scored, "clean": clean}


def draw(rows: list[dict[str, np.ndarray]], path: Path) -> None:
    figure = Figure((3 * len(rows[0]), 3.1 * len(rows)), layout="constrained")
    for places, panels in zip(figure.subplots(len(rows), len(rows[0])), rows, strict=True):
        for place, (title, picture) in zip(places, panels.items(), strict=True):
            place.imshow(picture, "gray", vmin=0, vmax=255)
            place.set_title(title)
            place.axis("off")
    figure.savefig(path, dpi=120)
    print(f"Wrote {path}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    # The paper's range for Teddy ends at 45, short of the scene's true 53.
    draw([stereo_row("tsukuba", 4, 20), stereo_row("teddy", 4, 59)], folder / "figure7.png")
    draw([denoising_row(number) for number in (2, 3, 10)], folder / "figure8.png")
