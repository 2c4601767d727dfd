"""All that a build knows before it touches a pixel: the items, their labels, and the order in which to read them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import attrgetter

import numpy as np

from packer.building.choose import choose_labels
from packer.building.stable_ids import keep_ids
from packer.console import Stages
from packer.errors import BuildError
from packer.kinds import BUILDERS
from packer.labels.labels import Labels
from packer.options import Options
from packer.preparation.item import Prepare
from packer.sources.detect import open_source
from packer.sources.source import Item, Missing, Source, close_cached
from packer.sources.splits import is_training, is_validation
from readers.format.fields import KINDS
from readers.format.header import Header
from readers.format.index import Array
from readers.format.recipe import Recipe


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
            positions = sorted(
                positions, key=lambda i: () if isinstance(locator := self.items[i].locator, Missing) else locator
            )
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
        return any(KINDS[labels.field.kind].is_spatial for labels in self.labels)

    @property
    def preparers(self) -> dict[str, Prepare]:
        """What makes each field's records, by its name, in the order of an item's parts."""
        fields = [labels.field for labels in self.labels if KINDS[labels.field.kind].has_record]
        return {field.name: partial(BUILDERS[field.kind].prepare, field) for field in fields}

    def recipe_for(self, options: Options) -> Recipe:
        """With masks or boxes, nothing labelled is cut off unless the user asks for it."""
        return replace(options.recipe, fit="pad") if options.fit_is_default and self.is_spatial else options.recipe


def list_source(options: Options, stages: Stages) -> Source:
    try:
        with stages.listing() as on_listed:
            return open_source(replace(options, on_listed=on_listed))
    finally:
        close_cached()


def label_source(source: Source, options: Options, earlier: Header | None = None) -> Listing:
    """Gives the source's items their labels, apart from those that come late.

    With an `earlier` pack, the classes keep the ids that they have there.
    """
    labels, notes = choose_labels(source, options)
    if earlier:
        labels = keep_ids(labels, earlier)
    items = source.items
    for field_labels in labels:
        if KINDS[field_labels.field.kind].has_record:
            parts = map(BUILDERS[field_labels.field.kind].part, field_labels.values)
            items = [
                item.annotated(None, part.problem, part) if part else item
                for item, part in zip(items, parts, strict=True)
            ]
    return _checked(Listing(source=source, items=items, labels=labels, notes=source.notes + notes), options)


def _checked(listing: Listing, options: Options) -> Listing:
    if options.val_fraction:
        splits = listing.splits
        if any(map(is_validation, splits)) or not any(not name or is_training(name) for name in splits):
            raise BuildError(
                f"--val-fraction needs a training split and no validation split, but found: {', '.join(splits)}."
            )
    return listing
