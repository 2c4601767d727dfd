"""COCO JSON: one file, or a folder with one for each split."""

import json
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from packer.errors import BuildError
from packer.sources.boxes.objects import Box, Objects, box_source, declared_shape, numbers
from packer.sources.finder import Finder, as_path
from packer.sources.limits import TOO_DEEP, check_regular
from packer.sources.progress import counted
from packer.sources.shard_names import splits_of_paths
from packer.sources.source import Item, Request, Source
from packer.sources.splits import split_in

# As COCO itself, CVAT and Roboflow name them
COCO_NAME = re.compile(r"(.*/)?(instances(_[^/]*)?|_annotations\.coco)\.json", re.IGNORECASE)


class _Document(NamedTuple):
    classes: dict[int, str]
    paths: list[str]
    objects: list[Objects]  # for each of the paths
    orphans: int  # annotations that name no listed image


def open_coco(request: Request, names: Sequence[str] = ()) -> Source:
    """`names` are relative to the source, if that is a folder."""
    home = request.path if names else request.path.absolute().parent
    root = request.root or (home.parent if not names and home.name.lower() == "annotations" else home)
    names = names or [request.path.name]
    splits = splits_of_paths([name[: -len(".json")] for name in names]) if len(names) > 1 else [split_in(names[0])]
    documents = {name: _read(home / name, request.on_listed) for name in names}
    finder, entries, notes = Finder(root, request), list[tuple[Item, Objects]](), []
    beside = {
        name: [posixpath.join(posixpath.dirname(name), path) for path in document.paths]
        for name, document in documents.items()
    }
    # If one file lies among its images, so do those of its name in other folders, even where their images are gone.
    among_images = {posixpath.basename(name) for name in names if any(map(finder.exact, beside[name]))}
    categories: dict[str, int] = {}
    for (name, document), split in zip(documents.items(), splits, strict=True):
        for category, class_name in document.classes.items():
            if categories.setdefault(class_name, category) != category:
                raise BuildError(f"{home / name} gives {class_name!r} another id than the other splits do. Mend it.")
        paths = beside[name] if posixpath.basename(name) in among_images else document.paths
        items = finder.items(paths, [split] * len(paths), home / name)
        if paths and all(item.where for item in items):
            raise BuildError(f"No image of {name}, such as {paths[0]!r}, is in {root}. Give their folder with --root.")
        entries += zip(items, document.objects, strict=True)
        if document.orphans:
            notes.append(f"Boxes of {name} ignored for naming no listed image: {document.orphans:,}")
    return box_source("coco", root, entries, dict(sorted(categories.items(), key=lambda pair: pair[1])), notes)


def _read(path: Path, on_listed: Callable[[int], None]) -> _Document:
    check_regular(path)
    try:
        document = json.loads(path.read_bytes(), object_hook=_without_outlines)
        classes = _classes(document["categories"])
        paths = [as_path(image["file_name"]) for image in document["images"]]
        return _Document(classes, paths, *_objects(document, classes, on_listed))
    except RecursionError:
        raise BuildError(f"{path} is not a COCO file of boxes ({TOO_DEEP}). Export it again.") from None
    except (ValueError, LookupError, TypeError) as error:
        found = f"{error} is missing" if isinstance(error, KeyError) else error
        hint = " For one row on each line, name it .jsonl." if "Extra data" in str(error) else ""
        raise BuildError(f"{path} is not a COCO file of boxes ({found}).{hint}") from None


def _without_outlines(entry: dict[str, Any]) -> dict[str, Any]:
    """They are most of a file, and would be most of the memory."""
    entry.pop("segmentation", None)
    return entry


def _id(value: Any) -> Any:
    """pandas writes 7 as 7.0."""
    if isinstance(value, list | dict):
        raise ValueError("an id is neither a number nor a text")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _classes(categories: list[dict[str, Any]]) -> dict[int, str]:
    names = {int(category["id"]): str(category["name"] or category["id"]).strip() for category in categories}
    if len(names) < len(categories):
        raise ValueError("two categories have the same id")
    uses = Counter(names.values())
    return {category: name if uses[name] == 1 else f"{name} ({category})" for category, name in names.items()}


def _objects(
    document: dict[str, Any], classes: dict[int, str], on_listed: Callable[[int], None]
) -> tuple[list[Objects], int]:
    """For each image, and the number of annotations that belong to none."""
    by_image = defaultdict(list)
    for annotation in document.get("annotations", ()):
        by_image[str(_id(annotation["image_id"]))].append(annotation)
    if len({str(_id(image["id"])) for image in document["images"]}) < len(document["images"]):
        raise ValueError("two images have the same id")
    found = []
    for image in counted(document["images"], on_listed):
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
