"""Indices to finished batches: fetch, run each dataset's plan, collate and deliver."""

from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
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
from readers.loader.collate import Part, collate_parts
from readers.loader.costs import Costs
from readers.loader.cuda import Cuda
from readers.loader.decoders import Decoders
from readers.loader.description import DatasetDescription, describe_steps
from readers.loader.fetching import Fetching, with_records
from readers.loader.flat import FlatDataset, flatten, has_plan
from readers.loader.jobs import Job, samples_to_merge
from readers.loader.options import WorkerOptions
from readers.loader.order import Batch
from readers.loader.tensors import needs_floats, pinned, to_device, with_image_layout
from readers.loader.threads import Threads
from readers.loader.worker_choice import Choice
from readers.machine import usable_memory_bytes
from readers.targets.boxes import stored_corners

# Batch kernels need about this much scratch memory for each pixel that they work on.
_SCRATCH_BYTES_PER_PIXEL = 16
_MAX_PIXELS = 1 << 26
_CACHE_SHARE = 0.9


@dataclass(frozen=True, kw_only=True)
class BatchOptions:
    collate_fn: Callable[[list[Any]], Any] | None
    dtype: torch.dtype | None


class Pipeline:
    """Holds what lasts from one pass to the next: mapped shards, caches, buffers and streams.

    `share` has the only indices that a cache needs room for, or is None for all.
    """

    def __init__(self, dataset: Any, batches: BatchOptions, workers: WorkerOptions, share: Array | None) -> None:
        self._dataset, self._collate_fn, self._dtype = dataset, batches.collate_fn, batches.dtype
        self._device = device = workers.device
        self._cuda = Cuda(device, workers.thread_count) if device.type == "cuda" else None
        self._has_batch_kernels = on_device.uses_batch_kernels(device)
        self._cache = "ram" if workers.cache and not self._has_batch_kernels else workers.cache
        self._pinning_gpu = torch.cuda.current_device() if workers.pins else None
        self.buffers = Buffers(pinned=self._cuda is not None)
        self._max_pixels = _MAX_PIXELS
        self._open(flatten(dataset), share)

    def refresh(self, share: Array | None) -> dict[int, Plan]:
        """Returns the plans for a pass. Between passes, users change transforms and edit a Subset's indices."""
        flat = flatten(self._dataset)
        if not (flat.same_as(self.flat) and np.array_equal(share, self._share)):  # type: ignore[arg-type]
            self._open(flat, share)
        return self.plans()

    def plans(self) -> dict[int, Plan]:
        """Returns the plans by their datasets' numbers."""
        plans = {n: dataset.plan() for n, dataset in enumerate(self.flat.datasets) if has_plan(dataset)}
        for plan in plans.values():
            self._check_options_serve(plan)
        return plans

    def samples_to_merge(self, plans: dict[int, Plan]) -> int:
        return 0 if self._collate_fn else samples_to_merge(self.flat, plans, self._cache, self._max_pixels)

    def describe(
        self, plans: dict[int, Plan], choice: Choice, costs_of: Callable[[int, Plan], Costs | None]
    ) -> list[DatasetDescription]:
        processes, described = choice.processes, []
        workers = f"{processes} worker process{'es' if processes > 1 else ''}" if processes else "CPU threads"
        describe = partial(DatasetDescription, workers=workers, why_these_workers=choice.reason)
        ends_on_device = self._ends_on_device(plans) and not processes
        for number, dataset in enumerate(self.flat.datasets):
            if number not in plans:
                described.append(describe(name=type(dataset).__name__, decoders=None))
                continue
            decoders, plan = workers, plans[number]
            starts_on_device = ends_on_device and plan.is_fused and self._cache != "ram"
            if self._cuda and starts_on_device and torchvision_reads(dataset.pack.codec):
                decoders = self._cuda.decoders
            costs = None if plan.is_fused else costs_of(number, plan)
            described.append(
                describe(
                    name=repr(dataset),
                    decoders=decoders,
                    cache=self._cache,
                    steps=tuple(describe_steps(plan, str(self._device) if ends_on_device else "cpu", costs)),
                    is_spatial=dataset.is_spatial,
                    seconds=costs.seconds if costs else 0,
                )
            )
        return described

    def with_records(self, batches: Iterable[Batch], fetching: Fetching) -> Generator[Batch]:
        return with_records(batches, self.flat, self._readers, fetching)

    def queue(self, make_batch: Callable[[], Any]) -> Any:
        """Calls `make_batch`, whose work on a GPU goes beside the model's. `hand_over` takes the result."""
        return self._cuda.make(make_batch) if self._cuda else make_batch()

    def make(self, job: Job, threads: Threads, plans: dict[int, Plan]) -> Any:
        with ExitStack() as stack:
            if records := job.records:
                for dataset in self.flat.packed().values():
                    stack.enter_context(dataset.pack.holding(records))
            else:
                for number, _, samples in self.flat.groups(job.coming):
                    if number in self._readers:
                        self._readers[number].prefetch(samples)
            return self.deliver(self._make_batch(job.merged, plans, threads))

    def deliver(self, batch: Any) -> Any:
        """Does what any thread may do of the batch's way to the device."""
        batch = with_image_layout(to_device(batch, self._device) if self._cuda else batch, self._dtype)
        if self._pinning_gpu is None:
            return batch
        with torch.cuda.device(self._pinning_gpu):  # or else this thread would start using the first GPU
            return pinned(batch)

    def hand_over(self, queued: Any) -> Any:
        """Returns the batch. It is called in the user's thread, since only CUDA may be used from several."""
        return self._cuda.hand_over(*queued) if self._cuda else to_device(queued, self._device)

    def _make_batch(self, batch: Batch, plans: dict[int, Plan], threads: Threads) -> Any:
        parts = []
        for number, positions, indices in self.flat.groups(batch.indices):
            dataset = self.flat.datasets[number]
            if number in plans:
                samples = self._run_plan(number, plans, indices, batch.keys[positions], threads)
                parts.append(Part(positions, samples, partial(_path_of, dataset, indices)))
            else:
                whole = threads.each_call(lambda i: dataset[indices.item(i)], len(indices))  # noqa: B023
                parts.append(Part(positions, whole, partial(_index_of, batch.indices[positions])))
        return collate_parts(parts, self._collate_fn, threads)

    def _run_plan(self, number: int, plans: dict[int, Plan], samples: Array, keys: Array, threads: Threads) -> Samples:
        dataset, reader, plan = self.flat.datasets[number], self._readers[number], plans[number]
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
            grid=dataset.target_reader.grid(samples),
            dtype=None if self._collate_fn else self._dtype,
            run_on_device=run_on_device if self._ends_on_device(plans) else None,
        )
        is_whole_batch = len(self.flat.datasets) == 1 and not self._collate_fn
        stack = is_whole_batch and plan.is_fused and plan.first.keeps_masks
        made = execution.from_inputs(stored, partial(dataset.read_targets, samples, threads, stack=stack))
        finish = partial(dataset.finish_targets, made.targets)
        made.targets = threads.call(finish) if dataset.target_transform else finish()
        return made

    def _ends_on_device(self, plans: dict[int, Plan]) -> bool:
        """Whether the plans' last fused steps run there. Samples that are collated one by one stay on the CPU."""
        if not self._has_batch_kernels or self._collate_fn or len(plans) < len(self.flat.datasets):
            return False
        return len(plans) == 1 or all(plan.is_fused for plan in plans.values())

    def _check_options_serve(self, plan: Plan) -> None:
        if self._cache == "device" and (self._collate_fn or not plan.is_fused):
            called = [step.name for step in describe_steps(plan, "cpu") if not step.is_fused]
            raise ValueError(
                f"cache='device' keeps pixels on the GPU, but {called[-1] if called else 'collate_fn'} runs on the "
                "CPU. Use cache='ram'."
            )
        results = [each.first.after for each in plan.view_plans(plan.first.after) or [plan]]
        gives_integers = plan.is_fused and not any(result.dtype.is_floating_point for result in results)
        if self._dtype and gives_integers and not self._collate_fn:
            raise needs_floats(self._dtype)

    def _open(self, flat: FlatDataset, share: Array | None) -> None:
        self.flat, self._share = flat, share
        if self._cache and not all(map(has_plan, flat.datasets)):
            raise ValueError("cache= does not work with a dataset's own __getitem__. Leave it out.")
        self._readers: dict[int, PackReader] = {}
        owner, index = (flat.owner, flat.index) if share is None else (flat.owner[share], flat.index[share])
        for number in self.plans():
            pack = flat.datasets[number].pack
            samples = np.unique(index[owner == number]) if self._cache else index[:0]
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


def _path_of(dataset: Any, samples: Array, i: int) -> str:
    return dataset.pack.path(samples[i])


def _index_of(indices: Array, i: int) -> str:
    return f"sample {indices[i]}"
