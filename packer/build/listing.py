"""All that a build knows before it touches a pixel: the items, their labels, and the order in which to read them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path

import numpy as np

from packer.build.selection import Selection
from packer.errors import BuildError
from packer.labels.choose import Labels, choose_labels, label_notes
from packer.labels.stable_ids import keep_ids
from packer.sources.detect import open_source
from packer.sources.source import Item, Request, Source, close_kept
from packer.sources.splits import is_training, is_validation
from readers.format.header import Header
from readers.format.index import Array
from readers.format.recipe import SPATIAL_KINDS


@dataclass(frozen=True, kw_only=True)
class Listing:
    source: Source
    items: list[Item]  # in the source's order, as are the labels' values
    labels: list[Labels]
    notes: list[str]

    @cached_property
    def splits(self) -> dict[str, int]:
        """Each split's place in the pack."""
        return {name: place for place, name in enumerate(sorted(set(map(attrgetter("split"), self.items))))}

    @cached_property
    def to_read(self) -> Sequence[int]:
        """All positions in `items`, split by split, and within a split in the order that is quickest to read."""
        positions: Sequence[int] = range(len(self.items))
        if self.source.sequential:
            positions = sorted(positions, key=lambda i: self.items[i].where)
        if len(self.splits) > 1:
            positions = sorted(positions, key=lambda i: self.splits[self.items[i].split])
        return positions

    def in_reading_order(self, chosen: Array) -> Sequence[int]:
        """Returns the positions of the items for which `chosen` is true."""
        if chosen.all():
            return self.to_read
        if not chosen.any():
            return []
        order = np.asarray(self.to_read)
        return order[chosen[order]].tolist()

    @property
    def classes(self) -> Labels | None:
        return next((labels for labels in self.labels if labels.field.kind == "class"), None)

    @property
    def is_spatial(self) -> bool:
        return any(labels.field.kind in SPATIAL_KINDS for labels in self.labels)


def list_source(selection: Selection, out: Path, on_listed: Callable[[int], None]) -> Source:
    request = Request(
        path=selection.source,
        out=out,
        labels=tuple(name for name, _ in selection.labels.columns),
        known_classes=selection.labels.known_classes,
        root=selection.root,
        path_column=selection.path_column,
        split_column=selection.split_column,
        masks=selection.masks,
        mask_suffix=selection.mask_suffix,
        on_listed=on_listed,
    )
    try:
        return open_source(request)
    finally:
        close_kept()


def label_source(source: Source, selection: Selection, earlier: Header | None = None) -> Listing:
    """With an `earlier` pack, the classes keep the ids that they have there."""
    labels = choose_labels(source, selection.labels)
    if earlier:
        labels = keep_ids(labels, earlier)
    notes = label_notes(labels, source, selection.labels)
    listing = Listing(source=source, items=source.items, labels=labels, notes=source.notes + notes)
    if selection.val_fraction:
        splits = listing.splits
        if any(map(is_validation, splits)) or not any(not name or is_training(name) for name in splits):
            raise BuildError(
                f"--val-fraction needs a training split and no validation split, but found: {', '.join(splits)}."
            )
    return listing
