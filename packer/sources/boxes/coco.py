"""COCO JSON with boxes, or with only classes or captions: one file, or a folder with one for each split."""

import json
import posixpath
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from packer.errors import BuildError
from packer.options import Options
from packer.sources.boxes.keypoints import keypoint_details
from packer.sources.boxes.objects import (
    Box,
    Objects,
    Rle,
    Segmentations,
    box_source,
    declared_shape,
    notes_on_left_out,
    numbers,
    polygon_of,
)
from packer.sources.finder import Finder, are_all_missing, as_path, read_found
from packer.sources.limits import TOO_DEEP, check_regular
from packer.sources.names import spelling_key
from packer.sources.progress import counted
from packer.sources.shard_names import splits_of_paths
from packer.sources.source import Column, Item, Source
from packer.sources.splits import split_in

# As COCO itself, CVAT and Roboflow name them
COCO_NAME = re.compile(r"(.*/)?(instances(_[^/]*)?|_annotations\.coco)\.json", re.IGNORECASE)
CAPTIONS_NAME = re.compile(r"(.*/)?captions_[^/]*\.json", re.IGNORECASE)
KEYPOINTS_NAME = re.compile(r"(.*/)?([^/]*_)?keypoints(_[^/]*)?\.json", re.IGNORECASE)
# `packer export` writes other labels under this key of each image, and their kinds and classes under that of the file.
OTHER_LABELS = "packer_labels"

_LISTS = re.compile(rb'"(images|annotations|categories|licenses)"\s*:\s*\[')
_OWN_KEYS = re.compile(rb'"(file_name|image_id|licenses|categories)"')
# An annotation's keys beside its box, each with the label that it gives and what to call it
_EXTRAS = {"segmentation": ("instances", "polygons or RLE masks"), "keypoints": ("keypoints", "sets of keypoints")}


class _Document(NamedTuple):
    column: str | None  # what its annotations give: "boxes", "label" or "caption", or None if it has none
    classes: dict[int, str]
    paths: list[str]
    values: list[Any]  # for each of the paths: its Objects, or a list of its classes or captions
    orphans: int  # annotations that name no listed image
    left_out: Counter[str]
    keypoints: dict[str, Any] | None  # their details, if they were asked for
    other_labels: dict[str, Column]


class _Extras(NamedTuple):
    """What to read beside each box."""

    has_segmentation: bool
    keypoint_count: int


def starts_as_coco(head: bytes) -> bool:
    return bool(_LISTS.search(head) and _OWN_KEYS.search(head))


def open_coco(options: Options, names: Sequence[str] = ()) -> Source:
    """`names` are relative to the source, if that is a folder."""
    home = options.source if names else options.source.absolute().parent
    root = options.root or (home.parent if not names and home.name.lower() == "annotations" else home)
    names = names or [options.source.name]
    splits = splits_of_paths([name[: -len(".json")] for name in names]) if len(names) > 1 else [split_in(names[0])]
    documents = {name: _read(home / name, options) for name in names}
    column, *others = {document.column for document in documents.values()} - {None} or {"boxes"}
    if others:
        raise BuildError(f"The files {', '.join(names[:5])} hold different kinds of labels. Give one as the source.")
    finder, entries, notes = Finder(root, options), list[tuple[Item, Any]](), []
    neighbours = {
        name: [posixpath.join(posixpath.dirname(name), path) for path in document.paths]
        for name, document in documents.items()
    }
    # If one file lies among its images, so do those of its name in other folders, even where their images are gone.
    among_images = {posixpath.basename(name) for name in names if any(map(finder.exact, neighbours[name]))}
    categories: dict[str, int] = {}
    for (name, document), split in zip(documents.items(), splits, strict=True):
        for category, class_name in document.classes.items():
            if categories.setdefault(class_name, category) != category:
                raise BuildError(f"{home / name} gives {class_name!r} another id than the other splits do. Mend it.")
        paths = neighbours[name] if posixpath.basename(name) in among_images else document.paths
        items = finder.items(paths, [split] * len(paths), home / name)
        if paths and are_all_missing(items):
            raise BuildError(f"No image of {name}, such as {paths[0]!r}, is in {root}. Give their folder with --root.")
        values = document.values if document.column or column == "boxes" else [[]] * len(items)
        entries += zip(items, values, strict=True)
        if document.orphans:
            notes.append(f"Annotations of {name} ignored for naming no listed image: {document.orphans:,}")
    listed = {item.path for item, _ in entries}
    if unlisted := [path for path in finder.by_path or () if path not in listed]:
        notes.append(f"Images ignored for not being listed: {len(unlisted):,}, such as {unlisted[0]}")
    notes += finder.notes + notes_on_left_out(sum((document.left_out for document in documents.values()), Counter()))
    categories = dict(sorted(categories.items(), key=lambda pair: pair[1]))
    if column == "boxes":
        points = [document.keypoints for document in documents.values() if document.keypoints]
        if any(details != points[0] for details in points):
            raise BuildError(f"The files {', '.join(names[:5])} name different keypoints. Mend them.")
        source = box_source("coco", root, entries, categories, notes, options, points[0] if points else None)
        return replace(source, columns=source.columns | _other_labels(list(documents.values())))
    return _without_boxes(str(column), root, entries, tuple(categories), notes)


def _other_labels(documents: Sequence[_Document]) -> dict[str, Column]:
    return {
        name: replace(column, values=[cell for document in documents for cell in document.other_labels[name].values])
        for name, column in documents[0].other_labels.items()
        if all(name in document.other_labels for document in documents)
    }


def _without_boxes(
    name: str, root: Path, entries: Sequence[tuple[Item, list[str]]], classes: tuple[str, ...], notes: list[str]
) -> Source:
    lists = [values for _, values in entries]
    has_several = any(len(set(values)) > 1 for values in lists)
    if name == "caption":
        column = Column(["\n".join(" ".join(caption.split()) for caption in captions) for captions in lists], "text")
        if has_several:
            notes = [*notes, "An image's captions are one text, with a line for each."]
    elif has_several:
        column = Column(lists, "multi-label", classes)
    else:
        column = Column([names[0] if names else None for names in lists], "class", classes)
    items, read = [item for item, _ in entries], partial(read_found, str(root.resolve()))
    return Source(kind="coco", items=items, columns={name: column}, labels=(name,), read=read, notes=notes)


def _read(path: Path, options: Options) -> _Document:
    check_regular(path)
    wanted = {key for key, (label, _) in _EXTRAS.items() if options.asks_for(label)}
    try:
        document = json.loads(
            path.read_bytes(), object_hook=_compacted if "segmentation" in wanted else _without_polygons
        )
        images, annotations = document["images"], document.get("annotations") or ()
        paths, column = [as_path(image["file_name"]) for image in images], _column_of(annotations)
        classes = _classes(document["categories"] if column in ("boxes", "label") else document.get("categories", []))
        present = Counter(key for entry in annotations for key in _EXTRAS if entry.get(key))
        left_out = Counter({_EXTRAS[key][1]: count for key, count in present.items() if key not in wanted})
        keypoints = _keypoint_details(document) if "keypoints" in wanted else None
        extras = _Extras(
            "segmentation" in wanted and "segmentation" in present, len(keypoints["names"]) if keypoints else 0
        )
        other_labels = {
            f["name"]: Column(
                [image[OTHER_LABELS][f["name"]] for image in images], f["kind"], tuple(f["classes"]) or None
            )
            for f in document.get(OTHER_LABELS, ())
        }
        values, orphans = _values(document, column, classes, extras, options)
        return _Document(column, classes, paths, values, orphans, left_out, keypoints, other_labels)
    except RecursionError:
        raise BuildError(f"{path} is not a COCO file ({TOO_DEEP}). Export it again.") from None
    except (ValueError, LookupError, TypeError) as error:
        found = f"{error} is missing" if isinstance(error, KeyError) else error
        hint = " For one row on each line, name it .jsonl." if "Extra data" in str(error) else ""
        raise BuildError(f"{path} is not a COCO file ({found}).{hint}") from None


def _without_polygons(entry: dict[str, Any]) -> dict[str, Any]:
    """They are most of a file, and would be most of the memory."""
    if "segmentation" in entry:
        entry["segmentation"] = bool(entry["segmentation"])
    return entry


def _compacted(entry: dict[str, Any]) -> dict[str, Any]:
    """Turns a segmentation into a shape, which takes a quarter of the memory, or else into what is wrong with it."""
    if shape := entry.get("segmentation"):
        try:
            if isinstance(shape, dict):
                counts = shape["counts"] if isinstance(shape["counts"], str) else tuple(map(int, shape["counts"]))
                entry["segmentation"] = Rle(int(shape["size"][0]), int(shape["size"][1]), counts)
            else:  # A piece with under three corners covers nothing, and real files have a few.
                pieces = shape if isinstance(shape[0], list) else [shape]
                entry["segmentation"] = tuple(map(polygon_of, [piece for piece in pieces if len(piece) > 4] or pieces))
        except (ValueError, LookupError, TypeError, OverflowError) as error:
            entry["segmentation"] = f"a segmentation is no list of polygons or RLE mask: {error}"
    return entry


def _keypoint_details(document: dict[str, Any]) -> dict[str, Any] | None:
    with_names = [category for category in document.get("categories", ()) if category.get("keypoints")]
    if len({tuple(spelling_key(str(name)) for name in category["keypoints"]) for category in with_names}) > 1:
        raise ValueError("its categories have different keypoints; pack each from a file of its own")
    if with_names:
        names = with_names[0]["keypoints"]
        return keypoint_details(len(names), names, with_names[0].get("flip_idx"))
    first = next((entry["keypoints"] for entry in document.get("annotations") or () if entry.get("keypoints")), None)
    return keypoint_details(len(first) // 3, None, None) if first else None


def _column_of(annotations: Sequence[dict[str, Any]]) -> str | None:
    if not all(isinstance(entry, dict) for entry in annotations):
        raise ValueError("an annotation is no object")
    if any(entry.get("bbox") for entry in annotations):
        return "boxes"
    if any(entry.get(key) for entry in annotations for key in (*_EXTRAS, "segments_info")):
        raise ValueError("its annotations have polygons, segments or keypoints, but no bbox")
    if any("caption" in entry for entry in annotations):
        return "caption"
    return "label" if annotations else None


def _id(value: Any) -> Any:
    """Returns the id in one form, also if it is written as 7.0, as pandas does."""
    if isinstance(value, list | dict):
        raise ValueError("an id is neither a number nor a text")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _classes(categories: list[dict[str, Any]]) -> dict[int, str]:
    names = {int(category["id"]): str(category["name"] or category["id"]).strip() for category in categories}
    if len(names) < len(categories):
        raise ValueError("two categories have the same id")
    uses = Counter(names.values())
    return {category: name if uses[name] == 1 else f"{name} ({category})" for category, name in names.items()}


def _values(
    document: dict[str, Any], column: str | None, classes: dict[int, str], extras: _Extras, options: Options
) -> tuple[list[Any], int]:
    """Returns each image's value, and the number of annotations that belong to no image."""
    by_image = defaultdict(list)
    for annotation in document.get("annotations") or ():
        by_image[str(_id(annotation["image_id"]))].append(annotation)
    if len({str(_id(image["id"])) for image in document["images"]}) < len(document["images"]):
        raise ValueError("two images have the same id")
    found: list[Any] = []
    for image in counted(document["images"], options.on_listed):
        annotations = by_image.pop(str(_id(image["id"])), [])
        if column == "caption":
            found.append([str(annotation["caption"]) for annotation in annotations])
        elif column == "label":
            found.append([_class_of(annotation, classes) for annotation in annotations])
        else:
            found.append(_objects(image, annotations, classes, extras))
    return found, sum(map(len, by_image.values()))


def _objects(
    image: dict[str, Any], annotations: list[dict[str, Any]], classes: dict[int, str], extras: _Extras
) -> Objects:
    try:
        boxes = [_box(annotation, classes) for annotation in annotations]
        objects = Objects(_id(image["id"]), boxes, declared_shape(image.get("height"), image.get("width")))
        if extras.has_segmentation:
            objects = objects._replace(segmentations=Segmentations(tuple(map(_shape_of, annotations))))
        if extras.keypoint_count:
            objects = objects._replace(keypoints=[_keypoints_of(each, extras.keypoint_count) for each in annotations])
        return objects
    except (ValueError, KeyError, TypeError) as error:
        return Objects(_id(image["id"]), problem=f"its annotation is malformed ({error})")


def _shape_of(annotation: dict[str, Any]) -> Any:
    shape = annotation.get("segmentation") or "an object has no segmentation"
    if isinstance(shape, str):
        raise ValueError(shape)
    return shape


def _keypoints_of(annotation: dict[str, Any], count: int) -> Sequence[float]:
    values = numbers(annotation.get("keypoints") or [0] * 3 * count)
    if len(values) != 3 * count or not set(values[2::3]) <= {0, 1, 2}:
        raise ValueError(f"keypoints must be x, y and a visibility of 0, 1 or 2, for each of {count} points")
    return array("d", values)


def _class_of(annotation: dict[str, Any], classes: dict[int, str]) -> str:
    if (name := classes.get(int(annotation["category_id"]))) is None:
        raise ValueError(f"no category has the id {annotation['category_id']}")
    return name


def _box(annotation: dict[str, Any], classes: dict[int, str]) -> Box:
    if len(annotation.get("bbox") or ()) != 4:
        raise ValueError("bbox must be x, y, width and height")
    x, y, width, height = numbers(annotation["bbox"])
    flags = (bool(int(annotation.get(flag) or 0)) for flag in ("iscrowd", "difficult"))
    return Box(x, y, x + width, y + height, _class_of(annotation, classes), *flags)
