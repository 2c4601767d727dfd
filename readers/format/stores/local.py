"""A pack's files in a directory."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from readers.format.errors import PackError
from readers.format.files import File
from readers.format.header import Header
from readers.format.index import Array
from readers.format.stores.files import hold_file, map_file, open_file
from readers.format.stores.handles import Handles
from readers.format.stores.successor import Successor


class LocalStore:
    """Gives unchecked bytes, and raises PackError where it cannot.

    It outlives an update: it holds on to its own index, and follows records that move to other shards.
    """

    def __init__(self, root: Path, header: Header, columns: dict[str, Array] | None = None) -> None:
        """`columns` has the bytes of any index files that an update has replaced."""
        self._root, self._header = root, header
        self._handles = Handles(root, header.shards)
        self._successor = Successor(root, header)
        self._columns = dict(columns or {})
        for name in header.index.keys() - self._columns.keys():
            with suppress(PackError):  # it is raised if the column is used
                self._columns[name] = hold_file(root, header.index[name])

    def __reduce__(self) -> tuple[object, ...]:
        retired = self._successor.retired_columns() & self._columns.keys()
        return LocalStore, (self._root, self._header, {name: self._columns[name] for name in retired})

    def open(self, file: File) -> BinaryIO:
        """Returns a stream, the caller's to close."""
        return open(open_file(self._root, file), "rb")

    def column(self, name: str) -> Array:
        """Returns the bytes of a column's file."""
        if name not in self._columns:
            self._successor.check_not_replaced()
            self._columns[name] = hold_file(self._root, self._header.index[name])
        return self._columns[name]

    def read_into(self, out: Array, shard: int, offset: int, checksum: int) -> None:
        """Fills the uint8 array `out` with a record. Its `checksum` finds it if it has moved."""
        try:
            self._handles[shard].read_into(out, offset)
        except (PackError, OSError) as error:
            if self._successor.read_into(out, checksum):
                return
            if isinstance(error, OSError):
                raise self._header.shards[shard].unreadable(self._root, error) from error
            raise

    def map_shard(self, shard: int) -> Array:
        return map_file(self._root, self._header.shards[shard])

    def prefetch(self, records: Array) -> None:
        """Asks the disk for these RECORDs, all at once and without waiting."""
        if sys.platform == "linux":
            self._advise(records, os.POSIX_FADV_WILLNEED, 0)

    def evict(self, records: Array) -> None:
        """Drops these RECORDs from the page cache, to time the disk."""
        if sys.platform == "linux":
            self._advise(records, os.POSIX_FADV_DONTNEED, 2 << 20)  # it drops only whole folios, of up to 2 MB

    def _advise(self, records: Array, advice: int, margin_bytes: int) -> None:
        for shard, offset, length in records[["shard", "offset", "length"]].tolist():
            with suppress(PackError, OSError):  # reading the record reports the fault, with its sample
                handle = self._handles[shard]
                os.posix_fadvise(handle.descriptor, max(0, offset - margin_bytes), length + 2 * margin_bytes, advice)
