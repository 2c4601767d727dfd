"""Batches whose samples all have one shape, as a pack built with `--fit bucket` needs."""

import operator
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from torch.utils.data import Sampler

from readers.dataset import LMDBDataset
from readers.format.index import Array
from readers.loader.flat import FlatDataset, flatten, has_plan
from readers.loader.options import check_counts
from readers.loader.ranks import own_ranks, places_on


def needs_buckets(dataset: Any) -> bool:
    """Whether it holds a pack of buckets, whose transform does not give all samples one shape."""
    parts = flatten(dataset).datasets if hasattr(dataset, "__len__") else []
    return all(isinstance(part, LMDBDataset) and len(part) == len(part.sample_numbers) for part in parts) and any(
        part.pack.header.recipe.fit == "bucket" and not part.plan().first.gives_one_shape(has_one_shape=False)
        for part in parts
    )


def buckets_of(flat: FlatDataset) -> Array:
    """Returns a number for each sample, which is the same for samples of one shape."""
    shapes = np.empty((len(flat.index), 2), np.int64)
    for number, part in enumerate(flat.datasets):
        if len(getattr(part, "shapes", ())) != len(part):
            raise TypeError(f"Batching by shape needs the `shapes` of {type(part).__name__}: [len(dataset), 2].")
        in_part, first = flat.owner == number, part.sample_numbers.start if has_plan(part) else 0
        shapes[in_part] = np.asarray(part.shapes)[flat.index[in_part] - first]
    return np.unique(shapes[:, 0] << 32 | shapes[:, 1], return_inverse=True)[1]


def count_batches(buckets: Array, batch_size: int, *, drop_last: bool) -> int:
    sizes = np.bincount(buckets)
    return int((sizes // batch_size if drop_last else -(-sizes // batch_size)).sum())


def batches_by_bucket(
    buckets: Array, batch_size: int, rng: np.random.Generator | None, *, drop_last: bool
) -> list[Array]:
    """Returns an epoch's batches, shuffled if there is an `rng`. Each bucket's last one may be short."""
    order = np.arange(len(buckets)) if rng is None else rng.permutation(len(buckets))
    order = order[np.argsort(buckets[order], kind="stable")]
    batches = [
        order[start : min(start + batch_size, end)]
        for first, end in pairwise([0, *np.cumsum(np.bincount(buckets)).tolist()])
        for start in range(first, end - batch_size + 1 if drop_last else end, batch_size)
    ]
    if rng is None:
        return sorted(batches, key=lambda batch: batch[0])
    return [batches[i] for i in rng.permutation(len(batches))]


class BucketSampler(Sampler[list[int]]):
    """A batch sampler for `DataLoader` whose batches each have one shape. `Loader` does the same by itself.

    Ranks share out the batches, and repeat the first ones so that all take as many steps. Call `set_epoch` before each
    epoch, as for `DistributedSampler`. With `fill_last`, a bucket's short last batch is filled up with repeats.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        shuffle: bool = True,
        drop_last: bool = False,
        *,
        fill_last: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        check_counts(batch_size=batch_size, world_size=world_size)
        self.batch_size, self.shuffle, self.drop_last, self.fill_last = batch_size, shuffle, drop_last, fill_last
        self.seed, self.epoch, self._passes = seed, 0, 0
        self._rank, self._world_size = own_ranks(rank, world_size)
        if self._world_size > 1:
            self.num_replicas = self._world_size
        self._buckets = buckets_of(flatten(dataset))

    def set_epoch(self, epoch: int) -> None:
        self.epoch, self._passes = operator.index(epoch), 0

    def __len__(self) -> int:
        return len(self._places(count_batches(self._buckets, self.batch_size, drop_last=self.drop_last)))

    def __iter__(self) -> Iterator[list[int]]:
        """On one rank, each pass has a new order even without `set_epoch`."""
        rng = np.random.default_rng([self.seed, self.epoch + self._passes]) if self.shuffle else None
        self._passes += self._world_size == 1
        batches = batches_by_bucket(self._buckets, self.batch_size, rng, drop_last=self.drop_last)
        for place in self._places(len(batches)):
            batch = batches[place % len(batches)]
            yield (np.resize(batch, self.batch_size) if self.fill_last else batch).tolist()

    def _places(self, count: int) -> range:
        return places_on(self._rank, self._world_size, count, pad=True)
