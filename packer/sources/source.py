"""What every kind of source is asked, and what it gives the build."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from readers.format.files import checksum

# The stamp of an item that only its content identifies
NO_STAMP = -1
SHIPPED = ".shipped"  # the suffix of the files that `read_for` writes

# An image file's bytes, or pixels: [H, W] or [H, W, C]
Content = bytes | np.ndarray | Image.Image
# One item's values, by column
Cells = dict[str, Any]


class Labelled(NamedTuple):
    """What a source reads whose labels come only with its images."""

    content: Content
    cells: Cells


# An item's path, size and `locator` to its content, or BadFile
Read = Callable[[str, int, Any], Content | Labelled]


class Missing(str):
    """The `locator` of an item that a listing names, but that has no file. It is the reason."""


class Part(NamedTuple):
    """What one of a sample's further records is made from: a file, or else a value."""

    size_bytes: int
    stamp: int
    path: str = ""
    value: Any = None  # or a function that returns it
    problem: str | None = None  # if there is nothing to make it from

    @classmethod
    def lacking(cls, problem: str) -> "Part":
        return cls(0, 0, problem=problem)


class Annotation(NamedTuple):
    """What a worker needs to know of an item's labels that lie on its pixels."""

    image_stamp: int  # the image's own
    shape: tuple[int, int] | None = None  # the height and width that the boxes were drawn on
    problem: str | None = None  # which makes the item a bad file
    parts: tuple[Part, ...] = ()  # one for each field with records


class Item(NamedTuple):
    path: str  # relative to the source, with forward slashes
    size_bytes: int
    stamp: int  # changes when the content does, such as a file's modification time in nanoseconds
    locator: Any = None  # what the source's `read` needs besides the path
    split: str = ""
    annotation: Annotation | None = None

    def annotated(self, shape: tuple[int, int] | None, problem: str | None, part: Part | None = None) -> "Item":
        """Returns the item with more of its annotation.

        The stamp covers the annotation, so that an update prepares the item again when that changes.
        """
        image_stamp, known_shape, known_problem, parts = self.annotation or Annotation(self.stamp)
        annotation = Annotation(
            image_stamp, known_shape or shape, known_problem or problem, (*parts, part) if part else parts
        )
        facts = self.stamp, part.stamp if part else 0, part and part.size_bytes, annotation.shape, annotation.problem
        stamp = NO_STAMP if self.stamp == NO_STAMP else checksum(ascii(facts).encode()) >> 1
        return self._replace(annotation=annotation, stamp=stamp)


@dataclass(frozen=True)
class Column:
    """A value for each item, or None, that may become a label field."""

    values: Sequence[Any]
    kind: str | None = None  # if the source knows it
    classes: tuple[str, ...] | None = None  # if the source fixes them; the values are then their names
    category_ids: tuple[int | None, ...] = ()  # for boxes: the source's own id for each class
    details: dict[str, Any] = field(default_factory=dict)  # for its field, if the source knows them
    is_from_records: bool = False  # for boxes: whether they are the extents of the instances
    is_from_names: bool = False  # whether the values are parts of paths, which never hold a list or a fraction
    may_indicate: bool = False  # whether lists of 0 and 1 would have an entry for each class, as arrays do


@dataclass(frozen=True, kw_only=True)
class Source:
    kind: str
    items: list[Item]  # in sample order
    read: Read  # It is sent to the workers, unless there is `read_for`.
    # Takes some items and a folder for files that the workers need, and returns the `Read` to send with those items.
    read_for: Callable[[Sequence[Item], Path], Read] | None = None
    max_task_bytes: int | None = None  # for items whose content is sent
    # For a source that reads `Labelled`: takes each item's cells, and returns the `columns` and the `labels`.
    late_columns: Callable[[Sequence[Cells | None]], tuple[dict[str, Column], tuple[str, ...] | None]] | None = None
    columns: dict[str, Column] = field(default_factory=dict)
    labels: tuple[str, ...] | None = None  # the columns to use unless others are asked for; None to go by their names
    attached: tuple[str, ...] = ()  # the columns that an option has added, which are used whatever else is
    sequential: bool = False  # whether to read in the order of `locator`
    excluded: Sequence[Item] = ()  # by --exclude
    notes: list[str] = field(default_factory=list)

    def subset(self, positions: Sequence[int], note: str | None = None) -> "Source":
        """Returns the source with only those items. The note is added if any are left out."""
        if len(positions) == len(self.items):
            return self
        columns = {name: replace(c, values=[c.values[i] for i in positions]) for name, c in self.columns.items()}
        notes = [*self.notes, note] if note else self.notes
        return replace(self, items=[self.items[i] for i in positions], columns=columns, notes=notes)

    def with_splits(self, splits: Sequence[str]) -> "Source":
        return replace(self, items=[item._replace(split=split) for item, split in zip(self.items, splits, strict=True)])

    def with_notes(self, *notes: str) -> "Source":
        return replace(self, notes=[*self.notes, *notes])

    def notes_but_on_labels(self) -> list[str]:
        """Returns the notes that still hold once labels have come from somewhere else than the folders."""
        return [note for note in self.notes if not note.endswith("have no labels.")]

    def with_labels(self, rows: Sequence[Cells | None]) -> "Source":
        """Takes the cells that were read with each item."""
        assert self.late_columns
        columns, labels = self.late_columns(rows)
        return replace(
            self,
            columns=columns | self.columns,
            labels=labels if self.labels is None else self.labels,
            late_columns=None,
        )


# For each thread, since a Dask worker may run several tasks at once
_cached = threading.local()


def cached_open(opener: Callable[..., Any], path: str, *key: Any) -> Any:
    """Returns `opener(path)`, and leaves it open for the next item and task. `key` changes when the file does."""
    if getattr(_cached, "key", None) != (opener, path, key):
        close_cached()
        _cached.opened, _cached.key = opener(path), (opener, path, key)
    return _cached.opened


def close_cached() -> None:
    if hasattr(opened := vars(_cached).pop("opened", None), "close"):
        opened.close()
    _cached.key = None
