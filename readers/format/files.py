"""The files that a header lists: how they are named, checksummed and checked."""

import hashlib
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
    """Whether it starts with a scheme. pathlib leaves one of a URL's two slashes, and a single letter is a drive."""
    return bool(re.match(r"(\w+::)*[a-z][a-z0-9+]+:[/\\]", str(location), re.IGNORECASE))


def is_remote(location: str | os.PathLike[str]) -> bool:
    """Whether it is a URL, and not a path that looks like one."""
    return is_url(location) and not os.path.exists(location)


def without_credentials(location: str) -> str:
    """Returns a path as it is, and a URL without its password and its query.

    A web address also loses its user, which may be a token. In other URLs, an @ also marks a container or a revision.
    """
    if not is_url(location):
        return location
    if location.lower().startswith("http"):
        return re.sub(r"(?<=:/)(/?)\S*@(?=[^\s/@]*(?:/|\Z))|\?.*", r"\1", location)
    return re.sub(r"(?<=:/)(/?)[^/:@]*:\S*@|\?.*", r"\1", location)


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

    def has_checksum(self, found: int) -> bool:
        return f"{found:016x}" == self.checksum

    def confirm(self, root: Path | str, found: int) -> None:
        if not self.has_checksum(found):
            raise PackError(
                f"{root}/{self.name} has checksum {found:016x}, but the header lists {self.checksum}. {RESTORE}"
            )

    def confirm_size(self, root: Path | str, found: int) -> None:
        if found != self.size_bytes:
            raise PackError(
                f"{root}/{self.name} has {found:,} bytes, but the header lists {self.size_bytes:,}. {RESTORE}"
            )

    def is_intact(self, path: Path) -> bool:
        """Whether the file at `path` has this one's checksum."""
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, RunningChecksum).hexdigest() == self.checksum  # type: ignore[arg-type]

    def unreadable(self, root: Path | str, error: OSError) -> PackError:
        return PackError(f"{root}/{self.name} cannot be read: {error.strerror}. Check its disk and permissions.")
