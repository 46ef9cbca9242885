"""The steps that write a job's images with their coarser levels."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from volseg.core import regions
from volseg.core.regions import Region, Shape
from volseg.engine.job import Job, Output, copy_job
from volseg.engine.ledger import Ledger
from volseg.engine.plan import BlockShape
from volseg.engine.source import Downsampled, InMemory, Source
from volseg.engine.steps import Map, Results
from volseg.engine.stream import Sink

FINEST = "0"  # the name of the step that computes the images; each step has its level's number


def pyramid_steps(
    job: Job,
    sinks: Sequence[Sink],
    factors: Sequence[Shape],
    block: BlockShape = None,
) -> list[Map]:
    """There is a sink for each level, and `factors` shrinks each level to the next."""
    first = _TwoLevels(sinks[0], sinks[1], factors[0]) if factors else sinks[0]
    steps = [Map(FINEST, lambda results: job, first, block)]
    for level in range(2, len(sinks)):
        shrinking = functools.partial(_shrinking, steps[-1], factors[level - 1])
        steps.append(Map(str(level), shrinking, sinks[level]))
    return steps


def _shrinking(finer: Map, factors: Shape, results: Results) -> Job:
    outputs = finer.sink.outputs
    sources = [
        _downsampled(results[finer.name][output.name], output, factors) for output in outputs
    ]
    return copy_job("shrink", sources, outputs)


def _downsampled(source: Source, output: Output, factors: Shape) -> Source:
    return Downsampled(source, factors, average=output.kind != "label")


class _TwoLevels:
    """A sink that also writes the next level while each shard is at hand, which saves a pass."""

    def __init__(self, fine: Sink, coarse: Sink, factors: Shape) -> None:
        self.fine, self.coarse, self.factors = fine, coarse, factors
        self.outputs, self.shard, self.shard_bytes = fine.outputs, fine.shard, fine.shard_bytes

    def fill(self, name: str, target: np.ndarray, values: np.ndarray) -> None:
        self.fine.fill(name, target, values)

    def write(self, shard: Region, arrays: Mapping[str, np.ndarray], ledger: Ledger) -> Any:
        entry = self.fine.write(shard, arrays, ledger)
        place, smaller = regions.covering(shard, self.factors), {}
        for output in self.outputs:
            source = InMemory(arrays[output.name][:, None], shard)
            smaller[output.name] = _downsampled(source, output, self.factors).read(place)[:, 0]
        self.coarse.write(place, smaller, ledger)
        return entry

    def sources(self) -> Mapping[str, Source]:
        return self.coarse.sources()
