"""Which samples make each batch: shuffling, samplers and ranks."""

import copy
import sys
from collections.abc import Iterable, Iterator, Sized
from dataclasses import dataclass, field
from itertools import chain, count, islice, pairwise
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler

from readers.augment.rng import sample_keys
from readers.format.index import Array
from readers.format.read_ahead import Fetched
from readers.loader import samplers
from readers.loader.blocks import BlockShuffle
from readers.loader.buckets import batches_by_bucket, buckets_of, count_batches
from readers.loader.flat import Derived
from readers.loader.options import check_counts
from readers.loader.position import EpochLayout, Position
from readers.loader.ranks import accelerate_shards, distributed, expected_world_size, places_on, run_on

DEFAULT_BATCH_SIZE = 256

# A sampler without a length may never end, so it is read this many batches at a time.
_CHUNK_BATCHES = 256
# A sample's augmentation depends on its count of repeats. Further passes over an epoch count on from far beyond it.
_REPEATS_PER_PEEK, _REPEATS_PER_RESHUFFLE = 1 << 20, 1 << 40


@dataclass(frozen=True)
class Batch:
    indices: Array
    keys: Array  # for its random augmentation
    upcoming: Array  # its indices and those of the following batches, as far as they are known
    records: Fetched = field(default_factory=dict)  # if they were read ahead

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process has no use for the rest of the epoch."""
        return Batch, (self.indices, self.keys, self.indices, self.records)

    @property
    def seed(self) -> int:
        """A seed for users' code that works on this batch."""
        return int(self.keys.view(np.uint64).sum())


@dataclass(frozen=True, kw_only=True)
class Order:
    dataset: Sized
    batch_size: int
    shuffle: bool
    sampler: Iterable[Any] | None
    batch_sampler: Iterable[Iterable[int]] | None
    drop_last: bool
    rank: int | None
    world_size: int | None
    pad_ranks: bool
    by_shape: bool = False  # whether each batch takes samples of one stored shape
    window_blocks: int = 0  # of a block shuffle, or 0 for a full one
    _buckets: Derived[Array] = field(default_factory=lambda: Derived(buckets_of), repr=False, compare=False)
    _blocks: Derived[BlockShuffle] = field(default_factory=lambda: Derived(BlockShuffle), repr=False, compare=False)

    def __post_init__(self) -> None:
        check_counts(batch_size=self.batch_size, world_size=self.world_size)
        if self.batch_sampler is not None:
            if (
                self.batch_size not in (1, DEFAULT_BATCH_SIZE)
                or self.shuffle
                or self.sampler is not None
                or self.drop_last
            ):
                raise ValueError(
                    "batch_sampler decides the batches. Leave out batch_size, shuffle, sampler and drop_last."
                )
        elif self.batch_size is None:
            raise ValueError("batch_size must be a positive integer. For batches of your own, pass batch_sampler=.")
        if self.sampler is not None and self.shuffle:
            raise ValueError("Give either sampler= or shuffle=True, not both: the sampler decides the order.")
        can_be_split = isinstance(self.sampler, Sized) and not samplers.replicas_of(self.sampler)
        if self.given_sampler is not None and (self.world_size or 1) > 1 and not can_be_split:
            raise ValueError(
                "world_size= splits a sampler's draws among the ranks. It cannot split a batch_sampler, a sampler "
                "without a length, or one that does its own sharding."
            )

    @property
    def given_sampler(self) -> Any:
        """The user's sampler or batch sampler, if there is one."""
        return self.sampler if self.batch_sampler is None else self.batch_sampler

    @property
    def blocks_in_use(self) -> int:
        """The window of this order's block shuffle or of its sampler's, or 0."""
        return self.window_blocks or samplers.window_blocks_of(self.given_sampler)

    @property
    def shards(self) -> bool:
        """Whether ranks split one order. The user's sampler is split only on their word."""
        return self.world_size != 1 and (self.given_sampler is None or self.world_size is not None)

    @property
    def awaits_accelerate(self) -> bool:
        """Accelerate expects a loader to have all batches until it is prepared, unless the user shards it."""
        is_users = (
            self.rank is not None or self.world_size or not self.pad_ranks or samplers.replicas_of(self.given_sampler)
        )
        return not is_users and accelerate_shards()

    def check_not_awaiting_accelerate(self) -> None:
        if self.awaits_accelerate:
            raise RuntimeError(
                "accelerator.prepare does not know Loader, so every rank would read every batch. Call "
                "readers.prepare(accelerator, ...) in its place, with the loader among the objects, or use "
                "readers.Trainer. To have the loader shard itself, pass it world_size=accelerator.num_processes."
            )

    @property
    def samples(self) -> int:
        return len(self.dataset)

    @property
    def ranks(self) -> tuple[int, int]:
        """Rank and world size. They are looked up on each use, since the process group may start after the loader."""
        if self.world_size == 1 or self.awaits_accelerate:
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
        if not isinstance(self.given_sampler, Sized | None):
            # Only a `break` ends an endless sampler's epoch, so anything more than a peek counts as one.
            return EpochLayout(batches=sys.maxsize, fewest=2, most=sys.maxsize, splits_by_epoch=splits)
        fewest, most = self._batches_on(self.ranks[1] - 1), self._batches_on(0)
        return EpochLayout(batches=len(self), fewest=fewest, most=most, splits_by_epoch=splits)

    def rough_sizes(self) -> tuple[int, int]:
        """Returns about how many samples a batch has, and an epoch."""
        if self.batch_sampler is None:
            return self.batch_size, len(self.sampler if isinstance(self.sampler, Sized) else self.dataset)
        batches = len(self.batch_sampler) if isinstance(self.batch_sampler, Sized) else 0
        size = getattr(self.batch_sampler, "batch_size", None)
        if not isinstance(size, int):
            size = -(-self.samples // batches) if batches else DEFAULT_BATCH_SIZE
        return size, size * batches or self.samples

    def fixed_share(self) -> Array | None:
        """Returns the indices that this rank reads, if they are known to be the same in every epoch."""
        if self.given_sampler is None:
            if self.shuffle:
                return None
            return (
                np.concatenate([np.empty(0, np.int64), *self._by_shape(0, 0)]) if self.by_shape else self._own(0, 0)[0]
            )
        return samplers.fixed_indices(self.given_sampler)

    def batches(self, seed: int, position: Position) -> Iterator[Batch]:
        """Yields every batch of the pass that `position` is in, from the first."""
        if self.batch_sampler is not None:
            yield from self._whole_batches(self._draws(seed, position.epoch, _CHUNK_BATCHES), seed, position)
            return
        if self.by_shape:
            yield from self._whole_batches(filter(None, [self._by_shape(seed, position.epoch)]), seed, position)
            return
        epoch = position.epoch
        if self.window_blocks:
            chunks: Iterable[tuple[Array, Array]] = [self._own_blocks(seed, position)]
        elif self.sampler is None:
            chunks = [self._own(seed, epoch)]
        else:
            chunks = self._sampled(seed, epoch)
        for indices, repeats in chunks:
            if position.reshuffles:
                if not self.window_blocks:
                    places = self._reshuffled(len(indices), seed, position)
                    indices, repeats = indices[places], repeats[places]
                repeats = repeats + position.reshuffles * _REPEATS_PER_RESHUFFLE
            if position.peeked:  # the batches that were taken change places with as many that were not
                taken = position.peeked * self.batch_size
                repeats[:taken] += position.peeked * _REPEATS_PER_PEEK
                for values in (indices, repeats):
                    values[: 2 * taken] = np.roll(values[: 2 * taken], taken)
            keys = sample_keys(seed, epoch, indices, repeats)
            end = len(indices) - len(indices) % self.batch_size if self.drop_last else len(indices)
            for start in range(0, end, self.batch_size):
                span = slice(start, start + self.batch_size)
                yield Batch(indices[span], keys[span], indices[start:end])

    def _own_blocks(self, seed: int, position: Position) -> tuple[Array, Array]:
        return self._blocks.of(self.dataset).share(
            seed, position.epoch, self.window_blocks, self.ranks, pad=self.pad_ranks, reshuffles=position.reshuffles
        )

    def _blocks_by_shape(self, seed: int, epoch: int) -> list[Array]:
        """Each rank takes a run of the batches, which then come from about the blocks of its share."""
        rank, world_size = self.ranks
        order = np.concatenate(self._blocks.of(self.dataset).all_shares(seed, epoch, self.window_blocks, world_size))
        places = batches_by_bucket(
            self._buckets.of(self.dataset)[order], self.batch_size, None, drop_last=self.drop_last
        )
        return [order[places[i % len(places)]] for i in run_on(rank, world_size, len(places), pad=self.pad_ranks)]

    def _by_shape(self, seed: int, epoch: int) -> list[Array]:
        if self.window_blocks:
            return self._blocks_by_shape(seed, epoch)
        rng = np.random.default_rng([seed, epoch]) if self.shuffle else None
        batches = batches_by_bucket(self._buckets.of(self.dataset), self.batch_size, rng, drop_last=self.drop_last)
        return [batches[place % len(batches)] for place in self._places_on(self.ranks[0], len(batches))]

    def _whole_batches(self, chunks: Iterable[list[Any]], seed: int, position: Position) -> Iterator[Batch]:
        """Takes lists of batches, which peeks and reshuffles move as wholes."""
        uses, peeked = np.zeros(self.samples, np.int64), position.peeked
        for chunk in chunks:
            if not all(isinstance(batch, Sized) and len(batch) for batch in chunk):
                raise TypeError("batch_sampler must yield lists of indices, and no empty ones.")
            indices, repeats = self._counted(list(chain.from_iterable(chunk)), uses)
            spans = [slice(*ends) for ends in pairwise(np.cumsum([0, *map(len, chunk)]).tolist())]
            if position.reshuffles:
                spans = [spans[i] for i in self._moved(len(spans), seed, position)]
                repeats += position.reshuffles * _REPEATS_PER_RESHUFFLE
            for span in spans[:peeked]:
                repeats[span] += peeked * _REPEATS_PER_PEEK
            spans[: 2 * peeked] = spans[peeked : 2 * peeked] + spans[:peeked]
            keys = sample_keys(seed, position.epoch, indices, repeats)
            upcoming = np.concatenate([indices[span] for span in spans])
            for span in spans:
                yield Batch(indices[span], keys[span], upcoming)
                upcoming = upcoming[span.stop - span.start :]

    def _batches_on(self, rank: int) -> int:
        if self.batch_sampler is not None:
            return len(self.batch_sampler)  # type: ignore[arg-type]
        if self.by_shape:
            batches = count_batches(self._buckets.of(self.dataset), self.batch_size, drop_last=self.drop_last)
            return len(self._places_on(rank, batches))
        samples = self.samples if self.sampler is None else len(self.sampler)  # type: ignore[arg-type]
        if self.shards:
            samples = len(self._places_on(rank, samples))
        return samples // self.batch_size if self.drop_last else -(-samples // self.batch_size)

    def _places_on(self, rank: int, samples: int) -> range:
        return places_on(rank, self.ranks[1], samples, pad=self.pad_ranks)

    def _splits_by_epoch(self) -> bool:
        world_size = self.world_size or expected_world_size()
        if self.shards:
            return (self.shuffle or self.sampler is not None) and world_size > 1
        sampler = self.given_sampler
        return samplers.shuffles_by_epoch(sampler) and (samplers.replicas_of(sampler) or world_size) > 1

    def _moved(self, count: int, seed: int, position: Position) -> Array:
        """Returns a permutation for a reshuffle. A block shuffle only starts elsewhere, to keep its windows."""
        rng = np.random.default_rng([seed, position.epoch, 3, self.ranks[0], position.reshuffles])
        if self.blocks_in_use:
            return np.roll(np.arange(count), rng.integers(max(1, count)))
        return rng.permutation(count)

    def _reshuffled(self, samples: int, seed: int, position: Position) -> Array:
        """Returns a permutation. Other samplers than torch's may group their samples, so their batches stay whole."""
        if self.sampler is None or type(self.sampler) is DistributedSampler:
            return self._moved(samples, seed, position)
        places = np.arange(samples)
        batches = places[: samples - samples % self.batch_size].reshape(-1, self.batch_size)
        batches[:] = batches[self._moved(len(batches), seed, position)]
        return places

    def _own(self, seed: int, epoch: int) -> tuple[Array, Array]:
        everything = (
            np.random.default_rng([seed, epoch]).permutation(self.samples) if self.shuffle else np.arange(self.samples)
        )
        repeats, positions = np.divmod(self._own_places(self.samples), max(1, self.samples))
        return everything[positions], repeats

    def _own_places(self, samples: int) -> Array:
        places = self._places_on(self.ranks[0], samples)
        return np.arange(places.start, places.stop, places.step)

    def _sampled(self, seed: int, epoch: int) -> Iterator[tuple[Array, Array]]:
        uses = np.zeros(self.samples, np.int64)
        for chunk in self._draws(seed, epoch, _CHUNK_BATCHES * self.batch_size):
            if not self.shards:
                yield self._counted(chunk, uses)
                continue
            places = self._own_places(len(chunk))
            indices, repeats = self._counted(np.resize(chunk, max(len(chunk), places.max(initial=0) + 1)), uses)
            yield indices[places], repeats[places]

    def _draws(self, seed: int, epoch: int, chunk_size: int) -> Iterator[list[Any]]:
        """Yields what the user's sampler does: all at once if it has a length, and else in chunks."""
        sampler, stream = self.given_sampler, None
        # Samplers that draw from torch's generator follow our seed. Unless ranks split their draws, those differ.
        rank = 0 if self.shards else self.ranks[0]
        for number in count():
            with torch.random.fork_rng([]):
                state = np.random.SeedSequence([seed, epoch, 2, rank, number]).generate_state(1, np.uint64)
                torch.default_generator.manual_seed(int(state[0]))
                stream = iter(sampler) if stream is None else stream
                drawn = islice(stream, None if isinstance(sampler, Sized) else chunk_size)
                # A batch sampler may yield one list again and again, and refill it.
                chunk = list(drawn if self.batch_sampler is None else map(copy.copy, drawn))
            if not chunk:
                return
            yield chunk

    def _counted(self, drawn: Any, uses: Array) -> tuple[Array, Array]:
        """Returns the checked indices, and how often each had been drawn before. It adds them to `uses`."""
        indices = np.array(drawn)
        if indices.ndim != 1 or indices.dtype.kind not in "iu":
            raise TypeError("A sampler must yield one integer at a time, and a batch_sampler lists of integers.")
        if indices.min() < -self.samples or indices.max() >= self.samples:
            raise IndexError(f"sampler gave {indices.min()}..{indices.max()} for {self.samples:,} samples.")
        indices = indices.astype(np.int64) % self.samples
        by_index = np.argsort(indices, kind="stable")
        repeats = uses[indices]
        repeats[by_index] += np.arange(len(indices)) - np.searchsorted(indices[by_index], indices[by_index])
        np.add.at(uses, indices, 1)
        return indices, repeats
