"""From a preprocessed diffusion scan to a tractogram, tracked by MRtrix or by DIPY.

    python tractogram.py dwi.nii.gz out --mask brain.nii.gz [--tracker dipy] [--seeds 100000]

The scan's .bval and .bvec lie beside it. View the result with:

    mrview out/colour.nii.gz -tractography.load out/tracks.tck
"""

import argparse
import subprocess
from pathlib import Path

import nibabel as nib
import numpy as np

import volseg

SEED_FRACTION, STOP_FRACTION = 0.3, 0.1  # of fibre in a voxel


def track_with_mrtrix(folder: Path, seeds: int) -> None:
    def run(command: str) -> None:
        subprocess.run([*command.split(), "-force", "-quiet"], cwd=folder, check=True)

    run(f"mrthreshold fibre_fraction.nii.gz seeds.nii.gz -abs {SEED_FRACTION}")
    run(f"tckgen fod.nii.gz tracks.tck -seed_image seeds.nii.gz -seeds {seeds} -select 0")


def track_with_dipy(folder: Path, seeds: int) -> None:
    from dipy.core.sphere import Sphere
    from dipy.data import default_sphere
    from dipy.direction import ProbabilisticDirectionGetter
    from dipy.reconst.shm import sh_to_sf_matrix
    from dipy.tracking.local_tracking import LocalTracking
    from dipy.tracking.stopping_criterion import ThresholdStoppingCriterion
    from dipy.tracking.utils import random_seeds_from_mask

    fod = nib.load(folder / "fod.nii.gz")
    fraction = nib.load(folder / "fibre_fraction.nii.gz").get_fdata()
    # The harmonics are in scanner axes and DIPY steps along the array's, so the sphere is turned.
    rotation = fod.affine[:3, :3] / nib.affines.voxel_sizes(fod.affine)
    turned = Sphere(xyz=default_sphere.vertices @ rotation.T)
    basis = sh_to_sf_matrix(
        turned, sh_order_max=8, basis_type="tournier07", legacy=False, return_inv=False
    )
    # Fitting DIPY's own basis to those amplitudes gives one matrix that converts every voxel.
    to_dipy = basis @ sh_to_sf_matrix(default_sphere, sh_order_max=8, legacy=False)[1]
    getter = ProbabilisticDirectionGetter.from_shcoeff(
        np.ascontiguousarray(fod.get_fdata() @ to_dipy), 30, default_sphere, legacy=False
    )
    starts = random_seeds_from_mask(
        fraction > SEED_FRACTION, fod.affine, seeds_count=seeds, seed_count_per_voxel=False
    )
    stop = ThresholdStoppingCriterion(fraction, STOP_FRACTION)
    tracks = LocalTracking(getter, stop, starts, fod.affine, step_size=0.5, max_cross=1)
    tractogram = nib.streamlines.Tractogram(tracks, affine_to_rasmm=np.eye(4))
    nib.streamlines.save(tractogram, folder / "tracks.tck")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("scan", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mask", type=Path)
    parser.add_argument("--tracker", choices=["mrtrix", "dipy"], default="mrtrix")
    parser.add_argument("--seeds", type=int, default=100_000)
    parser.add_argument("--overwrite", action="store_true")
    options = parser.parse_args()
    result = volseg.fibres(options.scan, mask=options.mask, progress=True)
    volseg.save(result, options.folder, overwrite=options.overwrite, progress=True)
    track = track_with_mrtrix if options.tracker == "mrtrix" else track_with_dipy
    track(options.folder, options.seeds)
    print(f"Wrote {options.folder / 'tracks.tck'}")
