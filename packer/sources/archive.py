"""zip and tar archives, WebDataset shards among them, read in place."""

import gzip
import lzma
import posixpath
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from packer.errors import BadFile, BuildError
from packer.sources.boxes.detect import refuse_archived_boxes
from packer.sources.layout import arrange, tree_of
from packer.sources.names import IMAGE_SUFFIXES, SIGNATURE_BYTES, check_size, is_litter, names_no_type, starts_as_image
from packer.sources.sidecars import SIDECAR_SUFFIXES, Sidecars
from packer.sources.source import Column, Item, Request, Source, kept_open
from packer.sources.splits import splits_of_shards
from packer.sources.table import TABLE_SUFFIXES

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")

_MAX_SIDECAR_BYTES = 1 << 20
_DAMAGED = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError, struct.error)
# A member's name, size, stamp and place, and a function that reads up to so many of its bytes
_Member = tuple[str, int, int, tuple[int, ...], Callable[[int], bytes]]


def open_archives(request: Request, names: Sequence[str]) -> Source:
    """`names` are relative to the source, or [""] if the source is the one archive."""
    paths = [request.path / name for name in names]
    images: list[Item] = []
    folders: set[str] = set()
    others: list[str] = []
    beside: list[tuple[str, bytes, int]] = []
    for number, path in enumerate(paths):
        try:
            for name, size_bytes, stamp, place, read in _zip_members(path) if _is_zip(path) else _tar_members(path):
                parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
                if not parts or any(is_litter(part.lower()) for part in parts):
                    continue
                inner, lower = "/".join(parts), parts[-1].lower()
                if name.endswith("/"):
                    folders.add(inner)
                elif lower.endswith(IMAGE_SUFFIXES) or (
                    names_no_type(lower) and starts_as_image(read(SIGNATURE_BYTES))
                ):
                    images.append(Item(inner, size_bytes, stamp, (number, *place)))
                else:
                    others.append(inner)
                    if lower.endswith(SIDECAR_SUFFIXES) and size_bytes <= _MAX_SIDECAR_BYTES:
                        beside.append((inner, read(size_bytes), number))
        except _DAMAGED as error:
            raise BuildError(f"{path} is cut short or damaged ({error}). Download it again.") from None
    if not images:
        raise BuildError(
            f"{request.path} holds no images. If it holds further archives or a manifest, unpack it first."
        )

    refuse_archived_boxes(request, others, len(images), lambda name: next((e[1] for e in beside if e[0] == name), b""))
    tables = [name for name in others if name.lower().endswith(TABLE_SUFFIXES)]
    sidecars, items = Sidecars(request), images
    belonging = set(sidecars.among([entry[0] for entry in beside], items))
    is_webdataset = 2 * sum(entry[0] in belonging for entry in beside) > len(items)
    has_own_labels = is_webdataset and (
        any(entry[0].lower().endswith(".cls") for entry in beside)
        or len({posixpath.dirname(i.path) for i in images}) == 1
    )
    columns: dict[str, Column] = {}
    notes: list[str] = []
    labels = None
    if not has_own_labels:
        items, columns, notes = arrange(request.path, tree_of(images, folders), request.known_classes)
        labels = tuple(columns) or None
    if request.labels != ("none",) and (request.labels or (is_webdataset and not labels)):
        for entry in beside:
            if entry[0] in belonging:
                sidecars.add(*entry)
        columns |= sidecars.columns(items)
    are_classes = "archive" in request.labels
    if len(names) > 1 and (are_classes or not items[0].split):
        # Where an archive's name is its class, only the folders above it can name a split.
        splits = splits_of_shards(list(map(posixpath.dirname, names)) if are_classes else names)
        if any(splits):
            items = [item._replace(split=splits[item.where[0]]) for item in items]
    labels = labels or sidecars.labels()
    if names[0] and (not columns or are_classes):  # ImageNet has an archive for each class
        stems = [re.sub(r"(?i)(\.tar)?\.\w+\Z", "", posixpath.basename(name)) for name in names]
        columns["archive"] = Column([stems[item.where[0]] for item in items], "class", tuple(sorted(set(stems))))
        labels = ()
        notes += ["If each archive is a class, pass --label archive."] * (not request.labels)
    archives = [(str(path.resolve()), path.stat().st_mtime_ns) for path in paths]
    return Source(
        kind="archive",
        items=items,
        columns=columns,
        labels=labels,
        read=partial(_read, archives),
        sequential=True,
        notes=notes + [f"Not read: {', '.join(tables[:5])}. To use a manifest, unpack the archive."] * bool(tables),
    )


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _zip_members(path: Path) -> Iterator[_Member]:
    try:  # Info-ZIP and macOS write UTF-8 names without saying so
        archive = zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(path)
    with archive:
        for info in archive.infolist():
            if info.flag_bits & 1 or info.compress_type not in (0, 8, 12, 14):
                raise BuildError(f"{path} is encrypted, or uses a rare compression. Unpack it first.")
            place = info.header_offset, info.compress_size, info.compress_type, info.CRC
            yield info.filename, info.file_size, info.CRC, place, lambda size: archive.open(info).read(size)  # noqa: B023


def _tar_members(path: Path) -> Iterator[_Member]:
    places: dict[str, tuple[int, tuple[int]]] = {}
    links, stamp = [], path.stat().st_mtime_ns
    with tarfile.open(path) as archive:
        stream: Any = archive.fileobj
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]
            if member.isdir():
                yield f"{member.name}/", 0, 0, (), bytes
            elif member.islnk() or member.issym():
                start = posixpath.dirname(member.name) if member.issym() else ""
                links.append((member.name, posixpath.normpath(posixpath.join(start, member.linkname))))
            elif member.isreg():
                places[posixpath.normpath(member.name)] = member.size, (member.offset_data,)
                yield (
                    member.name,
                    member.size,
                    stamp,
                    (member.offset_data,),
                    partial(_read_at, stream, member.offset_data),
                )
        # tarfile takes a damaged header for the end. Reading on also checks a compressed stream's checksum.
        if stream.tell() != archive.offset + tarfile.BLOCKSIZE or any(
            rest.strip(b"\0") for rest in iter(lambda: stream.read(1 << 20), b"")
        ):
            raise tarfile.ReadError("it does not end as one tar file does")
        for name, target in links:
            size_bytes, place = places.get(target, (0, (0,)))
            yield name, size_bytes, stamp, place, partial(_read_at, stream, place[0])


def _read_at(stream: Any, offset: int, size_bytes: int) -> bytes:
    stream.seek(offset)
    return stream.read(size_bytes)


def _read(archives: list[tuple[str, int]], path: str, size_bytes: int, where: tuple[int, ...]) -> bytes:
    """A worker keeps a compressed tar open and skips forward in it, so it decompresses it once for each split."""
    check_size(size_bytes)
    number, offset, *zip_facts = where
    if not zip_facts:
        return _read_at(kept_open(tarfile.open, *archives[number]).fileobj, offset, size_bytes)
    # ZipFile would parse the whole directory again in every worker.
    info = zipfile.ZipInfo()
    info.filename, info.file_size = path, size_bytes
    info.compress_size, info.compress_type, info.CRC = zip_facts
    file = kept_open(_open_binary, *archives[number])
    try:
        file.seek(sum(struct.unpack("<26xHH", _read_at(file, offset, 30))), 1)  # past the name and the extras
        return zipfile.ZipExtFile(file, "r", info).read(size_bytes + 1)
    except _DAMAGED as error:
        raise BadFile(f"damaged in the archive ({error})") from None


def _open_binary(path: str) -> Any:
    return open(path, "rb")
