"""A pack's files at a URL, read by ranges."""

import logging
import math
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from readers.format.errors import RESTORE, PackError
from readers.format.files import File, checksum
from readers.format.header import Header
from readers.format.index import RECORD, Array, decode_column
from readers.format.stores.background import in_parallel
from readers.format.stores.blocks import BlockSpans, blocks_of, cut_records, span_of
from readers.format.stores.caches import DiskCache, MemoryCache
from readers.format.stores.place import Damaged, DamagedReply, Missing, Place
from readers.launchers import local_ranks

Result = TypeVar("Result")
_log = logging.getLogger(__name__)

_COLUMN_PART_BYTES = 8 << 20
_NEARLY_WHOLE = 0.9
_WINDOWS_IN_CACHE = 1.25
_LONE_READS_BEFORE_ADVICE = 200


class RemoteStore:
    """A `Store`. Every file's name includes its checksum, so it never reads from another version of the pack."""

    root: Path | str
    is_remote, concurrency = True, 64

    def __init__(self, place: Place, header: Header, cache: DiskCache | None) -> None:
        self._place, self._header, self.root = place, header, place.name
        self._cache: DiskCache | MemoryCache = cache or MemoryCache()
        self._fits_in_cache = sum(file.size_bytes for file in header.files) <= self._cache.limit_bytes
        self._columns: dict[str, Array] = {}
        self._expects_blocks = False
        self._recent_blocks: deque[int] = deque(maxlen=4)
        self._lone_reads = 0

    def check_size(self, file: File) -> None:
        file.confirm_size(self.root, self._request(file, partial(self._place.size, file.name)))

    @contextmanager
    def on_disk(self, file: File) -> Iterator[Path]:
        def download() -> None:
            self._place.download(file.name, path)
            if not file.is_intact(path):
                raise DamagedReply(f"{file.name} came damaged")

        with tempfile.TemporaryDirectory(prefix="lmdb-packer-") as folder:
            path = Path(folder, file.name)
            with suppress(Damaged):  # the caller says what is damaged
                self._request(file, download)
            file.confirm_size(self.root, path.stat().st_size)
            yield path

    def column(self, name: str) -> Array:
        if name not in self._columns:
            self._columns[name] = np.frombuffer(self._read_file(self._header.index[name]), np.uint8)
        return self._columns[name]

    def preload_columns(self, names: Iterable[str]) -> None:
        in_parallel([partial(self.column, name) for name in names])
        if self._cache.limit_bytes:
            self._spans  # noqa: B018 (once, and not in each thread and worker)

    def read_into(self, out: Array, shard: int, offset: int, checksum: int) -> None:
        """Fetches the record's whole block if more of it is likely to be asked for."""
        records = np.array([(shard, 0, offset, len(out), 0, 0, checksum)], RECORD)
        [block], recent = blocks_of(records).tolist(), list(self._recent_blocks)
        self._recent_blocks.append(block)
        is_sequential = recent.count(block) + recent.count(block - 1) >= 2
        keeps_block = self._fits_in_cache or self._expects_blocks or is_sequential
        self._lone_reads += not keeps_block
        if self._lone_reads == _LONE_READS_BEFORE_ADVICE and not keeps_block:
            _log.warning(
                "%s is being read one sample a request, which is slow. Use readers.Loader on the LMDBDataset itself, "
                "sampler=readers.BlockSampler(dataset), or a cache_dir= with room for the whole pack.",
                self.root,
            )
        [piece] = self._read(records, block, keeps_block)
        out[:] = 0 if piece is None else np.frombuffer(piece, np.uint8)

    def read_records(self, records: Array) -> Sequence[bytes | None]:
        [block], keeps_block = blocks_of(records[:1]).tolist(), self._fits_in_cache
        if self._cache.limit_bytes and not keeps_block:
            (start, stop), (block_start, block_stop) = span_of(records), self._spans[block]
            keeps_block = stop - start >= _NEARLY_WHOLE * (block_stop - block_start)
        return self._read(records, block, keeps_block)

    def expect_blocks(self, window_bytes: int) -> None:
        """Worker processes share a block through the disk, so without a cache it makes a temporary one."""
        needed = int(_WINDOWS_IN_CACHE * window_bytes)
        least = min(needed * local_ranks(), sum(file.size_bytes for file in self._header.files))
        if isinstance(self._cache, MemoryCache):
            self._cache = DiskCache.temporary(max(needed, 16 << 20))
        elif self._cache.limit_bytes < least:
            raise ValueError(
                f"BlockSampler needs a cache_limit of at least {math.ceil(least / 1e6)}MB, to hold the blocks that are "
                "in use. Raise it, or pass a smaller window_blocks=."
            )
        self._expects_blocks = True
        self.preload_columns(self._header.record_columns)

    def map_shard(self, shard: int) -> None:
        return None

    def prefetch(self, records: Array) -> None:
        """Does nothing, since the operating system does not cache a remote pack."""

    def evict(self, records: Array) -> None:
        """Does nothing, since the operating system does not cache a remote pack."""

    @cached_property
    def _spans(self) -> BlockSpans:
        return BlockSpans([decode_column(self.column(name)) for name in self._header.record_columns])

    def _read(self, records: Array, block: int, keeps_block: bool) -> Sequence[bytes | None]:
        """Takes RECORDs of that block. With `keeps_block`, a miss fetches all of it for the cache."""
        if records["shard"][0] >= len(self._header.shards):
            raise PackError(f"{self.root} indexes a shard that its header does not list. {RESTORE}")
        shard, (start, stop) = self._header.shards[records["shard"][0]], span_of(records)
        if not (keeps_block or self._cache.limit_bytes):
            return self._fetch(shard, start, stop, records)[1]
        block_start, block_stop = self._spans[block]
        name = f"{shard.name}.{block_start}-{block_stop}"

        def cached() -> Sequence[bytes | None] | None:
            content = self._cache.read(name, start - block_start, stop - block_start)
            return pieces if content and None not in (pieces := cut_records(content, start, records)) else None

        if pieces := cached():
            return pieces
        if not keeps_block:
            return self._fetch(shard, start, stop, records)[1]
        with self._cache.claim(name):
            if pieces := cached():
                return pieces
            content, pieces = self._fetch(shard, block_start, block_stop, records)
            self._cache.write(name, content)
        return pieces

    def _fetch(self, shard: File, start: int, stop: int, records: Array) -> tuple[bytes, Sequence[bytes | None]]:
        """Returns that range, and the RECORDs in it."""
        latest: tuple[bytes, Sequence[bytes | None]]

        def fetch() -> None:
            nonlocal latest
            content = self._place.read(shard.name, start, stop)
            latest = content, cut_records(content, start, records)
            if None in latest[1]:
                raise DamagedReply(f"a record in {shard.name} came damaged")

        with suppress(Damaged):  # the pack itself is, which matters only to the samples that it costs
            self._request(shard, fetch)
        return latest

    def _read_file(self, file: File) -> bytes:
        def fetch() -> bytes:
            starts = range(0, file.size_bytes, _COLUMN_PART_BYTES)
            stops = [*starts[1:], file.size_bytes]
            parts = [partial(self._place.read, file.name, *span) for span in zip(starts, stops, strict=False)]
            content = b"".join(in_parallel(parts))
            if not file.has_checksum(checksum(content)):
                raise DamagedReply(f"{file.name} does not have the checksum that the header lists")
            return content

        if file.size_bytes > 64 * _COLUMN_PART_BYTES:  # before a wrong header costs that many requests
            self.check_size(file)
        if not self._cache.limit_bytes:
            return self._request(file, fetch)
        with self._cache.claim(file.name):
            content = self._cache.read(file.name, 0, file.size_bytes)
            if content is None or not file.has_checksum(checksum(content)):
                self._cache.write(file.name, content := self._request(file, fetch))
        return content

    def _request(self, file: File, request: Callable[[], Result]) -> Result:
        try:
            return self._place.retried(request)
        except Missing:
            if self._place.header() == self._header:
                raise Missing(f"{self.root}/{file.name} is missing. {RESTORE}") from None
            raise Missing(
                f"{self.root} was replaced or removed after it was opened, and no longer has this data. Open it again."
            ) from None
