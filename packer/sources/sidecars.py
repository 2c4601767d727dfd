"""Labels in small files beside the images, as WebDataset has them: 001.jpg with 001.cls, 001.txt or 001.meta.json.

What follows the image's own name is the file's field, and names its column.
"""

import io
import posixpath
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from packer.errors import BuildError
from packer.options import Options
from packer.sources.columns import CLASS_NAMES, TEXT_NAMES
from packer.sources.limits import parse_json
from packer.sources.names import column_key
from packer.sources.source import Column, Item

# By a field's last suffix, as WebDataset's own decoders go
_KINDS = {
    **dict.fromkeys(("cls", "cls2", "class", "index", "inx", "id"), "class"),
    **dict.fromkeys(("txt", "text", "caption", "transcript"), "text"),
}
SIDECAR_SUFFIXES = tuple(f".{suffix}" for suffix in (*_KINDS, "json"))
_PICKLES = ("pyd", "pkl", "pickle", "pth", "pt")


class Sidecar(NamedTuple):
    path: str
    stem: str  # of its image
    field: str

    @property
    def suffix(self) -> str:
        return self.field.rpartition(".")[2]

    @property
    def is_known(self) -> bool:
        """Whether its kind of file holds a label. Any other is read only if its field is asked for."""
        return self.suffix in _KINDS or self.suffix == "json"


class Sidecars:
    def __init__(self, options: Options) -> None:
        self._asked = set(map(column_key, options.label_names))
        self._also = {column_key(options.group)} if options.group else set()
        self._wanted = {*self._asked, *self._also, *CLASS_NAMES, *TEXT_NAMES}
        # By column, then by the image's stem, within its archive if it has one.
        self._values: defaultdict[str, dict[tuple[Any, str], Any]] = defaultdict(dict)

    def needed_fields(self, sidecar_files: Sequence[Sidecar], columns: Collection[str]) -> set[str]:
        """Returns the fields of those files that can hold the labels. The source has `columns` already."""
        examples = {sidecar.field: sidecar for sidecar in sidecar_files}
        asked = self._asked | self._also
        named = {field for field in examples if column_key(field) in asked}
        rest = asked - set(map(column_key, named))
        if not self._asked or not rest.issubset(map(column_key, columns)):
            return named | {field for field, sidecar in examples.items() if sidecar.is_known}
        # A JSON key of that name comes before the source's column.
        return named | {field for field, sidecar in examples.items() if rest and sidecar.suffix == "json"}

    def add(self, sidecar: Sidecar, data: bytes, archive: int | None = None) -> None:
        if sidecar.suffix in _PICKLES:
            raise BuildError(f"{sidecar.path} is a pickle, and those are never loaded. Choose another --label.")
        try:
            if sidecar.suffix == "npy":
                numbers = np.load(io.BytesIO(data), allow_pickle=False).ravel().tolist()
                found = numbers[0] if len(numbers) == 1 else numbers
            else:
                text = data.decode("utf-8-sig").strip()
                found = parse_json(text) if sidecar.suffix == "json" else text
        except (ValueError, EOFError) as error:
            kind = "an array of numbers" if sidecar.suffix == "npy" else f"valid UTF-8 {sidecar.suffix}"
            raise BuildError(f"{sidecar.path} is not {kind} ({error}). Mend it, or pass --label none.") from None
        if not isinstance(found, dict):
            self._values[sidecar.field][archive, sidecar.stem] = found
            return
        for name, value in found.items():
            if column_key(name) in self._wanted:  # a file of that field comes first
                self._values[name].setdefault((archive, sidecar.stem), value)

    def columns(self, items: Sequence[Item], fields: Collection[str]) -> dict[str, Column]:
        if not self._values:
            return {}
        keys = [[(item.locator and item.locator[0], stem) for stem in sidecar_stems(item.path)] for item in items]
        # 1.txt is 1.jpg's, if there is one, and not that of 1.5.jpg.
        owned = {item_keys[0] for item_keys in keys}
        keys = [item_keys[:2] if item_keys[2] in owned else item_keys for item_keys in keys]
        return {
            name: Column(
                [next((values[key] for key in item_keys if key in values), None) for item_keys in keys],
                _KINDS.get(name.rpartition(".")[2]) if name in fields else None,
                may_indicate=name.endswith("npy"),
            )
            for name, values in self._values.items()
        }

    def labels(self, fields: Collection[str]) -> tuple[str, ...] | None:
        """Returns the columns to use by default, or None to go by the names of all."""
        of_files = [name for name in self._values if name in fields and name.rpartition(".")[2] in _KINDS]
        usual = tuple(name for name in ("cls", "txt") if name in of_files)
        return usual or (tuple(of_files) if len(of_files) == 1 else None)


def sidecars_among(paths: Sequence[str], items: Sequence[Item]) -> list[Sidecar]:
    """Returns those of `paths` that belong to an item."""
    stems = {stem for item in items for stem in sidecar_stems(item.path)} if paths else set()
    found = []
    for path in paths:
        stem = next((stem for stem in sidecar_stems(path)[::2] if stem in stems and stem != path), None)
        if stem is not None:
            found.append(Sidecar(path, stem, path[len(stem) + 1 :].lower()))
    return found


def are_usual(sidecars: Sequence[Sidecar], items: Sequence[Item]) -> bool:
    """Returns whether most of the items have a sidecar of a kind that holds labels."""
    stems = {sidecar.stem for sidecar in sidecars if sidecar.is_known}
    return bool(stems) and 2 * sum(not stems.isdisjoint(sidecar_stems(item.path)) for item in items) > len(items)


def sidecar_stems(path: str) -> tuple[str, ...]:
    """Returns the stems that an image's sidecars may have.

    a.left.jpg may have a.left.txt, a.left.jpg.txt or, as WebDataset cuts keys, a.txt, all in its own folder.
    """
    return posixpath.splitext(path)[0], path, key_and_field(path)[0]


def key_and_field(path: str) -> tuple[str, str]:
    """Cuts a path at the first dot of its name, as WebDataset does."""
    folder, slash, name = path.rpartition("/")
    key, _, field = name.partition(".")
    return folder + slash + key, field.lower()
