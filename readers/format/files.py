"""The files that a header lists: how they are named, checksummed and checked."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import xxhash

from readers.format.errors import RESTORE, PackError

checksum = xxhash.xxh3_64_intdigest
RunningChecksum = xxhash.xxh3_64
READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)

# Every listed file carries its checksum in its name, so one name never means two contents.
LISTED_NAME = re.compile(r"(shard|index|skipped)[a-z0-9-]*-[0-9a-f]{16}\.(mdb|npy|jsonl)")


def is_url(location: object) -> bool:
    """pathlib leaves one of a URL's two slashes. A single letter is a drive."""
    return bool(re.match(r"(\w+::)*[a-z][a-z0-9+]+:[/\\]", str(location), re.IGNORECASE))


@dataclass(frozen=True)
class File:
    name: str
    size_bytes: int
    checksum: str

    def __post_init__(self) -> None:
        if not LISTED_NAME.fullmatch(self.name):
            raise ValueError(f"{self.name!r} is not the name of a file in a pack")
        if not (isinstance(self.size_bytes, int) and 0 <= self.size_bytes < 1 << 48):
            raise ValueError(f"{self.size_bytes!r} is not the size of a file")

    @classmethod
    def describe(cls, stem: str, suffix: str, content: bytes | memoryview) -> "File":
        digest = f"{checksum(content):016x}"
        return cls(f"{stem}-{digest}{suffix}", len(content), digest)

    def confirm(self, root: Path, found: int) -> None:
        if f"{found:016x}" != self.checksum:
            raise PackError(
                f"{root / self.name} has checksum {found:016x}, but the header lists {self.checksum}. {RESTORE}"
            )

    def unreadable(self, root: Path, error: OSError) -> PackError:
        return PackError(f"{root / self.name} cannot be read: {error.strerror}. Check its disk and permissions.")
