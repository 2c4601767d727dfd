"""Indices to finished batches: which path each dataset takes, and what lasts from one pass to the next."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from readers.format.index import Array
from readers.loader.buffers import Buffers
from readers.loader.collate import check_alike, collate_images, deliver, needs_floats
from readers.loader.cuda import Cuda
from readers.loader.feed import SMALL_PIXELS, Feed, crops_as_batch
from readers.loader.jobs import Job, jobs_of
from readers.loader.order import Batch
from readers.loader.parts import Parts, is_fusable, parts_of
from readers.loader.plan import Plan, plan_for
from readers.loader.records import Records
from readers.loader.sources import Cache, Context, DeviceCache, PackSource, RamCache
from readers.loader.threads import Threads
from readers.machine import usable_memory_bytes
from readers.transforms import as_pil

# Batch operations need about this much scratch memory for each pixel that they work on.
_SCRATCH_BYTES_PER_PIXEL = 16
_PADDED_PIXELS = 1 << 26
_MERGED_SAMPLES = 2048
_CACHE_SHARE = 0.9


class Batches:
    def __init__(
        self,
        dataset: Any,
        *,
        collate_fn: Callable[[list[Any]], Any] | None,
        device: torch.device,
        dtype: torch.dtype | None,
        threads: int,
        cache: str | None,
    ) -> None:
        self._dataset = dataset
        self._collate_fn, self._device, self._dtype, self._threads = collate_fn, device, dtype, threads
        self._cuda = Cuda(device, threads) if device.type == "cuda" else None
        self._work_device = device if self._cuda else torch.device("cpu")
        self._padded_pixels = _PADDED_PIXELS
        self._cache = "ram" if cache and not crops_as_batch(self._work_device) else cache
        self._open(parts_of(dataset))

    def _open(self, parts: Parts) -> None:
        self._parts = parts
        if self._cache and not all(map(is_fusable, parts.datasets)):
            raise ValueError("cache= works with neither a gray16 pack nor a dataset's own __getitem__. Leave it out.")
        self._sources = {n: self._source(n) for n in self._plans()}
        self._allocate([source for source in self._sources.values() if isinstance(source, Cache)])

    def run(self, batches: Iterable[Batch]) -> Iterator[tuple[Array, Any]]:
        """Each batch's indices, and the batch."""
        if not (parts := parts_of(self._dataset)).same_as(self._parts):  # users edit a Subset's indices between epochs
            self._open(parts)
        with Threads(self._threads) as threads:
            buffers = Buffers(pinned=self._cuda is not None)
            context = Context(
                threads=threads,
                buffers=buffers,
                device=self._work_device,
                cuda=self._cuda,
                padded_pixels=self._padded_pixels,
            )
            plans = self._plans()
            feeds = {n: Feed(self._parts.datasets[n], plan, self._sources[n], context) for n, plan in plans.items()}

            def make(job: Job) -> Any:
                for number, _, samples in self._parts.groups(job.coming):
                    if number in feeds:
                        feeds[number].source.prefetch(samples)
                return deliver(self._make(job.merged, feeds, context), self._device, self._dtype)

            def run(job: Job) -> tuple[Job, Any]:
                return job, self._cuda.make(lambda: make(job)) if self._cuda else make(job)

            for job, made in threads.ahead(run, jobs_of(batches, self._merged_samples(plans))):
                yield from job.split(self._cuda.hand_over(*made) if self._cuda else made)

    def describe(self) -> Iterator[str]:
        plans, device = self._plans(), self._work_device
        for number, dataset in enumerate(self._parts.datasets):
            if number not in plans:
                yield f"{type(dataset).__name__}.__getitem__: per sample, on CPU threads"
                continue
            plan, unbatched = plans[number], self._unbatched(plans)
            early = "cpu" if unbatched or plan.per_sample else device
            cuda = self._cuda if early != "cpu" and self._cache != "ram" else None
            decoders = "CPU threads" if not cuda else "nvJPEG and CPU threads" if cuda.cpu_helps else "nvJPEG"
            reading = f"decode: {decoders}"
            yield repr(dataset)
            yield f"  {reading if self._sources[number].records.is_jpeg else 'read: CPU threads'}" + (
                f", once (cache={self._cache!r})" if self._cache else ""
            )
            yield from (f"  {_name(step)}: fused, on {early}" for step in plan.leading)
            yield from (f"  {_name(step)}: per sample, on CPU threads" for step in plan.middle if step is not as_pil)
            late = "per sample, on CPU threads" if unbatched or not plan.finish else f"fused, on {device}"
            yield from (f"  {_name(step)}: {late}" for step in plan.trailing)
            if dataset.normalize and not dataset.stored_normalized:
                yield f"  normalize: {late}"

    def _plans(self) -> dict[int, Plan]:
        """Made afresh for each pass, since users change transforms between epochs."""
        plans = {n: plan_for(d, self._dtype) for n, d in enumerate(self._parts.datasets) if is_fusable(d)}
        for plan in plans.values():
            if self._cache == "device" and (plan.per_sample or self._collate_fn):
                culprit = _name(plan.middle[-1]) if plan.middle else "collate_fn" if self._collate_fn else "normalize"
                raise ValueError(
                    f"cache='device' keeps pixels on the GPU, but {culprit} runs on the CPU. Use cache='ram'."
                )
            if (
                self._dtype
                and not (plan.middle or self._collate_fn)
                and plan.finish
                and plan.finish.dtype == torch.uint8
            ):
                raise needs_floats(self._dtype)
        return plans

    def _unbatched(self, plans: dict[int, Plan]) -> bool:
        """Whether whole samples must be made one by one, and then collated."""
        several = len(self._parts.datasets) > 1
        mixed = len(plans) < len(self._parts.datasets) or (several and any(p.per_sample for p in plans.values()))
        return mixed or self._collate_fn is not None

    def _merged_samples(self, plans: dict[int, Plan]) -> int:
        """Where a batch costs less than the Python that steers it, this many samples are made at once."""
        dataset = self._parts.datasets[0]
        if len(self._parts.datasets) > 1 or self._unbatched(plans) or plans[0].per_sample or dataset.target_transform:
            return 0
        recipe, fields = dataset.pack.header.recipe, dataset.pack.header.fields
        if len(fields) > 1 or (fields and fields[0].kind == "text"):  # such targets are no tensor to split
            return 0
        shapes = self._sources[0].records.shapes(self._parts.index[:_MERGED_SAMPLES])
        if not len(shapes) or not (plans[0].fixes_size or (recipe.size and recipe.fit != "short")):
            return 0
        area = max(shapes.prod(1).mean(), plans[0].draw(shapes, np.zeros(len(shapes), np.uint64)).shapes[0].prod())
        if self._cache == "device":
            return min(_MERGED_SAMPLES, int(self._padded_pixels / area / 2))
        return _MERGED_SAMPLES // 4 if area <= SMALL_PIXELS else 0

    def _make(self, batch: Batch, feeds: dict[int, Feed], context: Context) -> Any:
        groups = self._parts.groups(batch.indices)
        order = np.argsort(np.concatenate([positions for _, positions, _ in groups]))
        if self._unbatched({number: feed.plan for number, feed in feeds.items()}):
            made: list[Any] = []
            for number, positions, own in groups:
                dataset = self._parts.datasets[number]
                if feed := feeds.get(number):
                    made += zip(feed.each(own, batch.keys[positions]), dataset.read_targets(own.tolist()), strict=True)
                else:
                    made += context.threads.each(lambda i: dataset[own.item(i)], len(own))  # noqa: B023
            return self._collate([made[i] for i in order], batch, context)
        images = [feeds[number].batch(own, batch.keys[positions]) for number, positions, own in groups]
        targets = [
            target for number, _, own in groups for target in self._parts.datasets[number].read_targets(own.tolist())
        ]
        if len(groups) == 1:
            return [images[0], *default_collate([(target,) for target in targets])]
        check_alike([part[0] for part in images], lambda i: f"sample {batch.indices[groups[i][1][0]]}")
        joined = torch.cat([part.permute(0, 2, 3, 1) for part in images])[
            deliver(torch.from_numpy(order), context.device, None)
        ]
        return [joined.permute(0, 3, 1, 2), *default_collate([(targets[i],) for i in order])]

    def _collate(self, samples: list[Any], batch: Batch, context: Context) -> Any:
        if self._collate_fn:
            return self._collate_fn(samples)
        if type(samples[0]) not in (tuple, list):
            return default_collate(samples)
        images = collate_images([sample[0] for sample in samples], lambda i: f"sample {batch.indices[i]}", context)
        return [images, *default_collate([tuple(sample[1:]) for sample in samples])]

    def _source(self, number: int) -> PackSource:
        records = Records(self._parts.datasets[number].pack)
        samples = np.unique(self._parts.index[self._parts.owner == number]) if self._cache else np.empty(0)
        if not len(samples):
            return PackSource(records)
        return (DeviceCache if self._cache == "device" else RamCache)(records, samples)

    def _allocate(self, caches: list[Cache]) -> None:
        needed = sum(cache.size_bytes for cache in caches)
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
            self._padded_pixels = max(_PADDED_PIXELS, (free - needed) // 6 // _SCRATCH_BYTES_PER_PIXEL)
        for cache in caches:
            cache.allocate(self._work_device)


def _name(step: Any) -> str:
    return getattr(step, "__name__", type(step).__name__)
