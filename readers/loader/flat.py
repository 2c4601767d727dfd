"""Sees through `Subset` and `ConcatDataset` to the datasets that hold the samples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from readers.dataset import LMDBDataset
from readers.format.index import Array


@dataclass(frozen=True)
class FlatDataset:
    """Index i of the whole is `datasets[owner[i]][index[i]]`. If that has a plan, it is the pack's sample number."""

    datasets: list[Any]
    owner: Array
    index: Array

    def same_as(self, other: "FlatDataset") -> bool:
        same_datasets = list(map(id, self.datasets)) == list(map(id, other.datasets))
        return same_datasets and np.array_equal(self.owner, other.owner) and np.array_equal(self.index, other.index)

    def groups(self, indices: Array) -> list[tuple[int, Array, Array]]:
        """For each dataset with a share in `indices`: its number, the positions of its share, and their own indices."""
        owners, own = self.owner[indices], self.index[indices]
        found = np.unique(owners).tolist() if len(self.datasets) > 1 else [0]
        return [(owner, positions := np.flatnonzero(owners == owner), own[positions]) for owner in found]


def has_plan(dataset: Any) -> bool:
    """A subclass with its own `__getitem__` may do anything, so that is called as it is."""
    return type(dataset).__getitem__ is LMDBDataset.__getitem__ and len(dataset) <= len(dataset.sample_numbers)


def flatten(dataset: Any) -> FlatDataset:
    datasets: list[Any] = []

    def resolve(dataset: Any) -> tuple[Array, Array]:
        if type(dataset) is Subset:
            owner, index = resolve(dataset.dataset)
            chosen = np.asarray(dataset.indices, np.int64).reshape(-1)
            return owner[chosen], index[chosen]
        if type(dataset) is ConcatDataset:
            owners, indices = zip(*map(resolve, dataset.datasets), strict=True)
            return np.concatenate(owners), np.concatenate(indices)
        number = next((i for i, known in enumerate(datasets) if known is dataset), len(datasets))
        datasets[number : number + 1] = [dataset]
        first = dataset.sample_numbers.start if has_plan(dataset) else 0
        return np.broadcast_to(np.int32(number), len(dataset)), np.arange(first, first + len(dataset))

    return FlatDataset(datasets, *resolve(dataset))
