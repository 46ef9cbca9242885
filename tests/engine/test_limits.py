import os
import resource

import pytest

from volseg.engine import limits

VERSION_1 = "5:cpuset:/\n4:cpu,cpuacct:/slurm/job\n3:memory:/slurm/job\n0::/\n"
VERSION_2 = "0::/slurm/job\n"


@pytest.fixture
def control_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(limits, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "CONTROL_GROUPS", tmp_path / "groups")

    def write(membership, settings):
        limits.MEMBERSHIP.write_text(membership)
        for name, value in settings.items():
            (limits.CONTROL_GROUPS / name).parent.mkdir(parents=True, exist_ok=True)
            (limits.CONTROL_GROUPS / name).write_text(f"{value}\n")

    return write


def quota(group, microseconds):
    return {f"{group}/cpu.cfs_quota_us": microseconds, f"{group}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("membership", "settings", "cores"),
    [
        (VERSION_2, {"slurm/job/cpu.max": "max 100000"}, 64),
        (VERSION_2, {"slurm/job/cpu.max": "max 100000", "slurm/cpu.max": "250000 100000"}, 3),
        (VERSION_1, quota("cpu,cpuacct/slurm/job", -1), 64),
        (VERSION_1, quota("cpu,cpuacct/slurm/job", 50000), 1),
        (VERSION_1, quota("cpuacct,cpu", 400000), 4),  # A container sees its group as the root.
    ],
)
def test_a_quota_of_cores(control_groups, membership, settings, cores):
    control_groups(membership, settings)
    assert limits.usable_cores() == cores


@pytest.mark.parametrize(
    ("membership", "setting"),
    [
        (VERSION_2, "slurm/memory.max"),
        (VERSION_2, "slurm/job/memory.high"),
        (VERSION_2, "memory.low"),
        (VERSION_1, "memory/slurm/job/memory.limit_in_bytes"),
        (VERSION_1, "memory/memory.soft_limit_in_bytes"),
    ],
)
def test_a_limit_on_memory(control_groups, membership, setting):
    no_limits = {"slurm/job/memory.max": "max", "memory.low": 0, "slurm/memory.low": 1000}
    control_groups(membership, no_limits | {setting: 5 * 10**8})
    assert limits.usable_memory() == 5 * 10**8


def test_a_limit_on_resident_memory(monkeypatch):
    hard = {resource.RLIMIT_RSS: (resource.RLIM_INFINITY, 5 * 10**8)}  # It could not be lifted.
    monkeypatch.setattr(resource, "getrlimit", hard.get)
    assert limits.usable_memory() == 5 * 10**8
