"""The files in a zip or tar archive: which there are, as unpacking would leave them, and their bytes."""

import gzip
import lzma
import posixpath
import struct
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from packer.errors import BuildError
from packer.sources.limits import HEAD_BYTES, MAX_NESTING, check_depth, check_regular
from packer.sources.names import IMAGE_SUFFIXES, SIGNATURE_BYTES, is_litter, names_no_type
from packer.sources.progress import counted
from packer.sources.sidecars import SIDECAR_SUFFIXES
from packer.sources.table import TABLE_SUFFIXES

DAMAGED = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, struct.error)

_UTF_8_FLAG = 0x800

# The offset of a member in its archive, and then whatever else its format needs to read it
Position = tuple[Any, ...]


class Member(NamedTuple):
    size_bytes: int
    stamp: int
    position: Position
    head: bytes = b""  # its first bytes, where coming back for them would mean decompressing a tar again


class Entry(NamedTuple):
    """A name in an archive's listing. It is a folder unless it has a member or a target."""

    name: str
    member: Member | None = None
    target: str | None = None  # of a symbolic link
    is_name_guessed: bool = False


class ZipFormat:
    """Reads members by position, since ZipFile would parse the whole directory again in every worker."""

    def __init__(self, path: str) -> None:
        self._file = open(path, "rb")  # noqa: SIM115
        self.close = self._file.close

    @staticmethod
    def entries(path: Path) -> Iterator[Entry]:
        try:  # Info-ZIP and macOS write UTF-8 names without saying so
            archive = zipfile.ZipFile(path, metadata_encoding="utf-8")
            is_utf_8 = True
        except UnicodeDecodeError:
            archive, is_utf_8 = zipfile.ZipFile(path), False
        with archive:
            for info in archive.infolist():
                if info.flag_bits & 1 or info.compress_type not in (0, 8, 12, 14):
                    raise BuildError(f"{path} is encrypted, or uses a rare compression. Unpack it first.")
                position = info.header_offset, info.compress_size, info.compress_type, info.CRC
                member = None if info.filename.endswith("/") else Member(info.file_size, info.CRC, position)
                is_known = is_utf_8 or info.flag_bits & _UTF_8_FLAG or info.filename.isascii()
                yield Entry(_plain(info.filename), member, is_name_guessed=not is_known)

    def read(self, name: str, size_bytes: int, position: Position, limit: int) -> bytes:
        """Returns the first `limit` bytes of a member. Its checksum is checked if they are all of it."""
        info = zipfile.ZipInfo()
        info.filename, info.file_size = name, size_bytes
        offset, info.compress_size, info.compress_type, info.CRC = position
        self._file.seek(offset)
        self._file.seek(sum(struct.unpack("<26xHH", self._file.read(30))), 1)  # past the name and the extras
        return zipfile.ZipExtFile(self._file, "r", info).read(min(limit, size_bytes + 1))


class TarFormat:
    """Reads members by position. Going back in a compressed tar starts it afresh, so ask in the order of positions."""

    def __init__(self, path: str) -> None:
        self._archive = tarfile.open(path)  # noqa: SIM115
        self.close = self._archive.close
        self._last_request: tuple[Position, int] | None = None
        self._last_bytes = b""

    @staticmethod
    def entries(path: Path) -> Iterator[Entry]:
        stamp = path.stat().st_mtime_ns
        earlier: dict[str, Entry] = {}
        with tarfile.open(path) as archive:
            stream: Any = archive.fileobj
            while info := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                name = _plain(info.name)
                if info.isdir():
                    entry = Entry(name)
                elif info.issym():
                    entry = Entry(
                        name, target=posixpath.normpath(posixpath.join(posixpath.dirname(name), info.linkname))
                    )
                elif info.islnk():  # it keeps the bytes that its target has now, even if that is replaced later
                    target = _plain(info.linkname)
                    entry = earlier.get(target, Entry(name, target=target))._replace(name=name)
                elif info.isreg():
                    position = (
                        (info.offset_data, tuple(info.sparse)) if info.sparse is not None else (info.offset_data,)
                    )
                    head = _read_blocks(stream, position, min(info.size, _head_size(name)))
                    entry = Entry(name, Member(info.size, stamp, position, head))
                else:
                    continue
                earlier[name] = entry
                yield entry
            # tarfile takes a damaged header for the end. Reading on also checks a compressed stream's checksum.
            has_end = stream.tell() == archive.offset + tarfile.BLOCKSIZE
            rest = next(filter(None, (part.lstrip(b"\0") for part in iter(lambda: stream.read(1 << 20), b""))), b"")
            if has_end and rest[257:262] == b"ustar":
                raise BuildError(
                    f"{path} is several tar files joined end to end, and most tools would read only the first. "
                    "Unpack it with `tar --ignore-zeros -xf`, or pack the folder of the separate tars."
                )
            if rest or not has_end:
                raise tarfile.ReadError("it does not end as one tar file does")

    def read(self, name: str, size_bytes: int, position: Position, limit: int) -> bytes:
        """Returns the first `limit` bytes of a member."""
        request = position, min(limit, size_bytes)
        if request != self._last_request:  # links ask for the same bytes as their target
            self._last_bytes = _read_blocks(self._archive.fileobj, *request)
            self._last_request = request
        return self._last_bytes


class Archive:
    """An archive's files and folders, without litter. Of members with one name, the last one counts."""

    def __init__(self, path: Path, on_listed: Callable[[int], None]) -> None:
        check_regular(path)
        self.path = path
        self.format: type[ZipFormat | TarFormat] = ZipFormat if path.suffix.lower() == ".zip" else TarFormat
        self.repeats = Counter[str]()  # how many earlier members each file replaces
        self.guessed_names: list[str] = []  # whose encoding the archive does not state
        entries: dict[str, Entry] = {}
        with self._damage_as_message():
            for entry in counted(self.format.entries(path), on_listed):
                is_file = entry.member or entry.target
                if _is_shown(entry.name):
                    check_depth(path, posixpath.dirname(entry.name) if is_file else entry.name)
                    if is_file and entry.name in entries:
                        self.repeats[entry.name] += 1
                    if is_file and entry.is_name_guessed:
                        self.guessed_names.append(entry.name)
                entries[entry.name] = entry
        self.files: dict[str, Member] = {}
        self.folders: set[str] = set()
        self._sort_entries(entries)

    def read(self, names: Iterable[str], limit: int) -> Iterator[tuple[str, bytes]]:
        """Yields each name with the first `limit` bytes of its file, in one pass over the archive."""
        unread = []
        for name in names:
            member = self.files[name]
            if len(member.head) >= min(limit, member.size_bytes):
                yield name, member.head[:limit]
            else:
                unread.append(name)
        if not unread:
            return
        with self._damage_as_message(), closing(self.format(str(self.path))) as reader:
            for name in sorted(unread, key=lambda name: self.files[name].position):
                member = self.files[name]
                yield name, reader.read(name, member.size_bytes, member.position, limit)

    def _sort_entries(self, entries: dict[str, Entry]) -> None:
        broken_links = {}
        for name, entry in entries.items():
            if not _is_shown(name):
                continue
            if not (entry.member or entry.target):
                self.folders.add(name)
                continue
            end = _follow(entry, entries)
            if end.member:
                self.files[name] = end.member
            else:
                broken_links[name] = end.target or end.name
                self.files[name] = Member(0, self.path.stat().st_mtime_ns, (0,))
        if broken_links:
            with_images = {posixpath.dirname(name) for name in entries if name.lower().endswith(IMAGE_SUFFIXES)}
            folders = with_images | {str(above) for folder in with_images for above in PurePosixPath(folder).parents}
            for name, target in broken_links.items():
                # A link to a folder around it is a loop, which adds nothing to a folder on disk either.
                if target in folders and not PurePosixPath(name).is_relative_to(target):
                    raise BuildError(f"In {self.path}, {name} is a link to the folder {target}. Unpack it first.")

    @contextmanager
    def _damage_as_message(self) -> Iterator[None]:
        try:
            yield
        except DAMAGED as error:
            raise BuildError(f"{self.path} is cut short or damaged ({error}). Download it again.") from None


def _plain(name: str) -> str:
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))


def _is_shown(name: str) -> bool:
    return bool(name) and not any(map(is_litter, name.lower().split("/")))


def _follow(entry: Entry, entries: dict[str, Entry]) -> Entry:
    """Returns the entry at the end of a chain of links, which is still a link if the chain is broken or a loop."""
    for _ in range(MAX_NESTING):
        if entry.target is None or entry.target not in entries:
            break
        entry = entries[entry.target]
    return entry


def _head_size(name: str) -> int:
    lower_name = posixpath.basename(name).lower()
    if lower_name.endswith((*SIDECAR_SUFFIXES, *TABLE_SUFFIXES)):
        return HEAD_BYTES
    return SIGNATURE_BYTES if names_no_type(lower_name) else 0


def _read_blocks(stream: Any, position: Position, size_bytes: int) -> bytes:
    """Returns the first `size_bytes` of a tar member. A sparse one stores only its blocks, with zeros between them."""
    if not size_bytes:
        return b""
    offset, *sparse = position
    stream.seek(offset)
    if not sparse:
        return stream.read(size_bytes)
    data = bytearray(size_bytes)
    for start, length in sparse[0]:
        block = stream.read(max(0, min(length, size_bytes - start)))
        data[start : start + len(block)] = block
    return bytes(data)
