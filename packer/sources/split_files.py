"""--split NAME=FILE: each file lists one split's images, with their labels if it has any."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from packer.errors import BuildError
from packer.options import Options
from packer.sources.boxes.objects import Objects
from packer.sources.columns import CLASS_NAMES, SPLIT_NAMES, TEXT_NAMES, classes_before_boxes, labels_by_name
from packer.sources.finder import Finder
from packer.sources.manifest import read_rows
from packer.sources.names import column_key, spelling_key
from packer.sources.source import Column, Item, Source
from packer.sources.splits import role_of
from packer.sources.table import Table


def apply_split_files(source: Source, options: Options) -> Source:
    """Puts the images into the splits that --split lists.

    An image that no file lists stays in its folder's split, unless a file has taken that split's place.
    """
    finder = Finder(options.source, options, source.items)
    positions = {item.path: position for position, item in enumerate(source.items)}
    items: list[Item] = []
    origins: list[int | None] = []  # each item's position in the source
    tables: list[tuple[range, Table]] = []
    listed_in: dict[str, str] = {}
    for split, file in options.split_files:
        paths, table = read_rows(file, finder, options, options.path_column if source.kind == "folder" else None)
        found = finder.items(paths, [split] * len(paths), file)
        if not any(item.path in positions for item in found):
            raise BuildError(f"No image of {file}, such as {paths[0]!r}, is in {options.source}.")
        for item in found:
            if item.path in positions and listed_in.setdefault(item.path, split) != split:
                raise BuildError(f"{item.path} is listed for both {listed_in[item.path]} and {split}. Mend one list.")
        listed_positions = [positions.get(item.path) for item in found]
        tables.append(
            (range(len(items), len(items) + len(found)), _with_label(table, listed_positions, source, options, file))
        )
        origins += listed_positions
        items += found

    replaced = {_role(split) for split, _ in options.split_files}
    ignored = []
    for position, item in enumerate(source.items):
        if item.path in listed_in:
            continue
        if _role(item.split or "train") not in replaced:
            items.append(item._replace(split=item.split or "train"))
            origins.append(position)
        else:
            ignored.append(item.path)

    columns = {name: replace(column, values=_values_at(column, origins)) for name, column in source.columns.items()}
    for name in dict.fromkeys(name for _, table in tables for name in table):
        columns[name] = _merged(name, columns.get(name), tables, len(items))
    gives_label = any("label" in table for _, table in tables)
    captions = [name for name in columns if column_key(name) in TEXT_NAMES]
    labels = source.labels or (("label",) if gives_label else tuple(captions[:1]) or source.labels)
    notes = [*(source.notes_but_on_labels() if gives_label else source.notes), *finder.notes]
    if ignored:
        notes.append(f"Images ignored for being in no --split file: {len(ignored):,}, such as {ignored[0]}")
    return replace(source, items=items, columns=columns, labels=labels, notes=notes)


def _role(split: str) -> str:
    return role_of(split) or spelling_key(split)


def _values_at(column: Column, positions: list[int | None]) -> list[Any]:
    absent = Objects("") if column.kind == "boxes" else None
    return [absent if position is None else column.values[position] for position in positions]


def _with_label(table: Table, positions: list[int | None], source: Source, options: Options, file: Path) -> Table:
    """Names the list's label column "label", as that of class folders is. `positions` has each row's item."""
    source_column = source.columns.get("label")
    is_settled = options.masks or "boxes" in source.columns or (source_column and source_column.is_from_names)
    if is_settled or (options.labels and "label" not in options.label_names):
        return table
    classes = (source_column.classes if source_column else None) or options.known_classes
    for name, values in table.items():
        names = classes_before_boxes(values) or values
        if (
            classes
            and set(map(str, names)) <= set(classes)
            and not (source_column is None and str(names[0]).isdecimal())
        ):
            return {other: cells for other, cells in table.items() if other != name} | {"label": names}
    others = {*SPLIT_NAMES, column_key(options.group or "")}
    found = labels_by_name([name for name in table if column_key(name) not in others])
    if source.labels:  # only what is clearly a class takes their place
        found = [name for name in found if len(found) == 1 and (name.isdecimal() or column_key(name) in CLASS_NAMES)]
    if len(found) > 1:
        raise BuildError(f"The label in {file} could be any of: {', '.join(found)}. Choose with --label COLUMN.")
    if not found:
        return table
    values = table.pop(found[0])
    if source_column and source_column.classes:
        ids = {name: str(i) for i, name in enumerate(source_column.classes)}
        pairs = {
            (name, str(value)) for name, value in zip(_values_at(source_column, positions), values, strict=True) if name
        }
        if pairs and pairs <= ids.items():
            return table  # its numbers are the folders' class ids, and those have names
    name = found[0] if column_key(found[0]) in TEXT_NAMES else "label"
    return table | {name: classes_before_boxes(values) or values}


def _merged(name: str, source_column: Column | None, tables: list[tuple[range, Table]], count: int) -> Column:
    """Returns the column with the lists' cells in place of the source's own."""
    values: list[Any] = list(source_column.values) if source_column else [None] * count
    is_listed = [False] * count
    for rows, table in tables:
        if name in table:
            values[rows.start : rows.stop], is_listed[rows.start : rows.stop] = table[name], [True] * len(rows)
    if (
        source_column is None
        or not source_column.classes
        or set(map(str, values)) - {"None", ""} <= set(source_column.classes)
    ):
        return (
            Column([value or None for value in values], source_column.kind, source_column.classes)
            if source_column and source_column.classes
            else Column(values)
        )
    if any(value is not None and not listed for value, listed in zip(values, is_listed, strict=True)):
        stray = next(value for value in values if value and value not in source_column.classes)
        raise BuildError(
            f"A --split file has the class {stray!r}, which is none of the class folders of the other splits, such as "
            f"{source_column.classes[0]!r}. Name the classes as the folders do, or give a file for each split."
        )
    return Column(values)
