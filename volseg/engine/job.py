"""A job: one pure function of a block, with what it reads and what it gives."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from volseg.core import regions
from volseg.engine.block import Block
from volseg.engine.passes import Footprint, Pass
from volseg.engine.source import Source
from volseg.errors import InputError

# Gives one array (c, z, y, x) an output, by name, for the block's cell alone.
type BlockFunction = Callable[[Block], Mapping[str, np.ndarray]]


@dataclass(frozen=True)
class Output:
    name: str
    dtype: np.dtype[Any]
    kind: Literal["label", "fraction", "image", "vector"]  # a vector is NIfTI's fourth axis
    channels: tuple[Any, ...] | None = None  # the values along c; None for no such axis
    classes: tuple[int, ...] = ()  # the labels that can occur, besides 0
    main: bool = False  # the job's one chief image, which lies at the root of a Zarr store

    @property
    def layers(self) -> int:
        return 1 if self.channels is None else len(self.channels)


@dataclass(frozen=True)
class JobOutline(Footprint):
    """All of a job but its block function. It is known before a fit, and is enough to plan with."""

    outputs: tuple[Output, ...]
    masked: bool = False  # every output is 0 outside any mask, so blocks there are skipped
    preparing: int = 0  # bytes that the fit needs

    def job(self, function: BlockFunction) -> Job:
        fields: dict[str, Any] = {**vars(self), "function": function, "preparing": 0}
        return Job(**fields)


@dataclass(frozen=True)
class Job(JobOutline, Pass[Mapping[str, np.ndarray]]):
    """A pass whose block function gives images. The engine chooses its cells."""

    @property
    def compute(self) -> BlockFunction:
        """The function as it is run."""
        skipping = functools.partial(_unless_masked_out, self.function, self.outputs)
        return skipping if self.masked else self.function

    def as_pass[Result](self, name: str, function: Callable[..., Result]) -> Pass[Result]:
        """Another function of the same blocks, which needs as much memory."""
        return Pass(
            name,
            self.sources,
            function,
            halo=self.halo,
            workspace=self.workspace,
            workspace_per_voxel=self.workspace_per_voxel,
        )


def _unless_masked_out(
    function: BlockFunction, outputs: Sequence[Output], block: Block
) -> Mapping[str, np.ndarray]:
    if not block.masked_out:
        return function(block)
    extent = regions.extent(block.keep)
    return {out.name: np.zeros((out.layers, *extent), out.dtype) for out in outputs}


def check_names(names: tuple[str, ...], offered: Sequence[str]) -> None:
    if not names or not set(names) <= set(offered):
        raise InputError(f"The outputs must be among {', '.join(offered)}, not {names}.")


def copy_job(name: str, sources: Sequence[Source], outputs: Sequence[Output]) -> Job:
    """The job whose outputs are its sources."""
    named = {output.name: source for output, source in zip(outputs, sources, strict=True)}
    return Job(name, named, copy_arrays, tuple(outputs))


def copy_arrays(block: Block) -> dict[str, np.ndarray]:
    return {name: block[name] for name in block.sources}
