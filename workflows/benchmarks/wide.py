"""Every job, method, format and interface, each beside a peer. Run it to find the worst gap.

    python wide.py FOLDER [PART...]

The parts are sizes, classes, channels, options, methods, formats, interfaces, scheduler and jobs.
The peer of a segmentation is a dask-image blur of the same voxels in Zarr, and thresholds. `jobs`
runs the other jobs' own benchmarks, which need VOLSEG_DATA and their peers.
"""

import functools
import math
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import zarr
from distributed import Client, LocalCluster
from measure import HERE, VOLSEG, heading, row, run
from phantoms import smooth_field
from scipy import ndimage

import volseg

SEED = 77
MEDIUM, LARGE, SLIDE = (256, 256, 512), (512, 1024, 1024), (20_000, 20_000)
COLUMNS = "CPU s", "ns a voxel", "peer's CPU s", "ratio"
# Multi-Otsu's search grows as a power of the count, so the thresholds here are quantiles.
PEER = """
import sys, dask.array as da, numpy as np
from dask_image.ndfilters import gaussian_filter
image, classes, channels = da.from_zarr(sys.argv[1]), int(sys.argv[3]), int(sys.argv[4])
widths = [0] * (channels > 1) + [1] * (image.ndim - (channels > 1))
blurred = gaussian_filter(image.astype("f4"), widths)
blurred = blurred.mean(0) if channels > 1 else blurred
cuts = np.quantile(blurred[(slice(96),) * blurred.ndim].compute(), np.arange(1, classes) / classes)
label = lambda block: 1 + sum((block > cut).view("u1") for cut in cuts)
blurred.map_blocks(label, dtype="u1").to_zarr(sys.argv[2], overwrite=True)
"""
JOBS = (
    ("real.py", "{folder}", "ibsr"),
    ("fibres.py", "speed"),
    ("scribbles.py",),
    ("denoise.py", "pictures", "volumes"),
    ("stereo.py",),
    ("filters.py",),
)


def scene(shape, classes=3, channels=1):
    """A store of cells, each of one class, that repeats one tile with fresh noise."""
    path = FOLDER / f"{'x'.join(map(str, shape))}-{classes}-{channels}.zarr"
    if path.exists():
        return path
    random, edge = np.random.default_rng(SEED), 128 if len(shape) == 3 else 1024
    tile = tuple(min(edge, length) for length in shape)
    labels = np.argmax([smooth_field(random, tile, 6) for _ in range(classes)], 0)
    means = [np.arange(classes), *(random.permutation(classes) for _ in range(channels - 1))]
    clean = np.array([ndimage.gaussian_filter(m[labels].astype("f4"), 0.6) for m in means])
    lead, names = [channels] * (channels > 1), "c" * (channels > 1) + "zyx"[-len(shape) :]
    store = zarr.create_array(
        path, shape=(*lead, *shape), chunks=(*lead, *tile), dtype="u2", dimension_names=list(names)
    )
    for corner in np.ndindex(*(-(-length // edge) for length in shape)):
        where = [
            slice(at * edge, min((at + 1) * edge, n)) for at, n in zip(corner, shape, strict=True)
        ]
        noisy = 2000 + 300 * (clean + 0.5 * random.standard_normal(clean.shape, "f4"))
        noisy = noisy[:, *(slice(part.stop - part.start) for part in where)]
        store[..., *where] = noisy.astype("u2") if lead else noisy[0].astype("u2")
    return path


@functools.cache
def peer_seconds(shape, classes, channels):
    image = scene(shape, classes, channels)
    return run(sys.executable, "-c", PEER, image, FOLDER / "peer.zarr", classes, channels).cpu


def segment(name, *options, shape=MEDIUM, classes=3, channels=1, image=None, suffix=".zarr"):
    image, output = image or scene(shape, classes, channels), FOLDER / f"labels{suffix}"
    command = *VOLSEG, "segment", image, "-o", output, "--classes", classes, *options
    cpu = min(run(*command, "--quiet", "--overwrite").cpu for _ in range(2))
    peer = peer_seconds(shape, classes, channels)
    row(name, cpu, cpu / math.prod(shape) * 1e9, peer, cpu / peer)


def sizes():
    heading("size", *COLUMNS)
    for shape in ((512, 512), (96, 96, 96), MEDIUM, LARGE, SLIDE):
        segment(" × ".join(map(str, shape)), shape=shape)


def classes():
    heading("classes", *COLUMNS)
    for count in (2, 3, 8, 20):
        segment(count, classes=count, shape=LARGE)


def channels():
    heading("channels", *COLUMNS)
    for count in (1, 3, 8):
        segment(count, channels=count, shape=(256, 512, 512))


def options():
    heading("option", *COLUMNS)
    mask = FOLDER / "mask.zarr"
    store = zarr.create_array(mask, shape=LARGE, chunks=(128,) * 3, dtype="u1", overwrite=True)
    store[:128, :256, :512] = 1
    segment("none", shape=LARGE)
    segment("a mask of 3%", "--mask", mask, shape=LARGE)
    for option in ("--probabilities", "--bias"):
        segment(f"`{option}`", option, shape=LARGE)


def methods():
    heading("method", *COLUMNS)
    for method in ("auto", "gmm", "msl", "gmmf", "bf-gmm"):
        segment(method, "--method", method)


def formats():
    heading("format, in and out", *COLUMNS)
    for suffix in (".zarr", ".nii", ".nii.gz", ".tif"):
        copy = FOLDER / f"copy{suffix}"
        run(*VOLSEG, "convert", scene(LARGE), "-o", copy, "--quiet", "--overwrite")
        segment(suffix, image=copy, suffix=suffix, shape=LARGE)
        shutil.rmtree(copy) if copy.is_dir() else copy.unlink()


def wall(call):
    times = []
    for _ in range(3):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return min(times)


def two_workers():
    # As docs/clusters.md advises.
    os.environ.update(MALLOC_TRIM_THRESHOLD_=str(2**26), MALLOC_MMAP_THRESHOLD_=str(2**25))
    return LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


def interfaces():
    """Wall time on two cores. Python's leaves out the imports, and the cluster's its start."""
    heading("job, wall s", "command line", "Python", "two workers", "workers over threads")
    large, small, output = scene(LARGE), scene((64, 256, 256)), FOLDER / "result.zarr"
    jobs = {
        "segment, large": (
            ["segment", large, "--classes", 3],
            lambda: volseg.segment(large, classes=3),
        ),
        "segment, small": (
            ["segment", small, "--classes", 3],
            lambda: volseg.segment(small, classes=3),
        ),
        "denoise": (["denoise", small], lambda: volseg.denoise(small)),
        "convert": (["convert", large], lambda: volseg.open(large)),
    }
    for name, (arguments, lazy) in jobs.items():

        def save(lazy=lazy):
            volseg.save(lazy(), output, overwrite=True, workers=2)

        command = *VOLSEG, *arguments, "-o", output, "--quiet", "--overwrite", "--workers", 2
        times = [min(run(*command).wall for _ in range(2)), wall(save)]
        with two_workers() as cluster, Client(cluster):
            times.append(wall(save))
        row(name, *times, times[2] / times[1])


def scheduler():
    """The driver and the scheduler share this process, so its CPU time is what both spend."""
    heading(
        "tasks",
        "driver and scheduler, CPU ms a task",
        "CPU s of a task on a large volume",
        "workers fed",
    )
    model, frames = volseg.fit(scene(LARGE), 3), FOLDER / "frames.zarr"
    layout = {"shape": (600, 8, 8, 8), "chunks": (1, 8, 8, 8), "dimension_names": list("tzyx")}
    zarr.create_array(frames, dtype="u2", **layout, overwrite=True)
    plan = subprocess.check_output(
        [
            *VOLSEG,
            "segment",
            scene(LARGE),
            "-o",
            FOLDER / "new.zarr",
            "--classes",
            "3",
            "--dry-run",
            "--memory",
            "2GB",
        ],
        text=True,
    )
    tasks = int(plan.split("Tasks")[1].split()[0])
    whole = run(
        *VOLSEG,
        "segment",
        scene(LARGE),
        "-o",
        FOLDER / "labels.zarr",
        "--classes",
        3,
        "--memory",
        "2GB",
        "--quiet",
        "--overwrite",
    )
    with two_workers() as cluster, Client(cluster):
        began = sum(psutil.Process().cpu_times()[:2])
        volseg.save(volseg.segment(frames, model), FOLDER / "result.zarr", overwrite=True)
        each = (sum(psutil.Process().cpu_times()[:2]) - began) / 600
    row(600, 1e3 * each, whole.cpu / tasks, round(whole.cpu / tasks / each))


def jobs():
    for script, *arguments in JOBS:
        filled = [argument.format(folder=FOLDER) for argument in arguments]
        subprocess.run([sys.executable, HERE / script, *filled], check=True)


PARTS = sizes, classes, channels, options, methods, formats, interfaces, scheduler, jobs

if __name__ == "__main__":
    FOLDER = Path(sys.argv[1])
    FOLDER.mkdir(parents=True, exist_ok=True)
    for part in PARTS:
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            part()
