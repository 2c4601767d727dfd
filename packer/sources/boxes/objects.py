"""What the three sources of boxes have in common."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from packer.errors import BuildError
from packer.sources.finder import read_found
from packer.sources.source import Annotation, Column, Item, Source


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


def numbers(values: Iterable[Any]) -> list[float]:
    """Raises ValueError or TypeError unless all are finite."""
    found = [float(value) for value in values]
    if not all(map(math.isfinite, found)):
        raise ValueError(f"{found} is not finite")
    return found


def declared_shape(height: Any, width: Any) -> tuple[int, int] | None:
    """Some tools write 0 or nothing when they do not know."""
    sides = [round(side) for side in numbers([height or 0, width or 0])]
    return (sides[0], sides[1]) if all(sides) else None


def box_source(
    kind: str, root: Path, entries: Sequence[tuple[Item, Objects]], categories: Mapping[str, int], notes: list[str]
) -> Source:
    """`categories` has the class names in order, each with the source's own id for it."""
    if not entries or not categories:
        raise BuildError(f"The {kind.upper()} dataset in {root} has no {'classes' if entries else 'images'}.")
    sides = [max(box.right, box.bottom) for _, objects in entries if not objects.relative for box in objects.boxes]
    if sides and 0 < max(sides) <= 1:
        raise BuildError(f"Every box lies within the first pixel. {kind.upper()} boxes are in pixels, not fractions.")
    items = [item.annotated(Annotation(shape=objects.shape, problem=objects.problem)) for item, objects in entries]
    column = Column([objects for _, objects in entries], "boxes", tuple(categories), tuple(categories.values()))
    read = partial(read_found, str(root.resolve()))
    return Source(kind=kind, items=items, columns={"boxes": column}, labels=("boxes",), read=read, notes=notes)
