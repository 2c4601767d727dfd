"""Sees through `Subset` and `ConcatDataset` to the datasets that hold the samples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from readers.dataset import LMDBDataset
from readers.format.index import Array

Value = TypeVar("Value")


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
        """Returns each dataset's number, with the positions and the local indices of its share of `indices`."""
        owners, local_indices = self.owner[indices], self.index[indices]
        found = np.unique(owners).tolist() if len(self.datasets) > 1 else [0]
        return [(owner, positions := np.flatnonzero(owners == owner), local_indices[positions]) for owner in found]

    def packed(self) -> dict[int, LMDBDataset]:
        """Returns, by number, the datasets that are a pack's samples in order. A subclass is taken to be so."""
        return {
            number: dataset
            for number, dataset in enumerate(self.datasets)
            if isinstance(dataset, LMDBDataset) and (has_plan(dataset) or len(dataset) == len(dataset.sample_numbers))
        }

    def pack_samples(self, number: int, local_indices: Array) -> Array:
        """Returns the pack's sample numbers for entries of `index` that belong to one of `packed()`."""
        dataset = self.datasets[number]
        return local_indices if has_plan(dataset) else local_indices + dataset.sample_numbers.start


class Derived(Generic[Value]):
    """What is worked out from all samples, and kept until the user edits a Subset's indices."""

    def __init__(self, derive: Callable[[FlatDataset], Value]) -> None:
        self._derive = derive
        self._known: tuple[FlatDataset, Value] | None = None

    def of(self, dataset: Any) -> Value:
        flat = flatten(dataset)
        if self._known is None or not flat.same_as(self._known[0]):
            self._known = flat, self._derive(flat)
        return self._known[1]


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
