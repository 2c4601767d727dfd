"""Pascal VOC: an XML file for each image, in an Annotations folder or beside it."""

import posixpath
import re
from collections import defaultdict
from pathlib import Path
from xml.etree import ElementTree

from packer.errors import BuildError
from packer.sources.boxes.objects import Box, Objects, box_source, declared_shape, numbers
from packer.sources.finder import as_path
from packer.sources.layout import Folder
from packer.sources.names import spelled_twice, spelling_key, without_image_suffix
from packer.sources.source import Item, Request, Source
from packer.sources.splits import split_in

SEGMENTATION_LIST = re.compile(r"(?:.*/)?imagesets/segmentation/(train|val|test|trainval)\.txt", re.IGNORECASE)
_SPLIT_LIST = re.compile(r"(?:.*/)?imagesets/(?:main/)?(train|val|test|trainval)\.txt", re.IGNORECASE)


def annotation_files(root: Path, tree: Folder) -> list[str]:
    """None of them unless `tree` is a VOC dataset. Class folders with XML beside the images are not."""
    found = [path for path in tree.other_files() if path.lower().endswith(".xml")]
    if not found:
        return []
    apart = [path for path in found if {"annotations", "annotation"} & set(path.lower().split("/")[:-1])]
    folders = {path.partition("/")[0] for path in found if "/" in path}
    found = apart or (found if len(folders) < 2 or all(map(split_in, folders)) else [])
    return (
        found if any(re.search(rb"<annotation[ >]", (root / path).read_bytes()[:2048]) for path in found[:20]) else []
    )


def open_voc(request: Request, tree: Folder, files: list[str]) -> Source:
    root, by_stem = request.path, defaultdict(list)
    for image in tree.items(""):
        if not re.search(r"(^|/)(segmentation\w*|masks?)/", image.path, re.IGNORECASE):
            by_stem[_stem(image.path)].append(image)
    read = [(path, *_read(root / path)) for path in files]
    entries = [(_image(path, named, by_stem), objects) for path, named, objects in read]
    unused = sorted({i.path for images in by_stem.values() for i in images} - {item.path for item, _ in entries})
    notes = [f"Images ignored for having no XML file: {len(unused):,}, such as {unused[0]}"] if unused else []
    if lists := (request.masks and _split_lists(root, tree, SEGMENTATION_LIST)) or _split_lists(
        root, tree, _SPLIT_LIST
    ):
        by_id = {_stem(path): entry for path, entry in zip(files, entries, strict=True)}
        if len(by_id) < len(files):
            raise BuildError(f"{root} holds several VOC datasets with the same image names. Give one of them.")
        if unlisted := sorted(set(by_id).difference(*lists.values())):
            notes.append(f"Images ignored for being in no list of ImageSets: {len(unlisted):,}, such as {unlisted[0]}")
        entries = [
            (item._replace(split=split), objects)
            for split, ids in lists.items()
            for name in ids
            for item, objects in [
                by_id.get(name) or (Item(name, 0, 0, "ImageSets lists it, but it has no XML file"), Objects(name))
            ]
        ]
    elif all(splits := [split_in(posixpath.dirname(path)) for path in files]):
        entries = [
            (item._replace(split=split), objects) for (item, objects), split in zip(entries, splits, strict=True)
        ]
    names = sorted({box.name for _, objects in entries for box in objects.boxes})
    if twins := spelled_twice(names):
        raise BuildError(f"The XML files in {root} have both the classes {twins[0]!r} and {twins[1]!r}. Mend one.")
    return box_source("voc", root, entries, {name: i for i, name in enumerate(names, 1)}, notes)


def _stem(path: str) -> str:
    return without_image_suffix(spelling_key(posixpath.basename(path)).removesuffix(".xml"))


def _read(path: Path) -> tuple[str, Objects]:
    """The image that the file names, and its objects."""
    try:
        document = ElementTree.fromstring(path.read_bytes().lstrip())
        shape = declared_shape(*(document.findtext(f"size/{side}", "").strip() for side in ("height", "width")))
        boxes = list(map(_box, document.findall("object")))
        return as_path(document.findtext("filename")), Objects(path.stem, boxes, shape)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        return "", Objects(path.stem, problem=f"{path.name} is malformed ({error})")


def _box(element: ElementTree.Element) -> Box:
    texts = [
        element.findtext(tag, "").strip()
        for tag in ("name", *(f"bndbox/{c}" for c in ("xmin", "ymin", "xmax", "ymax")))
    ]
    if not all(texts):
        raise ValueError("an object lacks its name or a corner of its bndbox")
    left, top, right, bottom = numbers(texts[1:])
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return Box(left, top, right, bottom, texts[0], difficult=difficult)


def _image(path: str, named: str, by_stem: dict[str, list[Item]]) -> Item:
    """By the XML file's own name first: the one inside it goes stale when files are renamed."""
    images = by_stem.get(_stem(path)) or by_stem.get(_stem(named), [])
    folders = set(path.split("/")[:-1])
    split = split_in(posixpath.dirname(path))
    images = [i for i in images if not split or split_in(posixpath.dirname(i.path)) in ("", split)]
    ranks = [(len(folders & set(i.path.split("/")[:-1])), i.path.endswith(posixpath.basename(named))) for i in images]
    images = [image for image, rank in zip(images, ranks, strict=True) if rank == max(ranks)]
    if len(images) > 1:
        raise BuildError(f"{path} could describe {images[0].path} or {images[1].path}. Move one away.")
    return images[0] if images else Item(path, 0, 0, "no image has this annotation's name")


def _split_lists(root: Path, tree: Folder, pattern: re.Pattern[str]) -> dict[str, list[str]]:
    lists: dict[str, list[str]] = defaultdict(list)
    for path in tree.other_files():
        if match := pattern.fullmatch(path):
            lines = (root / path).read_text("utf-8-sig", "surrogateescape").splitlines()
            lists[match[1].lower()] += [_stem(as_path(line)) for line in lines if line.strip()]
    both = lists.pop("trainval", [])
    if not lists["train"]:
        held_out = set(lists["val"])
        lists["train"] = [name for name in both if name not in held_out]
    return {split: ids for split, ids in lists.items() if ids}
