"""`prepare`: Accelerate's own sharding and bookkeeping, around a `Loader`.

Accelerate takes a `DataLoader` apart and makes another from its dataset and batch sampler, in `prepare` and again in
`skip_first_batches`. So its `DataLoader` is given a batch sampler that only counts, and a dataset that takes the
counted batch from a `Loader`, which follows Accelerate's order.
"""

from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any

from torch.utils.data import DataLoader, Dataset

from readers.loader.block_samplers import DealtBlocks
from readers.loader.blocks import choose_window
from readers.loader.buckets import BucketSampler
from readers.loader.loader import Loader
from readers.loader.position import Position, to_state


def prepare(accelerator: Any, *objects: Any, device_placement: list[bool | None] | None = None) -> Any:
    """Does as `accelerator.prepare(*objects)`, and prepares each `Loader` as that would a `DataLoader`."""
    stand_ins = [_stand_in(each, accelerator) if isinstance(each, Loader) else each for each in objects]
    prepared = accelerator.prepare(*stand_ins, device_placement=device_placement)
    for given, result in zip(objects, prepared if len(objects) > 1 else [prepared], strict=True):
        if isinstance(given, Loader):
            options = vars(given.worker_options) | vars(given.batch_options)
            load_with(result, seed=given.seed, batch_transform=given.batch_transform, **options)
    return prepared


def load_with(prepared: Any, seed: int, **options: Any) -> None:
    """Makes a `DataLoader` that Accelerate has prepared get its batches from a `Loader` with those options."""
    from accelerate.data_loader import DataLoaderShard
    from accelerate.utils import broadcast_object_list

    if type(prepared) is not DataLoaderShard or prepared.use_stateful_dataloader:
        raise ValueError(
            "Loader does not work with Accelerate's dispatch_batches or use_stateful_dataloader, or on XLA."
        )
    [seed] = broadcast_object_list([seed])  # for a sampler that draws from torch's generator
    if prepared.device is not None:
        options["device"] = prepared.device
    loader = Loader(prepared.dataset, batch_sampler=prepared.batch_sampler, seed=seed, world_size=1, **options)
    prepared.base_dataloader = DataLoader(_Batches(loader), batch_sampler=_Steps(loader), collate_fn=_as_it_is)
    prepared.loader = loader


def shuffled_blocks(accelerator: Any, dataset: Any, shuffle: bool | str | None, batch_size: int) -> DealtBlocks | None:
    """Returns a sampler for Accelerate to shard, if blocks are to be shuffled.

    Accelerate's checkpoints cannot hold the choice, so it must not depend on the machine that a run resumes on.
    """
    window_blocks, ranks = choose_window(dataset, shuffle, may_ask_machine=False), accelerator.num_processes
    batch_size = max(1, batch_size // ranks) if accelerator.split_batches else batch_size
    return DealtBlocks(dataset, window_blocks, ranks, batch_size) if window_blocks else None


def _stand_in(loader: Loader, accelerator: Any) -> DataLoader[Any]:
    order, ranks = loader.order, accelerator.num_processes
    if order.rank is not None or order.world_size is not None or not order.pad_ranks:
        raise ValueError("Accelerate shards a prepared loader, so leave out rank=, world_size= and pad_ranks=.")
    if order.by_shape:
        from accelerate.utils import broadcast_object_list

        # Accelerate would fill up a short batch with samples of other shapes.
        options = {"fill_last": ranks > 1, "seed": broadcast_object_list([loader.seed])[0], "world_size": 1}
        batches = BucketSampler(loader.dataset, order.batch_size, order.shuffle, order.drop_last, **options)
        return DataLoader(loader.dataset, batch_sampler=batches)
    if order.batch_sampler is not None:
        return DataLoader(loader.dataset, batch_sampler=order.batch_sampler)  # type: ignore[arg-type]
    if blocks := shuffled_blocks(accelerator, loader.dataset, loader.given_shuffle, order.batch_size):
        return DataLoader(loader.dataset, order.batch_size, sampler=blocks, drop_last=order.drop_last)
    return DataLoader(loader.dataset, order.batch_size, order.shuffle, order.sampler, drop_last=order.drop_last)


class _Steps:
    """Yields a function for each batch of a pass, which returns that batch. Its other attributes are the order's."""

    def __init__(self, loader: Loader) -> None:
        self._loader, self._seed = loader, loader.seed
        self._epoch = self._passes_in_epoch = 0
        self.sampler = self  # Accelerate sets the epoch on that, also after it has wrapped this

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "batch_sampler":
            raise AttributeError(name)
        return getattr(self._loader.batch_sampler, name)

    def __len__(self) -> int:
        return len(self._loader)

    def set_epoch(self, epoch: int) -> None:
        if epoch != self._epoch:
            self._epoch, self._passes_in_epoch = epoch, 0

    def __iter__(self) -> Iterator[Any]:
        started: list[Iterator[Any]] = []

        def take(step: int) -> Any:
            if not started:
                started.append(self._start_at(step))
            return next(started[0])

        return (partial(take, step) for step in count())

    def _start_at(self, step: int) -> Iterator[Any]:
        """Accelerate stays in an epoch that was left early. Another pass over it is shuffled and augmented afresh."""
        start = {"epoch": self._epoch, "batches": step, "seed": self._seed + self._passes_in_epoch}
        self._passes_in_epoch += 1
        self._loader.load_state_dict(self._loader.state_dict() | to_state(Position()) | start)
        self._loader.set_epoch(self._epoch)
        return iter(self._loader)


class _Batches(Dataset[Any]):
    """Stands for the loader's dataset."""

    def __init__(self, loader: Loader) -> None:
        self._dataset = loader.dataset

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> Any:
        return self._dataset[index]

    def __getitems__(self, take: Any) -> Any:
        return take()


def _as_it_is(batch: Any) -> Any:
    return batch
