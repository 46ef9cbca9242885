"""Stereo beside OpenCV's SGBM with a weighted median: wrong pixels, and CPU time on one thread.

    python workflows/benchmarks/stereo.py [--paper] [--seed N]

volseg's time covers the whole public call, with all four maps.
"""

import argparse
import functools
from collections.abc import Sequence

import dask
import numpy as np
import stereo_scenes as scenes
from measure import cpu_seconds, heading, row
from stereo_peer import semi_global
from threadpoolctl import threadpool_limits

import volseg


def ours(scene: scenes.Scene, **options: object) -> object:
    return volseg.stereo(scene.left, scene.right, scene.highest, workers=1, **options).compute()


def compare(group: Sequence[scenes.Scene]) -> None:
    """Scenes of one name share a row."""
    heading("scene", "disparities", "volseg, %", "SGBM, %", "CPU s", "SGBM's", "ratio")
    rows = []
    for scene in group:
        result, seconds = cpu_seconds(functools.partial(ours, scene), 3)
        peer = functools.partial(semi_global, scene.left, scene.right, scene.highest)
        theirs, their_seconds = cpu_seconds(peer, 3)
        rows.append(
            (*scene.bad(result.disparity.values), *scene.bad(theirs), seconds, their_seconds)
        )
    for name, count in {scene.name: scene.highest + 1 for scene in group}.items():
        show(name, count, np.mean(rows, 0, where=[[scene.name == name] for scene in group]))
    show("mean", "", np.mean(rows, 0))


def show(name: str, count: object, figures: Sequence[float]) -> None:
    a, b, c, d, seconds, theirs = map(float, figures)
    row(name, count, f"{a:.2f} / {b:.2f}", f"{c:.2f} / {d:.2f}", seconds, theirs, seconds / theirs)


def other_maps(group: Sequence[scenes.Scene]) -> None:
    heading(
        "scene", "median error", "confident, %", "wrong among them", "occluded found", "rightly"
    )
    for scene in group:
        result, known = ours(scene), np.isfinite(scene.truth)
        error = np.abs(result.disparity.values - scene.truth)
        sure, flagged = (result.confidence.values > 0.5) & known, result.occlusion.values > 0
        shares = sure[known], error[sure] > 1, flagged[known & ~scene.visible]
        percentages = (100 * flags.mean() for flags in (*shares, ~scene.visible[flagged & known]))
        row(scene.name, float(np.median(error[scene.visible])), *percentages)


def paper(group: Sequence[scenes.Scene]) -> None:
    heading("scene", "paper, pruned, %", "and refined, %", "CPU s")
    for scene in group:
        cells = []
        for refine in (False, True):
            call = functools.partial(ours, scene, method="paper", refine=refine)
            result, seconds = cpu_seconds(call)
            cells.append("{:.2f} / {:.2f}".format(*scene.bad(result.disparity.values)))
        row(scene.name, *cells, seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paper", action="store_true", help="score the paper's method too")
    parser.add_argument("--seed", type=int, default=1000, help="of the rendered scenes")
    given = parser.parse_args()
    four, motorcycle = [scenes.middlebury(name) for name in scenes.RANGES], scenes.motorcycle()
    with dask.config.set(scheduler="synchronous"), threadpool_limits(1):
        compare(four)
        compare([motorcycle, *(scenes.enlarged(scene, 2) for scene in (*four[2:], motorcycle))])
        compare([s for n in range(4) for s in scenes.rendered_kinds(given.seed + 10 * n)])
        other_maps([*four[2:], motorcycle])
        if given.paper:
            paper(four)


if __name__ == "__main__":
    main()
