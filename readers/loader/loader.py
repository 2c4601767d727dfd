"""`Loader`: its options, epochs and state."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sized
from dataclasses import replace
from functools import cached_property
from itertools import islice
from numbers import Integral
from typing import Any

import torch
import torch.distributed as dist

from readers.format.files import RunningChecksum
from readers.loader.description import DatasetDescription
from readers.loader.generators import seeded
from readers.loader.order import Batch, Order, distributed
from readers.loader.passes import Pass, Passes
from readers.loader.pipeline import Pipeline
from readers.loader.position import OPTIONAL_KEYS, Position, from_state, next_epoch, to_state
from readers.loader.seeds import broadcast_seed, seed_from_store, seed_key
from readers.loader.worker_choice import WorkerChoice
from readers.machine import usable_cores

# More threads mostly wait for the GIL, and keep it from those that launch a GPU's kernels.
_MAX_THREADS, _MAX_THREADS_BESIDE_GPU = 16, 10

_FIXED = ("dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "device", "threads")

_MEANINGLESS = {
    "pin_memory": "it pins memory itself. Remove it, and pass device='cuda'",
    "pin_memory_device": "it pins memory itself. Pass device= instead",
    "prefetch_factor": "it sets its own prefetching. Remove it",
    "generator": "pass seed= instead",
    "fuse": "pass it to LMDBDataset",
    "batch_sampler": "pass sampler= and batch_size= instead",
    "in_order": "batches always come in order. Remove it",
    **dict.fromkeys(
        ("persistent_workers", "worker_init_fn", "multiprocessing_context", "timeout"),
        "it manages its own workers. Remove it",
    ),
}


class Loader:
    """Yields what `DataLoader` would for the same dataset, on `device`, with the images channels-last.

    It fuses common transforms and runs them on threads; `repr(loader)` shows which. Others may get worker processes.
    Each pass has a new order and new augmentation. docs/loader.md describes every option.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 256,
        shuffle: bool = False,
        sampler: Iterable[Any] | None = None,
        *,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        seed: int | None = None,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        threads: int | None = None,
        cache: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        pad_ranks: bool = True,
        num_workers: int | None = None,
        batch_transform: Callable[[Any, Any], Any] | None = None,
        **others: Any,
    ) -> None:
        for name in others:
            raise TypeError(
                f"Loader has no option {name}" + (f": {_MEANINGLESS[name]}." if name in _MEANINGLESS else ".")
            )
        _check_options(dataset, dtype, cache, batch_size=batch_size, threads=threads, world_size=world_size)
        if num_workers is not None and not (isinstance(num_workers, Integral) and num_workers >= 0):
            raise ValueError(f"num_workers must be 0 or a positive integer, not {num_workers!r}.")
        if not (batch_transform is None or callable(batch_transform)):
            raise TypeError(
                "batch_transform must be a function of (images, targets), such as v2.MixUp(num_classes=...)."
            )
        if sampler is not None and shuffle:
            raise ValueError("Give either sampler= or shuffle=True, not both: the sampler decides the order.")
        if sampler is not None and (world_size or 1) > 1:
            raise ValueError("Give either sampler= or world_size=, not both: a sampler does its own sharding.")
        self.dataset, self.batch_size, self.sampler, self.drop_last = dataset, batch_size, sampler, drop_last
        self.batch_sampler = None  # Lightning reads it from any loader that has `sampler`
        self.device = _resolved(torch.device("cpu" if device is None else device))
        self.threads = threads or num_workers or _default_threads(self.device)
        self.batch_transform = batch_transform
        self._num_workers = 0 if cache or (threads and num_workers is None) else num_workers
        self._order = Order(
            dataset=dataset,
            batch_size=batch_size,
            shuffle=shuffle,
            sampler=sampler,
            drop_last=drop_last,
            rank=rank,
            world_size=world_size,
            pad_ranks=pad_ranks,
        )
        self.seed = int(torch.randint(1 << 62, (), device="cpu")) if seed is None else operator.index(seed) % (1 << 64)
        self._seed_was_given, self._seed_is_shared = seed is not None, False
        self._seed_key = None
        if sampler is None and world_size != 1 and not distributed():
            self._seed_key = seed_key(len(dataset), batch_size)
        self._share_seed()
        self._collate_fn, self._dtype, self._cache = collate_fn, dtype, cache
        self._pipeline  # noqa: B018 (refuses a cache that will not fit now, not at the first batch)
        self._passes = Passes(Position())
        self._sampler_epoch = getattr(sampler, "epoch", None)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and name in vars(self):
            raise AttributeError(f"{name} cannot be changed. Make a new Loader.")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the options and the position. It maps the shards and fills a cache for itself."""
        state = vars(self) | {"_passes": self._passes.without_iterators()}
        state.pop("_pipeline", None)
        return state

    def __len__(self) -> int:
        return len(self._order)

    def __iter__(self) -> Iterator[Any]:
        self._share_seed()
        running = self._begin_pass()
        passes = self._passes
        try:
            order, seen = self._order.batches(self.seed, running.position), RunningChecksum()
            running.position = self._skip_to(running.position, order, seen)
            for batch, made in self._make_batches(order):
                if self.batch_transform is not None:
                    made = self._transform_batch(self.batch_transform, made, batch.seed)
                seen.update(batch.indices.tobytes())
                passes.advance(running, seen.hexdigest())
                yield made
            following = next_epoch(running.position)
            passes.finish(replace(following, rank=running.position.rank, generator=self._generator_state()))
        finally:
            passes.close(running)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass that epoch. A loaded position within the same epoch is kept."""
        start = self._passes.pending
        if start is None or start.epoch != epoch:
            start = Position(epoch=operator.index(epoch))
        self._passes = Passes(start, epoch_was_set=True)

    def state_dict(self) -> dict[str, Any]:
        """Returns the position after the last batch yielded, as plain values."""
        return {**to_state(self._passes.position), "seed": self.seed, "shape": self._shape()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Makes the next pass go on from that position."""
        if state.keys() | OPTIONAL_KEYS != self.state_dict().keys():
            raise ValueError(f"This is not a Loader's state_dict(). Its keys are: {', '.join(map(str, state))}.")
        if state["batches"] and state["shape"] != self._shape():
            raise ValueError(
                f"This state was saved mid-epoch with {state['shape']}, but this loader has {self._shape()}."
            )
        self.seed = state["seed"]
        self._passes = Passes(from_state(state))

    def describe(self) -> list[DatasetDescription]:
        """Returns where each dataset's steps run, which `repr` shows as text."""
        return self._pipeline.describe()

    def __repr__(self) -> str:
        rank, world_size = self._order.ranks
        sharding = f", rank {rank} of {world_size}" if world_size > 1 and self.sampler is None else ""
        title = f"Loader(batch_size={self.batch_size}, device={self.device}, threads={self.threads}{sharding})"
        return "\n  ".join([title, *(line for dataset in self.describe() for line in dataset.lines())])

    # Inference mode belongs to one thread, so ours could not write to a tensor that the caller's made in that mode.

    @cached_property
    def _pipeline(self) -> Pipeline:
        with torch.inference_mode(False):
            return Pipeline(
                self.dataset,
                collate_fn=self._collate_fn,
                device=self.device,
                dtype=self._dtype,
                threads=self.threads,
                cache=self._cache,
                workers=WorkerChoice(
                    num_workers=self._num_workers,
                    threads=self.threads,
                    batch_size=self.batch_size,
                    epoch_samples=len(self.sampler if isinstance(self.sampler, Sized) else self.dataset),
                ),
            )

    @torch.inference_mode(False)
    def _make_batches(self, order: Iterator[Batch]) -> Iterator[tuple[Batch, Any]]:
        yield from self._pipeline.run(order)

    def _transform_batch(self, transform: Callable[[Any, Any], Any], made: Any, seed: int) -> Any:
        if type(made) not in (list, tuple) or len(made) != 2:
            raise TypeError("batch_transform is given (images, targets), but the batch is not such a pair.")
        with seeded(seed ^ 1, self.device):  # apart from the draws of a worker process
            return transform(*made)

    def _begin_pass(self) -> Pass:
        """Starts a pass, and brings the sampler to where that pass begins."""
        sampler: Any = self.sampler
        if getattr(sampler, "epoch", None) != self._sampler_epoch:  # the user called sampler.set_epoch
            self.set_epoch(sampler.epoch)
        saved = self._passes.pending
        running = self._passes.begin(self._order.layout())
        if saved is not None and saved.generator and saved.rank == self._order.ranks[0]:
            sampler.generator.set_state(torch.tensor(saved.generator, dtype=torch.uint8, device="cpu"))
            if running.position.epoch != saved.epoch:
                list(sampler)  # the saved epoch's draws
        running.position = replace(running.position, generator=self._generator_state())
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(running.position.epoch)
        self._sampler_epoch = getattr(sampler, "epoch", None)
        return running

    def _skip_to(self, position: Position, order: Iterator[Batch], seen: RunningChecksum) -> Position:
        """Takes the batches before `position` from `order` into `seen`. Returns the position as this rank's own."""
        rank = self._order.ranks[0]
        if not position.batches:
            return replace(position, rank=rank)
        for batch in islice(order, position.batches):
            seen.update(batch.indices.tobytes())
        if position.rank == rank and seen.hexdigest() != position.seen:
            raise ValueError(
                "The order differs from the one before the state was saved, so it cannot resume. Seed the sampler."
            )
        return replace(position, rank=rank, seen=seen.hexdigest())

    def _generator_state(self) -> tuple[int, ...] | None:
        """A sampler with a generator of its own repeats an epoch only from the state in which it began it."""
        generator = getattr(self.sampler, "generator", None)
        return tuple(generator.get_state().tolist()) if isinstance(generator, torch.Generator) else None

    def _shape(self) -> dict[str, int]:
        """What a position depends on."""
        return {"samples": self._order.samples, "batch_size": self.batch_size, "world_size": self._order.ranks[1]}

    def _share_seed(self) -> None:
        """Ranks split one shuffled order, so they take rank 0's seed, also where each was given its own."""
        world_size = self._order.ranks[1]
        if self._seed_is_shared or world_size == 1 or self.sampler is not None:
            return
        if self._seed_was_given and self._order.rank is not None:
            return
        if distributed() and dist.get_world_size() == world_size:
            if self._seed_key is None:
                self.seed = broadcast_seed(self.seed, self.device)
            else:  # the first pass may be one rank's peek, where a collective call would hang
                self.seed = seed_from_store(self._seed_key, self.seed)
            self._seed_is_shared = True
        elif self._order.shuffle:
            raise ValueError(
                "Ranks that are not torch.distributed's cannot agree on a shuffle. Give them the same seed=."
            )


def _resolved(device: torch.device) -> torch.device:
    """With its index, since other threads have another current device."""
    if device.type == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"device='{device}' was given, but torch finds no GPU. Pass device='cpu'.")
    return torch.empty(0, device=device).device


def _default_threads(device: torch.device) -> int:
    if device.type == "cpu":
        return min(usable_cores(), _MAX_THREADS)
    return max(1, min(usable_cores() - 1, _MAX_THREADS_BESIDE_GPU))  # the training loop needs a core


def _check_options(dataset: Any, dtype: torch.dtype | None, cache: str | None, **counts: int | None) -> None:
    if not (hasattr(dataset, "__getitem__") and isinstance(dataset, Sized)) or isinstance(dataset, str):
        raise TypeError(f"Loader needs a dataset such as LMDBDataset(path), but got {type(dataset).__name__}.")
    if dtype not in (None, torch.float32, torch.float16, torch.bfloat16):
        raise ValueError(f"dtype must be torch.float32, torch.float16 or torch.bfloat16, not {dtype!r}.")
    if cache not in (None, "ram", "device"):
        raise ValueError(f"cache must be None, 'ram' or 'device', not {cache!r}.")
    for name, count in counts.items():
        if (count is not None or name == "batch_size") and not (isinstance(count, Integral) and int(count) > 0):
            raise ValueError(f"{name} must be a positive integer, not {count!r}.")
