"""Indices to finished batches, and what lasts from one pass to the next."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from readers.batching import collate_targets, stay_apart
from readers.format.index import Array
from readers.loader.batched import upload
from readers.loader.buffers import Buffers
from readers.loader.collate import check_alike, collate_images, deliver
from readers.loader.cuda import Cuda
from readers.loader.feed import Feed, crops_as_batch
from readers.loader.jobs import Job, jobs_of
from readers.loader.order import Batch
from readers.loader.parts import Parts, is_fusable, parts_of
from readers.loader.records import Records
from readers.loader.routes import Routes
from readers.loader.sources import Cache, Context, DeviceCache, PackSource, RamCache
from readers.loader.threads import Threads
from readers.machine import usable_memory_bytes

# Batch operations need about this much scratch memory for each pixel that they work on.
_SCRATCH_BYTES_PER_PIXEL = 16
_PADDED_PIXELS = 1 << 26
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
        self._sources = {n: self._source(n) for n in self._routes().plans}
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
            routes = self._routes()
            feeds = {
                n: Feed(self._parts.datasets[n], plan, self._sources[n], context) for n, plan in routes.plans.items()
            }

            def make(job: Job) -> Any:
                for number, _, samples in self._parts.groups(job.coming):
                    if number in feeds:
                        feeds[number].source.prefetch(samples)
                return deliver(self._make(job.merged, feeds, routes.unbatched, context), self._device, self._dtype)

            def run(job: Job) -> tuple[Job, Any]:
                return job, self._cuda.make(lambda: make(job)) if self._cuda else make(job)

            for job, made in threads.ahead(run, jobs_of(batches, routes.merged_samples(self._padded_pixels))):
                yield from job.split(self._cuda.hand_over(*made) if self._cuda else made)

    def describe(self) -> Iterator[str]:
        decoders = self._cuda.decoders if self._cuda else None
        return self._routes().describe(self._work_device, decoders)

    def _routes(self) -> Routes:
        return Routes(self._parts, dtype=self._dtype, cache=self._cache, has_collate_fn=self._collate_fn is not None)

    def _make(self, batch: Batch, feeds: dict[int, Feed], unbatched: bool, context: Context) -> Any:
        groups = self._parts.groups(batch.indices)
        order = np.argsort(np.concatenate([positions for _, positions, _ in groups]))
        if unbatched:
            made: list[Any] = []
            for number, positions, own in groups:
                dataset = self._parts.datasets[number]
                if feed := feeds.get(number):
                    made += feed.each(own, batch.keys[positions])
                else:
                    made += context.threads.each(lambda i: dataset[own.item(i)], len(own))  # noqa: B023
            return self._collate([made[i] for i in order], batch, context)
        parts = [feeds[number].batch(own, batch.keys[positions]) for number, positions, own in groups]
        if len(parts) == 1:
            [(images, targets)] = parts
            return [images, targets if isinstance(targets, torch.Tensor) else collate_targets(targets)]
        targets = [target for _, own in parts for target in own]
        targets, firsts = [targets[i] for i in order], [images[0] for images, _ in parts]
        if any(isinstance(images, list) for images, _ in parts) or stay_apart(firsts, targets):
            apart = [image for images, _ in parts for image in images]
            return [[apart[i] for i in order], targets]
        check_alike(firsts, lambda i: f"sample {batch.indices[groups[i][1][0]]}")
        joined = torch.cat([images.permute(0, 2, 3, 1) for images, _ in parts])[upload(order, context.device)]
        return [joined.permute(0, 3, 1, 2), collate_targets(targets)]

    def _collate(self, samples: list[Any], batch: Batch, context: Context) -> Any:
        if self._collate_fn:
            return self._collate_fn(samples)
        if type(samples[0]) not in (tuple, list):
            return default_collate(samples)
        images, *others = map(list, zip(*samples, strict=True))
        if not (others and stay_apart(images, others[0])):
            images = collate_images(images, lambda i: f"sample {batch.indices[i]}", context)
        return [images, *map(collate_targets, others)]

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
