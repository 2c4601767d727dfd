"""Tables that lie among the images that they label, as in Hugging Face's imagefolder and Roboflow's exports."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from packer.errors import BuildError, NoImageColumn
from packer.options import Options
from packer.sources.columns import take_splits
from packer.sources.finder import Finder, are_all_missing
from packer.sources.manifest import read_rows
from packer.sources.names import IMAGE_SUFFIXES
from packer.sources.source import Column, Item, Source
from packer.sources.table import Table

_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet", "_classes.csv")


def with_metadata(source: Source, options: Options, unread: list[str]) -> tuple[Source, list[str]]:
    """Returns the source with the labels of its metadata files, and the files that are still unread.

    Class folders come first, unless another label is asked for.
    """
    files = [path for path in unread if posixpath.basename(path).lower() in _NAMES]
    has_classes = any(len(column.classes or ()) > 1 for column in source.columns.values())
    if not files or (has_classes and {*options.label_names, options.group} <= {"label", None}):
        return source, unread
    positions = {item.path: position for position, item in enumerate(source.items)}
    columns: dict[str, list[Any]] = {}
    described, missing, used = set(), [], []
    for file in files:
        paths, table = _rows_of(file, source.items, options)
        used += [file] if paths else []
        for row, path in enumerate(paths):
            if path not in positions:
                missing.append(path)
                continue
            if path in described:
                raise BuildError(
                    f"{file} has a second row for {path}. Mend it, or give it as the source to pack every row."
                )
            described.add(path)
            for name, values in table.items():
                if name not in columns:
                    columns[name] = [None] * len(positions)
                columns[name][positions[path]] = values[row]
    if not used:
        return source, unread
    notes = [
        *source.notes_but_on_labels(),
        f"Read the labels in {', '.join(used[:5])}{', ...' if len(used) > 5 else ''}",
    ]
    if missing:
        notes.append(f"Rows ignored for naming no image: {len(missing):,}, such as {missing[0]}")
    if not source.items[0].split and (splits := take_splits(columns, options.split_column)):
        source = source.with_splits(splits)
    listed = {name: Column(values) for name, values in columns.items()}
    if has_classes:
        source = replace(source, columns=listed | source.columns, notes=notes)
    else:
        source = replace(source, columns=listed, labels=None, notes=notes)
    return source, [path for path in unread if path not in used]


def _rows_of(file: str, items: Sequence[Item], options: Options) -> tuple[list[str], Table]:
    """Returns each row's path from the source, or none if the table lists no image. Its paths start at its folder."""
    folder = file.removesuffix(posixpath.basename(file))
    inside = [item._replace(path=item.path.removeprefix(folder)) for item in items if item.path.startswith(folder)]
    finder = Finder(options.source / folder, options, inside)
    try:
        paths, table = read_rows(options.source / file, finder, options, options.path_column)
    except NoImageColumn:
        return [], {}
    found = finder.items(paths, [""] * len(paths), options.source / file)
    if are_all_missing(found) and paths[0].lower().endswith(IMAGE_SUFFIXES):
        raise BuildError(f"No image of {file}, such as {paths[0]!r}, lies below it. Mend it, or pass --label none.")
    return [] if are_all_missing(found) else [folder + item.path for item in found], table
