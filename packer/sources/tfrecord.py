"""TFRecord files of `tf.Example`, plain or gzipped."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from packer.errors import BadFile, BuildError
from packer.options import Options
from packer.sources.columns import columns_of, find_column, take_splits
from packer.sources.limits import check_regular
from packer.sources.members import DAMAGED
from packer.sources.names import starts_as_image
from packer.sources.progress import counted
from packer.sources.python_parts import table_of
from packer.sources.shard_names import splits_of_shards
from packer.sources.source import Cells, Item, Source, cached_open
from packer.sources.splits import split_in
from packer.sources.tf_example import BrokenFraming, open_records, parse_example, read_record

# ImageNet's names, then those of TensorFlow Datasets
_IMAGE_KEYS, _NAME_KEYS = ("image/encoded", "image"), ("image/filename", "file_name")
_LABEL_KEYS = ("image/class/label", "label")
_LONGEST_TEXT_BYTES = 1 << 16


def open_tfrecords(options: Options, names: Sequence[str]) -> Source:
    """`names` are relative to the source, or [""] if the source is the one file."""
    paths = [options.source / name for name in names]
    shard_names = [re.sub(r"(?i)\.tfrec(ords?)?|\.gz\Z", "", name) + ".tfrecord" for name in names]
    items: list[Item] = []
    rows: list[Cells | None] = []
    image_key = None
    for number, (path, split) in enumerate(zip(paths, splits_of_shards(shard_names), strict=True)):
        for row, (offset, size_bytes, stamp, features) in enumerate(counted(_examples(path), options.on_listed)):
            if features and not image_key:
                image_key = _image_key(features, options)
            cells = {key: _cell(values) for key, values in (features or {}).items() if key != image_key}
            name = next((cells[key] for key in _NAME_KEYS if isinstance(cells.get(key), str)), None)
            items.append(
                Item(name or f"{names[number] or path.name}#{row}", size_bytes, stamp, (number, offset), split)
            )
            rows.append(cells)
    if not image_key:
        raise BuildError(f"{options.source} has no whole record.")
    table = {
        key: values for key, values in table_of(rows).items() if key not in _NAME_KEYS or key in options.label_names
    }
    splits = take_splits(table, options.split_column) if options.split_column or not any(map(split_in, names)) else None
    files = [(str(path.resolve()), path.stat().st_mtime_ns) for path in paths]
    source = Source(
        kind="tfrecord",
        items=items,
        columns=columns_of(table, _class_names(paths[0].parent, table)),
        labels=tuple(key for key in _LABEL_KEYS if key in table)[:1] or None,
        read=partial(_read, files, image_key),
        sequential=True,
    )
    if "image/class/synset" in table and not options.labels:
        source = source.with_notes(
            "ImageNet's records count classes from 1. For ids from 0, pass --label image/class/synset."
        )
    return source.with_splits(splits) if splits else source


def _examples(path: Path) -> Iterator[tuple[int, int, int, dict[str, list[Any]] | None]]:
    """Yields each record's offset, length and checksum, and its features unless it is damaged."""
    check_regular(path)
    try:
        with open_records(str(path)) as stream:
            offset = 0
            while found := read_record(stream):
                record, checksum, is_whole = found
                yield offset, len(record), checksum, parse_example(record) if is_whole else None
                offset = stream.tell()
    except (BrokenFraming, *DAMAGED) as error:
        if not offset:
            raise BuildError(
                f"{path} is no TFRecord file, plain or gzipped, or its start is damaged ({error})."
            ) from None
        raise BuildError(f"{path} is cut short or damaged ({error}). Download it again.") from None
    except ValueError:
        raise BuildError(f"{path} holds other records than tf.Example, which are not read.") from None


def _image_key(features: dict[str, list[Any]], options: Options) -> str:
    if options.path_column:
        return find_column(features, options.path_column)
    images = [
        key
        for key, values in features.items()
        if values and isinstance(values[0], memoryview) and starts_as_image(values[0])
    ]
    found = [key for key in _IMAGE_KEYS if key in images][:1] or images
    if not found:
        raise BuildError(
            f"None of the features {', '.join(features)} in {options.source} holds an image file. Bare pixels and "
            "serialized tensors are not read: decode them in a dataset of your own, and pass that to packer.build."
        )
    if len(found) > 1:
        raise BuildError(f"The features {', '.join(found)} all hold images. Choose one with --path-column.")
    return found[0]


def _cell(values: list[Any]) -> Any:
    cells = [_text(value) if isinstance(value, memoryview) else value for value in values]
    return cells[0] if len(cells) == 1 else cells or None


def _text(value: memoryview) -> Any:
    """Other bytes, such as a mask's, become a dict, which no kind of label takes."""
    try:
        return str(value, "utf-8") if len(value) <= _LONGEST_TEXT_BYTES else {"type": "bytes"}
    except UnicodeDecodeError:
        return {"type": "bytes"}


def _class_names(folder: Path, table: dict[str, list[Any]]) -> dict[str, tuple[str, ...]]:
    """TensorFlow Datasets writes each class feature's names beside the records."""
    files = {file.name: file for file in folder.glob("*.labels.txt") if file.is_file()}
    named = {key: files.get(f"{key.replace('/', '-')}.labels.txt") for key in table}
    return {key: tuple(file.read_text("utf-8", "replace").splitlines()) for key, file in named.items() if file}


def _read(files: list[tuple[str, int]], image_key: str, path: str, size_bytes: int, locator: tuple[int, int]) -> bytes:
    number, offset = locator
    stream = cached_open(open_records, *files[number])
    try:
        stream.seek(offset)
        found = read_record(stream)
    except (BrokenFraming, *DAMAGED):
        found = None
    if found is None:
        raise BuildError(f"{files[number][0]} changed during the build. Run the command again; finished work is kept.")
    record, _, is_whole = found
    if not is_whole:
        raise BadFile("its record fails its checksum")
    values = parse_example(record).get(image_key, [])
    if len(values) != 1 or not isinstance(values[0], memoryview):
        raise BadFile(f"its feature {image_key!r} holds {len(values)} values, and not one image")
    return bytes(values[0])
