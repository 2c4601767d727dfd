"""The images that a program starts from: a pack's records, or pixels in memory."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from readers.augment.kernels.batch.pixels import Pixels
from readers.augment.primitives import Layout
from readers.format.buffers import Images, Records, Scratch, address_of
from readers.format.codecs import Codec
from readers.format.codecs.raw import RawCodec
from readers.format.index import Array
from readers.format.pack import Pack

TORCH_DTYPES: dict[np.dtype, torch.dtype] = {
    np.dtype(np.uint8): torch.uint8,
    np.dtype(np.uint16): torch.uint16,
    np.dtype(np.float16): torch.float16,
    np.dtype(np.float32): torch.float32,
}


class Inputs:
    """A batch's images, not yet decoded. `fetch` returns the records of a run of them."""

    def __init__(self, codec: Codec, shapes: Array, fetch: Callable[[slice], Records]) -> None:
        self.codec, self.fetch = codec, fetch
        self.layout = Layout(shapes, TORCH_DTYPES[codec.dtype], codec.channels)
        self.needs_decoding = codec.is_compressed

    @classmethod
    def of_pixels(cls, images: Sequence[Array]) -> "Inputs":
        """Takes contiguous [H, W, C] arrays that have one dtype and one number of channels."""
        codec = RawCodec.of_pixels(images[0].dtype, images[0].shape[2])
        shapes = np.array([image.shape[:2] for image in images], np.int64)
        return cls(codec, shapes, lambda run: Records.of_arrays([i.reshape(-1).view(np.uint8) for i in images[run]]))

    @classmethod
    def in_memory(cls, codec: Codec, shapes: Array, memory: Array, starts: Array) -> "Inputs":
        """Takes a codec of plain pixels, and where each image starts in the uint8 `memory`."""
        lengths, addresses = shapes[:, 0] * shapes[:, 1] * codec.pixel_bytes, address_of(memory) + starts

        def fetch(run: slice) -> Records:
            spans = starts[run], lengths[run]
            return Records(
                addresses[run], lengths[run], lambda: [memory[at : at + size] for at, size in zip(*spans, strict=True)]
            )

        return cls(codec, shapes, fetch)

    def part(self, samples: slice) -> "Inputs":
        first = samples.start
        return Inputs(
            self.codec, self.layout.shapes[samples], lambda run: self.fetch(slice(first + run.start, first + run.stop))
        )

    def decode_into(self, run: slice, out: Array) -> None:
        self.codec.decode_into(self.fetch(run), self.layout.shapes[run], out)

    def decode_windows(self, run: slice, windows: Array, scratch: Scratch) -> Images:
        return self.codec.decode_windows(self.fetch(run), self.layout.shapes[run], windows, scratch)


class DeviceInputs(Inputs):
    """Images that are on the device already. They have no records."""

    def __init__(self, layout: Layout, pixels: Pixels) -> None:
        self.layout, self.pixels = layout, pixels

    def part(self, samples: slice) -> "DeviceInputs":
        return DeviceInputs(self.layout._replace(shapes=self.layout.shapes[samples]), self.pixels.part(samples))


class PackInputs(Inputs):
    """Samples of a pack. A record that does not decode raises a PackError that names it."""

    def __init__(self, pack: Pack, samples: Array, shapes: Array, fetch: Callable[[Array], Records]) -> None:
        super().__init__(pack.codec, shapes, lambda run: fetch(samples[run]))
        self._pack, self._samples, self._fetch_samples = pack, samples, fetch

    def part(self, samples: slice) -> Inputs:
        return PackInputs(self._pack, self._samples[samples], self.layout.shapes[samples], self._fetch_samples)

    def decode_into(self, run: slice, out: Array) -> None:
        try:
            super().decode_into(run, out)
        except ValueError as error:
            raise self._pack.undecodable(self._culprit(run), error) from error

    def decode_windows(self, run: slice, windows: Array, scratch: Scratch) -> Images:
        try:
            return super().decode_windows(run, windows, scratch)
        except ValueError as error:
            raise self._pack.undecodable(self._culprit(run), error) from error

    def _culprit(self, run: slice) -> int:
        for sample in self._samples[run].tolist():
            try:
                self.codec.decode(*self._pack.read(sample))
            except ValueError:
                break
        return sample
