"""A cache of compiled kernels that any number of processes and machines can share.

Numba's own numbers its files and lists them in an index. Two processes that compile at once take
the same number, and the index then gives one of them the other's machine code for good. Here a
file is named by what it was compiled for, so there is no index to race for.
"""

import contextlib
import hashlib
import pickle
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

_DIGEST_BYTES = 32


class SharedCache(FunctionCache):
    def __init__(self, function: Callable[..., Any], revision: str) -> None:
        """Numba watches only the function's own file. `revision` stands for the others."""
        super().__init__(function)
        stamp = numba.__version__, revision, self._impl.locator.get_source_stamp()
        self._cache_file = _Entries(Path(self.cache_path, self._impl.filename_base), repr(stamp))

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(OSError):  # With a full disk, the next run compiles again.
            super().save_overload(sig, data)


class _Entries:
    """One file for each signature and processor. It begins with a digest of the rest."""

    def __init__(self, stem: Path, stamp: str) -> None:
        self.stem, self.stamp = stem, stamp

    def _path(self, key: Any) -> Path:
        return Path(f"{self.stem}.{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}.nbc")

    def _digest(self, key: Any, content: bytes) -> bytes:
        """It differs for a file that is torn, or was compiled from other source."""
        return hashlib.sha256(f"{self.stamp}{key!r}".encode() + content).digest()

    def load(self, key: Any) -> Any:
        try:
            stored = self._path(key).read_bytes()
        except OSError:
            return None
        digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        return pickle.loads(content) if digest == self._digest(key, content) else None

    def save(self, key: Any, data: Any) -> None:
        content, path = dumps(data), self._path(key)
        draft = path.with_suffix(f".{uuid.uuid4().hex[:16]}")
        try:
            draft.write_bytes(self._digest(key, content) + content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
