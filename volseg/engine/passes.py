"""Passes: `map` and `reduce` of a block function over the cells of an image."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from volseg.core import regions
from volseg.core.regions import Region, Shape
from volseg.engine.block import Block, Sources
from volseg.engine.runner import Runner, Task, tick
from volseg.engine.source import Source

MAX_TASK_VOXELS = 2**29  # some seconds of work, which is what a dead worker loses
TASKS_PER_SLOT = 16  # of a reduction: enough that few slots idle while the last tasks end

# A place in the tree of a reduction: its height above the cells, and its index at that height.
type Node = tuple[int, int]


@dataclass(frozen=True)
class Cells:
    """The parts of `bounds` in each cell of a regular grid, in C order. They are never listed."""

    bounds: Region
    shape: Shape  # of a whole cell
    anchor: Shape = (0, 0, 0, 0)  # a corner of the grid

    @classmethod
    def of_shape(cls, shape: Shape, voxels: float) -> Cells:
        """Near cubes in one frame. They ignore chunks, so no result can depend on those."""
        return cls(regions.whole(shape), regions.grow((1,) * 4, shape, voxels, (0, 1, 1, 1)))

    @classmethod
    def of_chunks(cls, source: Source, voxels: float) -> Cells:
        """Whole chunks, which are the fastest to read. A cell may span several frames."""
        cell = regions.grow(source.chunks, source.shape, voxels)
        return cls(regions.whole(source.shape), cell, source.anchor)

    def __iter__(self) -> Iterator[Region]:
        return regions.cells(self.bounds, self.shape, self.anchor)


@dataclass(frozen=True)
class Footprint:
    """What a block function reads, and the memory that it needs."""

    name: str  # a verb, which names the progress bar and the tasks in Dask's dashboard
    sources: Sources
    _: KW_ONLY
    halo: Shape = (0, 0, 0, 0)
    workspace: int = 0  # bytes that the function needs whatever the block's size
    workspace_per_voxel: int = 0  # and for each voxel of the block, besides the sources' arrays
    reads_blocks: bool = True  # or only parts of `Block.sources`, which `workspace` then covers

    @property
    def lead(self) -> Source:
        """The first source, by whose chunks and cost the reading is planned."""
        return next(iter(self.sources.values()))

    @property
    def shape(self) -> Shape:
        return self.lead.shape

    @property
    def in_graph(self) -> bool:
        return any(source.in_graph for source in self.sources.values())

    def widened(self, cell: Region) -> Region:
        return regions.widen(cell, self.halo, self.shape) if any(self.halo) else cell

    def block_extent(self, cell: Shape) -> Shape:
        """The most that a cell of this shape measures with its halo."""
        edges = [length + 2 * margin for length, margin in zip(cell, self.halo, strict=True)]
        return regions.clip(edges, self.shape)

    def block_bytes(self, cell: Shape) -> int:
        """The memory to read a cell of this shape and call the function on it."""
        if not (self.sources and self.reads_blocks):
            return self.workspace
        sources = self.sources.values()
        each = self.workspace_per_voxel + sum(source.voxel_bytes for source in sources)
        fixed = self.workspace + max(source.overhead for source in sources)
        return fixed + math.prod(self.block_extent(cell)) * each


@dataclass(frozen=True)
class Pass[Result](Footprint):
    """A block function with its footprint.

    The function travels to the workers, so it must pickle, and should not hold the sources.
    """

    function: Callable[..., Result]

    def map(
        self, runner: Runner, cells: Cells | Sequence[Region], *arguments: Iterable[Any]
    ) -> Iterator[Result]:
        """Each cell's result, in the cells' order. Work stops when the iterator is dropped.

        As with the built-in ``map``, each of `arguments` gives one more argument for each cell.
        """
        tasks = (
            Task(self.sources, wide, (self.function, wide, cell, *own), regions.size(cell))
            for cell, *own in zip(cells, *arguments, strict=True)
            for wide in [self.widened(cell)]
        )
        early: dict[int, Result] = {}
        given = 0
        with runner.run(self.name, _call, tasks, *self._voxels_and_bytes(cells)) as results:
            for index, result in results:
                early[index] = result
                while given in early:
                    yield early.pop(given)
                    given += 1

    def reduce(
        self,
        runner: Runner,
        cells: Cells,
        merge: Callable[[Any, Any], Result] | None = None,
        *,
        finished: Iterable[tuple[Node, Result]] = (),
        on_branch: Callable[[Node, Result], None] = lambda node, value: None,
    ) -> Result:
        """The cells' results, merged in pairs by `merge`, or else by their own method ``merge``.

        A result of None stands for a cell with nothing in it. The pairs form one binary tree over
        the cells' order, so the rounding is the same for any workers. Each task merges a whole
        branch of that tree, and only the top of it is left to the caller's process.

        `on_branch` is given each branch's value. To resume, pass those again as `finished`.
        """
        voxels, task_bytes = self._voxels_and_bytes(cells)
        tree, done = _Tree(merge), set[int]()
        for (level, index), value in finished:
            tree.add(level, index, value)
            done.update(range(index << level, (index + 1) << level))
        if done:
            voxels = sum(regions.size(cell) for at, cell in enumerate(cells) if at not in done)

        def tasks() -> Iterator[Task]:
            length = self._branch_length(runner, cells, task_bytes)
            for branch in itertools.batched(enumerate(cells), length, strict=False):
                if left := {at: cell for at, cell in branch if at not in done}:
                    places = {at: (self.widened(cell), cell) for at, cell in left.items()}
                    hull = self.widened(regions.hull(list(left.values())))
                    weight = sum(map(regions.size, left.values()))
                    yield Task(self.sources, hull, (self.function, merge, places), weight)

        with runner.run(self.name, _merge_branch, tasks(), voxels, task_bytes) as results:
            for _, nodes in results:
                for (level, index), value in nodes.items():
                    on_branch((level, index), value)
                    tree.add(level, index, value)
        result: Result = tree.root()
        return result

    def _branch_length(self, runner: Runner, cells: Cells, task_bytes: int) -> int:
        """How many cells one task reduces: a power of two."""
        if self.in_graph or not (runner.local or self.lead.cost):
            return 1  # A task would be sent the voxels of all its cells at once.
        slots = runner.slots_for(task_bytes, self.name)
        voxels = min(regions.size(cells.bounds) // (TASKS_PER_SLOT * slots), MAX_TASK_VOXELS)
        count = voxels // math.prod(regions.clip(cells.shape, regions.extent(cells.bounds)))
        return 1 << max(count.bit_length() - 1, 0)

    def _voxels_and_bytes(self, cells: Cells | Sequence[Region]) -> tuple[int, int]:
        """The voxels of all the cells, and the memory for the largest."""
        if isinstance(cells, Cells):
            return regions.size(cells.bounds), self.block_bytes(cells.shape)
        largest = max(map(self.block_bytes, map(regions.extent, cells)), default=0)
        return sum(map(regions.size, cells)), largest


def _call(
    sources: Sources, function: Callable[..., Any], region: Region, cell: Region, *arguments: Any
) -> Any:
    return function(Block(sources, region, cell), *arguments)


def _merge_branch(
    sources: Sources,
    function: Callable[[Block], Any],
    merge: Callable[[Any, Any], Any] | None,
    places: Mapping[int, tuple[Region, Region]],
) -> dict[Node, Any]:
    tree = _Tree(merge)
    for index, (region, cell) in places.items():
        tree.add(0, index, function(Block(sources, region, cell)))
        tick(regions.size(cell))
    return tree.nodes


class _Tree:
    """Merges numbered values in a binary tree, in whatever order they arrive."""

    def __init__(self, merge: Callable[[Any, Any], Any] | None) -> None:
        self.merge = merge or (lambda first, second: first.merge(second))
        self.nodes: dict[Node, Any] = {}  # those that await their sibling

    def add(self, level: int, index: int, value: Any) -> None:
        while (level, index ^ 1) in self.nodes:
            sibling = self.nodes.pop((level, index ^ 1))
            value = self._merged(sibling, value) if index & 1 else self._merged(value, sibling)
            level, index = level + 1, index >> 1
        self.nodes[level, index] = value

    def root(self) -> Any:
        left_to_right = (self.nodes[key] for key in sorted(self.nodes, reverse=True))
        return functools.reduce(self._merged, left_to_right)

    def _merged(self, first: Any, second: Any) -> Any:
        return second if first is None else first if second is None else self.merge(first, second)
