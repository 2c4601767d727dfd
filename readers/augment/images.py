"""The images that a program has made, as tensors."""

from typing import Protocol

import numpy as np
import torch
from torch.nn.functional import pad

from readers.augment.inputs import TORCH_DTYPES, DeviceInputs, Inputs
from readers.augment.kernels.batch.pixels import Pixels, device_dtype
from readers.augment.primitives import Layout
from readers.format.buffers import offsets_of
from readers.format.codecs.raw import RawCodec
from readers.format.index import Array

_NUMPY_DTYPES = {torch_dtype: dtype for dtype, torch_dtype in TORCH_DTYPES.items()}


class FusedImages(Protocol):
    """What a program made."""

    def image(self, i: int) -> torch.Tensor:
        """Returns [C, H, W], with the channels last in memory."""

    def stacked(self) -> torch.Tensor | None:
        """Returns [B, H, W, C], or None if the images differ in shape."""

    def as_inputs(self) -> Inputs:
        """Returns them for further programs, which leave them as they are."""


class HostImages:
    """`FusedImages` that lie one after another in uint8 memory. A call to torch costs ten times one to NumPy."""

    def __init__(self, memory: Array, layout: Layout) -> None:
        self._memory, self._layout = memory, layout
        self._offsets = offsets_of(layout.shapes, layout.pixel_bytes).tolist() if len(layout.shapes) > 1 else [0]

    def image(self, i: int) -> torch.Tensor:
        return self._tensor(self._view(self._layout.shapes[i].tolist(), self._offsets[i]).transpose(2, 0, 1))

    def stacked(self) -> torch.Tensor | None:
        shapes = self._layout.shapes
        return self._tensor(self._view([len(shapes), *shapes[0].tolist()], 0)) if (shapes == shapes[0]).all() else None

    def as_inputs(self) -> Inputs:
        codec = RawCodec.of_pixels(_NUMPY_DTYPES[self._layout.dtype], self._layout.channels)
        return Inputs.in_memory(
            codec, self._layout.shapes, self._memory, np.array(self._offsets[: len(self._layout.shapes)])
        )

    def _view(self, shape: list[int], offset: int) -> Array:
        dtype = _NUMPY_DTYPES.get(self._layout.dtype, np.dtype(np.uint16))  # NumPy has no bfloat16
        return np.ndarray((*shape, self._layout.channels), dtype, self._memory, offset)

    def _tensor(self, values: Array) -> torch.Tensor:
        tensor = torch.from_numpy(values)
        return tensor if self._layout.dtype in _NUMPY_DTYPES else tensor.view(self._layout.dtype)


class DeviceImages:
    """`FusedImages` in [B, H, W, C] tensors, each padded to the greatest shape in it."""

    def __init__(self, parts: list[torch.Tensor], shapes: Array) -> None:
        self._parts, self._shapes = parts, shapes
        self._starts = np.cumsum([0, *map(len, parts)])

    def image(self, i: int) -> torch.Tensor:
        part = int(self._starts.searchsorted(i, "right")) - 1
        height, width = self._shapes[i].tolist()
        return self._parts[part][i - self._starts[part], :height, :width].contiguous().permute(2, 0, 1)

    def stacked(self) -> torch.Tensor | None:
        if (self._shapes != self._shapes[0]).any():
            return None
        return self._parts[0] if len(self._parts) == 1 else concatenate(self._parts)

    def as_inputs(self) -> Inputs:
        first, (height, width) = self._parts[0], self._shapes.max(0).tolist()
        parts = [part.view(device_dtype(first.dtype)) for part in self._parts]
        if len(parts) > 1:
            parts = [torch.cat([pad(p, (0, 0, 0, width - p.shape[2], 0, height - p.shape[1])) for p in parts])]
        return DeviceInputs(Layout(self._shapes, first.dtype, first.shape[3]), Pixels.of_batch(parts[0]))


def concatenate(batches: list[torch.Tensor]) -> torch.Tensor:
    dtype = batches[0].dtype
    return torch.cat([batch.view(device_dtype(dtype)) for batch in batches]).view(dtype)
