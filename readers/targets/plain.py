"""Labels that become tensors, and the fields that every pack has."""

from typing import Any

import numpy as np
import torch

from readers.augment.spatial import Crop, Flip, Resize
from readers.targets.target import Batch, Target


class VectorTarget(Target):
    def read(self, batch: Batch) -> list[Any]:
        return [torch.from_numpy(vector.copy()) for vector in super().read(batch)]


class MultiLabelTarget(Target):
    def read(self, batch: Batch) -> list[Any]:
        count = len(self.field.classes)
        return [torch.from_numpy(np.bincount(ids, minlength=count).astype(np.float32)) for ids in super().read(batch)]


class IndexTarget(Target):
    def read(self, batch: Batch) -> list[Any]:
        return [sample - batch.first for sample in batch.samples]


class PathTarget(Target):
    def read(self, batch: Batch) -> list[Any]:
        return list(map(batch.pack.path, batch.samples))


class OriginalSizeTarget(Target):
    """The upright source's height and width."""

    def read(self, batch: Batch) -> list[Any]:
        return [
            torch.from_numpy(np.array(batch.pack.source_geometry(sample).source, np.int64)) for sample in batch.samples
        ]


class CropCornerTarget(Target):
    """The top and left of the sample within the whole source, as if that had been resized and flipped with it."""

    def read(self, batch: Batch) -> list[Any]:
        geometries = list(map(batch.pack.source_geometry, batch.samples))
        scales, shifts = np.array([geometry.scale_and_shift() for geometry in geometries]).transpose(1, 0, 2)[..., ::-1]
        corners, wholes = -shifts, scales * [geometry.source for geometry in geometries]
        for move in batch.moves:
            if isinstance(move, Crop):
                corners = corners + move.corner
            elif isinstance(move, Resize):
                corners, wholes = corners * move.size / move.shapes, wholes * move.size / move.shapes
            elif isinstance(move, Flip):
                corners = np.where(move.chosen, wholes - move.shapes - corners, corners)
        return [torch.from_numpy(corner.copy()) for corner in np.rint(corners).astype(np.int64)]
