"""Accuracy on real scans, through the command line, with a picture of each result.

    VOLSEG_DATA=... [ANTS_PYTHON=...] python real.py FOLDER [volumes] [scans] [rare] [ibsr] [icbm]

icbm needs nilearn, which ships the template.
"""

import itertools
import sys
from pathlib import Path

import nibabel
import numpy as np
import peers
import tifffile
import tomography
from awkward import loss
from measure import VOLSEG, data_folder, heading, row, run
from scipy import ndimage
from skimage.filters import threshold_otsu

from volseg.report import picture

QUIET = "--quiet", "--overwrite"


def draw(path: Path, image: np.ndarray, labels: np.ndarray, truth: np.ndarray) -> None:
    middle = len(image) // 2
    panels = {"volseg": picture.coloured(labels[middle]), "truth": picture.coloured(truth[middle])}
    picture.side_by_side({"image": picture.grey(image[middle]), **panels}).save(path)


def volumes(folder: Path) -> None:
    heading("mean Dice loss, %", "blur and threshold", "volseg")
    for name, *options in (("sandstone",), ("sandstone", "--mask", "cylinder"), ("nuclei",)):
        source, flat = data_folder() / "volumes" / name, name == "sandstone"
        image, truth = (tifffile.imread(source / f"{part}.tif") for part in ("image", "truth"))
        truth = (truth if flat else 1 + (truth > 0)).astype(np.uint8)
        classes = int(truth.max())
        labels = segmented(source / "image.tif", folder, "--classes", classes, *options)
        blurs = (
            peers.blur_and_threshold(image, classes, (w * (not flat), w, w)) for w in peers.WIDTHS
        )
        scored = truth * (labels > 0)
        row(
            " ".join([name, *options]),
            min(loss(scored, each) for each in blurs),
            loss(scored, labels),
        )
        draw(folder / f"{name}.png", image, labels, truth)


def segmented(image: Path, folder: Path, *options: object) -> np.ndarray:
    run(*VOLSEG, "segment", image, "-o", folder / "labels.tif", *options, *QUIET)
    return tifffile.imread(folder / "labels.tif")


def scans(folder: Path) -> None:
    """Real CT. Those without a truth are judged by their pictures."""
    heading("scan", "shares, %", "mislabelled, %", "blur and threshold")
    for source in sorted(
        path for path in (data_folder() / "tomography").iterdir() if path.is_dir()
    ):
        image, reference = tifffile.imread(source / "image.tif"), source / "truth.tif"
        classes = 3 if source.name in ("sand", "concrete_x") else 2
        mask = {"jellyroll": reference, "concrete_x": "cylinder"}.get(source.name)
        labels = segmented(
            source / "image.tif", folder, "--classes", classes, *["--mask", mask] * bool(mask)
        )
        counts, errors = np.bincount(labels.ravel())[1:], ["", ""]
        truth = tifffile.imread(reference) if reference.exists() else labels
        if reference.exists():
            inside = truth > 0
            blurs = (ndimage.gaussian_filter(image * 1.0, w)[inside] for w in (0, *peers.WIDTHS))
            best = min(np.mean(1 + (b > threshold_otsu(b)) != truth[inside]) for b in blurs)
            errors = [100 * np.mean(labels != truth, where=inside), 100 * best]
        row(source.name, ", ".join(f"{100 * n / counts.sum():.3g}" for n in counts), *errors)
        planes = (part.reshape(-1, *part.shape[-2:]) for part in (image, labels, truth))
        draw(folder / f"{source.name}.png", *planes)


def rare_phases(folder: Path) -> None:
    """Simulated scans of a part with 0.2% pores, and of a rock with two rare phases."""
    heading("pores, dense, photons, seed", "found over true: pores", "dense")
    for seed, (pores, dense, photons) in enumerate(
        itertools.product([0.002], [0, 0.005], [1000, 2000, 4000, 8000]), 200
    ):
        core = tomography.make_core(porosity=pores, dense=dense, apertures=(), seed=seed)
        sinogram = tomography.detect(tomography.project(core), photons, seed=seed)
        tifffile.imwrite(folder / "core.tif", tomography.reconstruct(sinogram))
        labels = segmented(
            folder / "core.tif", folder, "--classes", 2 + bool(dense), "--mask", "cylinder"
        )
        ratios = [
            np.mean(labels[labels > 0] == k) / np.mean(core.truth[core.truth > 0] == k)
            for k in (1, 3)[: 1 + bool(dense)]
        ]
        row(f"{pores:.1%}, {dense:.1%}, {photons}, {seed}", *[*ratios, ""][:2])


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
    parts = {"volumes": volumes, "scans": scans, "rare": rare_phases, "ibsr": ibsr, "icbm": icbm}
    for part in sys.argv[2:] or parts:
        parts[part](Path(sys.argv[1]))
