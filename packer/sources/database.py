"""LMDBs that users already own: text recognition's layout, and any whose values are plain image files."""

import os
import re
import threading
from functools import partial
from pathlib import Path
from typing import Any

import lmdb

from packer.errors import BadFile, BuildError
from packer.options import Options
from packer.sources.names import starts_as_image
from packer.sources.source import Column, Item, Source

_STYLEGAN_KEY = re.compile(r"(\d+)-\d+")
# Keys that describe the database, or that go with an image
_NO_IMAGE_KEY = re.compile(rb"length|num[-_]samples|__\w+__|.*\.meta")
# py-lmdb opens a file only once in a process, so all of a worker's threads share the database that it last read.
_opened: dict[tuple[str, int], lmdb.Environment] = {}
_reading = threading.Lock()


def open_database(options: Options, path: Path) -> Source:
    """`path` is the data file."""
    key = str(path.resolve()), (stamp := path.stat().st_mtime_ns)
    columns, notes = {}, []
    _close()
    with _open(key[0]) as database, database.begin(buffers=True) as transaction:
        has_length = transaction.get(b"length") is not None
        count = bytes(transaction.get(b"num-samples", b"")).strip()
        if count.isdigit() and transaction.get(b"image-000000001") is not None:
            numbers = range(1, min(int(count), 2 * transaction.stat()["entries"]) + 1)
            sizes = {name: len(transaction.get(name, b"")) for name in (b"image-%09d" % i for i in numbers)}
            columns["label"] = Column([_text(path, transaction, b"label-%09d" % i) for i in numbers], "text")
        else:
            sizes = _plain_images(path, transaction, options)
    items = [Item(name.decode("utf-8", "backslashreplace"), size, stamp, name) for name, size in sizes.items()]
    if all(_STYLEGAN_KEY.fullmatch(item.path) for item in items):
        sides = {item.path.partition("-")[0] for item in items}
        if len(sides) > 1 and has_length:
            items = [item for item in items if item.path.startswith(f"{max(sides, key=int)}-")]
            notes.append(f"Each image is stored at {len(sides)} sizes. Took the largest, {max(sides, key=int)}.")
    return Source(
        kind="lmdb", items=items, columns=columns, labels=tuple(columns), read=partial(_read, key), notes=notes
    )


def _open(path: str) -> lmdb.Environment:
    try:
        database = lmdb.open(os.fsencode(path), subdir=False, readonly=True, lock=False)
    except lmdb.Error as error:
        raise BuildError(f"{path} does not open as an LMDB ({error}).") from None
    if os.path.getsize(path) < (database.info()["last_pgno"] + 1) * database.stat()["psize"]:
        database.close()  # reading it would end in SIGBUS
        raise BuildError(f"{path} is cut short. Copy it again.")
    return database


def _text(path: Path, transaction: Any, key: bytes) -> str:
    try:
        return bytes(transaction.get(key)).decode()
    except (TypeError, UnicodeDecodeError):
        raise BuildError(f"In {path}, {key.decode()} is missing or is not UTF-8 text.") from None


def _plain_images(path: Path, transaction: Any, options: Options) -> dict[bytes, int]:
    sizes, images = {}, 0
    for key, value in transaction.cursor():
        options.on_listed(1)
        is_image = starts_as_image(value)
        images += is_image
        if is_image or not _NO_IMAGE_KEY.fullmatch(key):
            sizes[bytes(key)] = len(value)
        if len(sizes) > 1000 and not images:
            break
    if 2 * images <= len(sizes):
        raise BuildError(
            f"{path} has an unsupported layout: half or more of its values are not plain image files. Pickles, Caffe "
            "Datums and arrays are never loaded. Write its images to a folder with the code that made it."
        )
    return sizes


def _read(key: tuple[str, int], path: str, size_bytes: int, name: bytes) -> bytes:
    with _reading:
        if key not in _opened:
            _close()
            _opened[key] = _open(key[0])
        with _opened[key].begin() as transaction:
            data = transaction.get(name)
    if data is None:
        raise BadFile("the key is missing")
    return data


def _close() -> None:
    while _opened:
        _opened.popitem()[1].close()
