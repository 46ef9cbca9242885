"""The default segmentation from Zarr to Zarr, beside a dask-image blur and threshold.

    [ANTS_PYTHON=...] python speed.py FOLDER [SIZE]

Whole processes, start-up and tuning included. Each time is the least of three interleaved runs.
"""

import sys
from pathlib import Path

import peers
import phantoms
import zarr
from measure import HERE, VOLSEG, heading, row, run

# Reading the input and writing labels, with no work between.
FLOOR = """
import sys, dask.array as da
image = da.from_zarr(sys.argv[1])
(1 + (image > 3200).astype("u1") + (image > 3600)).to_zarr(sys.argv[2], overwrite=True)
"""


def compare(folder: Path, kind: str, noise: float, size: int) -> None:
    place = folder / f"{kind}-{size}"
    if not place.exists():
        phantoms.make(kind, place, size=size, noise=noise)
    image, truth = place / "image.zarr", zarr.open_array(place / "truth.zarr", mode="r")
    ours, theirs = folder / "volseg.zarr", folder / "blurred.zarr"
    segment = *VOLSEG, "segment", image, "-o", ours, "--classes", 3, "--quiet", "--overwrite"
    runs = [
        (
            run(sys.executable, HERE / "blur_threshold.py", image, theirs, 3),
            run(*segment, cores=2),
            run(*segment, cores=1),
            run(sys.executable, "-c", FLOOR, image, folder / "floor.zarr"),
        )
        for _ in range(3)
    ]
    blur, two, _, floor = (min(cost.cpu for cost in costs) for costs in zip(*runs, strict=True))
    _, two_wall, one_wall, _ = (min(c.wall for c in costs) for costs in zip(*runs, strict=True))
    errors = (
        phantoms.score(truth, zarr.open_array(p, mode="r"))["error"]
        for p in (ours / "label", theirs)
    )
    against = []
    if peers.ANTS:
        seconds = peers.atropos(zarr.open_array(image, mode="r")[:96, :96, :96], 3, 0.2)[1]
        against = [f"{seconds * (size / 96) ** 3 / two:,.0f}"]
    row(f"{kind} {noise:g}", two, blur, two / blur, *errors, floor, one_wall / two_wall, *against)


def main(folder: str, size: str = "1024") -> None:
    costs = "volseg CPU s", "blur CPU s", "ratio", "volseg error %", "blur error %"
    against = ["times Atropos's voxels a second"] * bool(peers.ANTS)
    heading(f"{size}³", *costs, "read and write CPU s", "two cores over one", *against)
    for kind, noise in (("grains", 0.6), ("coarse", 1.0)):
        compare(Path(folder), kind, noise, int(size))


if __name__ == "__main__":
    main(*sys.argv[1:])
