"""A batch's whole images on a device. torch has few kernels for uint16, so there int16 stands for its bits."""

from dataclasses import dataclass

import numpy as np
import torch

from readers.format.index import Array

# Tensor cores want sizes that are a multiple of this.
ALIGN = 8


@dataclass(frozen=True)
class Pixels:
    """Images of any sizes in one flat tensor, with `slack` finite values after the last.

    Value (y, x, c) of image i is flat[start[i] + y * row_step[i] + x * column_step + c * channel_step[i]].
    """

    flat: torch.Tensor
    channels: int
    start: Array
    row_step: Array
    channel_step: Array
    column_step: int
    is_consecutive: bool = False  # whether `flat` is the batch's own, and starts with its interleaved images

    @classmethod
    def interleaved(cls, flat: torch.Tensor, channels: int, start: Array, shapes: Array) -> "Pixels":
        return cls(flat, channels, start, shapes[:, 1] * channels, np.ones_like(start), channels, True)

    @classmethod
    def planar(cls, flat: torch.Tensor, channels: int, start: Array, shapes: Array) -> "Pixels":
        return cls(flat, channels, start, shapes[:, 1], shapes[:, 0] * shapes[:, 1], 1)

    @classmethod
    def of_batch(cls, images: torch.Tensor) -> "Pixels":
        count, height, width, channels = images.shape
        shapes = np.tile([height, width], (count, 1))
        flat = torch.nn.functional.pad(images.flatten(), (0, slack(shapes, channels)))
        return cls.interleaved(flat, channels, np.arange(count) * images[0].numel(), shapes)

    def part(self, samples: slice) -> "Pixels":
        """Returns some of the images, which are then no longer a batch's own."""
        steps = self.row_step[samples], self.channel_step[samples], self.column_step
        return Pixels(self.flat, self.channels, self.start[samples], *steps)

    def image(self, i: int, height: int, width: int) -> torch.Tensor:
        """Returns a [C, H, W] view."""
        steps = int(self.channel_step[i]), int(self.row_step[i]), self.column_step
        return self.flat.as_strided((self.channels, height, width), steps, int(self.start[i]))

    def as_batch(self, shapes: Array) -> torch.Tensor | None:
        """Returns a [B, H, W, C] view, if the images already lie so."""
        if not self.is_consecutive or (shapes != shapes[0]).any():
            return None
        shape = (len(shapes), *shapes[0].tolist(), self.channels)
        return self.flat[: np.prod(shape)].view(shape)


def slack(shapes: Array, channels: int) -> int:
    """Rows are fetched at the batch's greatest width, so the last may be read past its end."""
    return (int(shapes[:, 1].max()) + ALIGN) * channels


def upload(array: Array | torch.Tensor, device: torch.device) -> torch.Tensor:
    tensor = torch.as_tensor(array, device="cpu")
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=device.type == "cuda")


def device_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.int16 if dtype == torch.uint16 else dtype


def as_floats(images: torch.Tensor, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return (images.view(torch.uint16) if images.dtype == torch.int16 else images).to(dtype)
