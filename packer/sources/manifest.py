"""A user's own listing: a row for each image, with its path and perhaps labels and a split."""

import json
import os
import posixpath
import stat
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from packer.errors import BadFile, BuildError
from packer.labels.naming import find_column, take_splits
from packer.sources.folder import read_file, scan
from packer.sources.names import IMAGE_SUFFIXES, column_key, spelling_key
from packer.sources.source import Column, Item, Request, Source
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
    table = read_table(request.path, [column_key(request.path_column)] if request.path_column else _PATH_NAMES)
    if not any(table.values()):
        raise BuildError(f"{request.path} has no rows.")
    files = _Files(root, request.out)
    name = find_column(table, request.path_column) if request.path_column else _path_column(table, files)
    paths = list(map(_as_path, table[name]))
    if name not in request.labels:
        del table[name]
    splits = take_splits(table, request.split_column) or [""] * len(paths)
    entries = files.find_all(paths, splits)
    if not any(entries):
        raise BuildError(
            f"No file of {request.path}'s column {name!r}, such as {paths[0]!r}, is in {root}. "
            "Give the images' folder with --root, or the right column with --path-column."
        )
    items = [
        entry._replace(split=split)
        if entry
        else Item(path, 0, 0, f"no such file in {root}" if path else "no file named", split)
        for path, entry, split in zip(paths, entries, splits, strict=True)
    ]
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
        read=partial(_read, str(root.resolve())),
        notes=notes,
    )


def _as_exported(request: Request) -> tuple[Request, list[Field] | None]:
    path = Path(f"{request.path}{FIELDS_SUFFIX}")
    if not path.exists():
        return request, None
    try:
        about = json.loads(path.read_bytes())
        columns = {name: getattr(request, name) or about[name] for name in ("path_column", "split_column")}
        return replace(request, **columns), [Field(f["name"], f["kind"], tuple(f["classes"])) for f in about["fields"]]
    except (ValueError, LookupError, TypeError) as error:
        raise BuildError(f"{path} is not as `packer export` wrote it ({error}). Mend or remove it.") from None


def _read(root: str, path: str, size_bytes: int, missing: str | None) -> bytes:
    """`missing` is the reason, if the row has no file."""
    if missing:
        raise BadFile(missing)
    return read_file("", os.path.join(root, path), size_bytes, None)


def _path_column(table: Table, files: "_Files") -> str:
    """The first column, among those with a telling name or with image names in them, that leads to a file."""
    heads = {name: list(map(_as_path, values[:_ROWS_TO_TRY])) for name, values in table.items()}
    by_key = {column_key(name): name for name in table}
    named = [by_key[key] for key in _PATH_NAMES if key in by_key]
    filled = [name for name, head in heads.items() if any(path.lower().endswith(IMAGE_SUFFIXES) for path in head)]
    if len(filled) > 1 and not (set(filled) & set(named)):
        raise BuildError(f"The columns {', '.join(filled)} all name images. Choose one with --path-column.")
    candidates = sorted(dict.fromkeys(named + filled), key=lambda name: name not in filled)
    if not candidates:
        raise BuildError(f"None of the columns {', '.join(table)} looks like image paths. Name it with --path-column.")
    return next((name for name in candidates if any(map(files.matches, heads[name]))), candidates[0])


def _as_path(value: Any) -> str:
    text = "" if value is None else str(value).strip().replace("\\", "/")
    return text and posixpath.normpath(text)


class _Files:
    """Finds a row's file by its path, or else by the end of it, without its suffix or in another letter case."""

    def __init__(self, root: Path, out: Path) -> None:
        self._root, self._out = root, out
        self.by_path: dict[str, Item] | None = None
        self._by_name: defaultdict[str, list[Item]] = defaultdict(list)

    def find_all(self, paths: Sequence[str], splits: Sequence[str]) -> list[Item | None]:
        found = list(map(self._exact, paths))
        # If some rows are relative to the root, all are: a namesake in another folder is not the missing file.
        anywhere = not any(found) and not any(self.matches(path, anywhere=False) for path in paths)
        for i, (path, split) in enumerate(zip(paths, splits, strict=True)):
            if not found[i] and (matches := self.matches(path, anywhere)):
                matches = [m for m in matches if split.casefold() in m.path.casefold().split("/")[:-1]] or matches
                if len(matches) > 1:
                    raise BuildError(
                        f"The row for {path!r} could mean {matches[0].path} or {matches[1].path}. "
                        "Give its full path, or the one folder with --root."
                    )
                found[i] = matches[0]
        return found

    def matches(self, path: str, anywhere: bool = True) -> list[Item]:
        if entry := self._exact(path):
            return [entry]
        if not self._by_name and self.by_path:
            for entry in self.by_path.values():
                name = spelling_key(posixpath.basename(entry.path))
                for key in {name, posixpath.splitext(name)[0]}:
                    self._by_name[key].append(entry)
        wanted = f"/{spelling_key(path)}"
        return [
            entry
            for entry in self._by_name.get(posixpath.basename(wanted), ())
            for whole in [f"/{spelling_key(entry.path)}"]
            if any(
                form.endswith(wanted) if anywhere else form == wanted for form in (whole, posixpath.splitext(whole)[0])
            )
        ]

    def _exact(self, path: str) -> Item | None:
        if self.by_path is None and not (os.path.isabs(path) or path.startswith("../")):
            self.by_path = {
                entry.path: entry for folder in scan(self._root, self._out).walk() for entry in folder.images
            }
        if entry := (self.by_path or {}).get(path):
            return entry
        try:  # outside the root, or with a name that does not say that it is an image
            status = os.stat(self._root / path)
        except PermissionError:
            raise
        except (OSError, ValueError):
            return None
        return Item(path, status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None
