"""Reads classes and splits off a tree of files, whether it lies on disk or in an archive."""

import posixpath
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packer.errors import BuildError
from packer.sources.names import spelling_key
from packer.sources.source import Column, Item
from packer.sources.splits import are_splits, is_training


@dataclass
class Folder:
    prefix: str  # the path from the source, ending in a slash
    images: list[Item] = field(default_factory=list)  # by name
    children: dict[str, "Folder"] = field(default_factory=dict)  # by name
    others: list[str] = field(default_factory=list)  # the paths of the remaining files

    def walk(self) -> list["Folder"]:
        return [self, *(folder for child in self.children.values() for folder in child.walk())]

    def count(self) -> int:
        return sum(len(folder.images) for folder in self.walk())

    def other_files(self) -> list[str]:
        return [path for folder in self.walk() for path in folder.others]

    def empty_folders(self) -> list[str]:
        """Returns the paths of the folders below this one that hold nothing at all."""
        return [
            folder.prefix[:-1] for folder in self.walk()[1:] if not (folder.images or folder.children or folder.others)
        ]

    def items(self, split: str) -> list[Item]:
        # ImageFolder's order: by directory path, then by file name.
        folders = sorted(self.walk(), key=lambda folder: folder.prefix[:-1])
        for folder in folders if split else ():  # in place, so that a million items are never held twice
            folder.images = [image._replace(split=split) for image in folder.images]
        return [image for folder in folders for image in folder.images]


def tree_of(images: Sequence[Item], folders: set[str]) -> Folder:
    """The tree that holds `images`, and also the empty ones among `folders`."""
    found = {"": Folder("")}

    def folder(path: str) -> Folder:
        if path not in found:
            parent, _, name = path.rpartition("/")
            found[path] = folder(parent).children[name] = Folder(f"{path}/")
        return found[path]

    for path in sorted(folders | {posixpath.dirname(image.path) for image in images}, key=lambda path: path.split("/")):
        folder(path)
    for image in sorted(images):
        found[posixpath.dirname(image.path)].images.append(image)
    return found[""]


def arrange(root: Path, top: Folder, known_classes: Collection[str]) -> tuple[list[Item], dict[str, Column], list[str]]:
    """The items, the column "label" if they lie in class folders, and notes for the user."""
    notes = []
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
    labels: list[str | None] = []
    classes: set[str] = set()
    for split, part in parts.items():
        if part.count() == len(part.images):
            items += part.items(split)
            labels += [None] * (len(items) - len(labels))
            notes += [f"The images in {part.prefix} have no labels."] if split else []
            continue
        notes += _leave_out_loose(root, part)
        _check_spelling(root, classes, part)
        classes.update(part.children)
        for name, child in part.children.items():
            items += child.items(split)
            labels += [name] * (len(items) - len(labels))
    if empty := sorted(classes - set(labels)):
        notes.append(f"These class folders hold no images, but keep their class ids: {', '.join(empty)}")
    return items, {"label": Column(labels, "class", tuple(sorted(classes)))} if classes else {}, notes


def _splits(folder: Folder) -> dict[str, Folder]:
    filled = {name: child for name, child in folder.children.items() if child.count()}
    return filled if are_splits(filled) else {}


def _only_child(folder: Folder, classes: Collection[str]) -> Folder | None:
    """The folder's one entry, unless that is a class."""
    # A folder of other files, such as meta/ beside images/, is no rival.
    children = {name: child for name, child in folder.children.items() if child.count() or not child.other_files()}
    if folder.images or len(children) != 1:
        return None
    [(name, inner)] = children.items()
    return None if name.casefold() in map(str.casefold, classes) else inner


def _wrapped(folder: Folder, classes: Collection[str]) -> Folder | None:
    """The one folder around the class or split folders, as unpacking an archive leaves it."""
    inner = _only_child(folder, classes)
    return inner if inner and inner.count() > 2 * len(inner.images) else None


def _class_levels(splits: dict[str, Folder], known_classes: Collection[str]) -> dict[str, Folder]:
    """Looks through train/train/CLASS, and through a val/images or test/unknown that names no class."""
    levels: dict[str, Folder] = {}
    classes = set(known_classes)
    for name in sorted(splits, key=is_training, reverse=True):
        folder = splits[name]
        while inner := (_only_child if classes or name in folder.children else _wrapped)(folder, classes):
            folder = inner
        levels[name] = folder
        classes.update(folder.children)
    return {name: levels[name] for name in splits}


def _check_spelling(root: Path, classes: Collection[str], split: Folder) -> None:
    """`classes` are those of the splits before."""
    earlier = {spelling_key(name): name for name in classes if name not in split.children}
    for name in split.children:
        if name not in classes and (twin := earlier.get(spelling_key(name))):
            raise BuildError(
                f"{root / split.prefix} has the class {name!r}, but another split spells it {twin!r}. Rename one."
            )


def _leave_out_loose(root: Path, folder: Folder) -> list[str]:
    """Images beside class folders have no class. A few are strays, as for ImageFolder; more are ambiguous."""
    loose = len(folder.images)
    if 2 * loose >= folder.count():
        raise BuildError(
            f"{root / folder.prefix} holds {loose:,} images itself and {folder.count() - loose:,} in folders "
            f"({', '.join(list(folder.children)[:5])}), so it is neither flat nor sorted into classes. "
            "Move the loose images into class folders, or the folders away."
        )
    return [f"Ignored {loose:,} images outside the class folders, such as {folder.images[0].path}"] if loose else []
