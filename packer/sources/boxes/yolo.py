"""A YOLO dataset: a YAML file that names the splits and classes, and a text file of boxes for each image."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from packer.errors import AmbiguousSource, BuildError, Meaning
from packer.options import Options
from packer.sources.boxes.keypoints import keypoint_details
from packer.sources.boxes.objects import Box, Objects, Segmentations, box_source, notes_on_left_out, numbers, polygon_of
from packer.sources.finder import Finder, as_path
from packer.sources.folder import scan
from packer.sources.limits import MAX_LABEL_FILE_BYTES, MAX_YAML_BYTES, TOO_DEEP, read_whole
from packer.sources.lists import read_names
from packer.sources.progress import counted
from packer.sources.source import Item, Source

_SPLITS = ("train", "val", "valid", "validation", "test")
# Tools round, and some let a box hang over the edge. Further out, the numbers are pixels.
_MOST_FRACTION = 1.5
_FILES_TO_TRY = 200


class _Reading(NamedTuple):
    """How to read a row."""

    names: dict[int, str]
    has_keypoints: bool
    keypoint_count: int  # 0 unless they are asked for
    wants_polygons: bool


def open_yolo(options: Options) -> Source:
    document, names = _read_yaml(options.source)
    home = options.source.absolute().parent
    root = options.root or _first_there(home / as_path(document.get("path")), home) or home
    entries, notes, used, left_out = [], [], set[Path](), Counter[str]()
    has_keypoints = "kpt_shape" in document
    keypoints = _keypoint_details(options.source, document) if has_keypoints and options.asks_for("keypoints") else None
    reading = _Reading(names, has_keypoints, len(keypoints["names"]) if keypoints else 0, options.asks_for("instances"))
    for split in filter(document.get, _SPLITS):
        places = document[split] if isinstance(document[split], list) else [document[split]]
        # Roboflow writes ../train/images for a folder that is beside the file, and a test folder that it leaves out.
        paths = [_first_there(root / p, root / p.removeprefix("../")) or root / p for p in map(as_path, places)]
        if missing := [path for path in paths if not path.exists()]:
            if split != "test":
                raise BuildError(
                    f"{options.source} puts {split} in {missing[0]}, which is not there. Mend it, or pass --root."
                )
            notes.append(f"The split test is left out, since {missing[0]} is not there.")
            continue
        items = [item for path in paths for item in _images(options, root, path, split)]
        files = [_label_file(root, item.path) for item in counted(items, options.on_listed)]
        used.update(filter(None, files))
        if not (has_keypoints or {"boxes", "instances"} & set(options.label_names)):
            _check_for_keypoints(options.source, list(filter(None, files)))
        entries += [
            (item, _objects(item, file, reading, left_out))
            for item, file in counted(zip(items, files, strict=True), options.on_listed)
        ]
        if items and not any(files) and split != "test":
            raise BuildError(
                f"No image of {split}, such as {items[0].path}, has a .txt file beside it or under labels/."
            )
        if without := files.count(None):
            notes.append(
                f"Images of {split} with no label file, packed as having no objects: {without:,} of {len(items):,}"
            )
    if unused := _unused_label_files(used):
        notes.append(f"Label files ignored for having no image: {len(unused):,}, such as {unused[0]}")
    notes += notes_on_left_out(left_out)
    return box_source("yolo", root, entries, {names[i]: i for i in sorted(names)}, notes, options, keypoints)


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


def _keypoint_details(path: Path, document: dict[str, Any]) -> dict[str, Any]:
    try:
        names = document.get("kpt_names")
        names = next(iter(names.values())) if isinstance(names, dict) else names
        for key, value in (("kpt_names", names), ("flip_idx", document.get("flip_idx"))):
            _check_flat(key, value or "")
        return keypoint_details(int(document["kpt_shape"][0]), names, document.get("flip_idx"))
    except (ValueError, TypeError, LookupError, StopIteration) as error:
        raise BuildError(f"The keypoints of {path} are malformed ({error}). Mend them.") from None


def _check_flat(key: str, value: Any) -> None:
    """Raises ValueError for nested values. A few lines of aliases within aliases can stand for billions of entries."""
    entries = value.values() if isinstance(value, dict) else value
    if not all(isinstance(entry, str) for entry in entries):
        raise ValueError(f"`{key}` has lists or mappings within it; write its entries out as plain text")


def _first_there(*paths: Path) -> Path | None:
    return next((path for path in paths if path.exists()), None)


def _images(options: Options, root: Path, path: Path, split: str) -> Iterator[Item]:
    prefix = Path(os.path.relpath(path if path.is_dir() else path.parent, root)).as_posix()
    if path.is_dir():
        for item in scan(path, options.left_out, options.on_listed).items(split):
            yield item._replace(path=posixpath.normpath(f"{prefix}/{item.path}"))
        return
    paths = [as_path(f"{prefix}/{line}" if line.startswith("./") else line) for line in read_names(path)]
    yield from Finder(root, options).items(paths, [split] * len(paths), path)


def _label_file(root: Path, image: str) -> Path | None:
    """Looks under labels/ in place of each images/ of the path, from the last, and then beside the image."""
    sidecar = posixpath.splitext((root / image).as_posix())[0] + ".txt"
    starts = [match.end() for match in re.finditer("(?i)/(?=images/)", sidecar)]
    for start in reversed(starts):
        for folder in ("labels", "Labels"):
            if (path := Path(sidecar[:start] + folder + sidecar[start + len("images") :])).exists():
                return path
    return _first_there(Path(sidecar))


def _unused_label_files(used: Collection[Path]) -> list[Path]:
    found = {path for folder in {path.parent for path in used} for path in folder.glob("*.txt")}.difference(used)
    return sorted(path for path in found if not (path.name[0] == "." or path.stem in ("classes", *_SPLITS)))


def _rows(file: Path | None) -> Iterator[tuple[int, list[str]]]:
    """Yields the number and the cells of each line that has any."""
    data = read_whole(file, MAX_LABEL_FILE_BYTES) if file else b""
    for number, line in enumerate(data.decode("utf-8-sig", "replace").splitlines(), 1):
        # A comma is a decimal mark only where spaces separate the numbers.
        if cells := line.replace(",", "." if len(line.split()) > 4 and ", " not in line else " ").split():
            yield number, cells


def _check_for_keypoints(yaml_file: Path, files: Sequence[Path]) -> None:
    """Without `kpt_shape`, a long row is a polygon. But keypoints are always as many, and lie within the box before."""
    rows: list[list[float]] = []
    for file in files[:: max(1, len(files) // _FILES_TO_TRY)]:
        with suppress(BuildError, ValueError):
            rows += [numbers(cells[1:]) for _, cells in _rows(file)]
    if len(set(map(len, rows))) != 1 or len(rows[0]) <= 4:
        return
    table = np.array(rows)
    centres, sizes, rest = table[:, None, :2], table[:, None, 2:4], table[:, 4:]

    def share_inside(points: np.ndarray) -> float:
        return float(((abs(points - centres) <= sizes / 2 + 0.02).all(2) | ~points.any(2)).all(1).mean())

    has_visibility = rest.shape[1] % 3 == 0 and np.isin(rest[:, 2::3], (0, 1, 2)).all()
    # A polygon's second corner lies where its others do, but a box's width and height are no place at all.
    are_inside = rest.shape[1] % 2 == 0 and share_inside(rest.reshape(len(rest), -1, 2)) > 0.9
    if has_visibility or (are_inside and share_inside(sizes) < 0.75):
        width = 3 if has_visibility else 2
        raise AmbiguousSource(
            f"Each row of the label files, such as those of {files[0]}, looks like a box with keypoints, but "
            f"{yaml_file} does not say so. If that is what they are, add "
            f"`kpt_shape: [{rest.shape[1] // width}, {width}]`.",
            [Meaning("If they are polygons", {"label": "boxes"})],
        )


def _objects(item: Item, file: Path | None, reading: _Reading, left_out: Counter[str]) -> Objects:
    """Counts in `left_out` what the rows hold besides a box, unless it is read."""
    image_id, boxes, polygons, keypoints = posixpath.splitext(posixpath.basename(item.path))[0], [], [], []
    try:
        rows = list(_rows(file))
    except BuildError as error:
        return Objects(image_id, problem=str(error))
    wants_polygons = reading.wants_polygons and not reading.has_keypoints
    for number, cells in rows:
        try:
            boxes.append(_box(numbers(cells[:5] if reading.has_keypoints else cells), reading.names))
            if reading.keypoint_count:
                keypoints.append(_keypoints(numbers(cells[5:]), reading.keypoint_count))
            elif wants_polygons and len(cells) == 5:
                raise ValueError("it is a box without a polygon")
            elif wants_polygons:
                polygons.append((polygon_of(numbers(cells[1:])),))
            else:
                left_out["sets of keypoints" if reading.has_keypoints else "polygons"] += len(cells) > 5
        except ValueError as error:
            return Objects(image_id, problem=f"line {number} of its label file is malformed ({error})")
    segmentations = Segmentations(tuple(polygons), relative=True) if wants_polygons else None
    return Objects(image_id, boxes, relative=True, segmentations=segmentations, keypoints=keypoints)


def _keypoints(values: list[float], count: int) -> list[float]:
    """Without visibilities, a point at 0, 0 is not labelled."""
    if len(values) not in (2 * count, 3 * count):
        raise ValueError(f"it has {len(values)} numbers after the box, which does not fit {count} keypoints")
    points = np.reshape(values, (count, -1))
    if abs(points[:, :2]).max() > _MOST_FRACTION:
        raise ValueError("a keypoint is no fraction of the image's size")
    if points.shape[1] == 2:
        points = np.column_stack([points, 2 * (points > 0).any(1)])
    if not np.isin(points[:, 2], (0, 1, 2)).all():
        raise ValueError("a keypoint's visibility is not 0, 1 or 2")
    return points.ravel().tolist()


def _box(row: list[Any], names: dict[int, str]) -> Box:
    label, *values = row
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"it has {len(row)} numbers, not a class, x, y, width and height")
    if label not in names:
        raise ValueError(f"`names` has no class {label:g}")
    if max(map(abs, values)) > _MOST_FRACTION:
        raise ValueError(f"{max(values, key=abs):g} is no fraction of the image's size")
    if len(values) > 4:  # a polygon
        return Box(min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]), names[label])
    x, y, width, height = values
    return Box(x - width / 2, y - height / 2, x + width / 2, y + height / 2, names[label])
