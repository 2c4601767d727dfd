"""Finds the files that a listing names, however it spells their paths."""

import os
import posixpath
import stat
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

from packer.errors import BuildError
from packer.options import Options
from packer.sources.folder import read_file, scan
from packer.sources.limits import MAX_NESTING
from packer.sources.names import spelling_key
from packer.sources.places import Place, place_of
from packer.sources.progress import counted
from packer.sources.source import Item, Missing
from packer.sources.splits import role_of, split_in

# With this many rows outside their folder, a listing of unique names is taken to divide the images anew.
_ROWS_OF_A_NEW_DIVISION = 10


def read_found(root: str, path: str, size_bytes: int, locator: None) -> bytes:
    return read_file("" if os.path.isabs(path) else root + os.sep, path, size_bytes, None)


def as_path(value: Any) -> str:
    text = "" if value is None else str(value).strip().replace("\\", "/")
    return text and posixpath.normpath(text)


def are_all_missing(items: Iterable[Item]) -> bool:
    return all(isinstance(item.locator, Missing) for item in items)


class Finder:
    """Finds a row's file by its path, or else by the end of it, without its suffix or in another letter case.

    It looks among `items` if those are given, and else on disk.
    """

    def __init__(self, root: Path, options: Options, items: Iterable[Item] | None = None) -> None:
        self._root, self._options, self._is_on_disk = root, options, items is None
        self.by_path = None if items is None else {item.path: item for item in items}
        self.notes: list[str] = []
        self._place_of = cache(place_of)
        self._names_of_empty_folders: set[str] = set()
        self._by_ending: dict[int, dict[str, list[Item]]] = {}  # by the number of parts in the ending
        self._by_folder_name: dict[str, dict[str, list[Item]]] = {}  # by ending

    def items(self, paths: Sequence[str], splits: Sequence[str], listing: Path) -> list[Item]:
        """Returns an item for each row. Where a path has no file, the item's `locator` says so.

        If the file `listing` or a row's split is named after a folder, as night.csv is after night/, then a namesake
        in another folder is not the row's file.
        """
        found = list(map(self.exact, counted(paths, self._options.on_listed)))
        # If some rows are relative to the root, all are: a namesake in another folder is not the missing file.
        if any(found) or any(map(self._respelled, paths)):
            found = [entry or _only(path, self._respelled(path)) for path, entry in zip(paths, found, strict=True)]
        else:
            found = self._search(paths, splits, self._origin(listing))
        if not any(found) and any(path.startswith("/") for path in paths):  # which may stand for the root
            relative = self.items([path.lstrip("/") for path in paths], splits, listing)
            found = [None if isinstance(item.locator, Missing) else item for item in relative]
        elif not any(found):
            found = self._after_stale_prefix(paths, splits, listing)
        return [
            entry._replace(split=split) if entry else Item(path, 0, 0, Missing(self._why_missing(path)), split)
            for path, entry, split in zip(paths, found, splits, strict=True)
        ]

    def _origin(self, listing: Path) -> str:
        """Returns the path of a listing from the root, or only its name if it lies elsewhere, without the suffix."""
        folder, root = listing.parent.resolve(), self._root.resolve()
        if folder.is_relative_to(root):
            return (folder.relative_to(root) / listing.stem).as_posix()
        return listing.stem

    def is_file(self, text: str) -> bool:
        """Returns whether `text` is an image's path, or the end of one."""
        path = as_path(text)
        if not path or self.exact(path):
            return bool(path)
        self._scan()
        return bool(self._ending_in(path.lstrip("/")))

    def has(self, path: str) -> bool:
        """Returns whether any file could be the one that `path` means."""
        return self.is_file(path) or self.is_file(posixpath.basename(path))

    def _scan(self) -> None:
        if self.by_path is None:
            tree = scan(self._root, self._options.left_out, self._options.on_listed)
            self.by_path = {entry.path: entry for folder in tree.walk() for entry in folder.images}
            self._names_of_empty_folders = {name for folder in tree.empty_folders() for name in place_of(folder)}

    def exact(self, path: str) -> Item | None:
        if not (os.path.isabs(path) or path.startswith("../")):
            self._scan()
        if entry := (self.by_path or {}).get(path):
            return entry
        if not self._is_on_disk:
            return None
        try:  # outside the root, or with a name that does not say that it is an image
            status = os.stat(self._root / path)
        except PermissionError:
            raise
        except (OSError, ValueError):
            return None
        return Item(path, status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None

    def _search(self, paths: Sequence[str], splits: Sequence[str], origin: str) -> list[Item | None]:
        rows = defaultdict(list)
        for path, split in zip(paths, splits, strict=True):
            rows[split].append(path)
        homes = {split: self._home(split, origin, split_rows) for split, split_rows in rows.items()}
        found = [
            _only(path, self._at_home(path, homes[split]))
            for path, split in counted(zip(paths, splits, strict=True), self._options.on_listed)
        ]
        anywhere = list(map(self._ending_in, paths))
        strays = sum(bool(matches) and not entry for entry, matches in zip(found, anywhere, strict=True))
        names_are_unique = len(set(paths)) == len(paths) and all(len(matches) < 2 for matches in anywhere)
        has_empty_home = any(home & self._names_of_empty_folders for home in homes.values())
        if strays >= _ROWS_OF_A_NEW_DIVISION and names_are_unique and not has_empty_home:
            return list(map(_only, paths, anywhere))
        return found

    def _after_stale_prefix(self, paths: Sequence[str], splits: Sequence[str], listing: Path) -> list[Item | None]:
        """Drops as few as it can of the folders that all rows start with, such as those of another machine.

        What stands in their place must say nothing new: /old/night/1.jpg may be images/1.jpg, but never day/1.jpg.
        """
        self._scan()
        levels = zip(*{tuple(path.split("/")[:-1]) for path in paths if path}, strict=False)
        common = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
        for count in range(1, min(len(common), MAX_NESTING) + 1):
            prefix = "/".join(common[:count]) + "/"
            if len({role_of(split_in(prefix)), role_of(split_in(self._root.resolve().name))} - {""}) > 1:
                break
            said, found = {*place_of(prefix), *place_of(self._origin(listing))}, []
            for path, split in zip(paths, splits, strict=True):
                rest, known = path.removeprefix(prefix), said.union(self._place_of(split))
                matches = [entry for entry in self._ending_in(rest) if known.issuperset(self._above(entry, rest))]
                found.append(_only(path, self._respelled(rest) or matches))
            if any(found):
                self.notes.append(f"The paths in {listing.name} were read without their start, {prefix}")
                return found
        return [None] * len(paths)

    def _above(self, entry: Item, ending: str) -> Place:
        return self._place_of("/".join(entry.path.split("/")[: -ending.count("/") - 1]))

    def _home(self, split: str, origin: str, paths: Sequence[str]) -> set[str]:
        """Returns the names of the folders that the rows of one split belong in, if the listing points to any."""
        names = set(place_of(origin))
        if split:  # train.csv may well have a split column with validation rows
            names = {name for name in names if not role_of(name)} | set(place_of(split))
        return {
            name
            for name in names
            if name in self._names_of_empty_folders or any(name in self._folders_with(path) for path in paths)
        }

    def _at_home(self, path: str, home: set[str]) -> list[Item]:
        matches = self._ending_in(path)
        if not home:
            return matches
        fewest = min((self._folders_with(path).get(name, []) for name in home), key=len)
        if inside := [entry for entry in fewest if home.issubset(self._place(entry))]:
            return inside
        if all(map(role_of, home)):  # a split may go on in a folder such as extra/, but not in another split's
            return [entry for entry in matches if not any(map(role_of, self._place(entry)))]
        return []

    def _place(self, entry: Item) -> Place:
        return self._place_of(posixpath.dirname(entry.path))

    def _folders_with(self, path: str) -> dict[str, list[Item]]:
        """Returns the files that end in `path`, by each name of the folders that they lie in."""
        matches, ending = self._ending_in(path), spelling_key(path)
        if ending in self._by_folder_name:
            return self._by_folder_name[ending]
        by_name = defaultdict(list)
        for entry in matches:
            for name in set(self._place(entry)):
                by_name[name].append(entry)
        if len(matches) > 1:  # only these are asked for by many rows
            self._by_folder_name[ending] = by_name
        return by_name

    def _respelled(self, path: str) -> list[Item]:
        """Returns the files whose whole path is `path`, but for its suffix or letter case."""
        return self._index(0).get(spelling_key(path), [])

    def _ending_in(self, path: str) -> list[Item]:
        parts = path.count("/") + 1
        if parts > MAX_NESTING + 1:
            return []
        return self._index(parts).get(spelling_key(path), [])

    def _index(self, parts: int) -> dict[str, list[Item]]:
        """Returns the files by the last `parts` parts of their paths, or all for 0, with and without the suffix."""
        if self.by_path is None:
            return {}
        if parts not in self._by_ending:
            index = self._by_ending[parts] = defaultdict(list)
            for entry in self.by_path.values():
                ending = "/".join(spelling_key(entry.path).split("/")[-parts:])
                for key in {ending, posixpath.splitext(ending)[0]}:
                    index[key].append(entry)
        return self._by_ending[parts]

    def _why_missing(self, path: str) -> str:
        if not path:
            return "no file named"
        if namesakes := self._ending_in(path):
            return f"no such file in its own folder; if it is {namesakes[0].path}, give that full path"
        return f"no such file in {self._root}"


def _only(path: str, matches: Sequence[Item]) -> Item | None:
    if len(matches) > 1:
        raise BuildError(
            f"The row for {path!r} could mean {matches[0].path} or {matches[1].path}. "
            "Give its full path, or the one folder with --root."
        )
    return matches[0] if matches else None
