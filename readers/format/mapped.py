"""A pack's records as they lie in its mapped shards.

A system call for each sample would hand the GIL back and forth hundreds of times a batch, and slow the training thread.
"""

import threading

import numpy as np

from readers.format.buffers import Records, address_of
from readers.format.files import checksum
from readers.format.index import Array
from readers.format.pack import Pack
from readers.machine import usable_memory_bytes


class MappedRecords:
    """Each record is checked the first time it is fetched."""

    def __init__(self, pack: Pack) -> None:
        self.pack = pack
        self._addresses = np.zeros(pack.header.samples, np.int64)  # of the records that have been checked
        self._shards: dict[int, tuple[Array, int] | None] = {}  # each with its address
        self._mapping = threading.Lock()
        self._stays_in_memory = 2 * sum(shard.size_bytes for shard in pack.header.shards) < usable_memory_bytes()

    def fetch(self, samples: Array) -> Records:
        if fetched := self.pack.fetched_images(samples):
            return Records.of_bytes(fetched)
        addresses = self._addresses[samples]
        if not addresses.all():
            if not self._check(samples[addresses == 0]):
                return Records.of_arrays([self.pack.read(sample)[0] for sample in samples.tolist()])
            addresses = self._addresses[samples]
        return Records(addresses, self.pack.records["length"][samples].astype(np.int64), lambda: self._views(samples))

    def prefetch(self, samples: Array) -> None:
        """Asks for the records that may not be in memory."""
        if self._stays_in_memory:
            samples = samples[self._addresses[samples] == 0]
        for name in self.pack.header.record_columns if len(samples) else ():
            self.pack.store.prefetch(self.pack.column(name)[samples])

    def _check(self, samples: Array) -> bool:
        """Returns False if a shard cannot be mapped. `Pack.read` then serves its records, or says what is wrong."""
        rows = self.pack.records[samples].tolist()
        for sample, (shard, _, offset, length, _, _, expected) in zip(samples.tolist(), rows, strict=True):
            mapped = self._shards[shard] if shard in self._shards else self._map(shard)
            if mapped is None:
                return False
            content, address = mapped
            if offset + length > len(content) or checksum(content[offset : offset + length]) != expected:  # type: ignore[arg-type]
                raise self.pack.damaged(sample)
            self._addresses[sample] = address + offset
        return True

    def _map(self, shard: int) -> tuple[Array, int] | None:
        with self._mapping:  # so that no thread's mapping replaces one whose addresses are in use
            if shard not in self._shards:
                content = self.pack.store.map_shard(shard)
                self._shards[shard] = None if content is None else (content, address_of(content))
        return self._shards[shard]

    def _views(self, samples: Array) -> list[Array]:
        rows = self.pack.records[samples].tolist()
        return [self._shards[shard][0][offset : offset + length] for shard, _, offset, length, *_ in rows]  # type: ignore[index]
