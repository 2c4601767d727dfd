"""A detector's predictions, back in the source's own terms."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from readers.format.pack import Pack
from readers.transforms import Transform, callables_in


def check_no_random_moves(transform: Transform | None) -> None:
    """A flip, say, keeps the shape, so `coco_rows` could not tell."""
    for kind in map(type, callables_in(transform)):
        if kind.__module__ == "torchvision.transforms.v2._geometry" and kind.__name__.startswith(("Random", "Elastic")):
            raise ValueError(
                f"{kind.__name__} moves pixels, so predictions cannot be mapped back. Evaluate without it."
            )


def coco_rows(
    pack: Pack, sample: int, prediction: Mapping[str, Any], target: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    geometry, number = pack.geometry(sample), pack.header.field_of_kind("boxes")
    if number is None:
        raise ValueError(f"{pack.root} has no boxes.")
    if tuple(canvas := getattr(target["boxes"], "canvas_size", geometry.canvas)) != geometry.canvas:
        raise ValueError(
            "The transform turned a sample of {}x{} into {}x{}, so its predictions cannot be mapped back. ".format(
                *geometry.canvas, *canvas
            )
            + "Evaluate without resizing or cropping, on a pack of the size that you want."
        )
    scale, shift = np.tile(geometry.scale_and_shift(), 2)
    corners = (np.reshape(prediction["boxes"].tolist(), (-1, 4)) - shift) / scale
    corners, image_id = corners.clip(0, np.tile(geometry.source[::-1], 2)).tolist(), pack.image_id(sample)
    for (x1, y1, x2, y2), label, score in zip(
        corners, prediction["labels"].tolist(), prediction["scores"].tolist(), strict=True
    ):
        if (category_id := pack.header.fields[number].category_ids[label]) is not None:
            yield {"image_id": image_id, "category_id": category_id, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
