"""What a batch thread does in one go: one batch, or several small ones merged."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np

from readers.format.index import Array
from readers.loader.order import Batch


@dataclass(frozen=True)
class Job:
    batches: list[Batch]
    coming: Array  # the indices to ask the disk for meanwhile

    @property
    def merged(self) -> Batch:
        return Batch(_indices(self.batches), np.concatenate([batch.keys for batch in self.batches]))

    def split(self, made: Any) -> Iterator[tuple[Array, Any]]:
        """Each batch's indices and its part of `made`, which is a list of tensors if several were merged."""
        sizes = [len(batch.indices) for batch in self.batches]
        parts = map(list, zip(*(tensor.split(sizes) for tensor in made), strict=True)) if len(sizes) > 1 else [made]
        return zip((batch.indices for batch in self.batches), parts, strict=True)


def jobs_of(batches: Iterable[Batch], merged_samples: int) -> Iterator[Job]:
    """Each job prefetches for the next, and the first also for itself."""
    for number, (own, following) in enumerate(pairwise(chain(_groups(batches, merged_samples), [[]]))):
        yield Job(own, _indices(following if number else own + following))


def _groups(batches: Iterable[Batch], samples: int) -> Iterator[list[Batch]]:
    group = []
    for batch in batches:
        group.append(batch)
        if (len(group) + 1) * len(batch.indices) > samples:
            yield group
            group = []
    if group:
        yield group


def _indices(batches: list[Batch]) -> Array:
    return np.concatenate([np.empty(0, np.int64), *(batch.indices for batch in batches)])
