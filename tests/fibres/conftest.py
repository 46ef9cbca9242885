from types import SimpleNamespace

import dwi_phantom
import nibabel as nib
import numpy as np
import pytest

import volseg


@pytest.fixture(scope="session")
def phantom(tmp_path_factory):
    """A small oblique phantom on disk and in memory, with its result by default."""
    folder = tmp_path_factory.mktemp("phantom")
    dwi_phantom.make(folder, 20, [2000], 12, directions=32, size=20)
    path, mask_path = folder / "dwi.nii.gz", folder / "mask.nii.gz"
    image = nib.load(path)
    signal, mask = image.get_fdata(dtype=np.float32), nib.load(mask_path).get_fdata() > 0
    b, vectors = np.loadtxt(folder / "dwi.bval"), np.loadtxt(folder / "dwi.bvec")

    def run(values=signal, **options):
        return volseg.fibres(values, b, vectors, **{"mask": mask, "affine": image.affine} | options)

    def score(result):
        nib.save(nib.Nifti1Image(result.peaks.values, image.affine), folder / "scored.nii")
        return dwi_phantom.score(folder, folder / "scored.nii")

    out = tmp_path_factory.mktemp("result")
    volseg.save(volseg.fibres(path, mask=mask_path), out)
    return SimpleNamespace(**locals(), affine=image.affine, result=run().compute())
