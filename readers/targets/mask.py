"""A semantic mask, as an int64 [H, W] `tv_tensors.Mask`."""

from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors

from readers.augment.spatial import transform_mask
from readers.format.index import Array
from readers.targets.target import Batch, Target


class MaskTarget(Target):
    traits = frozenset({"masks"})

    def read(self, batch: Batch) -> list[Any]:
        def mask_of(i: int) -> torch.Tensor:
            mask = self._moved(batch, i).astype(np.int64, order="C")
            return torch.from_numpy(mask).as_subclass(tv_tensors.Mask)

        return batch.workers.each(mask_of, len(batch.samples))

    def stacked(self, batch: Batch) -> torch.Tensor:
        count, (height, width) = len(batch.samples), batch.shapes[0].tolist()
        masks = batch.workers.memory(count * height * width * 8).view(np.int64).reshape(count, height, width)
        batch.workers.each(lambda i: np.copyto(masks[i], self._moved(batch, i)), count)
        return torch.from_numpy(masks)

    def _moved(self, batch: Batch, i: int) -> Array:
        return transform_mask(batch.moves, batch.pack.load(self.number, batch.samples[i]), i)
