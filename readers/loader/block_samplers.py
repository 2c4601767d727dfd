"""The block shuffle as samplers, for `DataLoader` and for frameworks that shard the batches themselves."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import DistributedSampler, Sampler

from readers.format.stores import blocks
from readers.loader.blocks import WINDOW_BLOCKS, BlockShuffle, check_has_blocks
from readers.loader.flat import flatten
from readers.loader.options import check_counts
from readers.loader.ranks import own_ranks, places_on


class BlockSampler(DistributedSampler[int]):
    """A sampler for `DataLoader` that gives the order of `Loader(dataset, shuffle="blocks", seed=seed)`.

    Each rank gets its own blocks, and a few repeats so that all take as many steps. With several ranks, call
    `set_epoch` before each epoch. It is a `DistributedSampler`, so that Lightning does not shard it again.
    """

    def __init__(
        self,
        dataset: Any,
        *,
        seed: int = 0,
        window_blocks: int = WINDOW_BLOCKS,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        check_counts(window_blocks=window_blocks, world_size=world_size)
        flat = flatten(dataset)
        check_has_blocks(dataset, flat)
        self.dataset, self.seed, self.window_blocks = dataset, seed, window_blocks
        self.shuffle, self.drop_last, self.epoch = True, False, 0
        self._given_ranks, self._passes = (rank, world_size), 0
        self._shuffle = BlockShuffle(flat)
        for packed in flat.packed().values():
            packed.pack.store.expect_blocks(window_blocks * blocks.BLOCK_BYTES)

    # These are looked up on each use, since the process group may start after the sampler is made.
    rank = property(lambda self: own_ranks(*self._given_ranks)[0])  # type: ignore[assignment]
    num_replicas = property(lambda self: own_ranks(*self._given_ranks)[1])  # type: ignore[assignment]

    def __len__(self) -> int:
        return len(places_on(self.rank, self.num_replicas, len(self.dataset), pad=True))  # type: ignore[arg-type]

    def set_epoch(self, epoch: int) -> None:
        self.epoch, self._passes = epoch, 0

    def __iter__(self) -> Iterator[int]:
        """On one rank, each pass has a new order even without `set_epoch`."""
        epoch, ranks = self.epoch + self._passes, (self.rank, self.num_replicas)
        if self.num_replicas == 1:
            self._passes += 1
        yield from map(int, self._shuffle.share(self.seed % (1 << 64), epoch, self.window_blocks, ranks, pad=True)[0])


class DealtBlocks(Sampler[int]):
    """All ranks' indices, for a framework that deals them out `batch_size` at a time. Each then gets its own blocks.

    Like `RandomSampler`, it draws from torch's generator.
    """

    def __init__(self, dataset: Any, window_blocks: int, world_size: int, batch_size: int) -> None:
        self.window_blocks, self._world_size, self._batch_size = window_blocks, world_size, batch_size
        self._shuffle, self._samples = BlockShuffle(flatten(dataset)), len(dataset)

    def __len__(self) -> int:
        return self._samples

    def __iter__(self) -> Iterator[int]:
        seed = int(torch.randint(1 << 62, (), device="cpu"))
        shares = self._shuffle.all_shares(seed, 0, self.window_blocks, self._world_size)
        whole = len(shares[-1]) // self._batch_size * self._batch_size
        dealt = np.stack([share[:whole].reshape(-1, self._batch_size) for share in shares], 1).reshape(-1)
        yield from map(int, np.concatenate([dealt, *(share[whole:] for share in shares)]))
