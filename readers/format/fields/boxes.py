"""Boxes, and the keypoints that some have. Both are in pixels of the stored image."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from readers.format.fields.kind import Columns
from readers.format.fields.plain import ListKind
from readers.format.index import Array, Ragged

BACKGROUND = "__background__"
# `corners` are x1, y1, x2, y2.
BOX = np.dtype([("corners", "<f4", 4), ("label", "<u4"), ("iscrowd", "u1"), ("difficult", "u1")])


class BoxesKind(ListKind):
    """It is given each sample's BOXes with the source's id for its image, and reads the BOXes."""

    is_spatial = True

    def columns(self, name: str, values: Sequence[Any]) -> dict[str, Array]:
        image_ids = Ragged.of_texts(json.dumps(image_id) for _, image_id in values)
        return Ragged.of_arrays([boxes for boxes, _ in values], BOX).columns(name) | image_ids.columns(f"{name}-ids")

    @staticmethod
    def image_id(index: Columns, name: str, sample: int) -> int | str:
        return json.loads(index.ragged(f"{name}-ids").text(sample))


class KeypointsKind(ListKind):
    """float32 [N, K, 3] for a sample's N boxes: x, y and COCO's visibility. An invisible point is all zeros.

    The field's `details` have the K `names`, and `flip`: the point that each is in a mirror, or None if unknown.
    """

    version = 2
    is_spatial = True

    def columns(self, name: str, values: Sequence[Any]) -> dict[str, Array]:
        return Ragged.of_arrays(values, np.dtype("<f4")).columns(name)


def are_inside(points: Array, sides: Array) -> Array:
    """Takes [..., 2] as x and y. torchvision mirrors x to W - 1 - x, so the first pixel starts before 0."""
    return np.asarray(((points > -1) & (points < sides)).all(-1))
