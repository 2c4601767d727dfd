"""What every kind of source is asked, and what it gives the build."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from readers.format.files import checksum


class Annotation(NamedTuple):
    """What a worker needs to know of an item's mask and boxes."""

    mask: tuple[str, int] | None = None  # its file, and that file's size
    shape: tuple[int, int] | None = None  # the height and width that the boxes were drawn on
    problem: str | None = None  # which makes the item a bad file
    image_stamp: int = 0  # the two files' own stamps, which `Item.annotated` fills in
    mask_stamp: int = 0


class Item(NamedTuple):
    path: str  # relative to the source, with forward slashes
    size_bytes: int
    stamp: int  # changes when the content does, such as a file's modification time in nanoseconds
    where: Any = None  # what the source's `read` needs besides the path
    split: str = ""
    annotation: Annotation | None = None

    def annotated(self, annotation: Annotation, mask_stamp: int = 0) -> "Item":
        """The stamp covers the annotation, so that an update prepares the item again when that changes."""
        facts = self.stamp, mask_stamp, annotation.mask and annotation.mask[1], annotation.shape, annotation.problem
        image_stamp = self.annotation.image_stamp if self.annotation else self.stamp
        annotation = annotation._replace(image_stamp=image_stamp, mask_stamp=mask_stamp)
        return self._replace(annotation=annotation, stamp=checksum(ascii(facts).encode()) >> 1)


@dataclass(frozen=True)
class Column:
    """A value for each item, or None, that may become a label field."""

    values: Sequence[Any]
    kind: str | None = None  # if the source knows it
    classes: tuple[str, ...] | None = None  # if the source fixes them; the values are then their names
    category_ids: tuple[int, ...] = ()  # for boxes: the source's own id for each class


@dataclass(frozen=True, kw_only=True)
class Request:
    path: Path
    out: Path  # never to be read back
    labels: tuple[str, ...] = ()  # the columns asked for
    known_classes: tuple[str, ...] = ()
    root: Path | None = None
    path_column: str | None = None
    split_column: str | None = None
    masks: Path | None = None
    mask_suffix: str | None = None
    # Called again and again while listing, with the number of files or rows seen since the last call
    on_listed: Callable[[int], None] = lambda count: None

    @property
    def left_out(self) -> list[Path]:
        """Folders that hold no items, wherever they lie."""
        return [self.out, *filter(None, [self.masks])]


@dataclass(frozen=True, kw_only=True)
class Source:
    kind: str
    items: list[Item]  # in sample order
    # An item's path, size and `where` to its bytes, or BadFile. It is sent to the workers.
    read: Callable[[str, int, Any], bytes]
    columns: dict[str, Column] = field(default_factory=dict)
    labels: tuple[str, ...] | None = None  # the columns to use unless others are asked for; None to go by their names
    sequential: bool = False  # whether to read in the order of `where`
    notes: list[str] = field(default_factory=list)


# For each thread, since a Dask worker may run several tasks at once
_kept = threading.local()


def kept_open(opener: Callable[..., Any], path: str, *key: Any) -> Any:
    """`opener(path)`, left open for the next item and the next task. `key` changes when the file does."""
    if getattr(_kept, "key", None) != (opener, path, key):
        close_kept()
        _kept.opened, _kept.key = opener(path), (opener, path, key)
    return _kept.opened


def close_kept() -> None:
    if hasattr(opened := vars(_kept).pop("opened", None), "close"):
        opened.close()
    _kept.key = None
