"""Choosing where a job runs: on local threads or on a cluster."""

import contextlib
import sys
from collections.abc import Iterator

from volseg.core.units import parse_bytes
from volseg.engine.runner import Runner, Threads
from volseg.errors import InputError


@contextlib.contextmanager
def open_runner(
    workers: int | None = None,
    memory: int | str | None = None,
    progress: bool = False,
    scheduler: str | None = None,
    map_overlap: bool = False,
) -> Iterator[Runner]:
    """The scheduler at an address, else the current ``distributed`` client, else threads."""
    if workers is not None and workers < 1:
        raise InputError(f"The number of workers must be at least 1, not {workers}.")
    budget = None if memory is None else parse_bytes(memory)
    # There can be no client if its module was never imported, and importing it is slow.
    if scheduler is not None or "distributed" in sys.modules:
        from volseg.engine.cluster import Cluster, connect

        with connect(scheduler) as client:
            if client is not None:
                yield Cluster(client, workers, budget, progress, map_overlap)
                return
    yield Threads(workers, budget, progress, map_overlap)
