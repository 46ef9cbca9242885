"""The segmentations that volseg is compared with, on arrays in memory."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from measure import HERE
from scipy import ndimage
from skimage.filters import threshold_multiotsu

WIDTHS = 0.5, 0.75, 1.0, 1.5, 2.0, 3.0
BETAS = 0.1, 0.2, 0.3, 0.5
ANTS = os.environ.get("ANTS_PYTHON")  # the Python of an environment with antspyx


def blur_and_threshold(image: np.ndarray, classes: int, width: float | tuple) -> np.ndarray:
    blurred = ndimage.gaussian_filter(image.astype(np.float32), width)
    return np.digitize(blurred, threshold_multiotsu(blurred, classes, nbins=128)) + 1


def atropos(
    image: np.ndarray,
    classes: int,
    beta: float,
    mask: np.ndarray | None = None,
    spacing: tuple = (1, 1, 1),
    n4: bool = False,
) -> tuple[np.ndarray, float]:
    """Labels by rising mean, and the CPU seconds on one thread, without start-up or files."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "image.npz"), Path(folder, "labels.npy")
        mask = np.ones(image.shape, bool) if mask is None else mask
        np.savez(source, image=image, mask=mask, spacing=np.array(spacing, float))
        command = [ANTS, HERE / "atropos.py", source, target, classes, beta, *["n4"] * n4]
        settings = {**os.environ, "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "1", "TMPDIR": folder}
        printed = subprocess.check_output(list(map(str, command)), env=settings)
        return np.load(target), float(printed.split()[-1])
