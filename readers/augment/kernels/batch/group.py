"""The samples of a batch that get one kind of edit. Its tensors all broadcast with its images."""

from functools import cached_property

import numpy as np
import torch

from readers.augment.edits import FILL, PARAMETERS
from readers.augment.kernels.batch.pixels import upload
from readers.augment.primitives import white_of
from readers.format.index import Array


class Group:
    """`images` is float32 [N, H, W, C], padded to the batch's greatest shape, and stands for pixels of `dtype`."""

    def __init__(self, images: torch.Tensor, edits: Array, shapes: Array, dtype: torch.dtype) -> None:
        self.images, self.edits, self.shapes, self.dtype = images, edits, shapes, dtype
        self.device, self.white = images.device, white_of(dtype)
        self.host_parameters = edits[:, PARAMETERS:FILL]
        table = upload(np.column_stack([edits, shapes]).astype(np.float32), self.device)[:, None, None]
        self.parameters = table[..., PARAMETERS:FILL]
        self.amount = self.parameters[..., :1]
        self.fill = table[..., FILL : FILL + images.shape[3]]
        self.height, self.width = table[..., -2:-1], table[..., -1:]

    @cached_property
    def rows(self) -> torch.Tensor:
        return torch.arange(self.images.shape[1], device=self.device)[:, None, None]

    @cached_property
    def columns(self) -> torch.Tensor:
        return torch.arange(self.images.shape[2], device=self.device)[:, None]

    def without_padding(self, values: torch.Tensor, instead: float) -> torch.Tensor:
        if (self.shapes == self.images.shape[1:3]).all():
            return values
        return torch.where((self.rows < self.height) & (self.columns < self.width), values, instead)

    def finish(self, values: torch.Tensor) -> torch.Tensor:
        """Returns the result of a blend: torchvision clamps it, and truncates it for uint8."""
        return values.floor_() if self.dtype == torch.uint8 else values.clamp_(0, self.white)

    def rounded(self, values: torch.Tensor) -> torch.Tensor:
        return values if self.dtype.is_floating_point else values.round().clamp_(0, self.white)
