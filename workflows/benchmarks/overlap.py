"""Time and memory of streaming and of map_overlap, from Zarr to Zarr under --memory 1GB.

    python overlap.py FOLDER

FOLDER needs about 2 GB. The models are fitted beforehand, so only the labelling is timed.
"""

import math
import shutil
import sys
from pathlib import Path

from measure import VOLSEG, heading, row, run
from scale import repeated

SMALL, LARGE = (512,) * 3, (1024,) * 3
# The volume's shape, the options of the fit, and those of the run.
JOBS = (
    (SMALL, "", ""),
    (LARGE, "", ""),
    (SMALL, "", "--probabilities"),
    (SMALL, "--method msl --filter gaussian:2", ""),
)
QUIET = "--memory", "1GB", "--quiet", "--overwrite"


def main(folder: Path) -> None:
    model, output = folder / "model.json", folder / "labels.zarr"
    heading("job", "GiB", "path", "CPU s", "wall s", "peak MB")
    for shape, fitting, running in JOBS:
        image, tile = repeated(folder, shape), folder / "tile" / "image.zarr"
        run(*VOLSEG, "fit", tile, "-o", model, "--classes", 3, *fitting.split(), *QUIET)
        options = "-o", output, "--model", model, *running.split(), *QUIET
        run(*VOLSEG, "segment", tile, *options)  # This compiles the kernels.
        for path, choice in (("streaming", ()), ("map_overlap", ("--map-overlap",))):
            shutil.rmtree(output)
            cost = run(*VOLSEG, "segment", image, *options, *choice)
            size = math.prod(shape) * 2 / 2**30
            row(fitting or running or "default", size, path, cost.cpu, cost.wall, round(cost.peak))
    shutil.rmtree(output)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
