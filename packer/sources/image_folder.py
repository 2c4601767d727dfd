"""Folders of images: flat, one folder per class, or either of those under split folders."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from packer.options import Options
from packer.sources.doubts import check_folders
from packer.sources.folder import read_file
from packer.sources.layout import arrange
from packer.sources.limits import MAX_LABEL_FILE_BYTES, read_head, read_whole
from packer.sources.metadata import with_metadata
from packer.sources.progress import counted
from packer.sources.sidecars import Sidecars, are_usual, sidecars_among
from packer.sources.source import Source
from packer.sources.tree import Folder
from packer.sources.unread import check_unread_files, notes_on_tree


def open_folder(options: Options, tree: Folder) -> Source:
    items, columns, notes = arrange(options, tree)
    unread = tree.other_files()
    if "label" in columns and _are_shards(columns["label"].classes or (), unread):
        columns = {}
    read = partial(read_file, f"{options.source.resolve()}{os.sep}")
    source = Source(kind="folder", items=items, columns=columns, labels=tuple(columns), read=read, notes=notes)
    if options.label_names != ("none",):
        source, unread = with_metadata(source, options, unread)
        source, unread = _with_sidecars(source, options, unread)
    if options.is_guessing:
        check_folders(source, options)
        check_unread_files(source, options, unread, partial(_heads, options.source))
    return source.with_notes(*notes_on_tree(source, options, unread))


def _are_shards(folders: Sequence[str], others: Sequence[str]) -> bool:
    """Whether the folders are img2dataset's, which numbers them and writes 00000_stats.json beside 00000."""
    names = {path.rpartition("/")[2] for path in others if path.endswith("_stats.json")}
    return all(folder.isdecimal() and f"{folder}_stats.json" in names for folder in folders)


def _with_sidecars(source: Source, options: Options, unread: list[str]) -> tuple[Source, list[str]]:
    """Returns the source with its sidecars' labels, and the files that are still unread.

    Class folders give what ImageFolder gives, unless more is asked.
    """
    sidecar_files = sidecars_among(unread, source.items)
    most_have_one = are_usual(sidecar_files, source.items)
    if not (options.label_names or options.group or (most_have_one and not source.columns)):
        if most_have_one:
            path, _, field = next(sidecar for sidecar in sidecar_files if sidecar.is_known)
            advice = f"For captions, pass --label {field}." if field != "json" else "To use a key, pass --label KEY."
            source = source.with_notes(f"Files such as {path} lie beside the images. {advice}")
        return source, unread
    sidecars = Sidecars(options)
    fields = sidecars.needed_fields(sidecar_files, source.columns)
    needed = [sidecar for sidecar in sidecar_files if sidecar.field in fields]
    for sidecar in counted(needed, options.on_listed):
        sidecars.add(sidecar, read_whole(options.source / sidecar.path, MAX_LABEL_FILE_BYTES))
    columns = source.columns | sidecars.columns(source.items, fields)
    used = {sidecar.path for sidecar in needed}
    labels = source.labels if source.columns else sidecars.labels(fields)
    return replace(source, columns=columns, labels=labels), [path for path in unread if path not in used]


def _heads(root: Path, paths: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    for path in paths:
        if not path.lower().endswith(".parquet"):
            yield path, read_head(root / path)
        elif find_spec("pyarrow") and (root / path).is_file():
            from packer.sources.arrow_files import first_rows_as_jsonl

            yield path, first_rows_as_jsonl(root / path)
