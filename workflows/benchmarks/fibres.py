"""The figures of docs/fibres.md. Each sub-command prints one Markdown table.

    python fibres.py accuracy [--seeds 10 11 12] [--peers]
    python fibres.py processed | real | mrtrix | speed | memory

Peers need MRtrix3 on the PATH, and DIPY. `real` needs VOLSEG_DATA.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import dwi_phantom
import nibabel as nib
import numpy as np
from measure import VOLSEG, data_folder, heading, row, run
from scipy import ndimage

import volseg

PROTOCOLS = [
    *(([b], snr) for b in (700, 1000, 2000, 3000) for snr in (9, 20)),
    ([700, 1000], 9),
    ([1000, 3000], 9),
]
THRESHOLDS = (0.2, 0.3, 0.4, 0.5, 0.6)
CSD = [
    "dwi2response fa dwi.nii.gz wm.txt -mask mask.nii.gz -fslgrad dwi.bvec dwi.bval",
    "dwi2fod csd dwi.nii.gz wm.txt csd.nii -mask mask.nii.gz -fslgrad dwi.bvec dwi.bval",
    "sh2peaks csd.nii csd_peaks.nii -mask mask.nii.gz",
]
DENOISE = "dwidenoise dwi.nii.gz dwi.nii.gz"
QUIETLY = ["-quiet", "-force", "-nthreads", "0"]


def mrtrix(folder: Path, *commands: str) -> None:
    for command in commands:
        subprocess.run([*command.split(), *QUIETLY], cwd=folder, check=True)


def values(path: Path) -> np.ndarray:
    return np.nan_to_num(nib.load(path).get_fdata(dtype=np.float32))


def peaks_in(path: Path) -> np.ndarray:
    found = values(path)
    return found.reshape(*found.shape[:3], -1, 3)


def phantom(folder: Path, seed: int, shells: list[int], snr: float, size: int = 32) -> None:
    dwi_phantom.make(folder, seed, shells, snr, 64 // len(shells), size)


def ours(folder: Path, method: str = "pooled") -> tuple[float, float]:
    result = volseg.fibres(
        folder / "dwi.nii.gz", mask=folder / "mask.nii.gz", method=method, outputs="peaks"
    )
    volseg.save(result, folder / "peaks.nii", overwrite=True)
    scores = dwi_phantom.score(folder, folder / "peaks.nii")
    return scores["success"], scores["angular_error"]


def csd(folder: Path) -> tuple[float, float]:
    """MRtrix's scores at whichever threshold suits this phantom best."""
    mrtrix(folder, *CSD)
    scores = (dwi_phantom.score(folder, folder / "csd_peaks.nii", at) for at in THRESHOLDS)
    return max((found["success"], found["angular_error"]) for found in scores)


def cell(scores: list[tuple[float, float]], worst: bool = False) -> str:
    success, error = np.transpose(scores)
    if worst:
        return f"{success.min():.1f} / {error.max():.1f}"
    return f"{success.mean():.1f} / {error.mean():.1f}"


def accuracy(folder: Path, options: argparse.Namespace) -> None:
    peers = ["CSD", "dwidenoise + CSD"] * options.peers
    heading("b", "SNR", "pooled", "its worst", "msl", "its worst", "gmmf", *peers)
    for shells, snr in PROTOCOLS:
        pooled, msl, gmmf, plain, denoised = [], [], [], [], []
        for seed in options.seeds:
            phantom(folder, seed, shells, snr)
            for method, scores in (("pooled", pooled), ("msl", msl), ("gmmf", gmmf)):
                scores.append(ours(folder, method))
            if peers and len(shells) == 1:
                plain.append(csd(folder))
                mrtrix(folder, DENOISE)
                denoised.append(csd(folder))
        theirs = [cell(scores) if scores else "" for scores in (plain, denoised)] * options.peers
        own = [cell(pooled), cell(pooled, True), cell(msl), cell(msl, True), cell(gmmf)]
        row(" + ".join(map(str, shells)), snr, *own, *theirs)


def interpolate(path: Path, order: int, seed: int) -> None:
    """Move each volume by up to half a voxel and back, as motion and its correction do."""
    image, random = nib.load(path), np.random.default_rng(seed)
    volumes = values(path)
    for volume in np.moveaxis(volumes, 3, 0):
        shift = random.uniform(-0.5, 0.5, 3)
        for sign in (1, -1):
            volume[...] = ndimage.shift(volume, sign * shift, order=order, mode="nearest")
    nib.save(nib.Nifti1Image(volumes, image.affine), path)


def processed(folder: Path, options: argparse.Namespace) -> None:
    steps = {"raw": (0, 0), "cubic": (0, 3), "denoised": (1, 0)}
    steps |= {"denoised, cubic": (1, 3), "denoised, linear": (1, 1)}
    heading("b, at SNR 9", *steps)
    for shells in ([700], [1000], [3000], [1000, 3000]):
        scores = {name: [] for name in steps}
        for seed in options.seeds:
            phantom(folder, seed, shells, 9)
            shutil.copy(folder / "dwi.nii.gz", folder / "0.nii.gz")
            mrtrix(folder, "dwidenoise 0.nii.gz 1.nii.gz")
            for name, (denoised, order) in steps.items():
                shutil.copy(folder / f"{denoised}.nii.gz", folder / "dwi.nii.gz")
                if order:
                    interpolate(folder / "dwi.nii.gz", order, seed)
                scores[name].append(ours(folder))
        row(" + ".join(map(str, shells)), *map(cell, scores.values()))


def angles(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return dwi_phantom.axial_angle(*(dwi_phantom.unit(v.astype(float)) for v in (first, second)))


def restored(folder: Path) -> int:
    """How many voxels' peaks change when the scan is stored mirrored, or with its axes permuted."""
    image, changed = nib.load(folder / "dwi.nii.gz"), 0
    for turn in ([[0, -1], [1, 1], [2, 1]], [[2, 1], [0, -1], [1, 1]]):
        turned = image.as_reoriented(np.array(turn))
        nib.save(turned, folder / "turned.nii")
        old, new = (
            a[:3, :3] * [-np.sign(np.linalg.det(a)), 1, 1] for a in (image.affine, turned.affine)
        )
        vectors = np.rint(np.linalg.solve(new, old)) @ np.loadtxt(folder / "dwi.bvec")
        found = volseg.fibres(folder / "turned.nii", folder / "dwi.bval", vectors).peaks.values.T
        changed += (
            (found != nib.apply_orientation(values(folder / "out/peaks.nii.gz"), turn)).any(3).sum()
        )
    return changed


def real(folder: Path, options: argparse.Namespace) -> None:
    heading("scan", "FA > 0.7", "one fibre, %", "CSD, %", "median to CSD, °", "changed by storage")
    for name in ("prisma_ortho", "prisma_pitch"):
        for file in (data_folder() / "dwi" / name).iterdir():
            shutil.copyfile(file, folder / file.name)
        run(*VOLSEG, "fibres", folder / "dwi.nii.gz", "-o", folder / "out", "--overwrite")
        mrtrix(
            folder,
            "dwi2mask dwi.nii.gz mask.nii.gz -fslgrad dwi.bvec dwi.bval",
            "dwi2tensor dwi.nii.gz tensor.nii -mask mask.nii.gz -fslgrad dwi.bvec dwi.bval",
            "tensor2metric tensor.nii -fa fa.nii",
            *CSD,
        )
        chosen = values(folder / "fa.nii") > 0.7
        own = peaks_in(folder / "out/peaks.nii.gz")[chosen]
        theirs = peaks_in(folder / "csd_peaks.nii")[chosen]
        lengths = np.linalg.norm(theirs, axis=2)
        single = [own.any(2).sum(1) == 1, (lengths > 0.25 * lengths[:, :1]).sum(1) == 1]
        angle = np.median(angles(own[:, 0], theirs[:, 0]))
        row(name, chosen.sum(), *(100 * flags.mean() for flags in single), angle, restored(folder))


def agreement(folder: Path, options: argparse.Namespace) -> None:
    heading("b", "sh2peaks to peaks: median, °", "within 10°, %", "sh2peaks: success / error")
    for b in (1000, 3000):
        phantom(folder, options.seeds[0], [b], 9)
        result = volseg.fibres(folder / "dwi.nii.gz", mask=folder / "mask.nii.gz")
        volseg.save(result, folder / "out", overwrite=True)
        mrtrix(folder, "sh2peaks out/fod.nii.gz theirs.nii -mask out/count.nii.gz")
        own, theirs = peaks_in(folder / "out/peaks.nii.gz"), peaks_in(folder / "theirs.nii")
        apart = angles(own[..., None, :], theirs[..., None, :, :]).min(-1)[own.any(-1)]
        scores = dwi_phantom.score(folder, folder / "theirs.nii")
        both = cell([(scores["success"], scores["angular_error"])])
        row(b, np.median(apart), 100 * np.mean(apart < 10), both)


def dipy(folder: Path, options: argparse.Namespace) -> None:
    """DIPY's usual route from a scan to saved peaks and harmonics, as a command to time."""
    from dipy.core.gradients import gradient_table
    from dipy.data import default_sphere
    from dipy.direction import peaks_from_model
    from dipy.reconst import csdeconv

    image, mask = nib.load(folder / "dwi.nii.gz"), values(folder / "mask.nii.gz") > 0
    signal = image.get_fdata(dtype=np.float32)
    table = gradient_table(np.loadtxt(folder / "dwi.bval"), bvecs=np.loadtxt(folder / "dwi.bvec"))
    response, _ = csdeconv.auto_response_ssst(table, signal, roi_radii=10, fa_thr=0.6)
    model = csdeconv.ConstrainedSphericalDeconvModel(table, response, sh_order_max=8)
    found = peaks_from_model(model, signal, default_sphere, 0.4, 25, mask=mask, npeaks=3)
    peaks = (found.peak_dirs * found.peak_values[..., None]).reshape(*mask.shape, 9)
    for name, result in (("peaks", peaks), ("fod", found.shm_coeff)):
        nib.save(nib.Nifti1Image(result.astype("f4"), image.affine), folder / f"dipy_{name}.nii")


def speed(folder: Path, options: argparse.Namespace) -> None:
    phantom(folder, options.seeds[0], [options.b], 20, options.size)
    ours_on = [*VOLSEG, "fibres", folder / "dwi.nii.gz", "--mask", folder / "mask.nii.gz"]
    ours_on += ["-o", folder / "out", "--overwrite", "--quiet", "--workers", 1]
    run(*ours_on, cores=1)  # The first run after installing also compiles.
    seconds = {"volseg fibres": run(*ours_on, cores=1).cpu}
    seconds["with --method msl"] = run(*ours_on, "--method", "msl", cores=1).cpu
    mrtrix(folder, CSD[0])
    commands = [
        [folder / word if "." in word else word for word in command.split()] for command in CSD[1:]
    ]
    seconds["dwi2fod and sh2peaks"] = sum(run(*c, *QUIETLY, cores=1).cpu for c in commands)
    seconds["DIPY"] = run(sys.executable, __file__, "dipy", "--folder", folder, cores=1).cpu
    voxels = values(folder / "mask.nii.gz").sum()
    heading("program", "CPU s", "µs a masked voxel", "times volseg's")
    for name, cpu in seconds.items():
        row(name, cpu, float(1e6 * cpu / voxels), cpu / seconds["volseg fibres"])


def memory(folder: Path, options: argparse.Namespace) -> None:
    """A phantom tiled to the size of an HCP scan, with a mask as large as a brain."""
    from isal import igzip

    shape = (145, 174, 145)
    dwi_phantom.make(folder, options.seeds[0], [1000, 2000, 3000], 20, 90, 29)
    for name in ("dwi.bval", "dwi.bvec"):  # 16 unweighted volumes become HCP's 18.
        table = np.loadtxt(folder / name, ndmin=2)
        np.savetxt(folder / name, np.c_[table[:, :2], table])
    small, inside = values(folder / "dwi.nii.gz"), values(folder / "mask.nii.gz") > 0
    radius = np.linalg.norm(np.indices(shape).T * 2 / shape - 1, axis=-1).T
    mask = np.tile(inside, (5, 6, 5)) & (radius < 0.98)
    affine = nib.load(folder / "dwi.nii.gz").affine
    nib.save(nib.Nifti1Image(mask.astype(np.uint8), affine), folder / "mask.nii.gz")
    header = nib.Nifti1Image(np.broadcast_to(np.float32(0), (*shape, 288)), affine).header
    with igzip.open(folder / "dwi.nii.gz", "wb", compresslevel=1) as file:
        header.write_to(file)
        for volume in (0, 1, *range(small.shape[3])):
            file.write((np.tile(small[..., volume], (5, 6, 5)) * mask).tobytes("F"))
    command = [*VOLSEG, "fibres", folder / "dwi.nii.gz", "--mask", folder / "mask.nii.gz"]
    heading("masked voxels", "--memory", "method", "peak, MB", "CPU s", "wall s")
    for budget, method in (("2GB", "pooled"), ("1GB", "pooled"), ("2GB", "msl")):
        settings = ["--memory", budget, "--method", method, "--overwrite", "--quiet"]
        cost = run(*command, "-o", folder / "out", *settings)
        row(mask.sum(), budget, method, round(cost.peak), cost.cpu, cost.wall)


if __name__ == "__main__":
    tables = {table.__name__: table for table in (accuracy, processed, real, speed, memory, dipy)}
    tables["mrtrix"] = agreement
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", choices=tables)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(10, 20))
    parser.add_argument("--peers", action="store_true", help="also run MRtrix's CSD, slowly")
    parser.add_argument("--size", type=int, default=96, help="of the phantom that is timed")
    parser.add_argument("--b", type=int, default=1000, help="of the phantom that is timed")
    parser.add_argument("--folder", type=Path, help="to work in; by default a temporary one")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (place := chosen.folder or Path(temporary)).mkdir(parents=True, exist_ok=True)
        tables[chosen.table](place.resolve(), chosen)
