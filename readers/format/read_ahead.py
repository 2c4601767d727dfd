"""Reads the records of a known sequence of samples before they are needed, in few large reads."""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from functools import partial
from typing import NamedTuple

import numpy as np

from readers.format.index import Array
from readers.format.stores.background import Background
from readers.format.stores.blocks import group_into_reads
from readers.format.stores.store import Store

# Checked records by their checksums
Fetched = dict[int, bytes]

# A block's samples are all used within one window. Looking a little further keeps each block to one read.
_LOOKAHEAD_WINDOWS = 1.25
_HELD_WINDOWS = 1.1
# The lead grows with what has been used, so that the first batches, or a peek, do not compete with a whole window.
_FIRST_LEAD_BYTES, _LEAD_PER_USED_BYTE = 64 << 20, 2
_SAMPLES_FOR_MEAN = 4096


class Wanted(NamedTuple):
    """The samples at `positions` of a list of indices have `records` in `store`, in the column of that number."""

    store: Store
    column: int
    positions: Array
    records: Array


class _Read(NamedTuple):
    first: int  # the position in the sequence at which it is first needed
    store: Store
    size_bytes: int
    slots: Array
    records: Array


class ReadAhead:
    """Holds about `window_bytes` of records. Each is dropped as it is taken.

    `wanted_for` takes a part of `sequence`. A sample has at most `columns` records, and each gets a slot: its sample's
    position times `columns`, plus its column's number. If the sequence `is_resumed`, what its first window skips has
    been used already, and is not read again.
    """

    def __init__(
        self,
        sequence: Array,
        wanted_for: Callable[[Array], Sequence[Wanted]],
        columns: int,
        window_bytes: int,
        background: Background,
        is_resumed: bool = False,
    ) -> None:
        self._sequence, self._wanted_for, self._columns = sequence, wanted_for, columns
        self._window_bytes, self._background = window_bytes, background
        self._is_resumed = is_resumed
        # By slot. A record is None until it has come, and again once it is taken.
        self._is_planned = np.zeros(len(sequence) * columns, bool)
        self._checksums = np.zeros(len(self._is_planned), np.uint64)
        self._records = np.empty(len(self._is_planned), object)
        self._lengths = np.zeros(len(self._is_planned), np.uint32)
        self._waiting, self._started = self._plan(), deque[tuple[int, Future[None]]]()
        self._next = next(self._waiting, None)
        self._taken = self._started_bytes = self._used_bytes = 0

    @property
    def is_finished(self) -> bool:
        return self._taken >= len(self._sequence)

    def close(self) -> None:
        """Ends the plan, which refers back to this object, so that the records are freed at once."""
        self._waiting.close()

    def take(self, count: int, timeout: float | None = None) -> Fetched:
        """Returns the records of the next `count` samples, apart from any that are damaged."""
        start, self._taken = self._taken, self._taken + count
        self._start_reads()
        due = []
        while self._started and self._started[0][0] < self._taken:
            due.append(self._started.popleft()[1])
        done, unfinished = wait(due, timeout, FIRST_EXCEPTION)
        for future in done:
            future.result()
        if unfinished:
            raise TimeoutError
        slots = slice(start * self._columns, self._taken * self._columns)
        records, self._records[slots] = self._records[slots].tolist(), None
        self._used_bytes += int(self._lengths[slots].sum())
        fetched = zip(self._checksums[slots].tolist(), records, strict=True)
        return {checksum: record for checksum, record in fetched if record is not None}

    def _start_reads(self) -> None:
        lead = min(_HELD_WINDOWS * self._window_bytes, _FIRST_LEAD_BYTES + _LEAD_PER_USED_BYTE * self._used_bytes)
        while (read := self._next) and (read.first < self._taken or self._started_bytes - self._used_bytes < lead):
            self._started.append((read.first, self._background.submit(partial(_read_into, self._records, read))))
            self._started_bytes += read.size_bytes
            self._next = next(self._waiting, None)

    def _plan(self) -> Generator[_Read]:
        """Yields the reads in the order of need. It works through the sequence a window at a time."""
        some = self._sequence[:_SAMPLES_FOR_MEAN]
        wanted_bytes = sum(int(wanted.records["length"].sum()) for wanted in self._wanted_for(some))
        step = max(1, self._window_bytes * len(some) // max(1, wanted_bytes))
        for start in range(0, len(self._sequence), step):
            horizon = start + step + int(_LOOKAHEAD_WINDOWS * step)
            by_store: dict[Store, list[Wanted]] = {}
            for wanted in self._wanted_for(self._sequence[start:horizon]):
                by_store.setdefault(wanted.store, []).append(wanted)
            reads = [read for parts in by_store.values() for read in self._reads_of(parts, start, start + step)]
            yield from sorted(reads, key=lambda read: read.first)

    def _reads_of(self, parts: list[Wanted], start: int, stop: int) -> Iterator[_Read]:
        """Yields one store's reads that are first needed before `stop`. The parts' positions count from `start`."""
        slots = np.concatenate([(start + part.positions) * self._columns + part.column for part in parts])
        records = np.concatenate([part.records for part in parts]) if len(parts) > 1 else parts[0].records
        is_open = ~self._is_planned[slots]
        if not is_open.any():
            return
        slots, records = slots[is_open], records.compress(is_open)
        order, starts = group_into_reads(records, is_frugal=self._is_resumed and not start)
        firsts = np.minimum.reduceat(slots[order], starts) // self._columns
        sizes = np.add.reduceat(records["length"][order], starts, dtype=np.int64)
        stops = np.append(starts[1:], len(order))
        chosen = order[np.repeat(firsts < stop, stops - starts)]
        self._is_planned[slots[chosen]] = True
        self._checksums[slots[chosen]] = records["checksum"][chosen]
        self._lengths[slots[chosen]] = records["length"][chosen]
        for i in np.flatnonzero(firsts < stop).tolist():
            rows = order[starts[i] : stops[i]]
            yield _Read(firsts.item(i), parts[0].store, sizes.item(i), slots[rows], records.take(rows))


def _read_into(records: Array, read: _Read) -> None:
    records[read.slots] = np.fromiter(read.store.read_records(read.records), object, len(read.slots))
