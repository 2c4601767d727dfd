"""Which samples make each batch: shuffling, samplers and ranks."""

import os
import sys
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler

from readers.augment.rng import sample_keys
from readers.format.index import Array
from readers.loader.position import EpochLayout, Position

# A sampler without a length may never end, so it is read this many batches at a time.
_BLOCK_BATCHES = 256
# A sample's augmentation depends on its count of repeats. Further passes over an epoch count on from far beyond it.
_REPEATS_PER_PEEK, _REPEATS_PER_RESHUFFLE = 1 << 20, 1 << 40


@dataclass(frozen=True)
class Batch:
    indices: Array
    keys: Array  # for its random augmentation

    @property
    def seed(self) -> int:
        """For users' code that works on this batch."""
        return int(self.keys.view(np.uint64).sum())


@dataclass(frozen=True, kw_only=True)
class Order:
    dataset: Sized
    batch_size: int
    shuffle: bool
    sampler: Iterable[Any] | None
    drop_last: bool
    rank: int | None
    world_size: int | None
    pad_ranks: bool

    @property
    def samples(self) -> int:
        return len(self.dataset)

    @property
    def ranks(self) -> tuple[int, int]:
        """Rank and world size. They are looked up on each use, since the process group may start after the loader."""
        if self.world_size == 1:
            return 0, 1
        world_size = self.world_size or (dist.get_world_size() if distributed() else 1)
        if self.rank is None and world_size > 1 and not (distributed() and dist.get_world_size() == world_size):
            raise ValueError(f"world_size={world_size} needs rank= too.")
        rank = self.rank if self.rank is not None else dist.get_rank() if distributed() else 0
        if not 0 <= rank < world_size:
            raise ValueError(f"rank={rank} needs a world_size above it, but that is {world_size}.")
        return rank, world_size

    def __len__(self) -> int:
        return self._batches_on(self.ranks[0])

    def layout(self) -> EpochLayout:
        splits = self._splits_by_epoch()
        if not isinstance(self.sampler, Sized | None):
            # Only a `break` ends an endless sampler's epoch, so anything more than a peek counts as one.
            return EpochLayout(batches=sys.maxsize, fewest=2, most=sys.maxsize, splits_by_epoch=splits)
        fewest, most = self._batches_on(self.ranks[1] - 1), self._batches_on(0)
        return EpochLayout(batches=len(self), fewest=fewest, most=most, splits_by_epoch=splits)

    def batches(self, seed: int, position: Position) -> Iterator[Batch]:
        """Yields every batch of the pass that `position` is in, from the first."""
        epoch = position.epoch
        blocks = [self._own(seed, epoch)] if self.sampler is None else self._sampled(self.sampler, seed, epoch)
        for indices, repeats in blocks:
            if position.reshuffles:
                places = self._reshuffled(len(indices), seed, position)
                indices, repeats = indices[places], repeats[places] + position.reshuffles * _REPEATS_PER_RESHUFFLE
            if position.peeked:  # the batches that were taken change places with as many that were not
                taken = position.peeked * self.batch_size
                repeats[:taken] += position.peeked * _REPEATS_PER_PEEK
                for values in (indices, repeats):
                    values[: 2 * taken] = np.roll(values[: 2 * taken], taken)
            keys = sample_keys(seed, epoch, indices, repeats)
            end = len(indices) - len(indices) % self.batch_size if self.drop_last else len(indices)
            for start in range(0, end, self.batch_size):
                yield Batch(indices[start : start + self.batch_size], keys[start : start + self.batch_size])

    def _batches_on(self, rank: int) -> int:
        world_size = self.ranks[1]
        if self.sampler is not None:
            samples = len(self.sampler)  # type: ignore[arg-type]
        elif self.pad_ranks:
            samples = -(-self.samples // world_size)
        else:
            samples = len(range(rank, self.samples, world_size))
        return samples // self.batch_size if self.drop_last else -(-samples // self.batch_size)

    def _splits_by_epoch(self) -> bool:
        world_size = self.ranks[1]
        if self.world_size is None and not distributed():  # under torchrun, the process group is still to come
            world_size = int(os.environ.get("WORLD_SIZE") or 1)
        if self.sampler is None:
            return self.shuffle and world_size > 1
        shuffles = hasattr(self.sampler, "set_epoch") and bool(getattr(self.sampler, "shuffle", True))
        return shuffles and (getattr(self.sampler, "num_replicas", None) or world_size) > 1

    def _reshuffled(self, samples: int, seed: int, position: Position) -> Array:
        """Returns a permutation. Other samplers than torch's may group their samples, so their batches stay whole."""
        rng = np.random.default_rng([seed, position.epoch, 3, self.ranks[0], position.reshuffles])
        if self.sampler is None or type(self.sampler) is DistributedSampler:
            return rng.permutation(samples)
        places = np.arange(samples)
        rng.shuffle(places[: samples - samples % self.batch_size].reshape(-1, self.batch_size))
        return places

    def _own(self, seed: int, epoch: int) -> tuple[Array, Array]:
        rank, world_size = self.ranks
        everything = (
            np.random.default_rng([seed, epoch]).permutation(self.samples) if self.shuffle else np.arange(self.samples)
        )
        end = -(-self.samples // world_size) * world_size if self.pad_ranks else self.samples
        repeats, positions = np.divmod(np.arange(rank, end, world_size), max(1, self.samples))
        return everything[positions], repeats

    def _sampled(self, sampler: Iterable[Any], seed: int, epoch: int) -> Iterator[tuple[Array, Array]]:
        size = None if isinstance(sampler, Sized) else _BLOCK_BATCHES * self.batch_size
        uses = np.zeros(self.samples, np.int64)
        stream = None
        for block in count():
            # Samplers that draw from torch's generator follow our seed, and differ between ranks.
            with torch.random.fork_rng([]):
                state = np.random.SeedSequence([seed, epoch, 2, self.ranks[0], block]).generate_state(1, np.uint64)
                torch.default_generator.manual_seed(int(state[0]))
                stream = stream or iter(sampler)
                indices = np.array(list(islice(stream, size)))
            if not len(indices):
                return
            if indices.ndim != 1 or indices.dtype.kind not in "iu":
                raise TypeError(
                    "sampler must yield one integer at a time. For a BatchSampler, pass its sampler and batch_size."
                )
            if indices.min() < -self.samples or indices.max() >= self.samples:
                raise IndexError(f"sampler gave {indices.min()}..{indices.max()} for {self.samples:,} samples.")
            indices = indices.astype(np.int64) % self.samples
            by_index = np.argsort(indices, kind="stable")
            repeats = uses[indices]
            repeats[by_index] += np.arange(len(indices)) - np.searchsorted(indices[by_index], indices[by_index])
            np.add.at(uses, indices, 1)
            yield indices, repeats


def distributed() -> bool:
    return dist.is_available() and dist.is_initialized()
