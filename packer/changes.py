"""How a pack's source differs from the pack."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from packer.build.listing import Listing, Selection, make_listing
from packer.errors import BuildError
from packer.labels.boxes import place_boxes
from packer.sources.moves import Key, find_moves, keys_of
from readers.format.annotations import BOX
from readers.format.fields import read_labels
from readers.format.pack import Pack


@dataclass(frozen=True, kw_only=True)
class Changes:
    selection: Selection
    listing: Listing
    same_pixels: dict[int, int]  # a position in the listing, and the pack's sample that holds its pixels
    still_bad: dict[int, str]
    counts: dict[str, int]  # added, changed, removed and relabelled


def find_changes(pack: Pack, **moved: Path | None) -> Changes:
    """`source`, `root` and `masks` replace the remembered ones."""
    selection = Selection.recall(pack.header, moved)
    if moved.get("masks") and not selection.masks:
        raise BuildError(f"{pack.root} has no masks. To add them, build it again with --masks.")
    for name in ("source", "root", "masks"):
        if (path := getattr(selection, name)) and not path.exists():
            raise BuildError(f"The source {path} is gone. Mount it, or give its new place to `packer update --{name}`.")
    listing = make_listing(selection, pack.root)
    old = keys_of(pack)
    paths = [key[0] for key in old]
    new = [item[:3] for item in listing.items]
    same_pixels = _match(old, new, are_files=listing.source.kind in ("folder", "manifest", "coco", "yolo", "voc"))

    skipped = {(entry["path"], entry["size_bytes"], entry["stamp"]): entry["reason"] for entry in pack.skipped()}
    still_bad = {i: skipped[key] for i, key in enumerate(new) if key in skipped and i not in same_pixels}
    unmatched = Counter(paths) - Counter(paths[sample] for sample in same_pixels.values())
    # A row whose file has gone, like a file that is now empty, takes its sample away.
    fresh = Counter(key[0] for i, key in enumerate(new) if key[1] and i not in same_pixels and i not in still_bad)
    changed = (unmatched & fresh).total()
    counts = {
        "added": fresh.total() - changed,
        "changed": changed,
        "removed": unmatched.total() - changed,
        "relabelled": _count_relabelled(pack, paths, listing, same_pixels),
    }
    return Changes(selection=selection, listing=listing, same_pixels=same_pixels, still_bad=still_bad, counts=counts)


def _match(old: Sequence[Key], new: Sequence[Any], *, are_files: bool) -> dict[int, int]:
    if are_files and old == new:
        return dict(enumerate(range(len(old))))
    samples = {key: sample for sample, key in enumerate(old)}
    if not are_files:  # two members of an archive may share a key, but not their pixels
        for keys in (old, new):
            for key, count in Counter(keys).items():
                if count > 1:
                    samples.pop(key, None)
    moves = find_moves(old, new, certain=True) if are_files else {}
    return {i: samples[known] for i, key in enumerate(new) if (known := moves.get(key, key)) in samples}


def _count_relabelled(pack: Pack, paths: list[str], listing: Listing, same_pixels: dict[int, int]) -> int:
    """Items with the same pixels but another path, split or label. Rows that share an image are compared as a set."""
    items = [listing.items[i] for i in same_pixels]
    old: list[Sequence[Any]] = [paths, pack.split_names()]
    new: list[Sequence[Any]] = [[item.path for item in items], [item.split for item in items]]
    for number, labels in enumerate(listing.labels):
        if (kind := labels.field.kind) == "mask":  # which an item's stamp covers
            continue
        values = [labels.values[i] for i in same_pixels]
        if kind == "boxes":
            origins = pack.column("origins")[list(same_pixels.values())]
            placed = place_boxes(values, origins, labels.field, pack.header.recipe)
            values = list(map(placed.boxes.__getitem__, range(len(values))))
            old.append(pack.ragged(f"field{number}-ids").texts())
            new.append(placed.image_ids.texts())
        old.append(_comparable(read_labels(pack, number, range(len(paths))), kind))
        new.append(_comparable(values, kind))
    return (Counter(zip(*new, strict=True)) - Counter(zip(*old, strict=True))).total()


def _comparable(values: list[Any], kind: str) -> list[Any]:
    """As stored, and hashable. Bytes make NaN equal to itself."""
    dtype: Any = {"number": "f8", "vector": "f4", "multi-label": "i8", "boxes": BOX}.get(kind)
    return [np.asarray(value, dtype).tobytes() for value in values] if dtype is not None else values
