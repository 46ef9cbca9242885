"""Memory and time as volumes grow, under --memory 1GB, and the start of a 10 TB run.

    python scale.py FOLDER [zarr] [files] [huge]

FOLDER needs about 30 GB. A large input repeats one tile's chunks, as hard links.
"""

import itertools
import math
import shutil
import subprocess
import sys
import time
from pathlib import Path

import phantoms
import psutil
import zarr
from measure import VOLSEG, heading, row, run

SHAPES = (512, 512, 512), (1024, 1024, 2048), (2048, 2048, 2048)
OPTIONS = "--classes", 3, "--memory", "1GB", "--quiet", "--overwrite"


def repeated(folder: Path, shape: tuple[int, ...], filled: bool = True) -> Path:
    tile, path = folder / "tile", folder / ("x".join(map(str, shape)) + ".zarr")
    if not tile.exists():
        phantoms.make("grains", tile, size=phantoms.TILE)
    if not path.exists():
        zarr.create_array(path, shape=shape, chunks=(phantoms.CHUNK,) * 3, dtype="uint16")
        for index in itertools.product(*(range(n * filled // phantoms.CHUNK) for n in shape)):
            chunk = path.joinpath("c", *map(str, index))
            chunk.parent.mkdir(parents=True, exist_ok=True)
            chunk.hardlink_to(tile.joinpath("image.zarr", "c", *(str(n % 2) for n in index)))
    return path


def segment(image: Path, output: Path, shape: tuple[int, ...], *options: str) -> None:
    cost = run(*VOLSEG, "segment", image, "-o", output, *OPTIONS, *options)
    voxels = math.prod(shape)
    name = " ".join(["".join(image.suffixes), *options])
    row(name, voxels * 2 / 2**30, round(cost.peak), cost.cpu / voxels * 1e9, cost.wall)
    shutil.rmtree(output) if output.is_dir() else output.unlink()


def huge(folder: Path) -> None:
    image, model = repeated(folder, (17_152,) * 3, filled=False), folder / "model.json"
    run(*VOLSEG, "fit", folder / "tile" / "image.zarr", "-o", model, *OPTIONS)
    output = folder / "huge.zarr"
    command = *VOLSEG, "segment", image, "-o", output, "--model", model, "--quiet"
    heading("10 TB store", "seconds", "peak MB")
    planned = run(*command, "--dry-run")
    row("--dry-run", planned.wall, round(planned.peak))
    began, process, peak = time.perf_counter(), subprocess.Popen(command), 0
    first = None
    while time.perf_counter() < began + 30 or not first:
        peak = max(peak, psutil.Process(process.pid).memory_info().rss)
        if not first and any(output.glob(".unfinished/done/0/*")):
            first = time.perf_counter() - began
        time.sleep(0.05)
    process.terminate()
    process.wait()
    row("first shard written; peak over 30 s", first, round(peak / 1e6))
    shutil.rmtree(output)


def main(folder: Path, parts: list[str]) -> None:
    heading("input", "GiB", "peak MB", "CPU ns a voxel", "wall s")
    for options in ((), ("--probabilities",)) if "zarr" in parts else ():
        for shape in SHAPES:
            segment(repeated(folder, shape), folder / "labels.zarr", shape, *options)
    for suffix in (".nii.gz", ".tif") if "files" in parts else ():
        image = folder / f"image{suffix}"
        run(*VOLSEG, "convert", repeated(folder, SHAPES[1]), "-o", image, *OPTIONS[2:])
        segment(image, folder / f"labels{suffix}", SHAPES[1])
        image.unlink()
    if "huge" in parts:
        huge(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or ["zarr", "files", "huge"])
