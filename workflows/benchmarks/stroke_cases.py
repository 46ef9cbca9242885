"""Photographs with people's strokes, and volumes with strokes simulated from their truth."""

from collections.abc import Iterator
from dataclasses import dataclass

import nibabel
import numpy as np
import tifffile
from measure import data_folder
from PIL import Image
from scipy import ndimage

VOLUMES = "brain", "sandstone", "nuclei", "isbi2012"
STYLES = "rows", "brush"
SLICES, ROW_STEP = 3, 16
STROKES, LENGTH = 4, 40  # for each class and slice, and the pixels that each runs for


@dataclass(frozen=True)
class Case:
    image: np.ndarray
    truth: np.ndarray  # 0 where nothing is scored
    spacing: tuple[float, ...]
    mask: np.ndarray | None = None


def photographs(strokes: str) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
    """Each one's name, pixels, strokes (sparse or dense) and truth."""
    folder = data_folder() / "scribbles"
    for path in sorted((folder / "images").iterdir()):
        paths = path, *(folder / part / f"{path.stem}.png" for part in (strokes, "truth"))
        yield path.stem, *(np.asarray(Image.open(each)) for each in paths)


def volume(name: str, seed: int = 0) -> Case:
    """For the brain, the seed also picks the subject, and the mask is the labelled voxels."""
    if name == "brain":
        subjects = sorted((data_folder() / "brain" / "ibsr").iterdir())
        files = [
            nibabel.load(subjects[seed % len(subjects)] / f"{part}.nii.gz")
            for part in ("t1", "truth")
        ]
        image, truth = (np.asarray(file.dataobj)[..., 0].T for file in files)
        (box,) = ndimage.find_objects((truth > 0).astype(np.uint8))
        spacing = tuple(map(float, files[0].header.get_zooms()[2::-1]))
        return Case(image[box].copy(), truth[box].astype(np.uint8), spacing, truth[box] > 0)
    image, truth = (
        tifffile.imread(data_folder() / "volumes" / name / f"{part}.tif")
        for part in ("image", "truth")
    )
    spacings = {"sandstone": (111.6, 2.23, 2.23), "isbi2012": (50, 4, 4)}
    if name == "nuclei":
        truth = 1 + (truth > 0)
    return Case(image, truth.astype(np.uint8), spacings.get(name, (0.29, 0.26, 0.26)))


def simulated(truth: np.ndarray, style: str, seed: int = 0) -> np.ndarray:
    """Strokes on three slices, spread over those in which every class shows.

    "rows" copies every 16th row of the truth. "brush" wanders inside each class, off its edges.
    """
    random, labels = np.random.default_rng(seed), np.unique(truth[truth > 0])
    areas = np.array([(truth == label).sum((1, 2)) for label in labels])
    usable = np.flatnonzero((areas >= 0.1 * areas.max(1, keepdims=True)).all(0))
    strokes = np.zeros_like(truth)
    for part in np.array_split(usable, SLICES):
        z = random.choice(part)
        if style == "rows":
            rows = slice(random.integers(ROW_STEP), None, ROW_STEP)
            strokes[z, rows] = truth[z, rows]
            continue
        for label in labels:
            area = truth[z] == label
            inner = ndimage.binary_erosion(area)
            paths = [_wander(inner if inner.any() else area, random) for _ in range(STROKES)]
            strokes[z][ndimage.binary_dilation(np.any(paths, 0)) & area] = label
    return strokes


def _wander(area: np.ndarray, random: np.random.Generator) -> np.ndarray:
    path, walled = np.zeros_like(area), np.pad(area, 1)
    at, heading = random.choice(np.argwhere(area)).astype(float), random.uniform(0, 2 * np.pi)
    for _ in range(LENGTH):
        path[*at.round().astype(int)] = True
        for turn in random.normal(0, 0.15) + np.array([0, 0.5, -0.5, 1, -1, 1.5, -1.5]):
            step = np.array([np.sin(heading + turn), np.cos(heading + turn)])
            if walled[*(at + step).round().astype(int) + 1]:
                at, heading = at + step, heading + turn
                break
    return path


def mean_dice(truth: np.ndarray, labels: np.ndarray, strokes: np.ndarray) -> float:
    """In percent, over the classes, on the voxels that no stroke covers."""
    scored = (truth > 0) & (strokes == 0)
    count = int(truth.max()) + 1
    table = np.bincount(truth[scored] * count + labels[scored], minlength=count**2)
    table = table.reshape(count, count)
    return float(200 * np.mean(table.diagonal()[1:] / (table.sum(0) + table.sum(1))[1:]))
