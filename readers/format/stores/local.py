"""A pack's files in a directory."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from readers.format.errors import PackError
from readers.format.files import File
from readers.format.header import Header
from readers.format.index import Array
from readers.format.stores import blocks
from readers.format.stores.files import hold_file, map_file, open_file
from readers.format.stores.handles import Handles
from readers.format.stores.successor import Successor
from readers.machine import usable_cores

# A larger record is quicker to read with a system call of its own than to copy out of its block.
_WORTH_A_CALL_BYTES = 64 << 10
_MAX_READS = 8


class LocalStore:
    """A `Store` that outlives an update: it holds on to its own index, and follows records to other shards."""

    is_remote = False
    _expects_blocks = False

    def __init__(self, root: Path, header: Header, columns: dict[str, Array] | None = None) -> None:
        """`columns` has the bytes of any index files that an update has replaced."""
        self._root, self._header = root, header
        self.root: Path | str = root
        self._handles = Handles(root, header.shards)
        self._successor = Successor(root, header)
        self._columns = dict(columns or {})
        for name in header.index.keys() - self._columns.keys():
            with suppress(PackError):  # it is raised if the column is used
                self._columns[name] = hold_file(root, header.index[name])

    @property
    def concurrency(self) -> int:
        """More threads than cores would mostly wait for the GIL."""
        return min(max(2, usable_cores()), _MAX_READS)

    def __reduce__(self) -> tuple[object, ...]:
        retired = self._successor.retired_columns() & self._columns.keys()
        columns = {name: self._columns[name] for name in retired}
        return LocalStore, (self._root, self._header, columns), {"_expects_blocks": self._expects_blocks}

    def check_size(self, file: File) -> None:
        os.close(open_file(self._root, file))

    @contextmanager
    def on_disk(self, file: File) -> Iterator[Path]:
        self.check_size(file)
        yield self._root / file.name

    def column(self, name: str) -> Array:
        if name not in self._columns:
            self._successor.check_not_replaced()
            self._columns[name] = hold_file(self._root, self._header.index[name])
        return self._columns[name]

    def preload_columns(self, names: Iterable[str]) -> None:
        """All are mapped already."""

    def read_into(self, out: Array, shard: int, offset: int, checksum: int) -> None:
        """Fills `out` with a record, which its `checksum` finds if it has moved."""
        try:
            handle = self._handles[shard]
            if self._expects_blocks and sys.platform == "linux":
                start = offset - offset % blocks.BLOCK_BYTES
                os.posix_fadvise(handle.descriptor, start, blocks.BLOCK_BYTES, os.POSIX_FADV_WILLNEED)
            handle.read_into(out, offset)
        except (PackError, OSError) as error:
            if self._successor.read_into(out, checksum):
                return
            if isinstance(error, OSError):
                raise self._header.shards[shard].unreadable(self._root, error) from error
            raise

    def read_records(self, records: Array) -> Sequence[bytes | None]:
        start, stop = blocks.span_of(records)
        try:
            handle = self._handles[int(records["shard"][0])]
            if sys.platform != "linux" or stop - start < _WORTH_A_CALL_BYTES * len(records):
                return blocks.cut_records(handle.read(start, stop), start, records)
            os.posix_fadvise(handle.descriptor, start, stop - start, os.POSIX_FADV_WILLNEED)
            spans = records[["offset", "length"]].tolist()
            return blocks.checked([handle.read(offset, offset + length) for offset, length in spans], records)
        except (PackError, OSError):
            return [None] * len(records)

    def expect_blocks(self, window_bytes: int) -> None:
        self._expects_blocks = True

    def map_shard(self, shard: int) -> Array | None:
        try:
            return map_file(self._root, self._header.shards[shard])
        except PackError:
            return None

    def prefetch(self, records: Array) -> None:
        if sys.platform == "linux":
            self._advise(records, os.POSIX_FADV_WILLNEED, 0)

    def evict(self, records: Array) -> None:
        if sys.platform == "linux":
            self._advise(records, os.POSIX_FADV_DONTNEED, 2 << 20)  # it drops only whole folios, of up to 2 MB

    def _advise(self, records: Array, advice: int, margin_bytes: int) -> None:
        for shard, offset, length in records[["shard", "offset", "length"]].tolist():
            with suppress(PackError, OSError):  # reading the record reports the fault, with its sample
                handle = self._handles[shard]
                os.posix_fadvise(handle.descriptor, max(0, offset - margin_bytes), length + 2 * margin_bytes, advice)
