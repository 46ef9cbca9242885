"""A job: one pure function of a block, with what it reads and what it gives."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from volseg.core import regions
from volseg.core.regions import Region, Shape
from volseg.engine.source import Source
from volseg.errors import InputError

# Takes one array (c, z, y, x) a source, and the (z, y, x) slices of it that are wanted. Gives one
# array (c, z, y, x) an output, for those voxels alone. A block's faces are the image's faces as
# far as the function can tell, and the halo keeps the false ones away from the wanted voxels.
BlockFunction = Callable[[Sequence[np.ndarray], Region], Mapping[str, np.ndarray]]


@dataclass(frozen=True)
class Output:
    name: str
    dtype: np.dtype[Any]
    kind: Literal["label", "fraction", "image", "vector"]  # a vector is NIfTI's fourth axis
    channels: tuple[Any, ...] | None = None  # the values along c; None for no such axis
    classes: tuple[int, ...] = ()  # the labels that can occur, besides 0

    @property
    def layers(self) -> int:
        return 1 if self.channels is None else len(self.channels)


@dataclass(frozen=True)
class Job:
    name: str  # a verb, which names the tasks in the dashboard
    sources: tuple[Source, ...]
    function: BlockFunction
    outputs: tuple[Output, ...]
    halo: Shape = (0, 0, 0, 0)
    masked: bool = False  # the last source is a mask, and every output is 0 outside it
    workspace: int = 0  # bytes that the function needs whatever the block's size
    workspace_per_voxel: int = 0  # and for each voxel that it is given
    preparing: int = 0  # bytes that the steps before the first block need, such as a fit

    @property
    def shape(self) -> Shape:
        return self.sources[0].shape

    def compute(
        self, region: Region, readers: Sequence[Callable[[Region], np.ndarray]], shape: Shape
    ) -> Mapping[str, np.ndarray]:
        """The outputs (c, z, y, x) on a region of one frame, from each source's ``read``."""
        wide = regions.widen(region, self.halo, shape)
        keep = regions.within(region, wide)[1:]
        blocks = [readers[-1](wide)[:, 0]] if self.masked else []
        if blocks and not blocks[0][0][keep].any():
            extent = regions.extent(keep)
            return {out.name: np.zeros((out.layers, *extent), out.dtype) for out in self.outputs}
        others = readers[:-1] if self.masked else readers
        return self.function([read(wide)[:, 0] for read in others] + blocks, keep)


def check_names(names: tuple[str, ...], offered: Sequence[str]) -> None:
    if not names or not set(names) <= set(offered):
        raise InputError(f"The outputs must be among {', '.join(offered)}, not {names}.")


def copy_job(name: str, sources: Sequence[Source], outputs: Sequence[Output]) -> Job:
    """The job whose outputs are its sources."""
    names = [output.name for output in outputs]
    return Job(name, tuple(sources), functools.partial(_copy, names), tuple(outputs))


def _copy(names: list[str], blocks: Sequence[np.ndarray], keep: Region) -> dict[str, np.ndarray]:
    return dict(zip(names, blocks, strict=True))
