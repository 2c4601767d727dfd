"""Where a batch's decoded pixels come from: the pack, through CPU threads or nvJPEG, or a cache in front of it."""

from dataclasses import dataclass

import numpy as np
import torch

from readers.format.codecs import decode_jpeg
from readers.format.index import Array
from readers.loader.batched import Pixels, slack
from readers.loader.buffers import Buffers
from readers.loader.cuda import Cuda
from readers.loader.records import Records
from readers.loader.threads import Threads


@dataclass(frozen=True, kw_only=True)
class Context:
    """What one pass works with."""

    threads: Threads
    buffers: Buffers
    device: torch.device  # where batch operations run
    cuda: Cuda | None
    padded_pixels: int  # the most that a batch operation may work on


class PackSource:
    def __init__(self, records: Records) -> None:
        self.records = records
        recipe = records.pack.header.recipe
        self.channels = recipe.channels
        self.dtype = torch.float16 if recipe.codec == "float16" else torch.uint8
        self.is_jpeg = records.is_jpeg

    def views(self, samples: Array) -> list[Array]:
        """Each sample's bytes on the host: a JPEG if `is_jpeg`, else [H, W, C] pixels."""
        return self.records.views(samples)

    def must_decode(self, samples: Array) -> bool:
        return self.is_jpeg

    def prefetch(self, samples: Array) -> None:
        self.records.prefetch(samples)

    def pixels(self, samples: Array, shapes: Array, context: Context) -> Pixels:
        """The whole images on the context's device."""
        if not (self.is_jpeg and context.cuda):
            return self._through_host(samples, shapes, context)
        with context.cuda.nvjpeg_turn() as nvjpeg:
            if not nvjpeg:
                return self._through_host(samples, shapes, context)
            flat = context.cuda.decode(self.views(samples), slack(shapes, self.channels))
        return Pixels.planar(flat, self.channels, self.bounds(shapes)[:-1], shapes)

    def _through_host(self, samples: Array, shapes: Array, context: Context) -> Pixels:
        bounds = self.bounds(shapes)
        flat = context.buffers.empty((bounds[-1] + slack(shapes, self.channels),), self.dtype)
        memory, starts = flat.numpy(), bounds.tolist()
        memory[bounds[-1] :] = 0

        def fill(part: slice) -> None:
            views, out = self.views(samples[part]), memory[starts[part.start] : starts[part.stop]].view(np.uint8)
            if self.is_jpeg:
                for i, view in enumerate(views, part.start):
                    decode_jpeg(view, self.channels, memory[starts[i] : starts[i + 1]])
            elif len(out) < len(views) << 14:  # a tensor per record would cost more than its copy
                out[:] = np.frombuffer(b"".join(views), np.uint8)  # type: ignore[arg-type]
            else:
                torch.cat(list(map(torch.from_numpy, views)), out=torch.from_numpy(out))

        # Plain copies are one call per batch: more threads would only queue for the GIL.
        context.threads.share(fill, len(samples), 1 if self.must_decode(samples) else len(samples))
        return Pixels.interleaved(flat.to(context.device, non_blocking=True), self.channels, bounds[:-1], shapes)

    def bounds(self, shapes: Array) -> Array:
        """[B + 1]: where each image starts, in values, when they lie one after another."""
        return np.concatenate([[0], np.cumsum(shapes[:, 0] * shapes[:, 1] * self.channels)])


class Cache(PackSource):
    """Room for the decoded pixels of `samples` (sorted, unique), filled as they are first used."""

    def __init__(self, records: Records, samples: Array) -> None:
        super().__init__(records)
        self.is_jpeg = False
        self.samples = samples
        shapes = records.shapes(samples)
        self._bounds = self.bounds(shapes)
        self._size = int(self._bounds[-1]) + slack(shapes, self.channels)
        self.size_bytes = self._size * self.dtype.itemsize
        self._filled = np.zeros(len(samples), bool)

    def allocate(self, device: torch.device) -> None:
        """Called once it is known that `size_bytes` fit."""
        raise NotImplementedError

    def prefetch(self, samples: Array) -> None:
        super().prefetch(self._missing(samples))

    def must_decode(self, samples: Array) -> bool:
        return self.records.is_jpeg and len(self._missing(samples)) > 0

    def _missing(self, samples: Array) -> Array:
        return samples[~self._filled[self.samples.searchsorted(samples)]]


class RamCache(Cache):
    def allocate(self, device: torch.device) -> None:
        self._memory = np.empty(self.size_bytes, np.uint8)

    def views(self, samples: Array) -> list[Array]:
        slots = self.samples.searchsorted(samples)
        starts, ends = ((self._bounds[edge] * self.dtype.itemsize).tolist() for edge in (slots, slots + 1))
        views = [self._memory[start:end] for start, end in zip(starts, ends, strict=True)]
        missing = np.flatnonzero(~self._filled[slots])
        if len(missing):  # two threads may fill one slot at once, which is harmless: they write the same bytes
            for i, record in zip(missing, self.records.views(samples[missing]), strict=True):
                if self.records.is_jpeg:
                    decode_jpeg(record, self.channels, views[i])
                else:
                    views[i][:] = record
            self._filled[slots] = True
        return views


class DeviceCache(Cache):
    """Planar, since rows of one channel are the fastest to fetch. One stream does all its writing and reading."""

    def allocate(self, device: torch.device) -> None:
        self._flat = torch.zeros(self._size, dtype=self.dtype, device=device)
        self._pack = PackSource(self.records)
        if device.type == "cuda":
            torch.cuda.current_stream(device).synchronize()

    def pixels(self, samples: Array, shapes: Array, context: Context) -> Pixels:
        if context.cuda:
            context.cuda.borrow(self._flat)
        slots = self.samples.searchsorted(samples)
        pixels = Pixels.planar(self._flat, self.channels, self._bounds[slots], shapes)
        missing = np.flatnonzero(~self._filled[slots])
        if len(missing):
            fresh = self._pack.pixels(samples[missing], shapes[missing], context)
            for j, (i, shape) in enumerate(zip(missing.tolist(), shapes[missing].tolist(), strict=True)):
                pixels.image(i, *shape).copy_(fresh.image(j, *shape))
            self._filled[slots] = True
        return pixels
