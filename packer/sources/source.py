"""What every kind of source gives the build."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from readers.format.fields import Field


class Item(NamedTuple):
    path: str  # relative to the source, with forward slashes
    size_bytes: int
    stamp: int  # changes when the content does: a file's modification time in nanoseconds
    split: str = ""
    label: str | None = None


@dataclass(frozen=True, kw_only=True)
class Source:
    description: dict[str, Any]  # kept in the header
    items: list[Item]  # split by split
    fields: tuple[Field, ...]
    read: Callable[[str, int], bytes]  # an item's path and size to its bytes; sent to the workers
    notes: list[str] = field(default_factory=list)
