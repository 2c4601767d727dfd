"""Finds the files that a listing names, however it spells their paths."""

import os
import posixpath
import stat
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packer.errors import BadFile, BuildError
from packer.sources.folder import read_file, scan
from packer.sources.names import spelling_key
from packer.sources.source import Item
from packer.sources.splits import split_in


def read_found(root: str, path: str, size_bytes: int, missing: str | None) -> bytes:
    """`missing` is the reason, if the row has no file."""
    if missing:
        raise BadFile(missing)
    return read_file("", os.path.join(root, path), size_bytes, None)


def as_path(value: Any) -> str:
    text = "" if value is None else str(value).strip().replace("\\", "/")
    return text and posixpath.normpath(text)


def _folder_names(path: str) -> list[str]:
    """With the split that they name, as train2017 does."""
    return [*path.casefold().split("/")[:-1], split_in(posixpath.dirname(path))]


class Finder:
    """Finds a row's file by its path, or else by the end of it, without its suffix or in another letter case."""

    def __init__(self, root: Path, left_out: Sequence[Path]) -> None:
        self._root, self._left_out = root, left_out
        self.by_path: dict[str, Item] | None = None
        self._by_name: defaultdict[str, list[Item]] = defaultdict(list)

    def items(self, paths: Sequence[str], splits: Sequence[str]) -> list[Item]:
        """Where a path has no file, the item's `where` says so."""
        return [
            entry._replace(split=split)
            if entry
            else Item(path, 0, 0, f"no such file in {self._root}" if path else "no file named", split)
            for path, entry, split in zip(paths, self._find_all(paths, splits), splits, strict=True)
        ]

    def _find_all(self, paths: Sequence[str], splits: Sequence[str]) -> list[Item | None]:
        found = list(map(self.exact, paths))
        # If some rows are relative to the root, all are: a namesake in another folder is not the missing file.
        anywhere = not any(found) and not any(self.matches(path, anywhere=False) for path in paths)
        for i, (path, split) in enumerate(zip(paths, splits, strict=True)):
            if not found[i] and (matches := self.matches(path, anywhere)):
                matches = [m for m in matches if split and split.casefold() in _folder_names(m.path)] or matches
                if len(matches) > 1:
                    raise BuildError(
                        f"The row for {path!r} could mean {matches[0].path} or {matches[1].path}. "
                        "Give its full path, or the one folder with --root."
                    )
                found[i] = matches[0]
        return found

    def matches(self, path: str, anywhere: bool = True) -> list[Item]:
        if entry := self.exact(path):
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

    def exact(self, path: str) -> Item | None:
        if self.by_path is None and not (os.path.isabs(path) or path.startswith("../")):
            self.by_path = {
                entry.path: entry for folder in scan(self._root, self._left_out).walk() for entry in folder.images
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
