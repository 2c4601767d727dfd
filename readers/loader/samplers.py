"""What a loader needs to know about users' samplers, and the samplers that it shows to frameworks."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch
from torch.utils.data import BatchSampler, DistributedSampler, SequentialSampler, SubsetRandomSampler

from readers.format.index import Array

_ACCELERATES_SHARD = "accelerate.data_loader.BatchSamplerShard"


def layers_of(sampler: Any) -> list[Any]:
    """Returns the sampler and those that it wraps, as a `BatchSampler` does, from the outside in."""
    layers: list[Any] = []
    while sampler is not None and not any(sampler is layer for layer in layers):
        layers.append(sampler)
        inner = getattr(sampler, "batch_sampler", None)
        sampler = getattr(sampler, "sampler", None) if inner is None else inner
    return layers


def set_epoch(sampler: Any, epoch: int) -> None:
    if (layer := _keeper_of_epochs(sampler)) is not None:
        layer.set_epoch(epoch)


def epoch_of(sampler: Any) -> int | None:
    return getattr(_keeper_of_epochs(sampler), "epoch", None)


def shuffles_by_epoch(sampler: Any) -> bool:
    layer = _keeper_of_epochs(sampler)
    return layer is not None and bool(getattr(layer, "shuffle", True))


def _keeper_of_epochs(sampler: Any) -> Any:
    """Returns the outermost layer with a `set_epoch`, which passes it on as it sees fit."""
    return next((layer for layer in layers_of(sampler) if hasattr(layer, "set_epoch")), None)


def replicas_of(sampler: Any) -> int | None:
    """Returns the number of ranks among which the sampler says that it shards."""
    return next((layer.num_replicas for layer in layers_of(sampler) if hasattr(layer, "num_replicas")), None)


def window_blocks_of(sampler: Any) -> int:
    """Returns 0 unless the sampler shuffles blocks."""
    return next((layer.window_blocks for layer in layers_of(sampler) if hasattr(layer, "window_blocks")), 0)


def generator_of(sampler: Any) -> torch.Generator | None:
    generators = (getattr(layer, "generator", None) for layer in layers_of(sampler))
    return next((generator for generator in generators if isinstance(generator, torch.Generator)), None)


def fixed_indices(sampler: Any) -> Array | None:
    """Returns the indices of a sampler that is known to give the same ones in every epoch."""
    if type(sampler) is SubsetRandomSampler:
        return np.asarray(sampler.indices, np.int64)
    *wrappers, inner = layers_of(sampler)
    is_fixed = type(inner) in (SequentialSampler, range) or (type(inner) is DistributedSampler and not inner.shuffle)
    kinds = {f"{type(wrapper).__module__}.{type(wrapper).__name__}" for wrapper in wrappers}
    if not is_fixed or kinds - {f"{BatchSampler.__module__}.BatchSampler", _ACCELERATES_SHARD}:
        return None
    return np.array([index for batch in sampler for index in batch] if wrappers else list(sampler), np.int64)


class EpochOrder(Protocol):
    def __len__(self) -> int: ...

    def follow_epoch(self, epoch: int) -> None: ...

    def index_batches(self) -> Iterator[list[int]]: ...


class OwnBatchSampler:
    """A loader's batches of indices. Frameworks tell a loader its epoch through its samplers, and only so."""

    def __init__(self, loader: EpochOrder) -> None:
        self._loader, self.set_epoch, self.sampler = loader, loader.follow_epoch, OwnSampler(loader)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[int]]:
        return self._loader.index_batches()


class OwnSampler:
    """A loader's indices, one by one."""

    def __init__(self, loader: EpochOrder) -> None:
        self._loader, self.set_epoch = loader, loader.follow_epoch

    def __len__(self) -> int:
        return sum(map(len, self._loader.index_batches()))

    def __iter__(self) -> Iterator[int]:
        return (index for batch in self._loader.index_batches() for index in batch)
