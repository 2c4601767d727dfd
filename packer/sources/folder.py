"""Folders of images: flat, one folder per class, or either of those under split folders."""

import os
import stat
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial
from operator import attrgetter
from pathlib import Path

from packer.errors import BadFile, BuildError
from packer.sources.source import Item, Source
from packer.sources.splits import are_splits, is_training
from readers.format.fields import Field
from readers.format.files import LISTED_NAME
from readers.format.header import UNFINISHED_NAME

IMAGE_SUFFIXES = tuple(
    f".{suffix}"
    for suffix in "jpg jpeg png webp jpe jfif mpo avif tif tiff bmp gif pbm pgm ppm pnm jp2 j2k heic heif".split()  # noqa: SIM905
)
MAX_FILE_BYTES = 2_000_000_000
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_LITTER = frozenset({"__macosx", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin", "lost+found", "__pycache__"})


@dataclass
class _Folder:
    prefix: str  # the path from the source, ending in a slash
    images: list[tuple[str, int, int]] = field(default_factory=list)  # path, size, stamp
    children: dict[str, "_Folder"] = field(default_factory=dict)
    other_files: int = 0

    def walk(self) -> list["_Folder"]:
        return [self, *(folder for child in self.children.values() for folder in child.walk())]

    def count(self) -> int:
        return sum(len(folder.images) for folder in self.walk())

    def items(self, split: str, label: str | None) -> list[Item]:
        # ImageFolder's order: by directory path, then by file name.
        folders = sorted(self.walk(), key=lambda folder: folder.prefix[:-1])
        return [Item(*image, split, label) for folder in folders for image in folder.images]


def open_folder(root: Path, out: Path, known_classes: Collection[str] = ()) -> Source:
    """Lists `root`, leaving out `out` and any other pack inside it."""
    status = root.stat()
    avoid = {(s.st_dev, s.st_ino) for s in ([status, out.stat()] if out.exists() else [status])}
    whole = top = _scan(str(root), "", frozenset(avoid))
    other_files = sum(folder.other_files for folder in whole.walk())
    if not whole.count():
        others = f" Its {other_files:,} files have other endings than .jpg, .png and the like." if other_files else ""
        raise BuildError(f"{root} holds no images.{others}")
    notes = [f"Files ignored for not being images: {other_files:,}"] if other_files else []
    try:
        while not (splits := _splits(top)) and (inner := _wrapped(top, known_classes)):
            top = inner
            notes.append(f"Looked through the single folder {top.prefix}")
    except ValueError as doubt:
        raise BuildError(f"In {root / top.prefix}, {doubt}") from None
    if splits:
        notes += _leave_out_loose(root, top)
    parts = _class_levels(splits, known_classes) if splits else {"": top}
    items: list[Item] = []
    classes: set[str] = set()
    for split, part in parts.items():
        if part.count() == len(part.images):
            items += part.items(split, None)
            notes += [f"The images in {part.prefix} have no labels."] if split else []
            continue
        notes += _leave_out_loose(root, part)
        _check_spelling(root, classes, part)
        classes.update(part.children)
        for name, child in part.children.items():
            items += child.items(split, name)
    if empty := sorted(classes - {item.label for item in items}):
        notes.append(f"These class folders hold no images, but keep their class ids: {', '.join(empty)}")
    return Source(
        description={"kind": "folder", "path": str(root.resolve())},
        items=items,
        fields=(Field("label", "class", tuple(sorted(classes))),) if classes else (),
        read=partial(read_file, f"{root.resolve()}{os.sep}"),
        notes=notes,
    )


def read_file(prefix: str, path: str, size_bytes: int) -> bytes:
    if size_bytes > MAX_FILE_BYTES:
        raise BadFile(f"the file has {size_bytes:,} bytes, over the limit of {MAX_FILE_BYTES:,}")
    if not size_bytes:
        raise BadFile("the file is empty" if os.path.isfile(prefix + path) else "a broken link, or not a regular file")
    # Knowing the size saves half of the system calls that `open` would spend on a thumbnail.
    descriptor = os.open(prefix + path, _READ_FLAGS)
    try:
        data = os.read(descriptor, size_bytes + 1)
    except OSError as error:
        raise OSError(error.errno, error.strerror, prefix + path) from error
    finally:
        os.close(descriptor)
    if len(data) != size_bytes:
        raise BuildError(f"{prefix}{path} changed during the build. Run the command again; finished work is kept.")
    return data


def _scan(directory: str, prefix: str, ancestors: frozenset[tuple[int, int]]) -> _Folder:
    folder = _Folder(prefix)
    with os.scandir(directory) as listing:
        entries = sorted(listing, key=attrgetter("name"))
    for entry in entries:
        name = entry.name.lower()
        if name[0] == "." or name in _LITTER:
            continue
        try:
            status = entry.stat()
        except OSError:
            if os.path.exists(entry.path) or not entry.is_symlink():
                raise
            if not name.endswith(IMAGE_SUFFIXES) and "." not in name:
                # Most likely a class folder on a disk that is not mounted: going on would shift the class ids.
                raise BuildError(f"{entry.path} is a broken link. Mend or remove it.") from None
            status = entry.stat(follow_symlinks=False)
        if stat.S_ISDIR(status.st_mode):
            status = os.stat(entry.path)  # on Windows, a listing has no inode numbers
            identity = (status.st_dev, status.st_ino)
            if identity not in ancestors and not _is_pack(entry.path):
                folder.children[entry.name] = _scan(entry.path, f"{prefix}{entry.name}/", ancestors | {identity})
        elif name.endswith(IMAGE_SUFFIXES):
            size_bytes = status.st_size if stat.S_ISREG(status.st_mode) else 0
            folder.images.append((prefix + entry.name, size_bytes, status.st_mtime_ns))
        else:
            folder.other_files += 1
    return folder


def _is_pack(directory: str) -> bool:
    if os.path.exists(os.path.join(directory, "header.json")):
        return any(map(LISTED_NAME.fullmatch, os.listdir(directory)))
    return os.path.exists(os.path.join(directory, UNFINISHED_NAME))


def _splits(folder: _Folder) -> dict[str, _Folder]:
    filled = {name: child for name, child in folder.children.items() if child.count()}
    return filled if are_splits(filled) else {}


def _only_child(folder: _Folder, classes: Collection[str]) -> _Folder | None:
    """The folder's one entry, unless that is a class."""
    if folder.images or len(folder.children) != 1:
        return None
    [(name, inner)] = folder.children.items()
    return None if name.casefold() in map(str.casefold, classes) else inner


def _wrapped(folder: _Folder, classes: Collection[str]) -> _Folder | None:
    """The one folder around the class or split folders, as unpacking an archive leaves it."""
    inner = _only_child(folder, classes)
    return inner if inner and inner.count() > 2 * len(inner.images) else None


def _class_levels(splits: dict[str, _Folder], known_classes: Collection[str]) -> dict[str, _Folder]:
    """Looks through train/train/CLASS, and through a val/images or test/unknown that names no class."""
    levels: dict[str, _Folder] = {}
    classes = set(known_classes)
    for name in sorted(splits, key=is_training, reverse=True):
        folder = splits[name]
        while inner := (_only_child if classes or name in folder.children else _wrapped)(folder, classes):
            folder = inner
        levels[name] = folder
        classes.update(folder.children)
    return {name: levels[name] for name in splits}


def _check_spelling(root: Path, classes: Collection[str], split: _Folder) -> None:
    """`classes` are those of the splits before."""
    earlier = {name.casefold().strip(): name for name in classes if name not in split.children}
    for name in split.children:
        if name not in classes and (twin := earlier.get(name.casefold().strip())):
            raise BuildError(
                f"{root / split.prefix} has the class {name!r}, but another split spells it {twin!r}. Rename one."
            )


def _leave_out_loose(root: Path, folder: _Folder) -> list[str]:
    """Images beside class folders have no class. A few are strays, as for ImageFolder; more are ambiguous."""
    loose = len(folder.images)
    if 2 * loose >= folder.count():
        raise BuildError(
            f"{root / folder.prefix} holds {loose:,} images itself and {folder.count() - loose:,} in folders "
            f"({', '.join(list(folder.children)[:5])}), so it is neither flat nor sorted into classes. "
            "Move the loose images into class folders, or the folders away."
        )
    return [f"Ignored {loose:,} images outside the class folders, such as {folder.images[0][0]}"] if loose else []
