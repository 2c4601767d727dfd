"""Indices to finished batches: fetch, run each dataset's plan, collate and deliver."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import torch

from readers.augment.execute import Execution, Samples
from readers.augment.images import FusedImages
from readers.augment.inputs import Inputs
from readers.augment.kernels.batch.pixels import Pixels
from readers.augment.plan import Plan
from readers.augment.program import Program
from readers.decode import torchvision_reads
from readers.format.index import Array
from readers.loader import on_device
from readers.loader.buffers import Buffers
from readers.loader.cache import CACHES, PackReader
from readers.loader.collate import Part, collate_parts, deliver, needs_floats
from readers.loader.cuda import Cuda
from readers.loader.decoders import Decoders
from readers.loader.description import DatasetDescription, describe_steps
from readers.loader.flat import FlatDataset, flatten, has_plan
from readers.loader.jobs import Job, jobs_of, samples_to_merge
from readers.loader.order import Batch
from readers.loader.processes import WorkerError, in_processes
from readers.loader.threads import Threads
from readers.loader.worker_choice import WorkerChoice
from readers.machine import usable_memory_bytes
from readers.targets import stored_corners

# Batch kernels need about this much scratch memory for each pixel that they work on.
_SCRATCH_BYTES_PER_PIXEL = 16
_MAX_PIXELS = 1 << 26
_CACHE_SHARE = 0.9


class Pipeline:
    """Holds what lasts from one pass to the next: mapped shards, caches, buffers and streams."""

    def __init__(
        self,
        dataset: Any,
        *,
        collate_fn: Callable[[list[Any]], Any] | None,
        device: torch.device,
        dtype: torch.dtype | None,
        threads: int,
        cache: str | None,
        workers: WorkerChoice,
    ) -> None:
        self._dataset, self._workers = dataset, workers
        self._collate_fn, self._device, self._dtype, self._threads = collate_fn, device, dtype, threads
        self._cuda = Cuda(device, threads) if device.type == "cuda" else None
        self._has_batch_kernels = on_device.uses_batch_kernels(device)
        self._cache = "ram" if cache and not self._has_batch_kernels else cache
        self._buffers = Buffers(pinned=self._cuda is not None)
        self._max_pixels = _MAX_PIXELS
        self._open(flatten(dataset))

    def run(self, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Any]]:
        """Yields each batch, and what was made of it."""
        if not (flat := flatten(self._dataset)).same_as(self._flat):  # users edit a Subset's indices between epochs
            self._open(flat)
        plans = self._plans()  # and they change transforms
        merged = 0 if self._collate_fn else samples_to_merge(self._flat, plans, self._cache, self._max_pixels)
        jobs = jobs_of(batches, merged)
        workers = self._workers.processes(self._flat, plans)
        with closing(self._in_processes(jobs, plans, workers) if workers else self._in_threads(jobs, plans)) as results:
            for job, made in results:
                yield from job.split(self._cuda.hand_over(*made) if self._cuda else made)

    def describe(self) -> list[DatasetDescription]:
        plans, described = self._plans(), []
        processes = self._workers.processes(self._flat, plans)
        workers = f"{processes} worker process{'es' if processes > 1 else ''}" if processes else "CPU threads"
        ends_on_device = self._ends_on_device(plans) and not processes
        for number, dataset in enumerate(self._flat.datasets):
            if number not in plans:
                described.append(DatasetDescription(name=type(dataset).__name__, decoders=None, workers=workers))
                continue
            decoders, plan = workers, plans[number]
            starts_on_device = ends_on_device and plan.is_fused and self._cache != "ram"
            if self._cuda and starts_on_device and torchvision_reads(dataset.pack.codec):
                decoders = self._cuda.decoders
            costs = None if plan.is_fused else self._workers.costs(self._flat, number, plan)
            described.append(
                DatasetDescription(
                    name=repr(dataset),
                    decoders=decoders,
                    workers=workers,
                    cache=self._cache,
                    steps=tuple(describe_steps(plan, str(self._device) if ends_on_device else "cpu", costs)),
                    is_spatial=dataset.is_spatial,
                    seconds=costs.seconds if costs else 0,
                )
            )
        return described

    def make(self, job: Job, threads: Threads, plans: dict[int, Plan] | None = None) -> Any:
        """Returns a job's batch on the device."""
        for number, _, samples in self._flat.groups(job.coming):
            if number in self._readers:
                self._readers[number].prefetch(samples)
        made = self._make_batch(job.merged, self._plans() if plans is None else plans, threads)
        return deliver(made, self._device, self._dtype)

    def _in_threads(self, jobs: Iterable[Job], plans: dict[int, Plan]) -> Generator[tuple[Job, Any]]:
        with Threads(self._threads, self._buffers) as threads:
            yield from threads.ahead(lambda job: (job, self._queue(partial(self.make, job, threads, plans))), jobs)

    def _in_processes(self, jobs: Iterator[Job], plans: dict[int, Plan], workers: int) -> Generator[tuple[Job, Any]]:
        is_unasked = self._workers.num_workers is None
        worker = _Worker(self._dataset, self._collate_fn, self._dtype)
        try:
            for job, made in in_processes(worker, jobs, workers, unasked=is_unasked, pin=self._cuda is not None):
                yield job, self._queue(partial(deliver, made, self._device, self._dtype))
            return
        except WorkerError as failure:
            if not is_unasked:
                raise failure.error from None
            unanswered = failure.unanswered
        # Some steps fail only in a forked process, as those that use a GPU do. Any other failure comes again here.
        self._workers.num_workers = 0
        yield from self._in_threads(chain(unanswered, jobs), plans)

    def _queue(self, make_batch: Callable[[], Any]) -> Any:
        return self._cuda.make(make_batch) if self._cuda else make_batch()

    def _make_batch(self, batch: Batch, plans: dict[int, Plan], threads: Threads) -> Any:
        parts = []
        for number, positions, indices in self._flat.groups(batch.indices):
            dataset = self._flat.datasets[number]
            if number in plans:
                samples = self._run_plan(number, plans, indices, batch.keys[positions], threads)
                parts.append(Part(positions, samples, partial(_path_of, dataset, indices)))
            else:
                whole = threads.each_call(lambda i: dataset[indices.item(i)], len(indices))  # noqa: B023
                parts.append(Part(positions, whole, partial(_index_of, batch.indices[positions])))
        return collate_parts(parts, self._collate_fn, threads)

    def _run_plan(self, number: int, plans: dict[int, Plan], samples: Array, keys: Array, threads: Threads) -> Samples:
        dataset, reader, plan = self._flat.datasets[number], self._readers[number], plans[number]
        decoders = Decoders(threads, self._device, self._cuda)
        stored = reader.inputs(samples)

        def run_on_device(program: Program, inputs: Inputs) -> FusedImages:
            def pixels_of(part: slice) -> Pixels:
                if inputs is stored:
                    return reader.pixels(samples[part], inputs.part(part), decoders)
                return decoders.decode(inputs.part(part))

            return on_device.run_on_device(program, pixels_of, self._max_pixels)

        execution = Execution(
            plan=plan,
            keys=lambda: keys,
            call=dataset.run,
            workers=threads,
            read_boxes=partial(stored_corners, dataset.pack, samples),
            dtype=None if self._collate_fn else self._dtype,
            run_on_device=run_on_device if self._ends_on_device(plans) else None,
        )
        is_whole_batch = len(self._flat.datasets) == 1 and not self._collate_fn
        stack = is_whole_batch and plan.is_fused and plan.first.keeps_masks
        made = execution.from_inputs(stored, partial(dataset.read_targets, samples, threads, stack=stack))
        made.targets = dataset.finish_targets(made.targets)
        return made

    def _ends_on_device(self, plans: dict[int, Plan]) -> bool:
        """Whether the plans' last fused steps run there. Samples that are collated one by one stay on the CPU."""
        if not self._has_batch_kernels or self._collate_fn or len(plans) < len(self._flat.datasets):
            return False
        return len(plans) == 1 or all(plan.is_fused for plan in plans.values())

    def _plans(self) -> dict[int, Plan]:
        """Returns the plans by their datasets' numbers, and refuses those that the options cannot serve."""
        plans = {n: dataset.plan() for n, dataset in enumerate(self._flat.datasets) if has_plan(dataset)}
        for plan in plans.values():
            if self._cache == "device" and (self._collate_fn or not plan.is_fused):
                called = [step.name for step in describe_steps(plan, "cpu") if not step.is_fused]
                raise ValueError(
                    f"cache='device' keeps pixels on the GPU, but {called[-1] if called else 'collate_fn'} runs on the "
                    "CPU. Use cache='ram'."
                )
            results = [each.first.after for each in plan.view_plans(plan.first.after) or [plan]]
            if (
                self._dtype
                and plan.is_fused
                and not self._collate_fn
                and not any(r.dtype.is_floating_point for r in results)
            ):
                raise needs_floats(self._dtype)
        return plans

    def _open(self, flat: FlatDataset) -> None:
        self._flat = flat
        if self._cache and not all(map(has_plan, flat.datasets)):
            raise ValueError("cache= does not work with a dataset's own __getitem__. Leave it out.")
        self._readers: dict[int, PackReader] = {}
        for number in self._plans():
            pack = flat.datasets[number].pack
            samples = np.unique(flat.index[flat.owner == number]) if self._cache else flat.index[:0]
            self._readers[number] = CACHES[str(self._cache)](pack, samples) if len(samples) else PackReader(pack)
        if self._cache:
            self._allocate_caches()

    def _allocate_caches(self) -> None:
        needed = sum(reader.size_bytes for reader in self._readers.values())
        if self._cache == "device" and self._cuda:
            free = torch.cuda.mem_get_info(self._device)[0]
            free += torch.cuda.memory_reserved(self._device) - torch.cuda.memory_allocated(self._device)
        else:
            free = usable_memory_bytes()
        if needed > _CACHE_SHARE * free:
            raise MemoryError(
                f"cache={self._cache!r} needs {needed / 1e9:,.2f} GB for the decoded pixels, but this process has "
                f"{free / 1e9:,.2f} GB free there. Leave out cache=, or build the pack with a smaller --size."
            )
        if self._cache == "device":  # spend up to a sixth of what is left on larger, and so fewer, operations
            self._max_pixels = max(_MAX_PIXELS, (free - needed) // 6 // _SCRATCH_BYTES_PER_PIXEL)
        for reader in self._readers.values():
            reader.allocate(self._device)


@dataclass
class _Worker:
    """Makes batches in a worker process, on the CPU and on that process's one thread."""

    dataset: Any
    collate_fn: Callable[[list[Any]], Any] | None
    dtype: torch.dtype | None

    def __call__(self, job: Job) -> Any:
        pipeline, threads = self._opened
        return pipeline.make(job, threads)

    @cached_property
    def _opened(self) -> tuple[Pipeline, Threads]:
        options: dict[str, Any] = {"collate_fn": self.collate_fn, "dtype": self.dtype, "threads": 1, "cache": None}
        return Pipeline(self.dataset, device=torch.device("cpu"), workers=WorkerChoice(), **options), Threads(
            1, Buffers(pinned=False)
        )


def _path_of(dataset: Any, samples: Array, i: int) -> str:
    return dataset.pack.path(samples[i])


def _index_of(indices: Array, i: int) -> str:
    return f"sample {indices[i]}"
