"""OpenCV's semi-global matching, with holes filled from the background, and a weighted median."""

import cv2
import numpy as np

cv2.setNumThreads(1)


def semi_global(left: np.ndarray, right: np.ndarray, highest: int) -> np.ndarray:
    count = -(-(highest + 1) // 16) * 16
    matcher = cv2.StereoSGBM_create(0, count, 3, 216, 864, mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY)
    # Without the padding, it gives up on as many columns as there are disparities.
    views = (cv2.copyMakeBorder(v, 0, 0, count, 0, cv2.BORDER_REPLICATE) for v in (left, right))
    found = matcher.compute(*views)[:, count:] / np.float32(16)
    columns = np.arange(found.shape[1])
    before = np.maximum.accumulate(np.where(found >= 0, columns, -1), axis=1)
    after = np.minimum.accumulate(np.where(found >= 0, columns, len(columns))[:, ::-1], axis=1)
    padded = np.pad(found, ((0, 0), (1, 1)), constant_values=highest)
    filled = np.minimum(*(np.take_along_axis(padded, at + 1, 1) for at in (before, after[:, ::-1])))
    return cv2.ximgproc.weightedMedianFilter(left, filled.round().astype(np.uint8), 5)
