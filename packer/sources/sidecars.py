"""Labels in small files beside the images, as WebDataset has them: 001.jpg with 001.cls, 001.txt or 001.json."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from packer.errors import BuildError
from packer.sources.columns import CLASS_NAMES, TEXT_NAMES
from packer.sources.names import column_key
from packer.sources.source import Column, Item, Request

SIDECAR_SUFFIXES = (".cls", ".txt", ".json")
_KINDS = {"cls": "class", "txt": "text"}


class Sidecars:
    def __init__(self, request: Request) -> None:
        self._wanted = {*map(column_key, request.labels), *CLASS_NAMES, *TEXT_NAMES}
        # By column, then by the file's path less its suffix, within its archive if it has one.
        self._values: defaultdict[str, dict[tuple[Any, str], Any]] = defaultdict(dict)

    def among(self, paths: Sequence[str], items: Sequence[Item]) -> list[str]:
        """Those of `paths` that belong to an item."""
        candidates = [path for path in paths if path.lower().endswith(SIDECAR_SUFFIXES)]
        stems = {stem for item in items for stem in _stems(item.path)} if candidates else set()
        return [path for path in candidates if path.rpartition(".")[0] in stems]

    def add(self, path: str, data: bytes, archive: int | None = None) -> None:
        stem, _, suffix = path.rpartition(".")
        try:
            text = data.decode("utf-8-sig").strip()
            found = json.loads(text) if suffix.lower() == "json" else text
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
        keys = [[(item.where and item.where[0], stem) for stem in _stems(item.path)] for item in items]
        return {
            name: Column([next((values[key] for key in own if key in values), None) for own in keys], _KINDS.get(name))
            for name, values in self._values.items()
        }

    def labels(self) -> tuple[str, ...] | None:
        """The columns to use by default, or None to go by the names in the JSON."""
        return tuple(name for name in _KINDS if name in self._values) or None


def _stems(path: str) -> tuple[str, ...]:
    """a.left.jpg may have a.left.txt, a.left.jpg.txt or, as WebDataset cuts keys, a.txt."""
    folder, slash, name = path.rpartition("/")
    return path.rpartition(".")[0] or path, path, folder + slash + name.partition(".")[0]
