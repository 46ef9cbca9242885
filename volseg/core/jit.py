"""How every kernel is compiled.

Kernels are serial and release the GIL, because Dask owns the threads. They use no ``fastmath``
flag, so a voxel's value never depends on its place in a block.
"""

import contextlib
import hashlib
import inspect
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event
from numba.extending import is_jitted

from volseg.core.frame import LANES
from volseg.core.jit_cache import SharedCache

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy"}


class _FirstUse(event.Listener):
    """Says once why a run pauses. A kernel that comes from the cache raises no such event."""

    told = False

    def on_start(self, happening: Any) -> None:
        if not self.told and happening.data["dispatcher"].py_func.__module__.startswith("volseg"):
            self.told = True
            logging.getLogger("volseg").info(
                "Compiling for this processor. Later runs reuse the result."
            )

    def on_end(self, happening: Any) -> None:
        return


event.register("numba:compile", _FirstUse())


def _revision(function: Callable[..., Any]) -> str:
    """A digest of the code that a kernel takes from other files, which Numba does not watch."""
    helpers = filter(is_jitted, function.__globals__.values())
    files = {__file__, str(Path(__file__).with_name("simd.py"))}
    files |= {inspect.getfile(each.py_func) for each in helpers}
    sources = sorted(Path(file).read_bytes() for file in files)
    return f"{LANES}-{hashlib.sha256(b''.join(sources)).hexdigest()}"


def kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point, cached on disk wherever a folder is writable."""
    compiled = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # Numba has found no writable folder.
        compiled._cache = SharedCache(function, _revision(function))
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function to be inlined into kernels. It may neither allocate nor return arrays."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(_nrt=False, **options, **_OPTIONS)(function)
