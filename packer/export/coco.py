"""A split's boxes as a COCO file, in pixels of the exported images."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from readers.format.pack import Pack


def coco_text(pack: Pack, number: int, samples: range, paths: Sequence[str]) -> Iterator[str]:
    field, boxes = pack.header.fields[number], pack.ragged(f"field{number}")
    category_ids = field.category_ids if None not in field.category_ids[1:] else range(len(field.classes))
    image_ids = list(map(pack.image_id, samples))
    if len(set(image_ids)) < len(samples) or not all(isinstance(i, int) for i in image_ids):
        image_ids = [sample + 1 for sample in samples]
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for sample, image_id in zip(samples, image_ids, strict=True):
        geometry = pack.geometry(sample)
        (top, left), (height, width) = geometry.corner, geometry.content
        images.append({"id": image_id, "file_name": paths[sample], "height": height, "width": width})
        for corners, label, iscrowd, difficult in boxes[sample].tolist():
            x1, y1, x2, y2 = corners.tolist()
            bbox = [x1 - left, y1 - top, x2 - x1, y2 - y1]
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": category_ids[label]}
            annotations.append(
                {**ids, "bbox": bbox, "area": bbox[2] * bbox[3], "iscrowd": iscrowd, "difficult": difficult}
            )
    categories = [{"id": i, "name": name} for i, name in zip(category_ids, field.classes, strict=True)][1:]
    yield json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": categories})
