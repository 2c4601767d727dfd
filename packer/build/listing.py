"""All that a build knows before it touches a pixel: the items, their labels, and the order in which to read them."""

from dataclasses import dataclass
from operator import attrgetter

from packer.build.holdout import earlier_sides, hold_out
from packer.labels.choose import LabelOptions, Labels, choose_labels
from packer.sources.detect import open_source
from packer.sources.source import Item, Request, Source


@dataclass(frozen=True, kw_only=True)
class Listing:
    source: Source
    items: list[Item]  # in the source's order, as are the labels' values
    labels: list[Labels]
    to_read: list[int]  # positions in `items`, split by split
    splits: dict[str, int]  # each one's place in the pack
    notes: list[str]

    @property
    def classes(self) -> Labels | None:
        return _first_classes(self.labels)


def make_listing(request: Request, options: LabelOptions, val_fraction: float | None) -> Listing:
    source = open_source(request)
    labels, notes = choose_labels(source, options)
    items = source.items
    if val_fraction:
        classes = _first_classes(labels)
        class_ids = classes.values if classes else [0] * len(items)
        items = hold_out(items, class_ids, val_fraction, earlier_sides(request.out, val_fraction))
    to_read, ranks = list(range(len(items))), _ranks(items)
    if source.sequential:
        to_read.sort(key=lambda i: items[i].where)
    if len(ranks) > 1:
        to_read.sort(key=lambda i: ranks[items[i].split])
    return Listing(source=source, items=items, labels=labels, to_read=to_read, splits=ranks, notes=source.notes + notes)


def _ranks(items: list[Item]) -> dict[str, int]:
    return {name: rank for rank, name in enumerate(sorted(set(map(attrgetter("split"), items))))}


def _first_classes(labels: list[Labels]) -> Labels | None:
    return next((entry for entry in labels if entry.field.kind == "class"), None)
