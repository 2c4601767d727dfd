"""zip and tar archives, WebDataset shards among them, read in place."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from packer.errors import AmbiguousSource, BadFile, BuildError, Meaning
from packer.options import Options
from packer.sources.boxes.detect import refuse_archived_boxes, texts_to_try
from packer.sources.doubts import as_guessed, check_folders
from packer.sources.layout import arrange
from packer.sources.limits import HEAD_BYTES, MAX_LABEL_FILE_BYTES, check_length
from packer.sources.members import DAMAGED, Archive, TarFormat, ZipFormat
from packer.sources.names import (
    ARRAY_SUFFIXES,
    IMAGE_SUFFIXES,
    SIGNATURE_BYTES,
    are_arrays_the_images,
    check_size,
    names_no_type,
    starts_as_image,
    unread_format,
)
from packer.sources.progress import counted
from packer.sources.shard_names import splits_of_paths, splits_of_shards
from packer.sources.sidecars import Sidecar, Sidecars, are_usual, key_and_field, sidecar_stems, sidecars_among
from packer.sources.source import Column, Item, Source, cached_open
from packer.sources.tree import tree_of
from packer.sources.unread import check_unread_files, notes_on_tree

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_FIELDS_TO_TRY = 20


class _Contents:
    """One archive's files, sorted into images, the sidecars of those, and all that are not images."""

    def __init__(self, archive: Archive, number: int, image_field: str | None) -> None:
        self.archive, self.number = archive, number
        images = _with_field(archive, {image_field.lower().lstrip(".")}) if image_field else _image_names(archive)
        self.images: list[Item] = []
        self.others: list[str] = []
        for name, member in archive.files.items():
            if name in images:
                self.images.append(Item(name, member.size_bytes, member.stamp, (number, *member.position)))
            else:
                self.others.append(name)
        self.sidecars = sidecars_among(self.others, self.images)


def _image_names(archive: Archive) -> set[str]:
    images = {name for name in archive.files if name.lower().endswith(IMAGE_SUFFIXES)}
    unnamed = [name for name in archive.files if names_no_type(posixpath.basename(name).lower())]
    images |= {name for name, head in archive.read(unnamed, SIGNATURE_BYTES) if starts_as_image(head)}
    if not images:  # WebDataset's fields may have any names
        examples = {key_and_field(name)[1]: name for name in archive.files if not unread_format(name=name)}
        heads = archive.read(list(examples.values())[:_FIELDS_TO_TRY], SIGNATURE_BYTES)
        images = _with_field(archive, {key_and_field(name)[1] for name, head in heads if starts_as_image(head)})
    arrays = [name for name in archive.files if name.lower().endswith(ARRAY_SUFFIXES)]
    return images.union(arrays) if arrays and are_arrays_the_images(arrays, images) else images


def _with_field(archive: Archive, fields: set[str]) -> set[str]:
    return {name for name in archive.files if key_and_field(name)[1] in fields}


def open_archives(options: Options, names: Sequence[str]) -> Source:
    """`names` are relative to the source, or [""] if the source is the one archive."""
    shards = [
        _Contents(Archive(options.source / name, options.on_listed), number, options.path_column)
        for number, name in enumerate(names)
    ]
    items = [image for shard in shards for image in shard.images]
    if not items:
        raise BuildError(f"{options.source} holds no images. {_why_empty(shards[0], options)}")
    others = [name for shard in shards for name in shard.others]
    heads = (head for shard in shards for _, head in shard.archive.read(texts_to_try(shard.others), HEAD_BYTES))
    refuse_archived_boxes(options, others, len(items), heads)
    if not (options.path_column or options.patterns):
        _check_one_image_for_each_key(next(shard for shard in shards if shard.images))

    archives = [shard.archive for shard in shards]
    files = [(archive.format, str(archive.path.resolve()), archive.path.stat().st_mtime_ns) for archive in archives]
    source = Source(kind="archive", items=items, read=partial(_read, files), sequential=True)
    source, unread = _with_labels(source, options, shards)
    source = _with_archive_names(source, options, names, shards)
    if options.is_guessing:
        if empty := [shard for shard in shards if not shard.images]:
            raise AmbiguousSource(
                f"{empty[0].archive.path} gives no images, unlike the archives beside it. "
                + _why_empty(empty[0], options),
                [as_guessed(source)],
            )
        check_folders(source, options)
        check_unread_files(source, options, unread, partial(_heads, shards))
    return source.with_notes(*notes_on_tree(source, options, unread), *_notes(shards))


def _why_empty(shard: _Contents, options: Options) -> str:
    if options.path_column:
        fields = list(dict.fromkeys(key_and_field(name)[1] for name in shard.others))
        return f"--path-column must be one of its fields, such as: {', '.join(fields[:10])}."
    for name in shard.others:
        if format_name := unread_format(name=name):
            return f"{name} is {format_name}, which is not read."
    return "If it holds further archives or a manifest, unpack it first."


def _check_one_image_for_each_key(shard: _Contents) -> None:
    """For WebDataset, 1.jpg and 1.seg.png are one sample. cat.1.jpg and cat.2.jpg are not, as keys are then few."""
    if shard.archive.format is not TarFormat:
        return
    pairs = [key_and_field(image.path) for image in shard.images]
    keys = len({key for key, _ in pairs})
    if len(pairs) < 1.5 * keys:
        return
    fields = [field for field, count in Counter(field for _, field in pairs).items() if 2 * count > keys]
    if len(fields) > 1 and (keys > len(fields) or not any(field[:1].isdecimal() for field in fields)):
        raise AmbiguousSource(
            f"In {shard.archive.path}, each key has several images, as {pairs[0][0]!r} has: {', '.join(fields[:8])}.",
            [
                *(Meaning(f"For only {field}", {"path_column": field}) for field in fields[:4]),
                Meaning("To make a sample of each image", {"pattern": "**"}),
            ],
        )


def _with_labels(source: Source, options: Options, shards: Sequence[_Contents]) -> tuple[Source, list[str]]:
    """Takes them from the folders within the archives, or from sidecars. Also returns the files that were not read."""
    sidecar_files = [sidecar for shard in shards for sidecar in shard.sidecars]
    is_webdataset = are_usual(sidecar_files, source.items)
    has_own_labels = is_webdataset and (
        any(sidecar.suffix == "cls" for sidecar in sidecar_files)
        or len({posixpath.dirname(item.path) for item in source.items}) == 1
    )
    if not has_own_labels:
        folders = {folder for shard in shards for folder in shard.archive.folders}
        items, columns, notes = arrange(options, tree_of(source.items, folders))
        source = replace(source, items=items, columns=columns, labels=tuple(columns) or None, notes=notes)
    sidecars, fields = Sidecars(options), set[str]()
    is_asked = options.label_names or options.group
    if options.label_names != ("none",) and (is_asked or (is_webdataset and not source.labels)):
        fields = sidecars.needed_fields(sidecar_files, [*source.columns, "archive"])
    unread = []
    for shard in shards:
        needed = {sidecar.path: sidecar for sidecar in shard.sidecars if sidecar.field in fields}
        _refuse_repeated_keys(shard, shard.sidecars if has_own_labels else list(needed.values()))
        _read_sidecars(options, shard, needed, sidecars)
        unread += [name for name in shard.others if name not in needed]
    columns = source.columns | sidecars.columns(source.items, fields)
    return replace(source, columns=columns, labels=source.labels or sidecars.labels(fields)), unread


def _with_archive_names(source: Source, options: Options, names: Sequence[str], shards: Sequence[_Contents]) -> Source:
    """They may give the splits, or the classes, as ImageNet has an archive for each."""
    are_classes = "archive" in options.label_names
    filled = {shard.number: names[shard.number] for shard in shards if shard.images}
    if len(names) > 1 and (are_classes or not source.items[0].split):
        # Where an archive's name is its class, only the folders above it can name a split.
        filled_names = list(filled.values())
        found = (
            splits_of_paths(list(map(posixpath.dirname, filled_names)))
            if are_classes
            else splits_of_shards(filled_names)
        )
        if any(found):
            splits = dict(zip(filled, found, strict=True))
            source = source.with_splits([splits[item.locator[0]] for item in source.items])
    if names[0] and (not source.columns or are_classes or options.group == "archive"):
        stems = [re.sub(r"(?i)(\.tar)?\.\w+\Z", "", posixpath.basename(name)) for name in names]
        column = Column([stems[item.locator[0]] for item in source.items], "class", tuple(sorted(set(stems))))
        if not source.columns:
            source = replace(source, labels=())
            if options.is_guessing:
                source = source.with_notes("If each archive is a class, pass --label archive.")
        source = replace(source, columns=source.columns | {"archive": column})
    return source


def _heads(shards: Sequence[_Contents], names: Sequence[str]) -> Iterator[tuple[str, bytes]]:
    for shard in shards:
        yield from shard.archive.read([name for name in names if name in shard.archive.files], HEAD_BYTES)


def _notes(shards: Sequence[_Contents]) -> Iterator[str]:
    if replaced := [name for shard in shards for name in shard.archive.repeats.elements()]:
        yield f"Members replaced by a later one of the same name: {len(replaced):,}, such as {replaced[0]}"
    if empty := [shard.archive.path.name for shard in shards if not shard.images]:
        yield f"Archives that hold no images: {len(empty):,}, such as {empty[0]}"
    if guessed := [name for shard in shards for name in shard.archive.guessed_names]:
        yield (
            f"Names that are not UTF-8, whose encoding is a guess (code page 437): {len(guessed):,}, such as "
            f"{guessed[0]}. If they look wrong, unpack the archive in their own encoding, as `unzip -O gbk` does."
        )


def _refuse_repeated_keys(shard: _Contents, sidecars: Sequence[Sidecar]) -> None:
    """A tar with both an image and its label twice has two samples for WebDataset, but one when it is unpacked."""
    repeats = shard.archive.repeats
    if shard.archive.format is not TarFormat or not repeats:
        return
    images = Counter[str]()
    for image in shard.images:
        for stem in set(sidecar_stems(image.path)):
            images[stem] += 1 + repeats[image.path]
    for name, key, _ in sidecars:
        if repeats[name] and images[key] > 1:
            raise BuildError(
                f"{shard.archive.path} repeats the key {key!r}: it has {images[key]} images and {1 + repeats[name]} "
                f"files called {name}. Give each sample its own key or, if the last is a replacement, unpack the tar."
            )


def _read_sidecars(options: Options, shard: _Contents, names: dict[str, Sidecar], sidecars: Sidecars) -> None:
    archive = shard.archive
    for name in names:
        check_length(f"{name} in {archive.path}", archive.files[name].size_bytes, MAX_LABEL_FILE_BYTES)
    for name, data in counted(archive.read(names, MAX_LABEL_FILE_BYTES), options.on_listed):
        sidecars.add(names[name], data, shard.number)


def _read(
    archives: list[tuple[type[ZipFormat | TarFormat], str, int]], path: str, size_bytes: int, locator: tuple[Any, ...]
) -> bytes:
    """A worker keeps a compressed tar open and skips forward in it, so it decompresses it once for each split."""
    check_size(size_bytes)
    number, *position = locator
    try:
        return cached_open(*archives[number]).read(path, size_bytes, tuple(position), size_bytes + 1)
    except DAMAGED as error:
        raise BadFile(f"damaged in the archive ({error})") from None
