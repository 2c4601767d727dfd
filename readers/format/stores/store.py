"""What a pack needs from the place that has its files."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from readers.format.files import File
from readers.format.index import Array


class Store(Protocol):
    """Its methods raise PackError where they cannot give the bytes. Only `read_records` promises checked ones."""

    root: Path | str  # a URL comes without its credentials
    is_remote: bool

    @property
    def concurrency(self) -> int:
        """How many reads at once keep it busy."""

    def check_size(self, file: File) -> None:
        """Raises PackError unless the file is there, at its listed size."""

    def on_disk(self, file: File) -> AbstractContextManager[Path]:
        """Gives the path of the file, which has its listed size, or of a temporary copy."""

    def column(self, name: str) -> Array:
        """Returns the bytes of a column's file."""

    def preload_columns(self, names: Iterable[str]) -> None:
        """Gets these columns ready, all at once, for this process and its workers."""

    def read_into(self, out: Array, shard: int, offset: int, checksum: int) -> None:
        """Fills the uint8 array `out` with a record."""

    def read_records(self, records: Array) -> Sequence[bytes | None]:
        """Returns the checked bytes of these RECORDs of one block, with None for those that `read_into` must try."""

    def expect_blocks(self, window_bytes: int) -> None:
        """Says that `read_into` will be asked for all of each block, with so many bytes of blocks in use at once."""

    def map_shard(self, shard: int) -> Array | None:
        """Returns the shard's bytes, or None if it cannot be mapped."""

    def prefetch(self, records: Array) -> None:
        """Asks the operating system for these RECORDs, all at once and without waiting."""

    def evict(self, records: Array) -> None:
        """Drops these RECORDs from the operating system's cache, to time the disk."""
