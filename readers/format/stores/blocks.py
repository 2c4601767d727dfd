"""Blocks: the stretches of a shard that are fetched, cached and shuffled as wholes.

A record belongs to the block in which it starts. So any pack has blocks, and its index alone says where they are.
"""

from collections.abc import Sequence

import numpy as np

from readers.format.files import checksum
from readers.format.index import Array

BLOCK_BYTES = 1 << 20

# LMDB leaves up to about this much between two records that follow each other: padding, and pages of its tree.
_MAX_GAP_BYTES = 16 << 10
_DENSE_SHARE = 0.6


def blocks_of(records: Array) -> Array:
    """Returns an int64 for each RECORD, which rises with its block's place in the pack."""
    return records["shard"].astype(np.int64) << 32 | records["offset"].astype(np.int64) // BLOCK_BYTES


def span_of(records: Array) -> tuple[int, int]:
    """Returns the start and the stop of the bytes that hold these RECORDs of one shard."""
    return int(records["offset"].min()), int((records["offset"] + records["length"]).max())


def group_into_reads(records: Array, *, is_frugal: bool) -> tuple[Array, Array]:
    """Returns the positions of these RECORDs in the order of storage, and where in that order each read starts.

    A read stays within one block. Unless `is_frugal`, one read takes all of a block's records if they fill most of it.
    """
    order = np.lexsort((records["offset"], records["shard"]))
    blocks, lengths = blocks_of(records)[order], records["length"][order].astype(np.int64)
    starts = records["offset"][order].astype(np.int64)
    stops = starts + lengths
    begins_block = np.diff(blocks, prepend=-1) != 0
    begins_run = begins_block | (starts - np.roll(stops, 1) > _MAX_GAP_BYTES)
    firsts = np.flatnonzero(begins_block)
    spans = np.maximum.reduceat(stops, firsts) - starts[firsts]
    is_one_read = (not is_frugal) & (np.add.reduceat(lengths, firsts) >= _DENSE_SHARE * spans)
    return order, np.flatnonzero(begins_block | (begins_run & ~is_one_read[np.cumsum(begins_block) - 1]))


def cut_records(content: bytes, start: int, records: Array) -> Sequence[bytes | None]:
    """Returns each RECORD's bytes, or None if it fails its checksum. `content` begins at `start` in their shard."""
    starts = records["offset"].astype(np.int64) - start
    stops = starts + records["length"]
    return checked([content[a:b] for a, b in zip(starts.tolist(), stops.tolist(), strict=True)], records)


def checked(pieces: list[bytes], records: Array) -> Sequence[bytes | None]:
    """Returns the pieces, with None in place of each that fails its RECORD's checksum."""
    found, expected = list(map(checksum, pieces)), records["checksum"].tolist()
    if found == expected:
        return pieces
    return [piece if actual == right else None for piece, actual, right in zip(pieces, found, expected, strict=True)]


class BlockSpans:
    """Where each block's first record starts, and where its last one stops."""

    def __init__(self, columns: Sequence[Array]) -> None:
        """Takes all of a pack's columns of RECORDs."""
        blocks = list(map(blocks_of, columns))
        self._blocks = np.unique(
            np.concatenate([column_blocks[np.diff(column_blocks, prepend=-1) != 0] for column_blocks in blocks])
        )
        self._starts = np.full(len(self._blocks), np.iinfo(np.uint64).max, np.uint64)
        self._stops = np.zeros(len(self._blocks), np.uint64)
        for records, column_blocks in zip(columns, blocks, strict=True):
            rows = self._blocks.searchsorted(column_blocks)
            np.minimum.at(self._starts, rows, np.ascontiguousarray(records["offset"]))
            np.maximum.at(self._stops, rows, records["offset"] + records["length"])

    def __getitem__(self, block: int) -> tuple[int, int]:
        row = self._blocks.searchsorted(block)
        return self._starts.item(row), self._stops.item(row)
