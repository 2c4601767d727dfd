"""Lists a folder on disk, and reads its files."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any

from packer.errors import BadFile, BuildError
from packer.sources.limits import check_depth
from packer.sources.names import (
    ARRAY_SUFFIXES,
    IMAGE_SUFFIXES,
    SIGNATURE_BYTES,
    are_arrays_the_images,
    check_size,
    is_litter,
    names_no_type,
    starts_as_image,
)
from packer.sources.progress import counted
from packer.sources.source import Item
from packer.sources.tree import Folder
from readers.format.files import LISTED_NAME, READ_FLAGS
from readers.format.header import HEADER_NAME, UNFINISHED_NAME

_SUFFIXES = (*IMAGE_SUFFIXES, *ARRAY_SUFFIXES)


def scan(root: Path, left_out: Sequence[Path], on_listed: Callable[[int], None]) -> Folder:
    """Lists `root`, without litter, packs and the folders `left_out`."""
    statuses = [path.stat() for path in (root, *left_out) if path.exists()]
    tree = _scan(str(root), "", frozenset((status.st_dev, status.st_ino) for status in statuses), on_listed)
    folders = tree.walk()
    arrays = [array.path for folder in folders for array in folder.arrays]
    if arrays and are_arrays_the_images(arrays, [image.path for folder in folders for image in folder.images]):
        for folder in folders:
            folder.images, folder.arrays = sorted(folder.images + folder.arrays), []
    return tree


def read_file(prefix: str, path: str, size_bytes: int, locator: None) -> bytes:
    check_size(size_bytes)
    location = prefix + path
    if not size_bytes:
        raise BadFile("the file is empty" if os.path.isfile(location) else "a broken link, or not a regular file")
    # Knowing the size saves half of the system calls that `open` would spend on a thumbnail.
    descriptor = os.open(location, READ_FLAGS)
    try:
        data = os.read(descriptor, size_bytes + 1)
    except OSError as error:
        raise OSError(error.errno, error.strerror, location) from error
    finally:
        os.close(descriptor)
    if len(data) != size_bytes:
        raise BuildError(f"{location} changed during the build. Run the command again; finished work is kept.")
    return data


def _scan(
    directory: str, prefix: str, ancestors: frozenset[tuple[int, int]], on_listed: Callable[[int], None]
) -> Folder:
    check_depth(directory.removesuffix(prefix[:-1].replace("/", os.sep)), prefix[:-1])
    folder = Folder(prefix)
    with _entries_of(directory) as entries:
        for entry in counted(entries, on_listed):
            name = entry.name.lower()
            if is_litter(name):
                continue
            try:
                status = entry.stat()
            except OSError as error:
                status = _status_of_broken_link(os.path.join(directory, entry.name), error)
            is_file = stat.S_ISREG(status.st_mode)
            if is_file and name.endswith(IMAGE_SUFFIXES):  # which nearly all entries are
                folder.images.append(Item(prefix + entry.name, status.st_size, status.st_mtime_ns))
                continue
            path = os.path.join(directory, entry.name)
            if stat.S_ISDIR(status.st_mode):
                status = os.stat(path)  # on Windows, a listing has no inode numbers
                identity = (status.st_dev, status.st_ino)
                if identity not in ancestors and not is_pack(path):
                    inner = f"{prefix}{entry.name}/"
                    folder.children[entry.name] = _scan(path, inner, ancestors | {identity}, on_listed)
            elif name.endswith(_SUFFIXES) or (names_no_type(name) and is_file and _is_image(path)):
                items = folder.arrays if name.endswith(ARRAY_SUFFIXES) else folder.images
                items.append(Item(prefix + entry.name, status.st_size if is_file else 0, status.st_mtime_ns))
            else:
                folder.others.append(prefix + entry.name)
    return folder


@contextmanager
def _entries_of(directory: str) -> Iterator[list[os.DirEntry[str]]]:
    """Yields the entries by name. Through a descriptor, the system need not walk the whole path for each `stat`."""
    with ExitStack() as stack:
        opened: Any = directory
        if os.scandir in os.supports_fd:
            opened = os.open(directory, os.O_RDONLY)
            stack.callback(os.close, opened)
        yield sorted(stack.enter_context(os.scandir(opened)), key=attrgetter("name"))


def _status_of_broken_link(path: str, error: OSError) -> os.stat_result:
    """Raises `error`, with the whole path, if that is no broken link."""
    if os.path.exists(path) or not os.path.islink(path):
        raise OSError(error.errno, error.strerror, path) from error
    if "." not in os.path.basename(path):
        # Most likely a class folder on a disk that is not mounted: going on would shift the class ids.
        raise BuildError(f"{path} is a broken link. Mend or remove it.") from None
    return os.lstat(path)


def is_pack(directory: str) -> bool:
    if os.path.exists(os.path.join(directory, HEADER_NAME)):
        return any(map(LISTED_NAME.fullmatch, os.listdir(directory)))
    return os.path.exists(os.path.join(directory, UNFINISHED_NAME))


def _is_image(path: str) -> bool:
    with open(path, "rb") as file:
        return starts_as_image(file.read(SIGNATURE_BYTES))
