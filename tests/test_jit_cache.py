"""Kernels that are compiled at once, for other processors, or with no room to keep them."""

import importlib.util
import os
import resource
import subprocess
import sys

import numba
import numpy as np
import pytest

SOURCE = """
from twice import twice
from volseg.core.jit import kernel

@kernel
def doubled(values):
    return twice(values[0])
"""
HELPER = """
from volseg.core.jit import helper

@helper
def twice(value):
    return 2 * value
"""
VALUES = np.array([-5], np.int16)


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Gives the kernel as a new process would find it."""
    (tmp_path / "doubling.py").write_text(SOURCE)
    (tmp_path / "twice.py").write_text(HELPER)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))

    def fresh():
        for name in "twice", "doubling":
            spec = importlib.util.spec_from_file_location(name, tmp_path / f"{name}.py")
            module = importlib.util.module_from_spec(spec)
            monkeypatch.setitem(sys.modules, name, module)
            spec.loader.exec_module(module)
        return module.doubled

    return fresh


def test_runs_that_cannot_see_each_other_write_different_files(load, tmp_path):
    """That is the worst that a race can do: each writes as if the cache were empty."""
    cache, written = tmp_path / "cache", []

    def collect():
        written.append({path: path.read_bytes() for path in cache.rglob("*") if path.is_file()})
        for path in written[-1]:
            path.unlink()

    for values in VALUES, VALUES.view(np.uint16):
        load()(values)
        collect()
    code = "import doubling, numpy; doubling.doubled(numpy.int16([1]))"
    other_processor = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(cache)}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=other_processor, check=True)
    collect()
    assert sum(map(len, written)) == len(set().union(*written)) == 3
    for files in written:
        for path, content in files.items():
            path.write_bytes(content)
    doubled = load()
    assert doubled(VALUES) == -10 and doubled(VALUES.view(np.uint16)) == 2 * (2**16 - 5)
    assert doubled.stats.cache_hits.total() == 2


def test_a_torn_or_outdated_entry_is_compiled_again(load, tmp_path):
    load()(VALUES)
    (entry,) = (tmp_path / "cache").rglob("*.nbc")
    for change in (
        lambda: entry.write_bytes(entry.read_bytes()[:-100]),
        lambda: (tmp_path / "twice.py").write_text(HELPER + "\n"),
        lambda: (tmp_path / "doubling.py").write_text(SOURCE + "\n"),
    ):
        change()
        for hits in 0, 1:
            doubled = load()
            assert doubled(VALUES) == -10 and doubled.stats.cache_hits.total() == hits


def test_a_full_cache_folder_does_not_end_a_run(load, tmp_path):
    doubled, before = load(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
    try:
        found = doubled(VALUES)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert found == -10 and not list((tmp_path / "cache").rglob("*.*"))
