"""The block shuffle, for packs that cannot serve random reads.

An epoch takes the blocks in an order in which every stretch is spread evenly over the pack, and each rank gets one
stretch. A rank goes through its blocks a window at a time, and mixes the samples of a window's blocks.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from readers.format.index import Array
from readers.format.stores import blocks
from readers.launchers import local_ranks
from readers.loader.flat import FlatDataset, flatten
from readers.loader.ranks import places_on, run_on
from readers.machine import memory_limit_bytes

WINDOW_BLOCKS = 1024
SHUFFLES = ("blocks", "full")

_LEAST_WINDOW_BLOCKS = 64
_PACK_SHARE_OF_MEMORY, _WINDOW_SHARE_OF_MEMORY = 0.8, 0.3
# An epoch opens with small windows, so that its first batch comes soon. Those that are too small to mix a usual batch
# well may take only a small share of the epoch.
_FIRST_WINDOW_BLOCKS, _WELL_MIXED_BLOCKS, _POORLY_MIXED_SHARE = 32, 256, 0.08
_OTHER_BLOCK_SAMPLES = 32  # in a dataset that is not a pack's


def choose_window(dataset: Any, shuffle: bool | str | None, *, may_ask_machine: bool = True) -> int:
    """Returns the blocks in a window, or 0 if blocks are not to be shuffled."""
    if isinstance(shuffle, str) and shuffle not in SHUFFLES:
        raise ValueError(f"shuffle must be True, False, 'blocks' or 'full', not {shuffle!r}.")
    if not shuffle or shuffle == "full":
        return 0
    flat = flatten(dataset)
    packs = {number: dataset.pack for number, dataset in flat.packed().items()}
    if shuffle == "blocks":
        check_has_blocks(dataset, flat)
    is_needed = shuffle == "blocks" or any(pack.store.is_remote for pack in packs.values())
    if not may_ask_machine:
        return WINDOW_BLOCKS if is_needed else 0
    size_bytes, memory_bytes = 0.0, memory_limit_bytes()
    for number, pack in packs.items():
        share = min(1, np.count_nonzero(flat.owner == number) / pack.header.samples)
        size_bytes += share * sum(shard.size_bytes for shard in pack.header.shards)
    if not is_needed and size_bytes <= _PACK_SHARE_OF_MEMORY * memory_bytes:
        return 0
    affordable = int(_WINDOW_SHARE_OF_MEMORY * memory_bytes / local_ranks() / blocks.BLOCK_BYTES)
    return min(WINDOW_BLOCKS, max(_LEAST_WINDOW_BLOCKS, 1 << max(0, affordable.bit_length() - 1)))


def check_has_blocks(dataset: Any, flat: FlatDataset) -> None:
    if not flat.packed():
        raise TypeError(f"A block shuffle needs an LMDBDataset, or a Subset or ConcatDataset of them, not {dataset!r}.")


class BlockShuffle:
    """A dataset's indices by block. Its orders depend on nothing but their arguments and the packs' indexes."""

    def __init__(self, flat: FlatDataset) -> None:
        indices, sizes, packed = [np.empty(0, np.int64)], [np.empty(0, np.int64)], flat.packed()
        for number, positions, local_indices in flat.groups(np.arange(len(flat.index))):
            if number in packed:
                records = packed[number].pack.records.take(flat.pack_samples(number, local_indices))
                order = np.lexsort((records["offset"], records["shard"]))
                block_of = blocks.blocks_of(records)[order]
            else:
                order, block_of = np.arange(len(local_indices)), np.arange(len(local_indices)) // _OTHER_BLOCK_SAMPLES
            indices.append(positions[order])
            sizes.append(_run_lengths(block_of))
        self._indices, self._sizes = np.concatenate(indices), np.concatenate(sizes)

    def share(
        self, seed: int, epoch: int, window_blocks: int, ranks: tuple[int, int], *, pad: bool, reshuffles: int = 0
    ) -> tuple[Array, Array]:
        """Returns a rank's indices, and how often each has come before as padding. `reshuffles` keeps the share."""
        (rank, world_size), samples = ranks, len(self._indices)
        run = run_on(rank, world_size, samples, pad=False)
        places = np.arange(run.start, run.stop)
        rng = np.random.default_rng([seed, epoch, 4, rank, reshuffles])
        if reshuffles and len(places):
            places = np.roll(places, rng.integers(len(places)))
        sequence = _evenly_spread(len(self._sizes), np.random.default_rng([seed, epoch, 5]))
        stops = np.cumsum(self._sizes[sequence])
        places = places[_mixed(_run_lengths(stops.searchsorted(places, "right")), window_blocks, rng)]
        padding = np.array(places_on(rank, world_size, samples, pad=pad)[len(places) :], np.int64)
        repeats, places = np.divmod(np.append(places, padding), max(1, samples))
        shifts = np.cumsum(self._sizes)[sequence] - stops  # from a place in this epoch's sequence to one in storage
        return self._indices[places + np.repeat(shifts, self._sizes[sequence])[places]], repeats

    def all_shares(self, seed: int, epoch: int, window_blocks: int, world_size: int) -> list[Array]:
        """Returns each rank's indices, without padding."""
        return [self.share(seed, epoch, window_blocks, (rank, world_size), pad=False)[0] for rank in range(world_size)]


def _evenly_spread(count: int, rng: np.random.Generator) -> Array:
    """Returns a random permutation in which any n neighbours come from about n different equal parts of the range.

    It is the van der Corput sequence with Owen's scrambling: each number's bits are reversed, and each bit is flipped
    at random, alike for all numbers that share the bits above it.
    """
    bits = max(0, count - 1).bit_length()
    points, keys = (np.arange(count) << bits) // max(1, count), np.zeros(count, np.int64)
    for level in range(bits):
        flips = rng.integers(0, 2, 1 << level, np.uint8)[points >> (bits - level)]
        keys |= ((points >> (bits - level - 1) & 1) ^ flips) << level
    return np.argsort(keys)


def _mixed(sizes: Array, window_blocks: int, rng: np.random.Generator) -> Array:
    """Returns a permutation of the samples of blocks of these sizes, which keeps each within its window.

    A block's samples come in a random order, but at even intervals, so that two of them seldom share a batch.
    """
    parts, done = [np.empty(0, np.int64)], 0
    for first, stop in pairwise(np.cumsum([0, *_window_sizes(len(sizes), window_blocks)]).tolist()):
        block_sizes = sizes[first:stop]
        block_of = np.repeat(np.arange(len(block_sizes)), block_sizes)
        shuffled = np.argsort(block_of + rng.random(len(block_of)))
        turns = np.arange(len(block_of)) - (np.cumsum(block_sizes) - block_sizes)[block_of]
        times = (turns + rng.random(len(block_of))) / block_sizes[block_of]
        parts.append(done + shuffled[np.argsort(times)])
        done += len(block_of)
    return np.concatenate(parts)


def _window_sizes(count: int, window_blocks: int) -> list[int]:
    sizes: list[int] = []
    size, well_mixed = _FIRST_WINDOW_BLOCKS, min(_WELL_MIXED_BLOCKS, window_blocks)
    while size < well_mixed and sum(sizes) + size <= _POORLY_MIXED_SHARE * count:
        sizes.append(size)
        size *= 2
    size = well_mixed
    while size < window_blocks and sum(sizes) + 3 * size <= count:
        sizes.append(size)
        size *= 2
    rest = count - sum(sizes)
    windows = -(-rest // window_blocks)
    return sizes + [(rest + window) // windows for window in range(windows)]


def _run_lengths(values: Array) -> Array:
    """Takes values that are not negative."""
    return np.diff(np.flatnonzero(np.diff(values, prepend=-1, append=-1)))
