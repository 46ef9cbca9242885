"""Accuracy on real scans, through the command line, with a picture of each result.

    VOLSEG_DATA=... [ANTS_PYTHON=...] python real.py FOLDER [volumes] [ibsr] [icbm]

icbm needs nilearn, which ships the template.
"""

import sys
from pathlib import Path

import nibabel
import numpy as np
import peers
import tifffile
from measure import VOLSEG, data_folder, heading, row, run
from phantoms import score

from volseg.report import picture

QUIET = "--quiet", "--overwrite"


def draw(path: Path, image: np.ndarray, labels: np.ndarray, truth: np.ndarray) -> None:
    middle = len(image) // 2
    panels = {"volseg": picture.coloured(labels[middle]), "truth": picture.coloured(truth[middle])}
    picture.side_by_side({"image": picture.grey(image[middle]), **panels}).save(path)


def volumes(folder: Path) -> None:
    heading("mean Dice loss, %", "blur and threshold", "volseg")
    for name, flat in (("sandstone", True), ("nuclei", False)):
        source = data_folder() / "volumes" / name
        image, truth = (tifffile.imread(source / f"{part}.tif") for part in ("image", "truth"))
        truth = (truth if flat else 1 + (truth > 0)).astype(np.uint8)
        classes, output = int(truth.max()), folder / f"{name}.tif"
        run(*VOLSEG, "segment", source / "image.tif", "-o", output, "--classes", classes, *QUIET)
        blurs = (
            peers.blur_and_threshold(image, classes, (w * (not flat), w, w)) for w in peers.WIDTHS
        )
        best, labels = (
            min(score(truth, each)["dice_loss"] for each in blurs),
            tifffile.imread(output),
        )
        row(name, best, score(truth, labels)["dice_loss"])
        draw(folder / f"{name}.png", image, labels, truth)


def brain(folder: Path, values: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, float]:
    nibabel.save(nibabel.Nifti1Image(values, affine), folder / "t1.nii.gz")
    cost = run(*VOLSEG, "brain", folder / "t1.nii.gz", "-o", folder / "brain", *QUIET)
    return np.asarray(nibabel.load(folder / "brain" / "label.nii.gz").dataobj), cost.cpu


def smooth_gain(inside: np.ndarray, seed: int) -> np.ndarray:
    """A random ramp plus a wave, from 0.75 to 1.25 over the brain."""
    random, axes = (
        np.random.default_rng(seed),
        np.ogrid[[slice(-1, 1, n * 1j) for n in inside.shape]],
    )
    ramp, phase = (sum(random.normal(0, size) * axis for axis in axes) for size in (1, 2))
    field = ramp + 1.5 * np.cos(phase + random.uniform(0, 6))
    return 0.75 + 0.5 * (field - field[inside].min()) / np.ptp(field[inside])


def ibsr(folder: Path) -> None:
    others = ["Atropos", "N4 and Atropos", "their CPU s"] * bool(peers.ANTS)
    heading("white-matter Dice", "volseg", "with a field of ±25%", "CPU s", *others)
    rows = []
    for seed, subject in enumerate(sorted((data_folder() / "brain" / "ibsr").iterdir())):
        scan = nibabel.load(subject / "t1.nii.gz")
        values = np.asarray(scan.dataobj)[..., 0]
        truth, inside = (
            np.asarray(nibabel.load(subject / "truth.nii.gz").dataobj)[..., 0],
            values > 0,
        )

        def dice(labels: np.ndarray, white: np.ndarray = (truth == 3) & inside) -> float:
            return float(200 * (white & (labels == 3)).sum() / (white.sum() + (labels == 3).sum()))

        labels, seconds = brain(folder, values, scan.affine)
        draw(folder / f"{subject.name}.png", *(part.T for part in (values, labels, truth)))
        biased = (values * smooth_gain(inside, seed)).astype(np.float32)
        rows.append([dice(labels), dice(brain(folder, biased, scan.affine)[0]), seconds])
        if peers.ANTS:
            spacing = scan.header.get_zooms()[:3]
            plain, both = (peers.atropos(values, 3, 0.2, inside, spacing, n4) for n4 in (0, 1))
            rows[-1] += [dice(plain[0]), dice(both[0]), both[1]]
        row(subject.name, *rows[-1])
    row("mean", *np.mean(rows, 0))


def icbm(folder: Path) -> None:
    """The template with Rician noise of 5% of white matter's mean, against its tissue maps."""
    from nilearn import datasets

    template = datasets.load_mni152_template(1)
    loads = datasets.load_mni152_gm_template, datasets.load_mni152_wm_template
    grey, white = (load(1).get_fdata() for load in loads)
    inside, clean = datasets.load_mni152_brain_mask(1).get_fdata() > 0, template.get_fdata()
    truth = (np.argmax([1 - grey - white, grey, white], 0) + 1) * inside
    heading("ICBM152, noise seed", "mislabelled, %")
    for seed in range(5):
        noise = np.random.default_rng(seed).normal(
            0, 0.05 * clean[truth == 3].mean(), (2, *clean.shape)
        )
        values = (np.hypot(clean + noise[0], noise[1]) * inside).astype(np.float32)
        row(
            seed,
            100 * float(np.mean(brain(folder, values, template.affine)[0] != truth, where=inside)),
        )


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for part in sys.argv[2:] or ["volumes", "ibsr", "icbm"]:
        {"volumes": volumes, "ibsr": ibsr, "icbm": icbm}[part](Path(sys.argv[1]))
