"""Caches of decoded pixels, in RAM or on the device. They fill as their samples are first used."""

import numpy as np
import torch

from readers.augment.inputs import TORCH_DTYPES, Inputs, PackInputs
from readers.augment.kernels.batch.pixels import Pixels, device_dtype, slack
from readers.format.buffers import Records, offsets_of
from readers.format.codecs.raw import RawCodec
from readers.format.index import Array
from readers.format.mapped import MappedRecords
from readers.format.pack import Pack
from readers.loader.decoders import Decoders


class PackReader:
    """One pack's samples, with no cache. `samples` are the pack's sample numbers."""

    size_bytes = 0

    def __init__(self, pack: Pack) -> None:
        self.pack, self._records = pack, MappedRecords(pack)

    def allocate(self, device: torch.device) -> None:
        """Called once it is known that `size_bytes` fit."""

    def is_cached(self, samples: Array) -> Array:
        return np.zeros(len(samples), bool)

    def prefetch(self, samples: Array) -> None:
        self._records.prefetch(samples[~self.is_cached(samples)])

    def inputs(self, samples: Array) -> Inputs:
        return PackInputs(self.pack, samples, self.pack.shapes(samples), self._records.fetch)

    def pixels(self, samples: Array, inputs: Inputs, decoders: Decoders) -> Pixels:
        """Returns the whole images of `inputs(samples)` on the device."""
        return decoders.decode(inputs)


class _Cache(PackReader):
    """Has room for `samples`, which are sorted and unique."""

    def __init__(self, pack: Pack, samples: Array) -> None:
        super().__init__(pack)
        self._samples, shapes = samples, pack.shapes(samples)
        self._offsets = offsets_of(shapes, pack.codec.channels)  # in values
        self._size = int(self._offsets[-1]) + slack(shapes, pack.codec.channels)
        self.size_bytes = self._size * pack.codec.dtype.itemsize
        self._filled = np.zeros(len(samples), bool)

    def is_cached(self, samples: Array) -> Array:
        return self._filled[self._samples.searchsorted(samples)]


class RamCache(_Cache):
    def allocate(self, device: torch.device) -> None:
        self._memory = np.empty(self.size_bytes, np.uint8)
        self._codec = RawCodec.of_pixels(self.pack.codec.dtype, self.pack.codec.channels)

    def inputs(self, samples: Array) -> Inputs:
        slots, stored = self._samples.searchsorted(samples), super().inputs(samples)
        starts, ends = (self._offsets[edges] * self._codec.dtype.itemsize for edges in (slots, slots + 1))
        cached = Inputs.in_memory(self._codec, stored.layout.shapes, self._memory, starts)

        def fetch(run: slice) -> Records:
            # Two threads may fill one slot at once, which is harmless: they write the same bytes.
            for i in (np.flatnonzero(~self._filled[slots[run]]) + run.start).tolist():
                stored.decode_into(slice(i, i + 1), self._memory[starts[i] : ends[i]])
                self._filled[slots[i]] = True
            return cached.fetch(run)

        return Inputs(self._codec, stored.layout.shapes, fetch)


class DeviceCache(_Cache):
    """Planar, since rows of one channel are the fastest to fetch. One stream does all its writing and reading."""

    def allocate(self, device: torch.device) -> None:
        self._flat = torch.zeros(self._size, dtype=device_dtype(TORCH_DTYPES[self.pack.codec.dtype]), device=device)
        if device.type == "cuda":
            torch.cuda.current_stream(device).synchronize()

    def pixels(self, samples: Array, inputs: Inputs, decoders: Decoders) -> Pixels:
        if decoders.cuda:
            decoders.cuda.borrow(self._flat)
        slots, shapes = self._samples.searchsorted(samples), inputs.layout.shapes
        pixels = Pixels.planar(self._flat, self.pack.codec.channels, self._offsets[slots], shapes)
        missing = np.flatnonzero(~self._filled[slots])
        if len(missing):
            fresh = decoders.decode(self.inputs(samples[missing]))
            for j, (i, shape) in enumerate(zip(missing.tolist(), shapes[missing].tolist(), strict=True)):
                pixels.image(i, *shape).copy_(fresh.image(j, *shape))
            self._filled[slots] = True
        return pixels


CACHES = {"ram": RamCache, "device": DeviceCache}
