"""What people use today to segment from strokes."""

import cv2
import numpy as np
from scipy import ndimage
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier
from stroke_cases import Case

cv2.setNumThreads(1)


def grabcut(image: np.ndarray, strokes: np.ndarray, nearest: bool) -> np.ndarray:
    """Five iterations, started from each pixel's nearest stroke, or else as background."""
    state = np.full(strokes.shape, cv2.GC_PR_BGD, np.uint8)
    if nearest:
        places = ndimage.distance_transform_edt(strokes == 0, None, False, True)
        state[strokes[*places] == 2] = cv2.GC_PR_FGD
    state[strokes == 1], state[strokes == 2] = cv2.GC_BGD, cv2.GC_FGD
    cv2.setRNGSeed(0)
    cv2.grabCut(image, state, None, None, None, 5, cv2.GC_INIT_WITH_MASK)
    return 1 + np.isin(state, (cv2.GC_FGD, cv2.GC_PR_FGD))


def forest(case: Case, strokes: np.ndarray) -> np.ndarray:
    """Fifty trees of depth 10, on scikit-image's default multi-scale features.

    Those know nothing of spacing, so slices that are far apart are taken one by one.
    """
    image = case.image.astype(np.float32)
    if case.spacing[0] > 4 * case.spacing[2]:
        features = np.stack([multiscale_basic_features(plane, workers=1) for plane in image])
    else:
        features = multiscale_basic_features(image, workers=1)
    trees = RandomForestClassifier(50, max_depth=10, random_state=0)
    trees.fit(features[strokes > 0], strokes[strokes > 0])
    inside = np.ones(image.shape, bool) if case.mask is None else case.mask
    labels = np.zeros_like(strokes)
    for z in np.flatnonzero(inside.any((1, 2))):
        labels[z][inside[z]] = trees.predict(features[z][inside[z]])
    return labels
