"""header.json: the root of trust. It covers itself, and lists every other file with its size and checksum."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from readers.format.codecs import CODECS
from readers.format.errors import RESTORE, NeedsUpgrade, PackError
from readers.format.fields import KINDS, Field
from readers.format.files import File, checksum, is_remote
from readers.format.recipe import Recipe, Statistics

HEADER_NAME = "header.json"
UNFINISHED_NAME = "packer-unfinished"
FORMAT = "lmdb-packer"
VERSION = 2  # the highest that this release reads


@dataclass(frozen=True)
class Split:
    """A run of consecutive samples. A pack without splits has one, named ""."""

    name: str
    samples: int


@dataclass(frozen=True, kw_only=True)
class Header:
    recipe: Recipe
    statistics: Statistics
    source: dict[str, Any]
    splits: tuple[Split, ...]
    fields: tuple[Field, ...]
    skipped_count: int
    skipped: File
    index: dict[str, File]
    shards: tuple[File, ...]

    def __post_init__(self) -> None:
        if not (self.shards and self.splits and all(0 < split.samples < 1 << 40 for split in self.splits)):
            raise ValueError("its numbers of shards and samples are absurd")

    @property
    def version(self) -> int:
        """The lowest format version that can hold this pack, so that earlier releases open what they can."""
        return max([self.recipe.version, *(KINDS[field.kind].version for field in self.fields)])

    @property
    def samples(self) -> int:
        return sum(split.samples for split in self.splits)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names of the first field that has any."""
        return next((field.classes for field in self.fields if field.classes), ())

    @property
    def is_spatial(self) -> bool:
        """Whether it has labels that lie on the pixels."""
        return any(KINDS[field.kind].is_spatial for field in self.fields)

    @cached_property
    def record_columns(self) -> dict[str, int | None]:
        """The columns that say where a sample's records are, each with its field's number, or None for the image."""
        kinds = {number: KINDS[field.kind] for number, field in enumerate(self.fields)}
        return {"records": None} | {kind.records_column(n): n for n, kind in kinds.items() if kind.has_record}

    def field_of_kind(self, kind: str) -> int | None:
        return next((number for number, field in enumerate(self.fields) if field.kind == kind), None)

    @property
    def files(self) -> list[File]:
        return [self.skipped, *self.index.values(), *self.shards]

    def encode(self) -> bytes:
        document: dict[str, Any] = {"format": FORMAT, "version": self.version, **asdict(self)}
        document["fields"] = [field.as_json() for field in self.fields]
        # Readers need not know of it, and those of version 1 refuse a recipe with a key that they do not know.
        if document["recipe"].pop("restart_markers"):
            document["restart_markers"] = True
        if self.version == 1:
            del document["recipe"]["ignore_exif"]
        body = json.dumps(document, indent=1).removeprefix("{\n").encode() + b"\n"
        return _first_line(body) + body

    @classmethod
    def decode(cls, data: bytes) -> "Header":
        document = _tuples(json.loads(data))
        if document["format"] != FORMAT:
            raise ValueError("it belongs to another program")
        if document["version"] > VERSION:
            raise NeedsUpgrade(f"format version {document['version']}")
        body = data.partition(b"\n")[2]
        if data != _first_line(body) + body:
            raise ValueError("it does not match its own checksum")
        if document["recipe"]["codec"] not in CODECS:
            raise NeedsUpgrade(f"the codec {document['recipe']['codec']!r}")
        for field in document["fields"]:
            if field["kind"] not in KINDS:
                raise NeedsUpgrade(f"a label of the kind {field['kind']!r}")
        return cls(
            recipe=Recipe(**document["recipe"], restart_markers=document.get("restart_markers", False)),
            statistics=Statistics(**document["statistics"]),
            source=document["source"],
            splits=tuple(Split(**split) for split in document["splits"]),
            fields=tuple(Field(**field) for field in document["fields"]),
            skipped_count=document["skipped_count"],
            skipped=File(**document["skipped"]),
            index={name: File(**file) for name, file in document["index"].items()},
            shards=tuple(File(**file) for file in document["shards"]),
        )


def refuse_url(root: Path) -> None:
    """The message leaves the URL out, since it may hold a password."""
    if is_remote(root):
        raise PackError("This needs the pack on a disk, not at a URL. Fetch it with `packer copy URL DIRECTORY`.")


def read_header(root: Path) -> Header:
    refuse_url(root)
    path = root / HEADER_NAME
    try:
        return parse_header(path.read_bytes(), root)
    except (FileNotFoundError, NotADirectoryError):
        raise PackError(_why_no_header(root)) from None
    except OSError as error:
        raise PackError(f"{path} cannot be read: {error.strerror}. Check its disk and permissions.") from error


def parse_header(data: bytes, root: Path | str) -> Header:
    try:
        return Header.decode(data)
    except NeedsUpgrade as unknown:
        raise PackError(f"{root} has {unknown}, which this release cannot read. Upgrade lmdb-packer.") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise PackError(f"{root}/{HEADER_NAME} is damaged ({error}). {RESTORE}") from None


def _why_no_header(root: Path) -> str:
    if not root.exists():
        return f"{root} does not exist. Check the path, or make the pack with `packer build`."
    if root.is_file():
        return f"{root} is a file, not a pack. Give the directory that `packer build` made."
    if (root / UNFINISHED_NAME).exists():
        return f"{root} is an unfinished build or copy. Run the same `packer build` or `packer copy` command again."
    return (
        f"{root} has no {HEADER_NAME}, so it is not a pack, or not a whole one. "
        "Give the directory that `packer build` made, or copy it again."
    )


def _first_line(body: bytes) -> bytes:
    return b'{"checksum": "%016x",\n' % checksum(body)


def _tuples(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_tuples, value))
    if isinstance(value, dict):
        return {key: _tuples(item) for key, item in value.items()}
    return value
