"""Datasets of painted rectangles, whose masks and boxes can be checked against the pixels."""

import json

import numpy as np
from helpers import save
from PIL import Image

COLOURS = {1: (255, 0, 0), 2: (0, 255, 0)}
NAMES = {1: "red", 2: "green"}
# What a file with each EXIF orientation stores, given the upright picture
STORED = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_90",
    7: "TRANSVERSE",
    8: "ROTATE_270",
}


def paint(root, name, shape=(60, 80), boxes=((1, 10, 5, 30, 25), (2, 40, 30, 70, 55)), orientation=1):
    """Writes images/NAME and masks/STEM_mask.png. Each box is a class and its corners. Returns what `coco` takes."""
    pixels, mask = np.zeros((*shape, 3), np.uint8), np.zeros(shape, np.uint8)
    for label, left, top, right, bottom in boxes:
        pixels[top:bottom, left:right], mask[top:bottom, left:right] = COLOURS[label], label
    image, exif = Image.fromarray(pixels), Image.Exif()
    exif[274] = orientation
    image = image.transpose(Image.Transpose[STORED[orientation]]) if orientation > 1 else image
    save(image, root / "images" / name, exif=exif, quality=98, subsampling=0)
    save(Image.fromarray(mask), root / "masks" / f"{name.rpartition('.')[0]}_mask.png")
    return name, shape, boxes


def coco(path, painted, edit=lambda document: None):
    """Image ids count from 100, and category ids are ten times the labels."""
    document = {
        "info": {},
        "categories": [{"id": 10 * label, "name": name} for label, name in reversed(NAMES.items())],
        "images": [
            {"id": i, "file_name": name, "height": shape[0], "width": shape[1]}
            for i, (name, shape, _) in enumerate(painted, 100)
        ],
        "annotations": [
            {
                "id": 10 * i + n,
                "image_id": i,
                "category_id": 10 * label,
                "bbox": [x, y, x2 - x, y2 - y],
                "iscrowd": n % 2,
            }
            | {"area": (x2 - x) * (y2 - y)}
            for i, (_, _, boxes) in enumerate(painted, 100)
            for n, (label, x, y, x2, y2) in enumerate(boxes)
        ],
    }
    edit(document)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def extent(region):
    rows, columns = np.nonzero(np.asarray(region))
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) if len(rows) else None


def assert_on_paint(image, target, mask_pixels=1):
    """`image` is [C, H, W] on a 0..255 scale. Slivers at the edge may blur away, so they need not be found."""
    assert target["mask"].shape == image.shape[1:] == target["boxes"].canvas_size
    boxes = dict(zip(target["labels"].tolist(), target["boxes"].cpu().numpy(), strict=True))
    for label in COLOURS:
        painted, masked, box = (
            extent(image[label - 1].cpu() > 110),
            extent(target["mask"].cpu() == label),
            boxes.get(label),
        )
        if painted is not None and (painted[2:] - painted[:2]).min() > 3 * mask_pixels:
            assert np.abs(box - painted).max() <= 1
            assert np.abs(masked - painted).max() <= mask_pixels
        elif box is not None:
            assert (box[2:] - box[:2]).min() < 2 + 3 * mask_pixels


def voc(path, boxes, size="<width>80</width><height>60</height>"):
    corners = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    objects = (
        f"<object><name> {NAMES[label]} </name><difficult>{label - 1}</difficult>"
        f"<part><name>hand</name>{corners.format(1, 1, 2, 2)}</part>{corners.format(*box)}</object>"
        for label, *box in boxes
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"<annotation><filename>stale.jpg</filename><size>{size}</size>{''.join(objects)}</annotation>")


def yolo(path, boxes):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [
        f"{label - 1} {(x + x2) / 160} {(y + y2) / 120} {(x2 - x) / 80} {(y2 - y) / 60}"
        for label, x, y, x2, y2 in boxes
    ]
    path.write_text("\r\n".join(rows) + "\n\n")
