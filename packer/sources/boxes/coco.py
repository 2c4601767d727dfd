"""COCO JSON: one file, or a folder with one for each split."""

import json
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from packer.errors import BuildError
from packer.sources.boxes.objects import Box, Objects, box_source, declared_shape, numbers
from packer.sources.finder import Finder, as_path
from packer.sources.source import Item, Request, Source
from packer.sources.splits import split_in, splits_of_shards

# As COCO itself, CVAT and Roboflow name them
COCO_NAME = re.compile(r"(.*/)?(instances(_[^/]*)?|_annotations\.coco)\.json", re.IGNORECASE)


def open_coco(request: Request, names: Sequence[str] = ()) -> Source:
    """`names` are relative to the source, if that is a folder."""
    home = request.path if names else request.path.absolute().parent
    splits = splits_of_shards(names) if len(names) > 1 else [split_in(names[0] if names else request.path.name)]
    root = request.root or (home.parent if not names and home.name.lower() == "annotations" else home)
    finder, entries, notes = Finder(root, request.left_out), list[tuple[Item, Objects]](), []
    categories: dict[str, int] = {}
    for name, split in zip(names or [request.path.name], splits, strict=True):
        try:
            document = json.loads((home / name).read_bytes(), object_hook=_without_outlines)
            classes, paths = _classes(document["categories"]), [as_path(i["file_name"]) for i in document["images"]]
            objects, orphans = _objects(document, classes)
        except (ValueError, LookupError, TypeError) as error:
            found = f"{error} is missing" if isinstance(error, KeyError) else error
            hint = " For one row on each line, name it .jsonl." * ("Extra data" in str(error))
            raise BuildError(f"{home / name} is not a COCO file of boxes ({found}).{hint}") from None
        for category, class_name in classes.items():
            if categories.setdefault(class_name, category) != category:
                raise BuildError(f"{home / name} gives {class_name!r} another id than the other splits do. Mend it.")
        beside = [posixpath.join(posixpath.dirname(name), path) for path in paths]
        items = finder.items(beside if any(map(finder.exact, beside)) else paths, [split] * len(paths))
        if paths and all(item.where for item in items):
            raise BuildError(f"No image of {name}, such as {paths[0]!r}, is in {root}. Give their folder with --root.")
        entries += zip(items, objects, strict=True)
        notes += [f"Boxes of {name} ignored for naming no listed image: {orphans:,}"] * bool(orphans)
    return box_source("coco", root, entries, dict(sorted(categories.items(), key=lambda pair: pair[1])), notes)


def _without_outlines(entry: dict[str, Any]) -> dict[str, Any]:
    """They are most of a file, and would be most of the memory."""
    entry.pop("segmentation", None)
    return entry


def _id(value: Any) -> Any:
    """pandas writes 7 as 7.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _classes(categories: list[dict[str, Any]]) -> dict[int, str]:
    names = {int(category["id"]): str(category["name"] or category["id"]).strip() for category in categories}
    if len(names) < len(categories):
        raise ValueError("two categories have the same id")
    uses = Counter(names.values())
    return {category: name if uses[name] == 1 else f"{name} ({category})" for category, name in names.items()}


def _objects(document: dict[str, Any], classes: dict[int, str]) -> tuple[list[Objects], int]:
    """For each image, and the number of annotations that belong to none."""
    by_image = defaultdict(list)
    for annotation in document.get("annotations", ()):
        by_image[str(_id(annotation["image_id"]))].append(annotation)
    if len({str(_id(image["id"])) for image in document["images"]}) < len(document["images"]):
        raise ValueError("two images have the same id")
    found = []
    for image in document["images"]:
        try:
            boxes = [_box(annotation, classes) for annotation in by_image.pop(str(_id(image["id"])), ())]
            found.append(Objects(_id(image["id"]), boxes, declared_shape(image.get("height"), image.get("width"))))
        except (ValueError, KeyError, TypeError) as error:
            found.append(Objects(_id(image["id"]), problem=f"its annotation is malformed ({error})"))
    return found, sum(map(len, by_image.values()))


def _box(annotation: dict[str, Any], classes: dict[int, str]) -> Box:
    if len(annotation.get("bbox") or ()) != 4:
        raise ValueError("bbox must be x, y, width and height")
    if (name := classes.get(int(annotation["category_id"]))) is None:
        raise ValueError(f"no category has the id {annotation['category_id']}")
    x, y, width, height = numbers(annotation["bbox"])
    flags = (bool(int(annotation.get(flag) or 0)) for flag in ("iscrowd", "difficult"))
    return Box(x, y, x + width, y + height, name, *flags)
