"""Peak memory and CPU time of `volseg denoise` and `volseg stereo` on inputs larger than usual.

python workflows/benchmarks/denoise_stereo_memory.py SCRATCH_FOLDER
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
import zarr
from measure import VOLSEG, heading, row, run
from stereo_scenes import enlarged, motorcycle

from volseg.apps.demo.phantom import rock


def main(folder: Path) -> None:
    volume = np.tile(rock((64, 128, 128), 0.4, 0)[1], (4, 4, 4))
    zarr.create_array(folder / "volume.zarr", data=volume, chunks=(64, 64, 64))
    scene = enlarged(motorcycle(), 4)
    for name, view in (("left", scene.left), ("right", scene.right)):
        tifffile.imwrite(folder / f"{name}.tif", view, tile=(256, 256))
    pair = folder / "left.tif", folder / "right.tif", "--max-disparity", scene.highest
    heading("job", "--memory, MB", "peak, MB", "CPU s")
    for name, budget, command in (
        ("denoise 256 × 512 × 512", 500, ("denoise", folder / "volume.zarr")),
        ("stereo 2000 × 2964, 256 disparities", 750, ("stereo", *pair)),
    ):
        options = "--memory", f"{budget}MB", "--overwrite", "--quiet"
        cost = run(*VOLSEG, *command, "-o", folder / "out.zarr", *options)
        row(name, budget, round(cost.peak), cost.cpu)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as scratch:
        main(Path(scratch))
