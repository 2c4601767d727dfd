"""A user's own listing: a row for each image, with its path and perhaps labels and a split."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from packer.errors import BuildError
from packer.sources.columns import find_column, take_splits
from packer.sources.finder import Finder, as_path, read_found
from packer.sources.limits import MAX_LABEL_FILE_BYTES, parse_json, read_whole
from packer.sources.names import IMAGE_SUFFIXES, column_key
from packer.sources.source import Column, Request, Source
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


def open_manifest(request: Request) -> Source:
    root = request.root or request.path.parent
    request, fields = _as_exported(request)
    path_names = [column_key(request.path_column)] if request.path_column else _PATH_NAMES
    table = read_table(request.path, path_names, request.on_listed)
    if not any(table.values()):
        raise BuildError(f"{request.path} has no rows.")
    files = Finder(root, request)
    name = find_column(table, request.path_column) if request.path_column else _path_column(table, files)
    paths = list(map(as_path, table[name]))
    if name not in request.labels:
        del table[name]
    splits = take_splits(table, request.split_column) or [""] * len(paths)
    items = files.items(paths, splits, request.path)
    if all(item.where for item in items):
        raise BuildError(
            f"No file of {request.path}'s column {name!r}, such as {paths[0]!r}, is in {root}. "
            "Give the images' folder with --root, or the right column with --path-column."
        )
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
        notes=notes,
    )


def _as_exported(request: Request) -> tuple[Request, list[Field] | None]:
    path = Path(f"{request.path}{FIELDS_SUFFIX}")
    if not path.exists():
        return request, None
    try:
        about = parse_json(read_whole(path, MAX_LABEL_FILE_BYTES).decode("utf-8-sig"))
        columns = {name: getattr(request, name) or about[name] for name in ("path_column", "split_column")}
        return replace(request, **columns), [Field(f["name"], f["kind"], tuple(f["classes"])) for f in about["fields"]]
    except (ValueError, LookupError, TypeError) as error:
        raise BuildError(f"{path} is not as `packer export` wrote it ({error}). Mend or remove it.") from None


def _path_column(table: Table, files: Finder) -> str:
    """The first column, among those with a telling name or with image names in them, that leads to a file."""
    heads = {name: list(map(as_path, values[:_ROWS_TO_TRY])) for name, values in table.items()}
    by_key = {column_key(name): name for name in table}
    named = [by_key[key] for key in _PATH_NAMES if key in by_key]
    filled = [name for name, head in heads.items() if any(path.lower().endswith(IMAGE_SUFFIXES) for path in head)]
    if len(filled) > 1 and not (set(filled) & set(named)):
        raise BuildError(f"The columns {', '.join(filled)} all name images. Choose one with --path-column.")
    candidates = sorted(dict.fromkeys(named + filled), key=lambda name: name not in filled)
    if not candidates:
        raise BuildError(f"None of the columns {', '.join(table)} looks like image paths. Name it with --path-column.")
    return next((name for name in candidates if any(map(files.has, heads[name]))), candidates[0])
