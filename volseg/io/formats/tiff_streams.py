"""Decoding a TIFF strip that is too large to hold, a part at a time.

tifffile and imagecodecs decode only whole strips, and one can be a whole slice of 16,000² pixels.
Segmenting such slices peaks at 549 MB with these decoders, and at 1,176 MB with a whole strip.
"""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from isal import isal_zlib

from volseg.core.jit import kernel

_INPUT_BYTES = 2**20
# LZW's table has 4,096 codes, each at most a byte longer than the last, so a run from one clear
# code to the next gives less than 8 MiB.
_OUTPUT_BYTES = 2**24
_CLEAR, _END, _TABLE = 256, 257, 4096


class Strip:
    """The decoded bytes of a strip, to be read from front to back."""

    def __init__(self, path: Path, offset: int, length: int, compression: str) -> None:
        coded = _coded(path, offset, length)
        if compression in ("LZW", "PACKBITS"):
            self.parts = _in_runs(coded, _lzw_runs if compression == "LZW" else _packbits_runs)
        else:
            self.parts = _inflate(coded)
        self.held = memoryview(b"")
        self.position = 0

    def read(self, start: int, length: int) -> bytes:
        found = []
        while self.position < start + length:
            while not self.held:
                if (part := next(self.parts, None)) is None:
                    raise EOFError
                self.held = memoryview(part)
            goal = start if self.position < start else start + length
            taken, self.held = self.held[: goal - self.position], self.held[goal - self.position :]
            if self.position >= start:
                found.append(taken)
            self.position += len(taken)
        return b"".join(found)


def _coded(path: Path, offset: int, length: int) -> Iterator[bytes]:
    for start in range(offset, offset + length, _INPUT_BYTES):
        with path.open("rb") as file:
            file.seek(start)
            data = file.read(min(_INPUT_BYTES, offset + length - start))
        yield data


def _inflate(coded: Iterator[bytes]) -> Iterator[bytes]:
    decoder = isal_zlib.decompressobj()
    for data in coded:
        while part := decoder.decompress(data, _INPUT_BYTES):
            yield part
            data = decoder.unconsumed_tail


def _in_runs(coded: Iterator[bytes], decode: Callable[..., tuple[int, int]]) -> Iterator[bytes]:
    """Drive a decoder that takes whole runs, and leaves an incomplete one for the next call."""
    output = np.empty(_OUTPUT_BYTES, np.uint8)
    data, bit = b"", 0
    for more in itertools.chain(coded, [None]):
        data, bit = data[bit // 8 :] + (more or b""), bit % 8
        while True:
            before = bit
            bit, size = decode(np.frombuffer(data, np.uint8), bit, more is None, output)
            if bit == before:
                break
            yield output[:size].tobytes()


@kernel
def _lzw_runs(data: np.ndarray, bit: int, final: bool, output: np.ndarray) -> tuple[int, int]:
    """Decode up to a clear code; return the bit after it and the number of bytes written."""
    # A table entry is a stretch of the output: an earlier string and the byte that followed it.
    starts = np.empty(_TABLE + 1, np.int64)
    size, count, whole_bit, whole_size = 0, 0, bit, 0
    while True:
        width = 9 + (count >= 254) + (count >= 766) + (count >= 1790)
        if bit + width > 8 * len(data):
            return (8 * len(data), size) if final else (whole_bit, whole_size)
        at = bit >> 3
        window = np.int64(data[at]) << 16 | np.int64(data[at + 1]) << 8
        if at + 2 < len(data):
            window |= data[at + 2]
        code = window >> (24 - width - (bit & 7)) & ((1 << width) - 1)
        bit += width
        if code == _END:
            return 8 * len(data), size
        if code == _CLEAR:
            count, whole_bit, whole_size = 0, bit, size
            if size > len(output) // 4:
                return bit, size
            continue
        if count >= _TABLE or code - _END > count:
            raise ValueError("invalid LZW code")
        starts[count] = size
        count += 1
        if code < _CLEAR:
            output[size] = code
            size += 1
        else:
            for source in range(starts[code - _END - 1], starts[code - _END] + 1):
                output[size] = output[source]
                size += 1


@kernel
def _packbits_runs(data: np.ndarray, bit: int, final: bool, output: np.ndarray) -> tuple[int, int]:
    at, size = bit // 8, 0
    while at < len(data) and size + 128 <= len(output):
        head = int(np.int64(data[at]))
        used = head + 2 if head < 128 else 2 if head > 128 else 1
        if at + used > len(data):
            break
        for index in range(head + 1 if head < 128 else 257 - head if head > 128 else 0):
            output[size] = data[at + 1 + (index if head < 128 else 0)]
            size += 1
        at += used
    return 8 * at, size
