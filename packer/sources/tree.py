"""A tree of files, whether it lies on disk or in an archive."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field

from packer.sources.source import Item


@dataclass
class Folder:
    prefix: str  # the path from the source, ending in a slash
    images: list[Item] = field(default_factory=list)  # by name
    children: dict[str, "Folder"] = field(default_factory=dict)  # by name
    arrays: list[Item] = field(default_factory=list)  # DICOM and .npy files that are not among the images
    others: list[str] = field(default_factory=list)  # the paths of the remaining files

    def walk(self) -> list["Folder"]:
        return [self, *(folder for child in self.children.values() for folder in child.walk())]

    def count(self) -> int:
        return sum(len(folder.images) for folder in self.walk())

    def other_files(self) -> list[str]:
        return [path for folder in self.walk() for path in (*folder.others, *(a.path for a in folder.arrays))]

    def empty_folders(self) -> list[str]:
        """Returns the paths of the folders below this one that hold nothing at all."""
        return [folder.prefix[:-1] for folder in self.walk()[1:] if folder == Folder(folder.prefix)]

    def items(self, split: str) -> list[Item]:
        # ImageFolder's order: by directory path, then by file name.
        folders = sorted(self.walk(), key=lambda folder: folder.prefix[:-1])
        for folder in folders if split else ():  # in place, so that a million items are never held twice
            folder.images = [image._replace(split=split) for image in folder.images]
        return [image for folder in folders for image in folder.images]


def tree_of(images: Sequence[Item], folders: set[str]) -> Folder:
    """Returns the tree that holds `images`, and also the empty ones among `folders`."""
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
