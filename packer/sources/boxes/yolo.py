"""A YOLO dataset: a YAML file that names the splits and classes, and a text file of boxes for each image."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from packer.errors import BuildError
from packer.sources.boxes.objects import Box, Objects, box_source, numbers
from packer.sources.finder import Finder, as_path
from packer.sources.folder import scan
from packer.sources.limits import MAX_LABEL_FILE_BYTES, MAX_YAML_BYTES, TOO_DEEP, read_names, read_whole
from packer.sources.progress import counted
from packer.sources.source import Item, Request, Source

_SPLITS = ("train", "val", "valid", "validation", "test")
# Tools round, and some let a box hang over the edge. Further out, the numbers are pixels.
_MOST_FRACTION = 1.5


def open_yolo(request: Request) -> Source:
    document, names = _read_yaml(request.path)
    home = request.path.absolute().parent
    root = request.root or _first_there(home / as_path(document.get("path")), home) or home
    entries, notes = [], []
    for split in filter(document.get, _SPLITS):
        places = document[split] if isinstance(document[split], list) else [document[split]]
        # Roboflow writes ../train/images for a folder that is beside the file, and a test folder that it leaves out.
        paths = [_first_there(root / p, root / p.removeprefix("../")) or root / p for p in map(as_path, places)]
        if missing := [path for path in paths if not path.exists()]:
            if split != "test":
                raise BuildError(
                    f"{request.path} puts {split} in {missing[0]}, which is not there. Mend it, or pass --root."
                )
            notes.append(f"The split test is left out, since {missing[0]} is not there.")
            continue
        items = [item for path in paths for item in _images(request, root, path, split)]
        files = [_label_file(root, item.path) for item in counted(items, request.on_listed)]
        entries += [
            (item, _objects(item, file, names, "kpt_shape" in document))
            for item, file in counted(zip(items, files, strict=True), request.on_listed)
        ]
        if items and not any(files) and split != "test":
            raise BuildError(
                f"No image of {split}, such as {items[0].path}, has a .txt file beside it or under labels/."
            )
        if without := files.count(None):
            notes.append(
                f"Images of {split} with no label file, packed as having no objects: {without:,} of {len(items):,}"
            )
    return box_source("yolo", root, entries, {names[i]: i for i in sorted(names)}, notes)


def _read_yaml(path: Path) -> tuple[dict[str, Any], dict[int, str]]:
    """Returns the file's entries, and the class names by id."""
    try:
        # BaseLoader reads only text, so a class called "no" or "007" keeps its name.
        document = yaml.load(read_whole(path, MAX_YAML_BYTES), yaml.BaseLoader)
        document = {key.lower(): value for key, value in document.items() if value not in ("", "null", "~")}
        for key in ("names", "path", *_SPLITS):
            _check_flat(key, document.get(key, ""))
        listed = document["names"]
        names = {int(i): name for i, name in (listed.items() if isinstance(listed, dict) else enumerate(listed))}
        if isinstance(listed, str) or len(set(names.values())) < len(names):
            raise ValueError("`names` must list each class once")
        return document, names
    except RecursionError:
        found = TOO_DEEP
    except (KeyError, AttributeError):
        found = "it has no `names`"
    except (yaml.YAMLError, ValueError) as error:
        found = " ".join(str(error).split())
    raise BuildError(f"{path} is not a YOLO dataset file with train, val and names ({found}).")


def _check_flat(key: str, value: Any) -> None:
    """Raises ValueError for nested values. A few lines of aliases within aliases can stand for billions of entries."""
    entries = value.values() if isinstance(value, dict) else value
    if not all(isinstance(entry, str) for entry in entries):
        raise ValueError(f"`{key}` has lists or mappings within it; write its entries out as plain text")


def _first_there(*paths: Path) -> Path | None:
    return next((path for path in paths if path.exists()), None)


def _images(request: Request, root: Path, path: Path, split: str) -> Iterator[Item]:
    prefix = Path(os.path.relpath(path if path.is_dir() else path.parent, root)).as_posix()
    if path.is_dir():
        for item in scan(path, request.left_out, request.on_listed).items(split):
            yield item._replace(path=posixpath.normpath(f"{prefix}/{item.path}"))
        return
    paths = [as_path(f"{prefix}/{line}" if line.startswith("./") else line) for line in read_names(path)]
    yield from Finder(root, request).items(paths, [split] * len(paths), path)


def _label_file(root: Path, image: str) -> Path | None:
    beside = posixpath.splitext((root / image).as_posix())[0] + ".txt"
    places = (re.sub("(?i)(.*)/images/", rf"\1/{folder}/", beside) for folder in ("labels", "Labels"))
    return _first_there(*map(Path, places), Path(beside))


def _objects(item: Item, file: Path | None, names: dict[int, str], has_keypoints: bool) -> Objects:
    image_id, boxes = posixpath.splitext(posixpath.basename(item.path))[0], []
    try:
        data = read_whole(file, MAX_LABEL_FILE_BYTES) if file else b""
    except BuildError as error:
        return Objects(image_id, problem=str(error))
    for number, line in enumerate(data.decode("utf-8-sig", "replace").splitlines(), 1):
        try:
            # A comma is a decimal mark only where spaces separate the numbers.
            if cells := line.replace(",", "." if len(line.split()) > 4 and ", " not in line else " ").split():
                boxes.append(_box(numbers(cells[:5] if has_keypoints else cells), names))
        except ValueError as error:
            return Objects(image_id, problem=f"line {number} of its label file is malformed ({error})")
    return Objects(image_id, boxes, relative=True)


def _box(row: list[Any], names: dict[int, str]) -> Box:
    label, *values = row
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"it has {len(row)} numbers, not a class, x, y, width and height")
    if label not in names:
        raise ValueError(f"`names` has no class {label:g}")
    if max(map(abs, values)) > _MOST_FRACTION:
        raise ValueError(f"{max(values, key=abs):g} is no fraction of the image's size")
    if len(values) > 4:  # an outline
        return Box(min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]), names[label])
    x, y, width, height = values
    return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2, names[label])
