"""Where exported images go, and the files that hold their labels."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from packer.errors import BuildError
from packer.export.cells import cell_fields, cells_of
from packer.export.coco import coco_text
from packer.export.paths import Stems, safe_name
from packer.kinds import label_values
from packer.options import Options
from packer.sources.layout import arrange
from packer.sources.manifest import EXPORTED_MANIFEST, FIELDS_SUFFIX
from packer.sources.names import column_key, spelling_key
from packer.sources.source import Item
from packer.sources.tree import tree_of
from readers.format.pack import Pack


@dataclass(frozen=True, kw_only=True)
class Layout:
    name: str
    images: list[str]  # each sample's path
    folders: set[str] = field(default_factory=set)  # to make even if they stay empty
    texts: dict[str, Iterable[str]] = field(default_factory=dict)  # other files, by path


def choose_layout(pack: Pack, suffix: str) -> Layout:
    return _coco(pack, suffix) or _folders(pack, suffix) or _manifest(pack, suffix)


def _coco(pack: Pack, suffix: str) -> Layout | None:
    if (number := pack.header.field_of_kind("boxes")) is None:
        return None
    images = _in_one_folder(pack, suffix)
    texts: dict[str, Iterable[str]] = {
        f"annotations/instances_{safe_name(split.name or 'all')}.json": coco_text(
            pack, number, pack.split(split.name), images
        )
        for split in pack.header.splits
    }
    return Layout(name="images/ and COCO files in annotations/", images=images, texts=texts)


def _in_one_folder(pack: Pack, suffix: str) -> list[str]:
    stems = Stems()
    return [stems.take(["images"], path) + suffix for path in pack.ragged("paths").texts()]


def _folders(pack: Pack, suffix: str) -> Layout | None:
    """None unless a build would find the same splits, classes and class ids in them."""
    header, splits = pack.header, pack.split_names()
    if [field.kind for field in header.fields] not in ([], ["class"]):
        return None
    for names in (header.classes, [split.name for split in header.splits if split.name]):
        if any(safe_name(name) != name for name in names) or len(set(map(spelling_key, names))) < len(names):
            return None
    labels = label_values(pack, 0, range(header.samples)) if header.fields else [None] * header.samples
    stems, paths = Stems(), pack.ragged("paths").texts()
    images = [
        stems.take([part for part in parts if part], path) + suffix
        for *parts, path in zip(splits, labels, paths, strict=True)
    ]
    labelled = {split for split, label in zip(splits, labels, strict=True) if label}
    folders = {f"{split}/{name}".lstrip("/") for split in labelled for name in header.classes}
    try:
        tree = tree_of([Item(path, 0, 0, i) for i, path in enumerate(images)], folders)
        items, columns, _ = arrange(Options(source=Path(), out=Path()), tree)
    except BuildError:
        return None
    found = columns["label"].values if columns else [None] * len(items)
    same = len(items) == len(images) and all(
        (item.split, label) == (splits[item.locator], labels[item.locator])
        for item, label in zip(items, found, strict=True)
    )
    if not same or (columns["label"].classes if columns else ()) != header.classes:
        return None
    return Layout(name="class folders" if columns else "plain folders", images=images, folders=folders)


def _manifest(pack: Pack, suffix: str) -> Layout:
    fields = cell_fields(pack)
    images, splits = _in_one_folder(pack, suffix), pack.split_names()
    taken = {column_key(field.name) for field in fields}
    path_column, split_column = (_free_name(name, taken) for name in ("path", "split"))

    def rows() -> Iterator[str]:
        for sample, (path, split) in enumerate(zip(images, splits, strict=True)):
            yield json.dumps({path_column: path, split_column: split, **cells_of(pack, sample)}) + "\n"

    about = {"path_column": path_column, "split_column": split_column, "fields": [field.as_json() for field in fields]}
    texts = {EXPORTED_MANIFEST: rows(), EXPORTED_MANIFEST + FIELDS_SUFFIX: [json.dumps(about, indent=1), "\n"]}
    return Layout(name=f"images/ and {EXPORTED_MANIFEST}", images=images, texts=texts)


def _free_name(name: str, taken: set[str]) -> str:
    return _free_name(f"file_{name}", taken) if column_key(name) in taken else name
