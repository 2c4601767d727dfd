"""Parquet files and saved Hugging Face datasets, whose rows hold images or their paths."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from packer.errors import BuildError
from packer.options import Options
from packer.sources.arrow_files import damage_as_message, holds_bytes, open_table, plain_columns
from packer.sources.columns import columns_of, find_column, take_splits
from packer.sources.finder import Finder, as_path, read_found
from packer.sources.limits import MAX_LABEL_FILE_BYTES, check_regular, parse_json, read_whole
from packer.sources.manifest import find_rows, take_paths
from packer.sources.progress import counted
from packer.sources.shard_names import splits_of_shards
from packer.sources.source import Item, Missing, Source, cached_open
from packer.sources.splits import split_in
from packer.sources.table import Table


class _Shard(NamedTuple):
    items: list[Item]  # A row without image bytes has no `locator`, and its path is the one that it holds.
    table: Table
    classes: dict[str, tuple[str, ...]]
    image_column: str | None  # None if the rows hold only paths


def open_saved_dataset(options: Options) -> Source:
    """Takes a folder that `save_to_disk` wrote. Only the files that its state names count, and no cached ones."""

    def read_json(name: str) -> Any:
        return parse_json(read_whole(options.source / name, MAX_LABEL_FILE_BYTES).decode())

    try:
        splits = read_json("dataset_dict.json")["splits"] if (options.source / "dataset_dict.json").exists() else [""]
        files = {
            Path(split, file["filename"]).as_posix(): split
            for split in splits
            for file in read_json(Path(split, "state.json").as_posix())["_data_files"]
        }
    except (ValueError, LookupError, TypeError) as error:
        raise BuildError(f"{options.source} is not as `save_to_disk` wrote it ({error}). Save it again.") from None
    return open_parquet(options, list(files), list(files.values()))


def open_parquet(options: Options, names: Sequence[str], splits: Sequence[str] | None = None) -> Source:
    """`names` are relative to the source, or [""] if the source is the one file."""
    items: list[Item] = []
    table: Table = {}
    classes: dict[str, tuple[str, ...]] = {}
    leaves = []
    are_named = any(splits) if splits else any(map(split_in, names))
    for number, (name, split) in enumerate(zip(names, splits or splits_of_shards(names), strict=True)):
        path = options.source / name
        shard = _read_shard(path, name or path.name, number, split, options)
        leaves.append((str(path.resolve()), path.stat().st_mtime_ns, shard.image_column or ""))
        for column, known in shard.classes.items():
            if classes.setdefault(column, known) != known:
                raise BuildError(
                    f"{path} lists other classes for {column!r} than the files before it. Pack them apart."
                )
        for column in {**table, **shard.table}:
            if column not in table:
                table[column] = [None] * len(items)
            table[column].extend(shard.table.get(column, [None] * len(shard.items)))
        items += shard.items
    if not items:
        raise BuildError(f"{options.source} has no rows.")
    if (options.split_column or not are_named) and (own_splits := take_splits(table, options.split_column)):
        items = [item._replace(split=split) for item, split in zip(items, own_splits, strict=True)]

    root = options.root or (options.source if options.source.is_dir() else options.source.parent)
    files = Finder(root, options)
    if not any(column for _, _, column in leaves):
        paths = take_paths(table, files, options, options.path_column)
        items = [item._replace(path=path) for item, path in zip(items, paths, strict=True)]
    _find_files(items, files, options.source, root)
    return Source(
        kind="parquet",
        items=items,
        columns=columns_of(table, classes),
        labels=tuple(classes) if len(classes) == 1 else None,
        read=partial(_read, leaves, str(root.resolve())),
        notes=files.notes,
    )


def _read_shard(path: Path, name: str, number: int, split: str, options: Options) -> _Shard:
    check_regular(path)
    with damage_as_message(path), closing(open_table(str(path))) as file:
        places = [(group, row, size // rows) for group, (rows, size) in enumerate(file.groups()) for row in range(rows)]
        column, paths = _image_column(file.schema, options), [None] * len(places)
        children = [child.name for child in file.schema.field(column).flatten()] if column else []
        if f"{column}.path" in children:
            paths = file.read([f"{column}.path"]).flatten()[0].to_pylist()
        if f"{column}.bytes" in children:
            column = f"{column}.bytes"
        lacks_bytes = file.is_null(column) if column else [True] * len(places)
        table = file.read(plain_columns(file.schema)).to_pydict()
        try:
            classes = _class_names(file.schema)
        except (ValueError, LookupError, AttributeError) as error:
            raise BuildError(f"{path} has malformed Hugging Face metadata ({error}). Write it again.") from None
    items, stamp = [], path.stat().st_mtime_ns
    for position, (own_path, (group, row, size_bytes)) in counted(
        enumerate(zip(paths, places, strict=True)), options.on_listed
    ):
        if not lacks_bytes[position]:
            items.append(Item(own_path or f"{name}#{position}", size_bytes, stamp, (number, group, row), split))
        elif own_path or not column:
            items.append(Item(as_path(own_path), 0, 0, None, split))
        else:
            items.append(Item(f"{name}#{position}", 0, 0, Missing("the row holds no image bytes"), split))
    return _Shard(items, table, classes, column)


def _find_files(items: list[Item], files: Finder, listing: Path, root: Path) -> None:
    """Replaces the rows that hold only a path by their files."""
    positions = [position for position, item in enumerate(items) if item.locator is None]
    paths, splits = [items[i].path for i in positions], [items[i].split for i in positions]
    if len(positions) == len(items):
        items[:] = find_rows(files, paths, splits, listing, root)
    elif positions:
        for position, item in zip(positions, files.items(paths, splits, listing), strict=True):
            items[position] = item


def _image_column(schema: Any, options: Options) -> str | None:
    candidates = [field.name for field in schema if holds_bytes(field)]
    if not candidates or options.path_column in plain_columns(schema):
        return None
    if options.path_column or len(candidates) == 1:
        return find_column(candidates, options.path_column or candidates[0])
    raise BuildError(f"The columns {', '.join(candidates)} all hold images. Choose one with --path-column.")


def _class_names(schema: Any) -> dict[str, tuple[str, ...]]:
    metadata = parse_json((schema.metadata or {}).get(b"huggingface", b"{}").decode())
    features = metadata.get("info", {}).get("features", {})
    # A list of classes is written [feature] or {"feature": feature}.
    inner = {name: f[0] if isinstance(f, list) else f.get("feature", f) for name, f in features.items()}
    return {name: tuple(feature["names"]) for name, feature in inner.items() if feature.get("_type") == "ClassLabel"}


def _read(
    leaves: list[tuple[str, int, str]], root: str, path: str, size_bytes: int, locator: tuple[int, int, int] | None
) -> bytes:
    if locator is None:
        return read_found(root, path, size_bytes, None)
    file, stamp, column = leaves[locator[0]]
    with damage_as_message(file):
        return cached_open(open_table, file, stamp, column).value(column, *locator[1:])
