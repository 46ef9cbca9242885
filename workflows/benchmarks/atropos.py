"""ANTs Atropos on one array, to be run by the Python of an environment that has antspyx.

    atropos.py IMAGE.npz LABELS.npy CLASSES BETA [n4]

IMAGE.npz holds `image`, `mask` and `spacing`. Prints the CPU seconds of the ANTs calls alone.
"""

import sys
import time

import ants
import numpy as np


def main(source: str, target: str, classes: str, beta: str, n4: str = "") -> None:
    stored = np.load(source)
    image, mask = (
        ants.from_numpy(stored[name].astype(np.float32), spacing=stored["spacing"].tolist())
        for name in ("image", "mask")
    )
    began = time.process_time()
    if n4:
        image = ants.n4_bias_field_correction(image, mask)
    window = "x".join("1" * image.dimension)
    found = ants.atropos(image, mask, i=f"KMeans[{classes}]", m=f"[{beta},{window}]", c="[5,0]")
    print(time.process_time() - began)
    labels, values = found["segmentation"].numpy().astype(np.uint8), image.numpy()
    means = [
        values[labels == k].mean() if (labels == k).any() else np.inf
        for k in range(1, int(classes) + 1)
    ]
    np.save(target, np.append(0, np.argsort(np.argsort(means)) + 1).astype(np.uint8)[labels])


if __name__ == "__main__":
    main(*sys.argv[1:])
