"""A user's own listing: a row for each image, with its path and perhaps labels and a split."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from packer.errors import BuildError, NoImageColumn
from packer.options import Options
from packer.sources.columns import find_column, take_splits
from packer.sources.finder import Finder, are_all_missing, as_path, read_found
from packer.sources.limits import MAX_LABEL_FILE_BYTES, parse_json, read_whole
from packer.sources.names import IMAGE_SUFFIXES, column_key
from packer.sources.source import Column, Item, Source
from packer.sources.table import Table, read_table
from readers.format.fields import Field

# Most telling first
_PATH_NAMES = [
    "path",
    "filepath",
    "imagepath",
    "imgpath",
    "relativepath",
    "filename",
    "file",
    "imagefile",
    "imagefilename",
    "fname",
    "image",
    "img",
    "imagename",
    "photo",
    "imageid",
    "imgid",
    "fileid",
    "id",
    "name",
]
_ROWS_TO_TRY = 200
# `packer export` writes this manifest, and beside it the kinds and class ids that its cells cannot show.
EXPORTED_MANIFEST, FIELDS_SUFFIX = "manifest.jsonl", ".fields.json"


def open_manifest(options: Options) -> Source:
    root = options.root or options.source.parent
    options, fields = _as_exported(options)
    files = Finder(root, options)
    paths, table = read_rows(options.source, files, options, options.path_column)
    splits = take_splits(table, options.split_column) or [""] * len(paths)
    items = find_rows(files, paths, splits, options.source, root)
    listed = {item.path for item in items}
    unlisted = [path for path in files.by_path or () if path not in listed]
    notes = [f"Images ignored for having no row: {len(unlisted):,}, such as {unlisted[0]}"] if unlisted else []
    if repeats := len(items) - len(listed):
        notes.append(f"Rows that repeat an earlier row's image, each packed as a sample of its own: {repeats:,}")
    columns = {name: Column(values) for name, values in table.items()}
    columns |= {f.name: Column(table[f.name], f.kind, f.classes or None) for f in fields or () if f.name in table}
    return Source(
        kind="manifest",
        items=items,
        columns=columns,
        labels=None if fields is None else tuple(field.name for field in fields if field.name in table),
        read=partial(read_found, str(root.resolve())),
        notes=files.notes + notes,
    )


def read_rows(file: Path, files: Finder, options: Options, path_column: str | None = None) -> tuple[list[str], Table]:
    """Returns each row's image path, and the other columns."""
    if file.suffix.lower() == ".parquet":
        from packer.sources.arrow_files import read_plain_columns  # needs an extra

        table = read_plain_columns(file)
    else:
        path_names = [column_key(path_column)] if path_column else _PATH_NAMES
        table = read_table(file, path_names, files.is_file, options.on_listed)
    if not any(table.values()):
        raise NoImageColumn(f"{file} has no rows.")
    return take_paths(table, files, options, path_column), table


def take_paths(table: Table, files: Finder, options: Options, path_column: str | None) -> list[str]:
    """Returns the column of image paths, and removes it from `table` unless it is a label too."""
    name = find_column(table, path_column) if path_column else _path_column(table, files)
    return list(map(as_path, table[name] if name in (*options.label_names, options.group) else table.pop(name)))


def find_rows(files: Finder, paths: list[str], splits: list[str], listing: Path, root: Path) -> list[Item]:
    items = files.items(paths, splits, listing)
    if are_all_missing(items):
        raise BuildError(
            f"No file of {listing}, such as {paths[0]!r}, is in {root}. "
            "Give the images' folder with --root, or the right column with --path-column."
        )
    return items


def _as_exported(options: Options) -> tuple[Options, list[Field] | None]:
    path = Path(f"{options.source}{FIELDS_SUFFIX}")
    if not path.exists():
        return options, None
    try:
        about = parse_json(read_whole(path, MAX_LABEL_FILE_BYTES).decode("utf-8-sig"))
        columns = {name: getattr(options, name) or about[name] for name in ("path_column", "split_column")}
        return replace(options, **columns), [Field(f["name"], f["kind"], tuple(f["classes"])) for f in about["fields"]]
    except (ValueError, LookupError, TypeError) as error:
        raise BuildError(f"{path} is not as `packer export` wrote it ({error}). Mend or remove it.") from None


def _path_column(table: Table, files: Finder) -> str:
    """Returns the first column, among those with a telling name or with image names in them, that leads to a file."""
    heads = {name: list(map(as_path, values[:_ROWS_TO_TRY])) for name, values in table.items()}
    by_key = {column_key(name): name for name in table}
    named = [by_key[key] for key in _PATH_NAMES if key in by_key]
    filled = [name for name, head in heads.items() if any(path.lower().endswith(IMAGE_SUFFIXES) for path in head)]
    if len(filled) > 1 and not (set(filled) & set(named)):
        raise BuildError(f"The columns {', '.join(filled)} all name images. Choose one with --path-column.")
    candidates = sorted(dict.fromkeys(named + filled), key=lambda name: name not in filled)
    if not candidates:  # ids without a suffix, which a column of classes may have among its values too
        known = {name: len(set(filter(files.is_file, head))) for name, head in heads.items()}
        candidates = [name for name, count in known.items() if count == max(known.values()) > 0]
        if len(candidates) > 1:
            raise BuildError(f"The columns {', '.join(candidates)} all name images. Choose one with --path-column.")
    if not candidates:
        raise NoImageColumn(
            f"None of the columns {', '.join(table)} looks like image paths. Name it with --path-column."
        )
    return next((name for name in candidates if any(map(files.has, heads[name]))), candidates[0])
