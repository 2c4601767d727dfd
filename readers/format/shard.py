"""Shards: single-file LMDB databases. Only writing and deep verification go through py-lmdb."""

import errno
import mmap
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import lmdb
import numpy as np

from readers.format.files import File, checksum

# LMDB holds a transaction's pages in memory.
_COMMIT_BYTES = 4 << 20
# Mappings start at a multiple of this on every platform.
_ALIGNMENT_BYTES = 4096


def encode_key(key: int) -> bytes:
    return b"%08d" % key


def write_shard(path: Path, stem: str, values: Iterable[bytes]) -> tuple[File, list[tuple[int, int, int]]]:
    """Writes `values` under keys 0, 1, ... Returns the file's listing, and each value's offset, length and checksum."""
    checksums: list[int] = []
    try:
        with lmdb.open(os.fsencode(path), subdir=False, lock=False, sync=False, mode=0o666, lib_version=0) as database:
            map_bytes = 1 << 20
            for batch in _commits(values):
                # Twice the payload covers page padding and the tree. The map's size is stored, so it must be
                # a function of the values alone.
                map_bytes += (sum(2 * len(value) + 64 for value in batch) // (1 << 20) + 1) << 20
                database.set_mapsize(map_bytes)
                with database.begin(write=True) as transaction:
                    pairs = [(encode_key(key), value) for key, value in enumerate(batch, len(checksums))]
                    transaction.cursor().putmulti(pairs, append=True)
                checksums += map(checksum, batch)
            used_bytes = (database.info()["last_pgno"] + 1) * database.stat()["psize"]
    except lmdb.Error as error:
        raise OSError(errno.EIO, f"LMDB could not write; is the disk full? ({error})", str(path)) from error
    if path.stat().st_size > used_bytes:  # Windows makes the file as long as its map
        os.truncate(path, used_bytes)
    with _open_for_reading(path) as database, database.begin(buffers=True) as transaction:
        spans = [(_address(value), len(value)) for value in transaction.cursor().iternext(keys=False)]
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:  # noqa: SIM117
        with memoryview(mapped) as content:
            return File.describe(stem, ".mdb", content), _locate(path, content, spans, checksums)


def read_shard(path: Path, keys: Iterable[int]) -> Iterator[bytes | None]:
    """Yields the values as py-lmdb sees them. Check the file's checksum first: LMDB crashes on a damaged one."""
    with _open_for_reading(path) as database, database.begin() as transaction:
        for key in keys:
            yield transaction.get(encode_key(key))


def count_records(path: Path) -> int:
    """Check the file's checksum first."""
    with _open_for_reading(path) as database:
        return database.stat()["entries"]


def _open_for_reading(path: Path) -> lmdb.Environment:
    return lmdb.open(os.fsencode(path), subdir=False, readonly=True, lock=False)


def _address(value: memoryview) -> int:
    return np.frombuffer(value, np.uint8).ctypes.data


def _commits(values: Iterable[bytes]) -> Iterator[list[bytes]]:
    batch, size_bytes = [], 0
    for value in values:
        batch.append(value)
        size_bytes += len(value)
        if size_bytes >= _COMMIT_BYTES:
            yield batch
            batch, size_bytes = [], 0
    if batch:
        yield batch


def _locate(
    path: Path, content: memoryview, spans: Sequence[tuple[int, int]], checksums: Sequence[int]
) -> list[tuple[int, int, int]]:
    """LMDB has no call for a value's offset, but values lie in one mapping: find the start that fits them all."""
    lowest = min((address for address, _ in spans), default=0)
    for offset in range(lowest % _ALIGNMENT_BYTES, len(content), _ALIGNMENT_BYTES):
        start = lowest - offset
        if all(
            checksum(content[address - start : address - start + length]) == expected
            for (address, length), expected in zip(spans, checksums, strict=True)
        ):
            return [(address - start, length, sum_) for (address, length), sum_ in zip(spans, checksums, strict=True)]
    raise OSError(errno.EIO, "the shard does not read back as it was written", str(path))
