"""How the files in `results` were made: run this there, with volseg 0.1.0 installed.

They stand for users' stored results, so they are never written again by a later version.
"""

import nibabel as nib
import numpy as np

import volseg

LABELS = np.broadcast_to(1 + np.arange(12) // 4, (4, 6, 12)).astype(np.uint8)
AFFINE = np.array([[0, -0.5, 0, 10], [0.25, 0, 0, -20], [0, 0, 2, 30], [0, 0, 0, 1]])

if __name__ == "__main__":
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        values = 100.0 * LABELS + np.random.default_rng(0).normal(0, 5, LABELS.shape)
        scan = nib.Nifti1Image(values.T.astype(np.float32), AFFINE)
        scan.header.set_xyzt_units("mm")
        nib.save(scan, f"{folder}/scan.nii")
        image = volseg.open(f"{folder}/scan.nii")
        model = volseg.Model.given([100, 200, 300], noise=5)
        result = volseg.segment(image, model, outputs=["label", "probability"])
        for name in "labels.zarr", "labels.tif", "labels.nii.gz":
            volseg.save(result, name)
        volseg.save(result, "folder", suffix=".nii.gz")
        volseg.save(result.label, "labels_0.4.zarr", ome_version="0.4", pyramid=True)
