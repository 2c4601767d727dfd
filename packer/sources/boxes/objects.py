"""What the three sources of boxes have in common."""

import marshal
import math
from array import array
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from packer.errors import AmbiguousSource, BuildError, Meaning
from packer.options import Options
from packer.sources.finder import read_found
from packer.sources.source import Column, Item, Part, Source
from readers.format.files import checksum

_CONVENTIONS = {
    "coco": "x, y, width and height in pixels",
    "voc": "xmin, ymin, xmax and ymax in pixels",
    "yolo": "the centre, width and height as fractions",
}
_OVERHANG = 0.02  # of the image's side, which rounding may cause
_BOXES_TO_TELL = 10


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float
    name: str  # of its class
    iscrowd: bool = False
    difficult: bool = False


class Objects(NamedTuple):
    """One image's annotation."""

    image_id: int | str
    boxes: Sequence[Box] = ()
    shape: tuple[int, int] | None = None  # the height and width that it gives the image
    relative: bool = False  # whether the corners are fractions of those
    problem: str | None = None
    segmentations: "Segmentations | None" = None  # if they were asked for
    keypoints: Sequence[Sequence[float]] = ()  # likewise: for each box, x, y and the visibility of each point


class Rle(NamedTuple):
    height: int
    width: int
    counts: str | tuple[int, ...]


class Segmentations(NamedTuple):
    """The shape of each of an image's boxes: a mask, or polygons, each as the bytes of its float64 x and y."""

    shapes: tuple[Rle | tuple[bytes, ...], ...]
    relative: bool = False

    def as_part(self) -> Part:
        data = marshal.dumps(
            (list(map(tuple, self.shapes)), self.relative), 2
        )  # a version that depends on values alone
        return Part(len(data), checksum(data), value=self)


def polygon_of(values: Sequence[Any]) -> bytes:
    """Raises ValueError or TypeError unless they are the x and y of three corners or more."""
    if len(values) < 6 or len(values) % 2:
        raise ValueError(f"a polygon has {len(values)} numbers, and not the x and y of three corners or more")
    return array("d", map(float, values)).tobytes()


def numbers(values: Iterable[Any]) -> list[float]:
    """Raises ValueError or TypeError unless all are finite."""
    found = [float(value) for value in values]
    if not all(map(math.isfinite, found)):
        raise ValueError(f"{found} is not finite")
    return found


def declared_shape(height: Any, width: Any) -> tuple[int, int] | None:
    """Returns the shape, or None where a tool has written 0 or nothing because it did not know."""
    sides = [round(side) for side in numbers([height or 0, width or 0])]
    return (sides[0], sides[1]) if all(sides) else None


def box_source(
    kind: str,
    root: Path,
    entries: Sequence[tuple[Item, Objects]],
    categories: Mapping[str, int],
    notes: list[str],
    options: Options,
    keypoints: dict[str, Any] | None = None,
) -> Source:
    """Returns a source whose label is boxes.

    `categories` has the class names in order, each with the source's own id. `keypoints` are their details.
    """
    if not entries or not categories:
        problem = next((f" {objects.problem}." for _, objects in entries if objects.problem), "")
        raise BuildError(f"The {kind.upper()} dataset in {root} has no {'classes' if entries else 'images'}.{problem}")
    sides = [max(box.right, box.bottom) for _, objects in entries if not objects.relative for box in objects.boxes]
    if sides and 0 < max(sides) <= 1:
        raise BuildError(f"Every box lies within the first pixel. {kind.upper()} boxes are in pixels, not fractions.")
    if not ("boxes" in options.label_names or options.masks):
        _check_boxes_are_inside(kind, entries, options)
    items = [item.annotated(objects.shape, objects.problem) for item, objects in entries]
    column = Column([objects for _, objects in entries], "boxes", tuple(categories), tuple(categories.values()))
    columns = {"boxes": column}
    are_all_bad = all(objects.problem for _, objects in entries)  # which the build then reports, with their causes
    if any(objects.segmentations for _, objects in entries) or (are_all_bad and options.asks_for("instances")):
        parts = [(objects.segmentations or Segmentations(())).as_part() for _, objects in entries]
        columns["instances"] = Column(parts, "instances")
    elif options.asks_for("instances") and not options.masks:
        raise BuildError(f"The {kind.upper()} dataset in {root} has no polygons or RLE masks for --label instances.")
    if options.asks_for("keypoints") and not keypoints:
        raise BuildError(
            f"The {kind.upper()} dataset in {root} has no keypoints. COCO has them in person_keypoints_*.json, and "
            "YOLO needs `kpt_shape` in its YAML file."
        )
    if keypoints:
        columns["keypoints"] = Column([objects.keypoints for _, objects in entries], "keypoints", details=keypoints)
    read = partial(read_found, str(root.resolve()))
    return Source(kind=kind, items=items, columns=columns, labels=("boxes",), read=read, notes=notes)


def notes_on_left_out(counts: Mapping[str, int]) -> list[str]:
    listed = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return [f"Annotations left out, which --label instances or --label keypoints can add: {listed}"] if listed else []


def _check_boxes_are_inside(kind: str, entries: Sequence[tuple[Item, Objects]], options: Options) -> None:
    """Corners that are written where a width and a height belong, or the reverse, put most boxes out of place."""
    total, outside = 0, []
    for item, objects in entries:
        height, width = (1, 1) if objects.relative else objects.shape or (math.inf, math.inf)
        total += len(objects.boxes)
        outside += [item.path for box in objects.boxes if not _is_inside(box, height, width)]
    if total >= _BOXES_TO_TELL and 2 * len(outside) > total:
        raise AmbiguousSource(
            f"{len(outside):,} of {total:,} boxes are empty or run past their image's edge, such as one of "
            f"{outside[0]}. {kind.upper()} boxes are {_CONVENTIONS[kind]}. Mend them if they are written otherwise.",
            [Meaning("To go ahead, and clip them", {"label": ["boxes", *options.label_names]})],
        )


def _is_inside(box: Box, height: float, width: float) -> bool:
    spans = (box.left, box.right, width), (box.top, box.bottom, height)
    return all(-_OVERHANG * side <= low < high <= (1 + _OVERHANG) * side for low, high, side in spans)
