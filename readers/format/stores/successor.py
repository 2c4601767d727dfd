"""The pack that an update has put in place of an open one. It still has the records of the samples that it kept."""

from pathlib import Path

import numpy as np

from readers.format.errors import PackError
from readers.format.files import checksum
from readers.format.header import Header, read_header
from readers.format.index import Array, decode_column
from readers.format.stores.files import hold_file
from readers.format.stores.handles import Handles


class Successor:
    """Finds a record by its checksum, so it never serves another sample's."""

    def __init__(self, root: Path, opened: Header) -> None:
        self._root, self._opened = root, opened
        self._latest: _Records | None = None

    def check_not_replaced(self) -> None:
        if read_header(self._root) != self._opened:
            raise self._replaced()

    def retired_columns(self) -> set[str]:
        """Returns the opened pack's columns that the pack on disk no longer lists. Their files go at any time."""
        try:
            listed = set(read_header(self._root).index.values())
        except PackError:
            listed = set()
        return {name for name, file in self._opened.index.items() if file not in listed}

    def read_into(self, buffer: Array, expected: int) -> bool:
        """Fills `buffer` with the record whose checksum is `expected`. Returns False if the pack was not replaced."""
        latest = self._latest
        if latest and latest.read_into(buffer, expected):
            return True
        header = read_header(self._root)
        if header == self._opened:
            return False
        latest = self._latest = _Records(self._root, header)
        if not latest.read_into(buffer, expected):
            raise self._replaced()
        return True

    def _replaced(self) -> PackError:
        return PackError(
            f"{self._root} was updated or built again after it was opened, and no longer has this data. Open it again."
        )


class _Records:
    """All records of one version of a pack, sorted by checksum."""

    def __init__(self, root: Path, header: Header) -> None:
        columns = []
        for name in header.record_columns:
            content = hold_file(root, header.index[name])
            header.index[name].confirm(root, checksum(content.data))
            columns.append(decode_column(content))
        records = np.concatenate(columns)
        self._records = records[np.argsort(records["checksum"])]
        self._checksums = np.ascontiguousarray(self._records["checksum"])
        self._handles = Handles(root, header.shards)

    def read_into(self, buffer: Array, expected: int) -> bool:
        position = self._checksums.searchsorted(np.uint64(expected))
        if position == len(self._records) or self._checksums[position] != expected:
            return False
        record = self._records[position]
        try:
            self._handles[int(record["shard"])].read_into(buffer, int(record["offset"]))
        except (PackError, OSError):  # a later update has moved it again
            return False
        return True
