"""Labels in small files beside the images, as WebDataset has them: 001.jpg with 001.cls, 001.txt or 001.json."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from packer.errors import BuildError
from packer.sources.columns import CLASS_NAMES, TEXT_NAMES
from packer.sources.limits import parse_json
from packer.sources.names import column_key
from packer.sources.source import Column, Item, Request

SIDECAR_SUFFIXES = (".cls", ".txt", ".json")
_KINDS = {"cls": "class", "txt": "text"}


class Sidecars:
    def __init__(self, request: Request) -> None:
        self._asked = set(map(column_key, request.labels))
        self._wanted = {*self._asked, *CLASS_NAMES, *TEXT_NAMES}
        # By column, then by the file's path less its suffix, within its archive if it has one.
        self._values: defaultdict[str, dict[tuple[Any, str], Any]] = defaultdict(dict)

    def needed_suffixes(self, paths: Sequence[str], columns: Collection[str]) -> tuple[str, ...]:
        """Returns the suffixes of those among `paths` that can hold the labels. The source has `columns` already."""
        kinds = {path.rpartition(".")[2].lower() for path in paths}.intersection(_KINDS)
        if not self._asked or not self._asked.issubset([*kinds, *columns]):
            return SIDECAR_SUFFIXES
        suffixes = [f".{kind}" for kind in self._asked & kinds]
        if self._asked - kinds:  # a JSON key of that name comes before the source's column
            suffixes.append(".json")
        return tuple(suffixes)

    def add(self, path: str, data: bytes, archive: int | None = None) -> None:
        stem, _, suffix = path.rpartition(".")
        try:
            text = data.decode("utf-8-sig").strip()
            found = parse_json(text) if suffix.lower() == "json" else text
        except ValueError as error:
            raise BuildError(f"{path} is not valid UTF-8 {suffix} ({error}). Mend it, or pass --label none.") from None
        if not isinstance(found, dict):
            self._values[suffix.lower()][archive, stem] = found
            return
        for name, value in found.items():
            if column_key(name) in self._wanted:
                self._values[name][archive, stem] = value

    def columns(self, items: Sequence[Item]) -> dict[str, Column]:
        if not self._values:
            return {}
        keys = [[(item.where and item.where[0], stem) for stem in sidecar_stems(item.path)] for item in items]
        # 1.txt is 1.jpg's, if there is one, and not that of 1.5.jpg.
        owned = {own[0] for own in keys}
        keys = [own[:2] if own[2] in owned else own for own in keys]
        return {
            name: Column([next((values[key] for key in own if key in values), None) for own in keys], _KINDS.get(name))
            for name, values in self._values.items()
        }

    def labels(self) -> tuple[str, ...] | None:
        """The columns to use by default, or None to go by the names in the JSON."""
        return tuple(name for name in _KINDS if name in self._values) or None


def sidecars_among(paths: Sequence[str], items: Sequence[Item]) -> list[str]:
    """Returns those of `paths` that belong to an item."""
    candidates = [path for path in paths if path.lower().endswith(SIDECAR_SUFFIXES)]
    stems = {stem for item in items for stem in sidecar_stems(item.path)} if candidates else set()
    return [path for path in candidates if path.rpartition(".")[0] in stems]


def sidecar_stems(path: str) -> tuple[str, ...]:
    """a.left.jpg may have a.left.txt, a.left.jpg.txt or, as WebDataset cuts keys, a.txt, all in its own folder."""
    folder, slash, name = path.rpartition("/")
    return posixpath.splitext(path)[0], path, folder + slash + name.partition(".")[0]
