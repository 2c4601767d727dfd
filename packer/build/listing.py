"""All that a build knows before it touches a pixel: the items, their labels, and the order in which to read them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

from packer.build.holdout import earlier_sides, hold_out
from packer.labels.choose import LabelOptions, Labels, choose_labels
from packer.sources.detect import open_source
from packer.sources.source import Item, Request, Source, close_kept
from readers.format.header import Header
from readers.format.recipe import SPATIAL_KINDS

_PLAIN_OPTIONS = ("path_column", "split_column", "val_fraction", "mask_suffix")


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which items and labels to take from where. The header remembers it for `packer update`."""

    source: Path
    labels: LabelOptions
    root: Path | None = None
    path_column: str | None = None
    split_column: str | None = None
    val_fraction: float | None = None
    masks: Path | None = None
    mask_suffix: str | None = None

    def remembered(self) -> dict[str, Any]:
        return {
            "path": str(self.source.resolve()),
            "root": self.root and str(self.root.resolve()),
            "masks": self.masks and str(self.masks.resolve()),
            "numeric_classes": self.labels.numeric_classes,
            **{name: getattr(self, name) for name in _PLAIN_OPTIONS},
        }

    @classmethod
    def recall(cls, header: Header, moved: Mapping[str, Path | None]) -> "Selection":
        """With the pack's own fields and class ids, to which new classes may be added.

        `moved` may give the source, root or masks a new place.
        """
        known = header.source
        labels = LabelOptions(
            columns=tuple((field.name, field.kind) for field in header.fields if field.kind != "mask")
            or (("none", None),),
            numeric_classes=known["numeric_classes"],
            like=header.fields,
            may_grow=True,
            masks=bool(known["masks"]),
        )
        return cls(
            source=moved.get("source") or Path(known["path"]),
            root=moved.get("root") or (known["root"] and Path(known["root"])),
            masks=known["masks"] and (moved.get("masks") or Path(known["masks"])),
            labels=labels,
            **{name: known[name] for name in _PLAIN_OPTIONS},
        )


@dataclass(frozen=True, kw_only=True)
class Listing:
    source: Source
    items: list[Item]  # in the source's order, as are the labels' values
    labels: list[Labels]
    to_read: Sequence[int]  # positions in `items`, split by split
    splits: dict[str, int]  # each one's place in the pack
    notes: list[str]

    @property
    def classes(self) -> Labels | None:
        return _first_classes(self.labels)

    @property
    def is_spatial(self) -> bool:
        return any(labels.field.kind in SPATIAL_KINDS for labels in self.labels)


def make_listing(selection: Selection, out: Path) -> Listing:
    options, val_fraction = selection.labels, selection.val_fraction
    request = Request(
        path=selection.source,
        out=out,
        labels=tuple(name for name, _ in options.columns),
        known_classes=options.known_classes,
        root=selection.root,
        path_column=selection.path_column,
        split_column=selection.split_column,
        masks=selection.masks,
        mask_suffix=selection.mask_suffix,
    )
    try:
        source = open_source(request)
    finally:
        close_kept()
    labels, notes = choose_labels(source, options)
    items = source.items
    if val_fraction:
        classes = _first_classes(labels)
        class_ids = classes.values if classes else [0] * len(items)
        items = hold_out(items, class_ids, val_fraction, earlier_sides(request.out, val_fraction, items))
    ranks = _ranks(items)
    to_read: Sequence[int] = range(len(items))
    if source.sequential:
        to_read = sorted(to_read, key=lambda i: items[i].where)
    if len(ranks) > 1:
        to_read = sorted(to_read, key=lambda i: ranks[items[i].split])
    return Listing(source=source, items=items, labels=labels, to_read=to_read, splits=ranks, notes=source.notes + notes)


def _ranks(items: list[Item]) -> dict[str, int]:
    return {name: rank for rank, name in enumerate(sorted(set(map(attrgetter("split"), items))))}


def _first_classes(labels: list[Labels]) -> Labels | None:
    return next((entry for entry in labels if entry.field.kind == "class"), None)
