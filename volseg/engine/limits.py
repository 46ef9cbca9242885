"""The cores and memory that a batch job or container leaves to this process.

These are the limits that Dask honours, and also those of the control groups above the process's
own. They are read here because importing Dask would add to the start of every local run.
"""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
CONTROL_GROUPS = Path("/sys/fs/cgroup")
# Hard and soft, in control groups of versions 2 and 1.
_MEMORY_LIMITS = "memory.max", "memory.high", "memory.limit_in_bytes", "memory.soft_limit_in_bytes"


def usable_cores() -> int:
    cores = os.process_cpu_count() or 1
    for group in _groups("cpu"):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        if len(quota_and_period := _numbers(group / "cpu.max") or version_1) == 2:
            cores = min(cores, math.ceil(quota_and_period[0] / quota_and_period[1]))
    return cores


def usable_memory() -> int:
    import psutil

    files = [group / name for group in _groups("memory") for name in _MEMORY_LIMITS]
    # A container's reservation. Further down, it only protects a desktop's session.
    files.append(CONTROL_GROUPS / "memory.low")
    limits = [psutil.virtual_memory().total, *(n for file in files for n in _numbers(file))]
    if sys.platform != "win32":
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_RSS)[1])
    return min(limit for limit in limits if limit > 0)


def _groups(controller: str) -> Iterator[Path]:
    """The folder of this process's control group, and of each group above it."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        # Version 2 has one tree. Version 1 has one for each set of controllers, in any order.
        trees = CONTROL_GROUPS.glob(f"*{controller}*") if controllers else [CONTROL_GROUPS]
        group = Path(name.lstrip("/"))
        yield from (tree / folder for tree in trees for folder in (group, *group.parents))


def _numbers(setting: Path) -> list[int]:
    """The positive numbers in a setting. It says "max", -1 or 0 for no limit."""
    try:
        words = setting.read_text().split()
    except OSError:
        return []
    return [int(word) for word in words if word.isdigit() and int(word)]
