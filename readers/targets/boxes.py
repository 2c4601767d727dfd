"""Boxes, as the dict that torchvision's detectors take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torchvision import tv_tensors

from readers.augment.spatial import transform_boxes
from readers.format.geometry import Size
from readers.format.index import Array
from readers.format.pack import Pack
from readers.targets.target import Batch, Target


class Objects(NamedTuple):
    """An entry for each of a batch's stored boxes."""

    owners: Array  # its sample's position in the batch
    kept: Array  # whether it is still there after the moves

    def by_sample(self, values: Array, count: int) -> list[Array]:
        """Takes a value for each stored box, and returns those of the kept ones for each of `count` samples."""
        return np.split(values[self.kept], self.owners[self.kept].searchsorted(np.arange(1, count)))


class BoxesTarget(Target):
    is_spread = True
    traits = frozenset({"boxes"})

    def read(self, batch: Batch) -> list[Any]:
        boxes, owners = _stored_boxes(batch.pack, self.number, batch.samples)
        boxes["corners"] = corners = transform_boxes(batch.moves, boxes["corners"], owners)
        has_area = np.asarray((corners[:, 2:] > corners[:, :2]).all(1))
        batch.objects = Objects(owners, has_area if batch.is_final else ~np.isnan(corners[:, 0]))
        own_boxes = batch.objects.by_sample(boxes, len(batch.samples))
        return [
            _entries(sample_boxes, tuple(canvas), batch.pack.image_id(sample), sample - batch.first)
            for sample_boxes, canvas, sample in zip(own_boxes, batch.shapes.tolist(), batch.samples, strict=True)
        ]


def stored_corners(pack: Pack, samples: Array) -> tuple[Array, Array]:
    """Returns float32 [N, 4] for all of the samples' boxes, and each one's position in `samples`."""
    boxes, owners = _stored_boxes(pack, pack.header.field_of_kind("boxes") or 0, samples.tolist())
    return np.ascontiguousarray(boxes["corners"]), owners


def _stored_boxes(pack: Pack, number: int, samples: Sequence[int]) -> tuple[Array, Array]:
    stored = pack.labels(number, samples)
    return np.concatenate(stored), np.repeat(np.arange(len(samples)), list(map(len, stored)))


def _entries(boxes: Array, canvas: Size, image_id: int | str, index: int) -> dict[str, Any]:
    integers = {
        "labels": boxes["label"],
        "iscrowd": boxes["iscrowd"],
        "difficult": boxes["difficult"],
        "image_id": image_id if isinstance(image_id, int) and abs(image_id) < 1 << 63 else index,
        "index": index,
    }
    corners = tv_tensors.BoundingBoxes(torch.from_numpy(boxes["corners"].copy()), format="XYXY", canvas_size=canvas)
    return {"boxes": corners} | {name: torch.from_numpy(np.array(value, np.int64)) for name, value in integers.items()}
