"""Segmentation from strokes beside GrabCut and a random forest, its preview, and its memory.

    python workflows/benchmarks/scribbles.py [photographs] [volumes] [--seeds 0 1 2]
    python workflows/benchmarks/scribbles.py [preview] [memory] --folder FOLDER

Times are CPU seconds on one thread, of the whole public call, with kernels already compiled.
`preview` needs JupyterLab, Playwright and Chromium, and gives wall-clock seconds in the browser.
"""

import argparse
import functools
import shutil
from pathlib import Path

import dask
import numpy as np
import psutil
import scale
import stroke_cases as cases
import zarr
from image_scores import iou
from measure import VOLSEG, cpu_seconds, heading, row, run
from stroke_peers import forest, grabcut
from threadpoolctl import threadpool_limits

import volseg

LARGE = 1024, 1024, 2048  # 4 GiB of uint16


def ours(image: np.ndarray, strokes: np.ndarray, **options: object) -> np.ndarray:
    return volseg.segment(image, scribbles=strokes, workers=1, **options).label.values


def photographs(seeds: list[int]) -> None:
    methods = {f"volseg, seed {seed}": functools.partial(ours, seed=seed) for seed in seeds}
    methods["volseg --method msl"] = functools.partial(ours, method="msl")
    methods["GrabCut, from the nearest stroke"] = functools.partial(grabcut, nearest=True)
    methods["GrabCut, from background"] = functools.partial(grabcut, nearest=False)
    for method in methods.values():
        method(*next(cases.photographs("sparse"))[1:3])
    heading("strokes", "method", "mean IoU", "CPU s", "times volseg's")
    for style in ("sparse", "dense"):
        scores = {name: [] for name in methods}
        for _, image, strokes, truth in cases.photographs(style):
            for name, method in methods.items():
                labels, seconds = cpu_seconds(functools.partial(method, image, strokes))
                scores[name].append((iou(truth, labels, 2), seconds))
        means = np.mean(list(scores.values()), 1)
        for name, (score, seconds) in zip(methods, means, strict=True):
            row(style, name, f"{score:.1f}", seconds, seconds / means[0, 1])


def volumes(seeds: list[int]) -> None:
    heading(
        "volume",
        "strokes",
        "volseg Dice",
        "forest Dice",
        "each seed's lead",
        "CPU s",
        "forest's",
        "ratio",
    )
    ours(np.random.default_rng(0).random((9, 9, 9)), np.indices((9, 9, 9))[0] % 3)
    for name in cases.VOLUMES:
        for style in cases.STYLES:
            found = []
            for seed in seeds:
                case = cases.volume(name, seed)
                strokes = cases.simulated(case.truth, style, seed)
                own = functools.partial(
                    ours, case.image, strokes, mask=case.mask, spacing=case.spacing
                )
                results = cpu_seconds(own), cpu_seconds(functools.partial(forest, case, strokes))
                found.append([(cases.mean_dice(case.truth, r, strokes), t) for r, t in results])
            (dice, seconds), (their_dice, their_seconds) = np.mean(found, 0)
            leads = ", ".join(f"{own[0] - theirs[0]:+.2f}" for own, theirs in found)
            scores = f"{dice:.2f}", f"{their_dice:.2f}", leads
            row(name, style, *scores, seconds, their_seconds, their_seconds / seconds)


def preview(folder: Path) -> None:
    import lab

    photograph = next(each for each in cases.photographs("sparse") if each[0] == "banana1")[1]
    volseg.save(photograph, folder / "photograph.png", overwrite=True)
    volseg.save(cases.volume("isbi2012").image, folder / "sections.zarr", overwrite=True)
    images = {
        "640 × 480 photograph": "'photograph.png'",
        "isbi2012": "'sections.zarr', spacing=(50, 4, 4)",
        "4 GiB isotropic volume": repr(scale.repeated(folder, LARGE).name),
    }
    heading("image", "median s", "slowest s", "kernel's CPU s, median", "most")
    for name, arguments in images.items():
        code = f"import volseg\nvolseg.paint({arguments}, classes=['a', 'b', 'c'])"
        with lab.painter_page(folder, code) as page:
            started = psutil.Process().children(recursive=True)
            kernel = next(each for each in started if "ipykernel_launcher" in each.cmdline())
            random, delays, spent = np.random.default_rng(0), [], []
            for index in range(16):
                page.get_by_label(f"Class {1 + index % 3}", exact=True).check()
                path = random.uniform(150, 360, 2) + random.normal(0, 25, (4, 2)).cumsum(0)
                delays.append(lab.drag(page, path.tolist()))
                spent.append(sum(kernel.cpu_times()[:2]))
            delays, work = delays[1:], np.diff(spent)  # One class has no overlay.
            row(name, np.median(delays), max(delays), np.median(work), work.max())


def memory(folder: Path) -> None:
    image, output = scale.repeated(folder, LARGE), folder / "labels.zarr"
    truth = zarr.open_array(folder / "tile" / "truth.zarr", mode="r")[:]
    strokes = zarr.create_array(
        folder / "strokes.zarr", shape=LARGE, chunks=(128,) * 3, dtype="uint8", overwrite=True
    )
    strokes[:256, :256, :256] = cases.simulated(truth, "brush")
    options = "--scribbles", folder / "strokes.zarr", "--memory", "1GB", "--quiet", "--overwrite"
    cost = run(*VOLSEG, "segment", image, "-o", output, *options)
    far = zarr.open_array(output / "label", mode="r")[-256:, -256:, -256:]
    heading("peak MB", "CPU s", "wall s", "right in the farthest tile")
    row(round(cost.peak), round(cost.cpu), round(cost.wall), f"{(far == truth).mean():.1%}")
    shutil.rmtree(output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["photographs", "volumes"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--folder", type=Path, default=Path("scribbles-benchmark"))
    options = parser.parse_args()
    with threadpool_limits(1), dask.config.set(scheduler="synchronous"):
        for part in options.parts:
            if part in ("photographs", "volumes"):
                {"photographs": photographs, "volumes": volumes}[part](options.seeds)
            else:
                options.folder.mkdir(parents=True, exist_ok=True)
                {"preview": preview, "memory": memory}[part](options.folder.resolve())


if __name__ == "__main__":
    main()
