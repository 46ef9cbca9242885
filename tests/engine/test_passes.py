"""Map, reduce and steps, on sources in memory."""

import dataclasses
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from support import noisy, write_zarr

from volseg.core import regions
from volseg.engine.ledger import Ledger
from volseg.engine.opening import open_runner
from volseg.engine.passes import Cells, Pass
from volseg.engine.runner import Threads
from volseg.engine.source import InMemory
from volseg.engine.steps import Reduce, Solve, run_steps
from volseg.io.inputs import Inputs

IMAGE = np.random.default_rng(0).integers(0, 9, (1, 2, 5, 9, 40))
SOURCES = {"image": InMemory(IMAGE), "mask": InMemory(IMAGE > 0)}
WHOLE = regions.whole(IMAGE.shape[1:])


def threads(count=2):
    return Threads(count, None, False)


@given(cell=st.tuples(st.just(1), st.integers(1, 6), st.integers(2, 9), st.integers(7, 40)))
def test_a_block_has_its_arrays_by_name_and_knows_its_place(cell):
    def blurred(block):
        assert block.get("guide") is None and (block.mask == (block["image"][0] > 0)).all()
        return block.cell, ndimage.maximum_filter(block["image"][0], (1, 3, 5))[block.keep]

    cells = Cells(WHOLE, cell)
    results = list(Pass("blur", SOURCES, blurred, halo=(0, 0, 1, 2)).map(threads(), cells))
    expected = ndimage.maximum_filter(IMAGE[0], (1, 1, 3, 5))
    assert [place for place, _ in results] == list(cells)
    assert all((values == expected[place][0]).all() for place, values in results)


def bracketed(leaves):
    """The tree, written plainly: full trees of falling size, joined from the left."""
    if len(leaves) == 1:
        return leaves[0]
    last = len(leaves) & -len(leaves)
    last = last // 2 if last == len(leaves) else last
    return bracketed(leaves[:-last]), bracketed(leaves[-last:])


@pytest.mark.parametrize("workers", [1, 2, 7])
def test_the_tree_of_a_reduction_is_the_same_for_any_workers(workers):
    cells = Cells(WHOLE, (1, 1, 2, 6))
    naming = Pass("name", SOURCES, lambda block: regions.corner(block.cell))
    tree = naming.reduce(threads(workers), cells, lambda first, second: (first, second))
    assert tree == bracketed([regions.corner(cell) for cell in cells])


@pytest.mark.usefixtures("client")
def test_a_cluster_merges_most_pairs_on_its_workers(tmp_path):
    sources = Inputs.open(write_zarr(tmp_path / "a.zarr", noisy((8, 32, 64)))).sources()
    cells = Cells(regions.whole((1, 8, 32, 64)), (1, 2, 4, 4))
    with open_runner() as runner:
        merges = Pass("merge", sources, lambda block: []).reduce(
            runner, cells, lambda first, second: [*first, *second, os.getpid()]
        )
    assert len(merges) == 511 and merges.count(os.getpid()) < 128


@dataclasses.dataclass(frozen=True)
class Sums:
    values: np.ndarray

    def merge(self, other):
        return Sums(self.values + other.values)


def test_steps_go_on_from_the_ledger_with_other_workers(tmp_path):
    seen, cells = [], Cells(WHOLE, (1, 1, 2, 6))

    def steps(limit=None):
        def sums(centre, block):
            if len(seen) == limit:
                raise KeyboardInterrupt
            seen.append(block.cell)
            gaps = np.sqrt(block["image"]) - centre
            return Sums(np.array([gaps.sum(), (gaps**2).sum()])) if block.cell[3].start else None

        def about(centre):
            return Pass("sum", SOURCES, lambda block: sums(centre, block)), cells

        return [
            Reduce("total", lambda results: about(0), Sums),
            Solve("mean", lambda results: results["total"].values[0] / IMAGE[..., 6:].size),
            Reduce("scatter", lambda results: about(results["mean"]), Sums),
        ]

    expected, count = run_steps(steps(), threads())["scatter"].values, len(seen)
    assert expected[1] == pytest.approx(np.sqrt(IMAGE[..., 6:]).var() * IMAGE[..., 6:].size)
    seen.clear()
    ledger = Ledger(tmp_path, tmp_path)
    with pytest.raises(KeyboardInterrupt):
        run_steps(steps(count * 3 // 4), threads(1), ledger)
    seen.clear()
    resumed = run_steps(steps(), threads(3), ledger)["scatter"].values
    assert resumed.tolist() == expected.tolist() and count // 4 <= len(seen) < count // 3
