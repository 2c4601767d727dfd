"""zip and tar archives, WebDataset shards among them, read in place."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from packer.errors import BadFile, BuildError
from packer.sources.boxes.detect import refuse_archived_boxes, texts_to_try
from packer.sources.layout import arrange, tree_of
from packer.sources.limits import HEAD_BYTES, MAX_LABEL_FILE_BYTES, check_length
from packer.sources.members import DAMAGED, Archive, TarFormat, ZipFormat
from packer.sources.names import IMAGE_SUFFIXES, SIGNATURE_BYTES, check_size, names_no_type, starts_as_image
from packer.sources.progress import counted
from packer.sources.shard_names import splits_of_paths, splits_of_shards
from packer.sources.sidecars import Sidecars, sidecar_stems, sidecars_among
from packer.sources.source import Column, Item, Request, Source, kept_open
from packer.sources.table import TABLE_SUFFIXES

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


class _Contents:
    """One archive's files, sorted into images, the sidecars of those, and all that are not images."""

    def __init__(self, archive: Archive, number: int) -> None:
        self.archive, self.number = archive, number
        named = {name for name in archive.files if name.lower().endswith(IMAGE_SUFFIXES)}
        unnamed = [name for name in archive.files if names_no_type(posixpath.basename(name).lower())]
        sniffed = {name for name, head in archive.read(unnamed, SIGNATURE_BYTES) if starts_as_image(head)}
        self.images: list[Item] = []
        self.others: list[str] = []
        for name, member in archive.files.items():
            if name in named or name in sniffed:
                self.images.append(Item(name, member.size_bytes, member.stamp, (number, *member.position)))
            else:
                self.others.append(name)
        self.sidecars = sidecars_among(self.others, self.images)


def open_archives(request: Request, names: Sequence[str]) -> Source:
    """`names` are relative to the source, or [""] if the source is the one archive."""
    shards = [_Contents(Archive(request.path / name, request.on_listed), number) for number, name in enumerate(names)]
    items = [image for shard in shards for image in shard.images]
    if not items:
        raise BuildError(
            f"{request.path} holds no images. If it holds further archives or a manifest, unpack it first."
        )
    others = [name for shard in shards for name in shard.others]
    heads = (head for shard in shards for _, head in shard.archive.read(texts_to_try(shard.others), HEAD_BYTES))
    refuse_archived_boxes(request, others, len(items), heads)

    beside = [name for shard in shards for name in shard.sidecars]
    is_webdataset = 2 * len(beside) > len(items)
    has_own_labels = is_webdataset and (
        any(name.lower().endswith(".cls") for name in beside) or len({posixpath.dirname(i.path) for i in items}) == 1
    )
    columns: dict[str, Column] = {}
    notes: list[str] = []
    labels = None
    if not has_own_labels:
        folders = {folder for shard in shards for folder in shard.archive.folders}
        items, columns, notes = arrange(request.path, tree_of(items, folders), request.known_classes)
        labels = tuple(columns) or None
    sidecars = Sidecars(request)
    suffixes: tuple[str, ...] = ()
    if request.labels != ("none",) and (request.labels or (is_webdataset and not labels)):
        suffixes = sidecars.needed_suffixes(beside, [*columns, "archive"])
    for shard in shards:
        needed = [name for name in shard.sidecars if name.lower().endswith(suffixes)]
        _refuse_repeated_keys(shard, shard.sidecars if has_own_labels else needed)
        _read_sidecars(request, shard, needed, sidecars)
    columns |= sidecars.columns(items)

    are_classes = "archive" in request.labels
    if len(names) > 1 and (are_classes or not items[0].split):
        # Where an archive's name is its class, only the folders above it can name a split.
        splits = splits_of_paths(list(map(posixpath.dirname, names))) if are_classes else splits_of_shards(names)
        if any(splits):
            items = [item._replace(split=splits[item.where[0]]) for item in items]
    labels = labels or sidecars.labels()
    if names[0] and (not columns or are_classes):  # ImageNet has an archive for each class
        stems = [re.sub(r"(?i)(\.tar)?\.\w+\Z", "", posixpath.basename(name)) for name in names]
        columns["archive"] = Column([stems[item.where[0]] for item in items], "class", tuple(sorted(set(stems))))
        labels = ()
        if not request.labels:
            notes.append("If each archive is a class, pass --label archive.")
    if tables := [name for name in others if name.lower().endswith(TABLE_SUFFIXES)]:
        notes.append(f"Not read: {', '.join(tables[:5])}. To use a manifest, unpack the archive.")
    if replaced := [name for shard in shards for name in shard.archive.repeats.elements()]:
        notes.append(f"Members replaced by a later one of the same name: {len(replaced):,}, such as {replaced[0]}")
    archives = [
        (archive.format, str(archive.path.resolve()), archive.path.stat().st_mtime_ns)
        for archive in (shard.archive for shard in shards)
    ]
    read = partial(_read, archives)
    return Source(kind="archive", items=items, columns=columns, labels=labels, read=read, sequential=True, notes=notes)


def _refuse_repeated_keys(shard: _Contents, sidecars: Sequence[str]) -> None:
    """A tar with both an image and its label twice has two samples for WebDataset, but one when it is unpacked."""
    repeats = shard.archive.repeats
    if shard.archive.format is not TarFormat or not repeats:
        return
    images = Counter[str]()
    for image in shard.images:
        for stem in set(sidecar_stems(image.path)):
            images[stem] += 1 + repeats[image.path]
    for name in sidecars:
        key = name.rpartition(".")[0]
        if repeats[name] and images[key] > 1:
            raise BuildError(
                f"{shard.archive.path} repeats the key {key!r}: it has {images[key]} images and {1 + repeats[name]} "
                f"files called {name}. Give each sample its own key or, if the last is a replacement, unpack the tar."
            )


def _read_sidecars(request: Request, shard: _Contents, names: Sequence[str], sidecars: Sidecars) -> None:
    archive = shard.archive
    for name in names:
        check_length(f"{name} in {archive.path}", archive.files[name].size_bytes, MAX_LABEL_FILE_BYTES)
    for name, data in counted(archive.read(names, MAX_LABEL_FILE_BYTES), request.on_listed):
        sidecars.add(name, data, shard.number)


def _read(
    archives: list[tuple[type[ZipFormat | TarFormat], str, int]], path: str, size_bytes: int, where: tuple[Any, ...]
) -> bytes:
    """A worker keeps a compressed tar open and skips forward in it, so it decompresses it once for each split."""
    check_size(size_bytes)
    number, *position = where
    try:
        return kept_open(*archives[number]).read(path, size_bytes, tuple(position), size_bytes + 1)
    except DAMAGED as error:
        raise BadFile(f"damaged in the archive ({error})") from None
