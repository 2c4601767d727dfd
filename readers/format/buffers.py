"""Runs of records and images in memory, by address, so that one kernel call can work through many of them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from readers.format.index import Array

ALIGNMENT_BYTES = 64
_MAX_KEPT_SCRATCH_BYTES = 64 << 20
_QUICKER_TO_COPY_BYTES = 16 << 10  # than to look up a record's address


class Records(NamedTuple):
    """The bytes of N records. They are not to be written to."""

    addresses: Array  # int64 [N]
    lengths: Array  # int64 [N]
    arrays: Callable[[], Sequence[Array]]  # returns them as uint8 arrays, and keeps their memory alive

    @classmethod
    def of_arrays(cls, arrays: Sequence[Array]) -> "Records":
        """Takes contiguous uint8 arrays."""
        addresses = np.array([address_of(array) for array in arrays], np.int64)
        return cls(addresses, np.array([len(array) for array in arrays], np.int64), lambda: arrays)

    @classmethod
    def of_bytes(cls, records: Sequence[bytes]) -> "Records":
        lengths = np.fromiter(map(len, records), np.int64, len(records))
        if lengths.mean() > _QUICKER_TO_COPY_BYTES:
            return cls.of_arrays([np.frombuffer(record, np.uint8) for record in records])
        joined, stops = np.frombuffer(bytearray().join(records), np.uint8), np.cumsum(lengths)
        return cls(address_of(joined) + stops - lengths, lengths, lambda: np.split(joined, stops[:-1]))


class Images(NamedTuple):
    """N images with their channels last, and contiguous rows."""

    table: Array  # int64 [N, 4]: the first pixel's address, the bytes from one row to the next, height and width
    owner: object  # keeps their memory alive


class Scratch:
    """Memory for intermediate results. Fresh memory would cost a page fault for every 4 kB."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)
        self._used = 0

    def take(self, size_bytes: int) -> Array:
        """Returns uint8 memory that is the caller's until `reset`."""
        start, self._used = self._used, self._used + size_bytes + -size_bytes % ALIGNMENT_BYTES
        if self._used > len(self._memory):
            self._memory = np.empty(self._used * 3 // 2, np.uint8)
        return self._memory[start : start + size_bytes]

    def reset(self) -> None:
        self._used = 0

    @property
    def size_bytes(self) -> int:
        return len(self._memory)


_idle_scratch: deque[Scratch] = deque()


@contextmanager
def borrow_scratch() -> Iterator[Scratch]:
    try:
        scratch = _idle_scratch.pop()
    except IndexError:
        scratch = Scratch()
    yield scratch
    if scratch.size_bytes <= _MAX_KEPT_SCRATCH_BYTES:
        scratch.reset()
        _idle_scratch.append(scratch)


def address_of(array: Array) -> int:
    return array.ctypes.data


def offsets_of(shapes: Array, per_pixel: int) -> Array:
    """Returns int64 [N + 1]: where each image starts and the last one ends, if they lie one after another."""
    offsets = np.zeros(len(shapes) + 1, np.int64)
    np.add.accumulate(shapes[:, 0] * shapes[:, 1] * per_pixel, out=offsets[1:])
    return offsets
