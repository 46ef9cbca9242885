"""CPU time of each filter on one thread, beside the libraries that do the same work.

    python filters.py

Needs OpenCV and SimpleITK. Each time is the best of three, for one float32 layer.
"""

import time

import cv2
import numpy as np
import SimpleITK as itk
from measure import heading, row
from scipy import ndimage, sparse
from scipy.sparse.linalg import LaplacianNd, cg
from skimage import morphology
from threadpoolctl import threadpool_limits

import volseg
from volseg.filters.base import Surroundings, Voxel


def seconds(call, times=3):
    best = np.inf
    for _ in range(times):
        began = time.process_time()
        call()
        best = min(best, time.process_time() - began)
        if best > 2:
            break
    return best


def membrane_by_gradients(layer, stiffness):
    """The matrix is built beforehand. Its eigenvalues are at least 1, so rtol bounds the error."""
    laplacian = -LaplacianNd(layer.shape, boundary_conditions="neumann").tosparse()
    matrix = sparse.csr_array(
        sparse.eye(layer.size) + stiffness * laplacian.astype("f4"), dtype="f4"
    )
    return lambda: cg(matrix, layer.ravel(), rtol=1e-3)


def peers(layer):
    """For each of volseg's filters, the calls that compare with it."""
    flat, image = layer.ndim == 2, itk.GetImageFromArray(layer)
    ball = (morphology.disk if flat else morphology.ball)(3).astype("f4")
    tilt = (np.eye(layer.ndim) + 0.5).tolist()
    steps = np.indices([7] * layer.ndim).reshape(layer.ndim, -1) - 3
    tilted = np.exp(-0.5 * (np.linalg.solve(tilt, steps) * steps).sum(0)).reshape(ball.shape)
    blur = {
        "SciPy": lambda: ndimage.gaussian_filter(layer, 2, truncate=3),
        "SimpleITK": lambda: itk.SmoothingRecursiveGaussian(image, 2),
        "OpenCV": flat and (lambda: cv2.GaussianBlur(layer, (13, 13), 2)),
    }

    def window(weights):
        return {
            "SciPy": lambda: ndimage.correlate(layer, weights),
            "OpenCV": flat and (lambda: cv2.filter2D(layer, -1, weights)),
        }

    return {
        volseg.Box(2): {
            "SciPy": lambda: ndimage.uniform_filter(layer, 5),
            "SimpleITK": lambda: itk.BoxMean(image, [2] * layer.ndim),
            "OpenCV": flat and (lambda: cv2.blur(layer, (5, 5))),
        },
        volseg.Ball(3): window(ball),
        volseg.Gaussian(2): blur,
        volseg.Gaussian(covariance=tilt): window(tilted.astype("f4")),
        volseg.Diffusion(2): blur,
        volseg.Membrane(1): {"SciPy": membrane_by_gradients(layer, 1)},
        volseg.Membrane(20): {"SciPy": membrane_by_gradients(layer, 20)},
        volseg.Bilateral(1.2, 1, radius=3): {
            "SimpleITK": lambda: itk.Bilateral(image, 1.2, 1),
            "OpenCV": flat and (lambda: cv2.bilateralFilter(layer, 7, 1, 1.2)),
        },
        volseg.Trilateral(1.2, 1, radius=3): {},
        volseg.Structure(1.2, 1, radius=3): {},
        volseg.Path(5, 1): {},
    }


def compare(shape):
    layer = np.random.default_rng(0).standard_normal(shape, np.float32)
    layers = layer.reshape(1, -1, *shape[-2:])
    voxel = Voxel(linked=(len(shape) == 3, True, True))
    around = Surroundings(np.ones(layers.shape[1:], bool), voxel, layers)
    heading(" × ".join(map(str, shape)), "ns a voxel", "times as fast as")
    for ours, others in peers(layer).items():
        ours.apply(layers, around)
        own = seconds(lambda ours=ours: ours.apply(layers, around))
        ratios = [f"{name} {seconds(call) / own:.1f}" for name, call in others.items() if call]
        name = "gaussian, full covariance" if getattr(ours, "covariance", None) else f"`{ours}`"
        row(name, own / layer.size * 1e9, ", ".join(ratios) or "no peer")


if __name__ == "__main__":
    cv2.setNumThreads(1)
    itk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    with threadpool_limits(1):
        compare((128, 128, 128))
        compare((1024, 1024))
