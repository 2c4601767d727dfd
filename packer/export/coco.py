"""A split's objects as a COCO file, in pixels of the exported images."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from packer.export.cells import cell_fields, cells_of
from packer.kinds import BUILDERS
from packer.kinds.boxes import BoxesBuilder
from packer.sources.boxes.coco import OTHER_LABELS
from readers.format.fields.instances import encode_rle
from readers.format.pack import Pack


def coco_text(pack: Pack, number: int, samples: range, paths: Sequence[str]) -> Iterator[str]:
    field, others = pack.header.fields[number], [field.as_json() for field in cell_fields(pack)]
    category_ids = field.category_ids if None not in field.category_ids[1:] else range(len(field.classes))
    ids_by_name = dict(zip(field.classes[1:], category_ids[1:], strict=True))
    image_ids = list(map(pack.image_id, samples))
    if len(set(image_ids)) < len(samples) or not all(isinstance(i, int) for i in image_ids):
        image_ids = [sample + 1 for sample in samples]
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for sample, image_id in zip(samples, image_ids, strict=True):
        height, width = pack.geometry(sample).content
        image = {"id": image_id, "file_name": paths[sample], "height": height, "width": width}
        images.append(image | {OTHER_LABELS: cells_of(pack, sample)} if others else image)
        boxes = BoxesBuilder.objects(pack, number, sample).boxes
        for box, extras in zip(boxes, _extras(pack, sample, len(boxes)), strict=True):
            bbox = [box.left, box.top, box.right - box.left, box.bottom - box.top]
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": ids_by_name[box.name]}
            flags = {"iscrowd": int(box.iscrowd), "difficult": int(box.difficult)}
            annotations.append({**ids, "bbox": bbox, "area": bbox[2] * bbox[3], **flags, **extras})
    categories = [{"id": i, "name": name, **_keypoint_names(pack)} for name, i in ids_by_name.items()]
    document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    yield json.dumps(document | {OTHER_LABELS: others} if others else document)


def _extras(pack: Pack, sample: int, count: int) -> list[dict[str, Any]]:
    """Returns the mask and the keypoints of each of a sample's boxes, where the pack has those."""
    extras: list[dict[str, Any]] = [{} for _ in range(count)]
    if (number := pack.header.field_of_kind("instances")) is not None:
        instances = BUILDERS["instances"].content(pack, number, sample)
        for extra, mask in zip(extras, map(instances.mask, range(count)), strict=True):
            extra.update(segmentation=encode_rle(mask), area=int(mask.sum()))
    if (number := pack.header.field_of_kind("keypoints")) is not None:
        for extra, rows in zip(extras, BUILDERS["keypoints"].content(pack, number, sample), strict=True):
            extra.update(keypoints=rows.ravel().tolist(), num_keypoints=int((rows[:, 2] > 0).sum()))
    return extras


def _keypoint_names(pack: Pack) -> dict[str, Any]:
    if (number := pack.header.field_of_kind("keypoints")) is None:
        return {}
    details = pack.header.fields[number].details
    return {"keypoints": details["names"], "flip_idx": details["flip"]}
