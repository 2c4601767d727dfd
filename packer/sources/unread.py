"""The files of a tree that give neither an image nor a label: whether one contradicts the guess, and notes on them."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packer.errors import AmbiguousSource, Meaning
from packer.options import Options
from packer.sources.boxes.coco import starts_as_coco
from packer.sources.columns import CLASS_NAMES, NO_LABEL_NAMES, SPLIT_NAMES
from packer.sources.doubts import as_guessed, class_folders
from packer.sources.limits import HEAD_BYTES
from packer.sources.lists import is_comment
from packer.sources.names import IMAGE_SUFFIXES, column_key, spelling_key
from packer.sources.source import Source
from packer.sources.splits import role_of, split_in
from packer.sources.table import TABLE_SUFFIXES

_LISTING_SUFFIXES = (*TABLE_SUFFIXES, ".txt", ".json", ".parquet")
_FILES_TO_TRY = 100
# A competition's example of predictions lists the test images with made-up labels.
_STRAY = re.compile("readme|licen[sc]e|submission", re.IGNORECASE)
_IMAGEFOLDER_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
_LABEL_AND_NUMBER = re.compile(r"(?:.*/)?([^/\d]+)([-_. ])\d+\.\w+")
# Folders that only cut a download into pieces
_NUMBERED_PART = re.compile(r"(?i)(.*[-_ ])?(images?|imgs?|part|batch|shard|chunk|fold|disk|vol)[-_ ]?\d+")
_NAMES_TO_TRY = 2000

# Takes some of the files, and yields each with its first bytes
ReadHeads = Callable[[Sequence[str]], Iterable[tuple[str, bytes]]]


class _Row(NamedTuple):
    """A line that names one of the images."""

    position: int  # of that image among the items
    cells: dict[str, str]  # the others, by their column's key


def check_unread_files(source: Source, options: Options, unread: Sequence[str], read_heads: ReadHeads) -> None:
    """Raises AmbiguousSource if one of them lists the images with other labels or splits than `source` has."""
    listings = [path for path in unread if path.lower().endswith(_LISTING_SUFFIXES) and not _STRAY.search(path)]
    listings.sort(key=lambda path: (not split_in(posixpath.basename(path)), path.count("/"), path))
    images, splits, tables = _Images(source), list[str](), list[str]()
    for path, head in read_heads(listings[:_FILES_TO_TRY]):
        if path.lower().endswith(".json"):
            if starts_as_coco(head) and source.kind == "folder":
                tables.append(path)
        elif rows := images.listed_in(head, posixpath.dirname(path)):
            role = role_of(split_in(posixpath.basename(path)))
            has_other_split = role and any(role_of(split_in(source.items[row.position].split)) != role for row in rows)
            if has_other_split or _has_other_labels(source, rows, options):
                (splits if role else tables).append(path)
    if not (splits or tables):
        return
    seen = (
        f"In {options.source}, {', '.join((splits + tables)[:5])} seems to list the images with other labels or splits"
    )
    if options.masks or options.pairs:
        source = replace(source, columns={}, labels=())
    if source.kind != "folder":
        raise AmbiguousSource(f"{seen} than their folders give. To use it, unpack the archive.", [as_guessed(source)])
    meanings = [Meaning(f"To go by {path}", {"source": options.source / path}) for path in tables[:4]]
    if splits:
        meanings.insert(
            0, Meaning("To take the splits, and any labels, from those lists", _split_changes(options.source, splits))
        )
    elif len(tables) > 1 and all(map(split_in, tables)):
        meanings = [Meaning("To take the splits and labels from those", _split_changes(options.source, tables))]
    raise AmbiguousSource(f"{seen} than their folders give.", [*meanings, as_guessed(source)])


def _split_changes(root: Path, files: Sequence[str]) -> dict[str, list[str]]:
    """Of several files for a split, as train.txt and train_noisy.txt, it takes the one with the plainest name."""
    by_split: dict[str, str] = {}
    for path in sorted(files, key=len):
        by_split.setdefault(split_in(path), path)
    return {"split": [f"{split}={root / path}" for split, path in sorted(by_split.items())]}


def _has_other_labels(source: Source, rows: Sequence[_Row], options: Options) -> bool:
    column = source.columns.get("label")
    are_parts = column and column.classes and all(map(_NUMBERED_PART.fullmatch, column.classes))
    guessed = [column.values[row.position] if column and not are_parts else None for row in rows]
    for key in rows[0].cells.keys() - NO_LABEL_NAMES:
        listed = [row.cells.get(key, "") for row in rows]
        if key in SPLIT_NAMES:
            if any(
                role_of(split_in(cell)) != role_of(split_in(source.items[row.position].split))
                or not source.items[row.position].split
                for cell, row in zip(listed, rows, strict=True)
            ):
                return True
        elif options.masks or options.pairs:  # which are the labels
            continue
        elif not any(guessed):
            if not source.labels or column:
                return True
        elif key in CLASS_NAMES:  # which may spell the same classes otherwise
            pairs = set(zip(guessed, listed, strict=True))
            are_swapped = any(
                cell != folder_label and column and cell in (column.classes or ()) and not cell.isdecimal()
                for folder_label, cell in pairs
            )
            if are_swapped or not len(pairs) == len(set(guessed)) == len(set(listed)):
                return True
    return False


class _Images:
    def __init__(self, source: Source) -> None:
        self._items = source.items

    @cached_property
    def _by_stem(self) -> dict[str, list[int]]:
        by_stem = defaultdict(list)
        for position, item in enumerate(self._items):
            by_stem[item.path.rpartition("/")[2].rpartition(".")[0].lower()].append(position)
        return by_stem

    def listed_in(self, head: bytes, folder: str) -> list[_Row]:
        """Returns the rows at the start of a file, if most of its lines name one of the images."""
        lines = head.decode("utf-8-sig", "replace").splitlines()[: -1 if len(head) == HEAD_BYTES else None]
        table = [_cells(line) for line in lines if line.strip() and not is_comment(line)]
        header: list[str] = []
        rows = []
        for cells in table:
            named = ((key, self._position(cell, folder, key)) for key, cell in _keyed(cells, header).items())
            found = next(((key, position) for key, position in named if position is not None), None)
            if found:
                rows.append(
                    _Row(found[1], {key: cell for key, cell in _keyed(cells, header).items() if key != found[0]})
                )
            elif not rows and isinstance(cells, list):
                header = list(map(column_key, cells))
        return rows if 2 * len(rows) >= len(table) else []

    def _position(self, cell: str, folder: str, key: str) -> int | None:
        path = cell.replace("\\", "/").lower()
        has_suffix = path.endswith(IMAGE_SUFFIXES)
        stem = path.rpartition(".")[0] if has_suffix else path
        if stem.isdecimal() and not has_suffix and not key.endswith("id"):  # any number might be some image's name
            return None
        candidates = self._by_stem.get(stem.rpartition("/")[2], ())
        if len(candidates) == 1:
            return candidates[0]
        for wanted in (posixpath.join(folder.lower(), stem), stem):
            for position in candidates:
                if f"/{self._items[position].path.lower()}".rpartition(".")[0].endswith(f"/{wanted.lstrip('/')}"):
                    return position
        return None


def _cells(line: str) -> list[str] | dict[str, str]:
    """Roughly splits a line of a table. A line of JSONL brings its own keys."""
    if line.lstrip().startswith("{"):
        return {column_key(key): cell.strip() for key, cell in re.findall(r'"([^"]*)"\s*:\s*"?([^",}]*)', line)}
    separator = next((each for each in "\t,;|" if each in line), None)
    return [cell.strip('" ') for cell in line.split(separator)]


def _keyed(cells: list[str] | dict[str, str], header: list[str]) -> dict[str, str]:
    if isinstance(cells, dict):
        return cells
    keys = header if len(header) == len(cells) else [str(i) for i in range(len(cells))]
    return {key: cell for key, cell in zip(keys, cells, strict=True) if key and cell}


def note_on_ignored(paths: Sequence[str], reason: str) -> str:
    kinds = Counter(posixpath.splitext(path)[1].lower() or "without a suffix" for path in paths)
    by_kind = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common(6))
    return f"Files ignored {reason}: {len(paths):,}, such as {paths[0]}" + (f" ({by_kind})" if len(kinds) > 1 else "")


def notes_on_tree(source: Source, options: Options, unread: Sequence[str]) -> Iterator[str]:
    if unread:
        yield note_on_ignored(unread, "for not being images")
    used = {file.resolve() for _, file in options.split_files}
    listings = [
        path
        for path in unread
        if path.lower().endswith(TABLE_SUFFIXES)
        or (path.lower().endswith(".txt") and split_in(posixpath.basename(path)))
    ]
    if listings := [path for path in listings[:1000] if (options.source / path).resolve() not in used]:
        remedy = "give that file as the source" if source.kind == "folder" else "unpack the archive"
        yield f"Not read: {', '.join(listings[:5])}. To use a manifest's labels, {remedy}."
    if options.masks or options.pairs or options.patterns or options.split_files:
        return
    folders = class_folders(source)
    if nested := [(folder, above) for folder, (above, _, below) in folders.items() if below]:
        counts = Counter((above, label) for above, label, _ in folders.values())
        if max(counts.values()) > 1:
            above = "{split}/" if source.items[0].split and nested[0][1].count("/") == 1 else nested[0][1]
            yield (
                f"Folders within the class folders, whose images have the outer class: {len(nested):,}, such as "
                f"{nested[0][0]}. To make each a class, pass --pattern '{above}{{label:**}}/*'."
            )
    if folders and (
        skipped := [item.path for item in source.items if not item.path.lower().endswith(_IMAGEFOLDER_SUFFIXES)]
    ):
        yield f"Images that are packed, but that ImageFolder would skip: {len(skipped):,}, such as {skipped[0]}"
    if not source.columns and options.is_guessing:
        yield from _note_on_names(source)


def _note_on_names(source: Source) -> Iterator[str]:
    paths = [item.path for item in source.items[:: max(1, len(source.items) // _NAMES_TO_TRY)]]
    matches = [match for path in paths if (match := _LABEL_AND_NUMBER.fullmatch(path))]
    starts = {spelling_key(match[1]) for match in matches}
    if 2 * len(matches) > len(paths) and 1 < len(starts) <= len(matches) / 2 and not all(map(role_of, starts)):
        pattern = f"**/{{label}}{matches[0][2]}*{posixpath.splitext(matches[0][0])[1]}"
        yield f"If the names start with the class, as {matches[0][0]} may, pass --pattern '{pattern}'."
