"""Gets a batch's whole images onto the device: through nvJPEG, or through CPU threads and one copy."""

from dataclasses import dataclass

import torch

from readers.augment.inputs import DeviceInputs, Inputs
from readers.augment.kernels.batch.pixels import Pixels, device_dtype, slack
from readers.decode import torchvision_reads
from readers.format.buffers import offsets_of
from readers.loader.cuda import Cuda
from readers.loader.threads import Threads


@dataclass(frozen=True)
class Decoders:
    threads: Threads
    device: torch.device
    cuda: Cuda | None

    def decode(self, inputs: Inputs) -> Pixels:
        if isinstance(inputs, DeviceInputs):
            return inputs.pixels
        shapes, _, channels = inputs.layout
        if self.cuda and torchvision_reads(inputs.codec):
            with self.cuda.nvjpeg_turn() as is_nvjpegs:
                if is_nvjpegs:
                    flat = self.cuda.decode(inputs.fetch(slice(0, len(shapes))).arrays(), slack(shapes, channels))
                    return Pixels.planar(flat, channels, offsets_of(shapes, channels)[:-1], shapes)
        return self._decode_on_host(inputs)

    def _decode_on_host(self, inputs: Inputs) -> Pixels:
        shapes, dtype, channels = inputs.layout
        offsets = offsets_of(shapes, channels)
        flat = self.threads.empty((int(offsets[-1]) + slack(shapes, channels),), device_dtype(dtype))
        memory, starts = flat.view(torch.uint8).numpy(), (offsets * dtype.itemsize).tolist()
        memory[starts[-1] :] = 0
        self.threads.share(
            lambda part: inputs.decode_into(part, memory[starts[part.start] : starts[part.stop]]), len(shapes)
        )
        return Pixels.interleaved(flat.to(self.device, non_blocking=True), channels, offsets[:-1], shapes)
