"""Work that takes several passes, as a list of steps that can be resumed.

Each step is made from the results of those before it, which it finds under their names. A run
that is repeated with the same ledger skips every shard and every branch that the ledger has.
"""

import io
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from volseg.core.regions import Shape
from volseg.engine.job import Job
from volseg.engine.ledger import Ledger
from volseg.engine.passes import Cells, Pass
from volseg.engine.plan import BlockShape, make_plan
from volseg.engine.runner import Runner
from volseg.engine.source import Source
from volseg.engine.stream import Sink, stream

type Results = Mapping[str, Any]


@dataclass(frozen=True)
class Map:
    """Writes a job's images to a sink. Its result is those images, as sources by name."""

    name: str
    job: Callable[[Results], Job]
    sink: Sink
    block: BlockShape = None

    def run(self, results: Results, runner: Runner, ledger: Ledger | None) -> Mapping[str, Source]:
        assert ledger is not None, "A sink is written only through a ledger."
        job = self.job(results)
        plan = make_plan(job, self.sink.shard, self.sink.shard_bytes, runner, self.block)
        stream(job, plan, self.sink, runner, ledger, self.name)
        return self.sink.sources()


@dataclass(frozen=True)
class Reduce:
    """Merges a pass's results. They are tables: dataclasses of arrays, with a method ``merge``."""

    name: str
    reduction: Callable[[Results], tuple[Pass[Any], Cells]]
    table: Callable[..., Any]  # that dataclass

    def run(self, results: Results, runner: Runner, ledger: Ledger | None) -> Any:
        reduction, cells = self.reduction(results)
        if ledger is None:
            return reduction.reduce(runner, cells)
        step = "-".join([self.name, *map(str, cells.shape)])  # Other cells make another tree.

        def store(node: Shape, table: Any) -> None:
            content = io.BytesIO()
            np.savez(content, allow_pickle=False, **({} if table is None else vars(table)))
            ledger.add(step, node, content.getvalue())

        entries = ledger.open_step(step).items()
        stored = (((level, index), self._load(file)) for (level, index), file in entries)
        return reduction.reduce(runner, cells, finished=stored, on_branch=store)

    def _load(self, file: Path) -> Any:
        with np.load(file) as columns:
            return self.table(**columns) if columns.files else None


@dataclass(frozen=True)
class Solve:
    """A function of earlier results, run in the caller's process. A resumed run repeats it."""

    name: str
    function: Callable[[Results], Any]

    def run(self, results: Results, runner: Runner, ledger: Ledger | None) -> Any:
        return self.function(results)


type Step = Map | Reduce | Solve


def run_steps(steps: Iterable[Step], runner: Runner, ledger: Ledger | None = None) -> Results:
    """Each step's result, by its name. Without a ledger, nothing is stored."""
    results: dict[str, Any] = {}
    for step in steps:
        results[step.name] = step.run(results, runner, ledger)
    return results
