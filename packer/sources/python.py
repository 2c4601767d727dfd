"""A source that is a Python object: a dataset, arrays or a list, or a dict of those by split.

Images that are at hand travel with the task that needs them. Any other dataset is called in the workers, once for each
sample, and its labels come back with the pixels.
"""

import os
import stat
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from packer.errors import BadFile, BuildError
from packer.options import Options
from packer.sources.columns import SPLIT_NAMES, columns_of, find_column, take_splits
from packer.sources.finder import read_found
from packer.sources.folder import read_file
from packer.sources.names import column_key
from packer.sources.python_parts import FilePath, Part, content_or_fault, is_one_part, part_of, table_of
from packer.sources.shipping import Shipped
from packer.sources.source import NO_STAMP, Cells, Column, Content, Item, Labelled, Missing, Read, Source

_MAX_TASK_BYTES = 32 << 20  # of images that travel with it
_NO_FILE = Missing("no such file")


def open_python(options: Options) -> Source:
    given = options.dataset
    splits: Mapping[Any, Any] = {"": given} if is_one_part(given, options.path_column) else given
    if not splits:
        raise BuildError("The source has no samples.")
    return open_parts(
        {str(name): part_of(each, options.path_column) for name, each in splits.items()}, options, "python"
    )


def open_parts(parts: dict[str, Part], options: Options, kind: str) -> Source:
    samples, classes = _Samples(list(parts.values())), _classes_of(parts)
    is_called = any(part.table is None for part in parts.values())
    first_content, first_cells = samples.first()
    root = _root_of(list(parts.values()))
    items = _items(parts, root, _typical_bytes(first_content), options, reads_files=not is_called)
    facts: dict[str, Any] = {"kind": kind, "items": items, "notes": list({n for p in parts.values() for n in p.notes})}
    if not is_called:
        names = dict.fromkeys(name for part in parts.values() for name in part.table or ())
        table = {
            name: [cell for part in parts.values() for cell in (part.table or {}).get(name, [None] * part.length)]
            for name in names
        }
        if (options.split_column or "" in parts) and (splits := take_splits(table, options.split_column)):
            items[:] = (item._replace(split=split) for item, split in zip(items, splits, strict=True))
        columns = columns_of(table, classes)
        if all(item.stamp != NO_STAMP for item in items):  # all are files, which workers read as those of a folder
            facts["items"] = [Item(*item[:3], None if any(item[1:3]) else _NO_FILE, item.split) for item in items]
            return Source(
                columns=columns,
                labels=_default_labels(columns),
                read=partial(read_found, root.removesuffix(os.sep)),
                **facts,
            )
        return Source(
            columns=columns,
            labels=_default_labels(columns),
            read=lambda path, size_bytes, index: samples.with_contents([items[index]])(path, size_bytes, index),
            read_for=lambda task_items, scratch: samples.with_contents(task_items),
            max_task_bytes=_MAX_TASK_BYTES,
            **facts,
        )

    for name in (*options.label_names, *filter(None, [options.group])):  # so that a wrong name costs no work
        if name != "none":
            find_column(first_cells, name)
    if options.split_column or ("" in parts and SPLIT_NAMES.intersection(map(column_key, first_cells))):
        raise BuildError("The dataset's samples name their splits. Pass a dict with a `Subset` for each split instead.")
    shipped = Shipped.of(samples)

    def late_columns(rows: Sequence[Cells | None]) -> tuple[dict[str, Column], tuple[str, ...] | None]:
        columns = columns_of(table_of(rows), classes)
        return columns, _default_labels(columns)

    if shipped is None:
        facts["notes"].append("The dataset does not pickle, so this process called it. Open its files in __getitem__.")
    return Source(
        read=lambda path, size_bytes, index: _with_content(samples.call(index)),
        read_for=lambda task_items, scratch: (
            partial(_read_shipped, file=shipped.file_in(scratch)) if shipped else samples.with_results(task_items)
        ),
        max_task_bytes=None if shipped else _MAX_TASK_BYTES,
        late_columns=late_columns,
        **facts,
    )


class _Samples:
    """All parts as one list."""

    def __init__(self, parts: list[Part]) -> None:
        self._parts, self._starts = parts, [0, *accumulate(part.length for part in parts)]

    def first(self) -> tuple[Any, Cells]:
        """Returns the first sample that can be had. A dataset that fails on several is at fault itself."""
        for index in range(min(5, self._starts[-1])):
            found = self.call(index)
            if isinstance(found, Labelled) and not isinstance(found.content, BadFile):
                return found
        reason = str(found.content if isinstance(found, Labelled) else found)
        raise BuildError(f"The source's first samples are no images: {reason}.")

    def call(self, index: int) -> Labelled | BadFile:
        number = bisect_right(self._starts, index) - 1
        try:
            image, cells = self._parts[number].sample(index - self._starts[number])
        except (BuildError, MemoryError):
            raise
        except Exception as error:
            return BadFile(f"the dataset raised {type(error).__name__}: {error}")
        return Labelled(content_or_fault(image), cells)

    def with_results(self, items: Sequence[Item]) -> Read:
        return partial(_read_given, given={item.locator: self.call(item.locator) for item in items})

    def with_contents(self, items: Sequence[Item]) -> Read:
        """An array's rows travel as one block, which pickles many times faster than its rows do."""
        blocks: list[Any] = []
        places: dict[int, tuple[int, int]] = {}
        for number, group in groupby(
            (item.locator for item in items), lambda index: bisect_right(self._starts, index) - 1
        ):
            indices, contents = list(group), self._parts[number].contents
            assert contents
            places |= {index: (len(blocks), row) for row, index in enumerate(indices)}
            blocks.append(contents([index - self._starts[number] for index in indices]))
        return partial(_read_block, blocks=blocks, places=places)


def _read_block(path: str, size_bytes: int, index: int, *, blocks: list[Any], places: dict[int, Any]) -> Content:
    block, row = places[index]
    return _loaded(blocks[block][row])


def _read_given(path: str, size_bytes: int, index: int, *, given: Mapping[int, Labelled | BadFile]) -> Labelled:
    return _with_content(given[index])


def _with_content(found: Labelled | BadFile) -> Labelled:
    if isinstance(found, BadFile):
        raise found
    return Labelled(_loaded(found.content), found.cells)


def _read_shipped(path: str, size_bytes: int, index: int, *, file: tuple[str, str]) -> Labelled:
    return _with_content(Shipped.load(*file).call(index))


def _loaded(content: Any) -> Content:
    if isinstance(content, BadFile):
        raise content
    if not isinstance(content, FilePath):
        return content
    size_bytes, stamp = _size_and_stamp(content)
    if not (size_bytes or stamp or os.path.lexists(content)):
        raise BadFile("no such file")
    return read_file("", content, size_bytes, None)


def _typical_bytes(content: Any) -> int:
    """Returns a size from which the plan can tell a sample's cost."""
    if isinstance(content, FilePath):
        return max(1, _size_and_stamp(content)[0])
    return max(1, len(content) if isinstance(content, bytes) else np.asarray(content).nbytes)


def _items(parts: dict[str, Part], root: str, typical_bytes: int, options: Options, *, reads_files: bool) -> list[Item]:
    """A file keeps its path from the folder around them all. Any other image goes by its name or its position."""
    items: list[Item] = []
    for split, part in parts.items():
        for index in range(part.length):
            file, name = part.files[index] if part.files else None, part.names[index] if part.names else None
            size_bytes, stamp = typical_bytes, NO_STAMP
            if file:
                name = file.removeprefix(root).replace(os.sep, "/")
                size_bytes, stamp = _size_and_stamp(file) if reads_files else (size_bytes, stamp)
            items.append(Item(name or f"{split}/{index}".lstrip("/"), size_bytes, stamp, len(items), split))
        options.on_listed(part.length)
    return items


def _root_of(parts: list[Part]) -> str:
    folders = {part.root for part in parts if part.root} or {
        os.path.dirname(file) for part in parts for file in part.files or () if file
    }
    try:
        return os.path.join(os.path.commonpath(list(folders)), "")
    except ValueError:  # there are none, or they lie on different drives
        return ""


def _size_and_stamp(file: str) -> tuple[int, int]:
    try:
        status = os.stat(file)
    except (FileNotFoundError, NotADirectoryError):
        return 0, 0
    return status.st_size if stat.S_ISREG(status.st_mode) else 0, status.st_mtime_ns


def _classes_of(parts: dict[str, Part]) -> dict[str, tuple[str, ...]]:
    classes: dict[str, tuple[str, ...]] = {}
    for split, part in parts.items():
        for name, part_classes in part.classes.items():
            if classes.setdefault(name, part_classes) != part_classes:
                raise BuildError(
                    f"The split {split!r} has other classes than those before it, so its ids mean other things. "
                    "Give all splits the same classes, or pass the folder around them as the source."
                )
    return classes


def _default_labels(columns: dict[str, Column]) -> tuple[str, ...] | None:
    named = tuple(name for name, column in columns.items() if column.classes)
    return named if len(named) == 1 else None
