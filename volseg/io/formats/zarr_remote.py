"""A Zarr store at a URL, which tells a chunk that was never written from one that is out of reach.

A server answers alike for both, and Zarr would read both as blank. So each such answer is checked
against a witness: a chunk that was there when the store was opened.
"""

import asyncio
import math
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.buffer import default_buffer_prototype
from zarr.storage import FsspecStore

from volseg.errors import InputError
from volseg.io.formats.retries import is_denied, retried
from volseg.io.formats.watched import changed

_MAX_PROBES = 64
_MAX_REMEMBERED = 100_000
_WITNESS_BYTES = RangeByteRequest(0, 4096)
_ABSENT_KEY = "volseg-absent-key"


class RemoteStore(FsspecStore):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.name = self.path
        self.denied = False  # whether any request for metadata was
        self.witness: str | None = None  # none until the metadata has been read
        self.denial_means_absent = False
        self.checksums: dict[Any, int | None] = {}
        self.loop: asyncio.AbstractEventLoop | None = None  # Zarr's, to which a session is tied

    def __getstate__(self) -> dict[str, Any]:
        """A worker needs only the witness's checksum."""
        kept = {read: value for read, value in self.checksums.items() if read[0] == self.witness}
        return vars(self) | {"checksums": kept, "loop": None}

    def folders_above(self) -> Iterator[tuple[RemoteStore, str]]:
        """The stores that hold this one, up to one named .zarr, each with this one's key."""
        above = self.path.rstrip("/")
        while ".zarr/" in above:
            above = above.rpartition("/")[0]
            key = self.path.removeprefix(above).strip("/")
            yield RemoteStore(self.fs, read_only=True, path=above), key

    def watch(self, array: Any, name: str) -> None:
        """From now on, check every answer. `array` has just been opened, and will be read."""
        assert self.loop
        asyncio.run_coroutine_threadsafe(self._find_witness(array, name), self.loop).result()

    async def _find_witness(self, array: Any, name: str) -> None:
        self.name, self.checksums = name, {}
        prefix = f"{array.path}/".lstrip("/")
        counts = [len(sizes) for sizes in array.write_chunk_sizes]
        for at in _probes(counts):
            key = prefix + array.metadata.encode_chunk_key(at)
            if (value := (await self._fetch(key, _WITNESS_BYTES))[0]) is not None:
                # A bucket that may not be listed will not say which keys it lacks either.
                self.denial_means_absent = (await self._fetch(prefix + _ABSENT_KEY, None))[1]
                break
        else:
            key = prefix + (".zarray" if array.metadata.zarr_format == 2 else "zarr.json")
            value = (await self._fetch(key, _WITNESS_BYTES))[0]
        self.witness = key
        self._compare(key, _WITNESS_BYTES, value)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        value, denied = await self._fetch(key, byte_range)
        if self.witness is None:
            self.loop = asyncio.get_running_loop()
            self.denied |= denied
            return value
        if value is None:
            witness, witness_denied = await self._fetch(self.witness, _WITNESS_BYTES)
            if witness_denied or (denied and not self.denial_means_absent):
                raise InputError(
                    f"Access to {key} in {self.name} is denied. Renew your credentials if they "
                    "have expired, or ask for access to the whole store."
                )
            self._compare(self.witness, _WITNESS_BYTES, witness)
        self._compare(key, byte_range, value)
        return value

    def _compare(self, key: str, byte_range: Any, value: Any) -> None:
        """What is read twice, as by the fit and then the labelling, must be the same."""
        read, checksum = (key, repr(byte_range)), None
        if value is not None:
            checksum = zlib.crc32(value.as_buffer_like())
        if self.checksums.get(read, checksum) != checksum:
            raise changed(self.name, key, vanished=value is None)
        if len(self.checksums) < _MAX_REMEMBERED:
            self.checksums[read] = checksum

    @retried
    async def _fetch(self, key: str, byte_range: Any) -> tuple[Any, bool]:
        """The value or None, and whether the request was denied."""
        try:
            value = await super().get(key, default_buffer_prototype(), byte_range)
        except Exception as error:
            if is_denied(error):
                return None, True
            if not (byte_range and isinstance(error, ValueError)):
                raise
            # That is how fsspec reports a server that knows no ranges.
            value, denied = await self._fetch(key, None)
            match byte_range:
                case RangeByteRequest(start, end) if value is not None:
                    return value[start:end], False
                case SuffixByteRequest(length) if value is not None:
                    return value[-length:], False
            return None, denied
        return value, False


def _probes(counts: list[int]) -> list[tuple[int, ...]]:
    """Chunks to look for: the middle one and the first, which are seldom blank, then any."""
    total = math.prod(counts)
    drawn = np.random.default_rng(0).choice(total, min(total, _MAX_PROBES), replace=False)
    others = [tuple(map(int, np.unravel_index(number, counts))) for number in drawn]
    return list(dict.fromkeys([tuple(n // 2 for n in counts), (0,) * len(counts), *others]))
