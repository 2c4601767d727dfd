"""`Loader`: its options, epochs and state."""

import operator
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import torch
import torch.distributed as dist

from readers.collation import collate
from readers.format.files import RunningChecksum
from readers.format.stores import blocks
from readers.loader import samplers
from readers.loader.blocks import SHUFFLES, choose_window
from readers.loader.buckets import needs_buckets
from readers.loader.description import DatasetDescription
from readers.loader.fetching import Fetching
from readers.loader.generators import seeded
from readers.loader.iterator import LoaderIterator
from readers.loader.jobs import Failure
from readers.loader.options import WorkerOptions, check_options, resolved
from readers.loader.order import DEFAULT_BATCH_SIZE, Batch, Order
from readers.loader.passes import Pass, Passes
from readers.loader.pipeline import BatchOptions
from readers.loader.position import CYCLE, OPTIONAL_KEYS, Position, from_state, next_epoch, to_state
from readers.loader.ranks import distributed, group_is_coming
from readers.loader.runner import Runner
from readers.loader.seeds import by_broadcast, seed_key, through_store
from readers.loader.tensors import with_image_layout
from readers.loader.worker_choice import WorkerChoice


def _fixed(read: Callable[["Loader"], Any]) -> Any:
    """Returns an attribute that shows one of the options."""

    def refuse(loader: "Loader", value: Any) -> None:
        raise AttributeError("A loader's options cannot be changed. Make a new Loader.")

    return property(read, refuse)


class Loader:
    """Yields what `DataLoader` would for the same dataset, on `device`, with the images channels-last.

    It fuses common transforms and runs them on threads; `repr(loader)` shows which. Others may get worker processes.
    Each pass has a new order and new augmentation. docs/loader.md describes every option.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = DEFAULT_BATCH_SIZE,
        shuffle: bool | str | None = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[int]] | None = None,
        num_workers: int | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",  # which torch no longer heeds either
        in_order: bool = True,  # False allows any order, and so the usual one too
        seed: int | None = None,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        threads: int | None = None,
        cache: str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        pad_ranks: bool = True,
        batch_transform: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        check_options(dataset, dtype, batch_transform)
        if seed is not None and generator is not None:
            raise ValueError("Give either seed= or generator=, not both: the seed is drawn from the generator.")
        self.batch_transform, self._generator = batch_transform, generator
        self.batch_options = BatchOptions(collate_fn=collate_fn, dtype=dtype)
        self.worker_options = WorkerOptions(
            device=resolved(device),
            cache=cache,
            threads=threads,
            num_workers=num_workers,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing_context,
            timeout=timeout,
            pin_memory=pin_memory,
        )
        # Ranks that are given their seed and their rank do not talk, so their machines must have no say in the order.
        self._ranks_talk, self.given_shuffle = seed is None or rank is None, shuffle
        self.order = Order(
            dataset=dataset,
            batch_size=batch_size,
            shuffle=bool(shuffle),
            sampler=sampler,
            batch_sampler=batch_sampler,
            drop_last=drop_last,
            rank=rank,
            world_size=world_size,
            pad_ranks=pad_ranks,
            by_shape=sampler is None and batch_sampler is None and needs_buckets(dataset),
            window_blocks=choose_window(dataset, shuffle, may_ask_machine=self._ranks_talk or world_size == 1),
        )
        self._seed_is_shared, self._seed_key = False, None
        if seed is None:
            seed = int(torch.randint(1 << 62, (), generator=generator, device=generator.device if generator else "cpu"))
        self.seed = operator.index(seed) % (1 << 64)
        if self.order.shards and not distributed():
            self._seed_key = seed_key(len(dataset), batch_size)
        self._share_seed()
        self._passes, self._follows_epochs = Passes(Position()), False
        self._sampler_epoch = samplers.epoch_of(self.order.given_sampler)
        if not (cache and (group_is_coming() or self.order.awaits_accelerate)):  # which may shrink this rank's share
            self._runner  # noqa: B018 (refuses a cache that will not fit now, not at the first batch)

    # Frameworks read a `DataLoader`'s attributes, and some make another `DataLoader` from them.
    dataset = _fixed(lambda self: self.order.dataset)
    batch_size = _fixed(lambda self: None if self.order.batch_sampler is not None else self.order.batch_size)
    drop_last = _fixed(lambda self: self.order.drop_last)
    device = _fixed(lambda self: self.worker_options.device)
    threads = _fixed(lambda self: self.worker_options.thread_count)
    num_workers = _fixed(lambda self: self.worker_options.num_workers or 0)
    prefetch_factor = _fixed(lambda self: self.worker_options.prefetch_factor if self.num_workers else None)
    persistent_workers = _fixed(lambda self: self.worker_options.persistent_workers and self.num_workers > 0)
    generator = _fixed(lambda self: self._generator)
    pin_memory = _fixed(lambda self: self.worker_options.pin_memory)
    collate_fn = _fixed(lambda self: partial(_collate, self.batch_options, self.batch_transform))
    sampler = _fixed(lambda self: samplers.OwnSampler(self) if self.order.sampler is None else self.order.sampler)
    batch_sampler = _fixed(
        lambda self: samplers.OwnBatchSampler(self) if self.order.batch_sampler is None else self.order.batch_sampler
    )

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the options and the position. It maps the shards and fills a cache for itself."""
        state = vars(self) | {"_passes": self._passes.without_iterators()}
        state.pop("_runner", None)
        return state

    def __len__(self) -> int:
        return len(self.order)

    def __iter__(self) -> LoaderIterator:
        return LoaderIterator(self._run_pass(), self)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass that epoch. A loaded position within the same epoch is kept."""
        start = self._passes.pending
        if start is None or start.epoch != epoch:
            start = Position(epoch=operator.index(epoch))
        self._passes = Passes(start, epoch_was_set=True)
        self._sampler_epoch = samplers.epoch_of(self.order.given_sampler)

    def follow_epoch(self, epoch: int) -> None:
        """Does as `set_epoch`, but keeps a loaded position that is ahead of it. A framework does not count peeks."""
        start = self._passes.pending
        if start is None or not start.batches or start.epoch == epoch or start.epoch % CYCLE < epoch:
            self.set_epoch(epoch)
        self._follows_epochs = True

    def index_batches(self) -> Iterator[list[int]]:
        """Yields the indices of each batch of the current epoch."""
        self._share_seed()
        position = self._passes.position
        samplers.set_epoch(self.order.given_sampler, position.epoch)
        self._sampler_epoch = samplers.epoch_of(self.order.given_sampler)
        return (batch.indices.tolist() for batch in self.order.batches(self.seed, position))

    def state_dict(self) -> dict[str, Any]:
        """Returns the position after the last batch yielded, as plain values."""
        order = {"seed": self.seed, "window_blocks": self.order.window_blocks}
        return {**to_state(self._passes.position), **order, "shape": self._shape()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Makes the next pass go on from that position."""
        if state.keys() | OPTIONAL_KEYS != self.state_dict().keys():
            raise ValueError(f"This is not a Loader's state_dict(). Its keys are: {', '.join(map(str, state))}.")
        if state["batches"] and state["shape"] != self._shape():
            raise ValueError(
                f"This state was saved mid-epoch with {state['shape']}, but this loader has {self._shape()}."
            )
        saved_window = state.get("window_blocks", 0)
        if bool(saved_window) == bool(self.order.window_blocks) or (
            self.given_shuffle and self.given_shuffle not in SHUFFLES
        ):
            self.order = replace(self.order, window_blocks=saved_window)
        elif state["batches"]:
            raise ValueError(
                f"This state was saved mid-epoch with{'' if saved_window else 'out'} a block shuffle, but this loader "
                f"has shuffle={self.given_shuffle!r}. With shuffle=True, it follows the state."
            )
        self.seed = state["seed"]
        self._passes = Passes(from_state(state))

    def describe(self) -> list[DatasetDescription]:
        """Returns where each dataset's steps run, which `repr` shows as text."""
        return self._runner.describe()

    def __repr__(self) -> str:
        rank, world_size = self.order.ranks
        sharding = f", rank {rank} of {world_size}" if world_size > 1 and self.order.shards else ""
        sharding += ", batches by shape" if self.order.by_shape else ""
        if window_blocks := self.order.blocks_in_use:
            sharding += f", block shuffle within {window_blocks * blocks.BLOCK_BYTES / 1e6:,.0f} MB"
        title = f"Loader(batch_size={self.batch_size}, device={self.device}, threads={self.threads}{sharding})"
        return "\n  ".join([title, *(line for dataset in self.describe() for line in dataset.lines())])

    # Inference mode belongs to one thread, so ours could not write to a tensor that the caller's made in that mode.

    @cached_property
    def _runner(self) -> Runner:
        choice = WorkerChoice(self.worker_options, *self.order.rough_sizes())
        with torch.inference_mode(False):
            return Runner(self.dataset, self.batch_options, self.worker_options, choice, self._share())

    @torch.inference_mode(False)
    def _make_batches(self, order: Iterator[Batch], *, is_resumed: bool) -> Iterator[tuple[Batch, Any]]:
        timeout = self.worker_options.timeout
        fetching = Fetching(window_blocks=self.order.blocks_in_use, is_resumed=is_resumed, timeout=timeout)
        yield from self._runner.run(order, self._share(), fetching)

    def _share(self) -> Any:
        return self.order.fixed_share() if self.worker_options.cache else None

    def _run_pass(self) -> Generator[Any]:
        """Yields each batch, or its `Failure`. The position passes a failed batch only if the caller goes on."""
        self._share_seed()
        running = self._begin_pass()
        passes = self._passes
        try:
            order, seen = self.order.batches(self.seed, running.position), RunningChecksum()
            running.position = self._skip_to(running.position, order, seen)
            for batch, made in self._make_batches(order, is_resumed=running.position.batches > 0):
                if self.batch_transform is not None and not isinstance(made, Failure):
                    made = self._transform_batch(self.batch_transform, made, batch.seed)
                if has_failed := isinstance(made, Failure):
                    yield made
                seen.update(batch.indices.tobytes())
                passes.advance(running, seen.hexdigest())
                if not has_failed:
                    yield made
                self.order.check_not_awaiting_accelerate()  # after a batch, so that a peek is allowed
            following = next_epoch(running.position)
            if self._follows_epochs:
                following = replace(following, epoch=running.position.epoch + CYCLE)
            passes.finish(replace(following, rank=running.position.rank, generator=self._generator_state()))
        finally:
            passes.close(running)

    def _transform_batch(self, transform: Callable[[Any, Any], Any], made: Any, seed: int) -> Any:
        try:
            with seeded(seed ^ 1, self.device):  # apart from the draws of a worker process
                return _call_batch_transform(transform, made)
        except Exception as error:
            return Failure(error)

    def _begin_pass(self) -> Pass:
        """Starts a pass, and brings the sampler to where that pass begins."""
        sampler: Any = self.order.given_sampler
        epoch = samplers.epoch_of(sampler)
        if epoch is not None and epoch != self._sampler_epoch:  # the user called sampler.set_epoch
            self.set_epoch(epoch)
        saved, generator = self._passes.pending, samplers.generator_of(sampler)
        running = self._passes.begin(self.order.layout())
        if generator and saved and saved.generator and (self.order.shards or saved.rank == self.order.ranks[0]):
            generator.set_state(torch.tensor(saved.generator, dtype=torch.uint8, device="cpu"))
            if running.position.epoch != saved.epoch:
                list(sampler)  # the saved epoch's draws
        running.position = replace(running.position, generator=self._generator_state())
        samplers.set_epoch(sampler, running.position.epoch)
        self._sampler_epoch = samplers.epoch_of(sampler)
        return running

    def _skip_to(self, position: Position, order: Iterator[Batch], seen: RunningChecksum) -> Position:
        """Takes the batches before `position` from `order` into `seen`. Returns the position as this rank's own."""
        rank = self.order.ranks[0]
        if not position.batches:
            return replace(position, rank=rank)
        for batch in islice(order, position.batches):
            seen.update(batch.indices.tobytes())
        if position.rank == rank and seen.hexdigest() != position.seen:
            raise ValueError(
                "The order differs from the one before the state was saved, so it cannot resume within that epoch. "
                + ("Has the pack been updated?" if self.order.given_sampler is None else "Seed the sampler.")
            )
        return replace(position, rank=rank, seen=seen.hexdigest())

    def _generator_state(self) -> tuple[int, ...] | None:
        """Returns the state of the sampler's own generator, from which alone it can repeat an epoch."""
        generator = samplers.generator_of(self.order.given_sampler)
        return tuple(generator.get_state().tolist()) if generator else None

    def _shape(self) -> dict[str, int | None]:
        """Returns the sizes that a position depends on."""
        return {"samples": self.order.samples, "batch_size": self.batch_size, "world_size": self.order.ranks[1]}

    def _share_seed(self) -> None:
        """Ranks split one shuffled order, so they take rank 0's seed and window, also where each has its own."""
        world_size = self.order.ranks[1]
        if self._seed_is_shared or world_size == 1 or not self.order.shards:
            return
        if not self._ranks_talk:
            return
        if distributed() and dist.get_world_size() == world_size:
            choices = [self.seed, self.order.window_blocks]
            if self._seed_key is None:
                self.seed, window_blocks = by_broadcast(choices, self.device)
            else:  # the first pass may be one rank's peek, where a collective call would hang
                self.seed, window_blocks = through_store(self._seed_key, choices)
            self.order = replace(self.order, window_blocks=window_blocks)
            self._seed_is_shared = True
        elif self.order.shuffle or self.order.sampler is not None:
            raise ValueError(
                "Ranks that are not torch.distributed's cannot agree on a shuffle. Give them the same seed=."
            )


def _call_batch_transform(transform: Callable[[Any, Any], Any], batch: Any) -> Any:
    if type(batch) not in (list, tuple) or len(batch) != 2:
        raise TypeError(
            f"batch_transform is given (images, targets), but the batch is a {type(batch).__name__}, and not such a "
            "pair. Leave out your own collator, or call the transform in it."
        )
    return transform(*batch)


def _collate(options: BatchOptions, transform: Callable[[Any, Any], Any] | None, samples: list[Any]) -> Any:
    """Makes of whole samples the batch that the loader would, on the CPU."""
    batch = with_image_layout((options.collate_fn or collate)(samples), options.dtype)
    return batch if transform is None else _call_batch_transform(transform, batch)
