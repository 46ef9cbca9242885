"""Whole-process time and memory, and tables of them, for the benchmark scripts."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

VOLSEG = (sys.executable, "-m", "volseg")
HERE = Path(__file__).parent


@dataclass(frozen=True)
class Cost:
    wall: float  # seconds
    cpu: float  # seconds, user and system
    peak: float  # resident megabytes


def run(*command: object, cores: int | None = None, status: int = 0) -> Cost:
    """Run a command, on only so many cores if asked (Linux)."""

    def pin() -> None:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])

    # Linux counts the memory of the process that forked in a command's peak, so a small one forks.
    report = "r = resource.getrusage(resource.RUSAGE_CHILDREN); print(*r[:3], code)"
    code = f"import resource, subprocess as s, sys; code = s.call(sys.argv[1:]); {report}"
    began = time.perf_counter()
    printed = subprocess.check_output(
        [sys.executable, "-S", "-c", code, *map(str, command)], preexec_fn=pin if cores else None
    )
    user, system, peak, found = map(float, printed.splitlines()[-1].split())
    if found != status:
        raise SystemExit(f"{command} ended with status {found:g}")
    return Cost(time.perf_counter() - began, user + system, peak * 1024 / 1e6)


def cpu_seconds(call: Callable[[], Any], repeats: int = 1) -> tuple[Any, float]:
    """A call's result, and the least CPU time that it took in this process."""
    times = []
    for _ in range(repeats):
        began = time.process_time()
        result = call()
        times.append(time.process_time() - began)
    return result, min(times)


def data_folder() -> Path:
    if "VOLSEG_DATA" not in os.environ:
        raise SystemExit("Set VOLSEG_DATA to the evaluation data; see docs/benchmarks.md.")
    return Path(os.environ["VOLSEG_DATA"])


def row(*cells: object) -> None:
    """One row of a Markdown table."""
    texts = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(texts) + " |", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))
