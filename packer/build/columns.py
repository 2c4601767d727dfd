"""Items, the workers' receipts and what an update keeps, to the index's columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from packer.build.listing import Listing
from packer.build.task import Receipt
from packer.console import counts_text
from packer.labels.boxes import place_boxes
from packer.labels.choose import MaskLabels
from packer.labels.masks import check_masks, settle_masks
from packer.sources.boxes.objects import Objects
from packer.sources.source import Item
from readers.format.fields import label_columns
from readers.format.files import File
from readers.format.header import Split
from readers.format.index import ORIGIN, RECORD, Array, Ragged
from readers.format.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Kept:
    """What needs no preparing. Positions are the listing's, and `records` count their shards in `shards`."""

    positions: list[int] = field(default_factory=list)
    records: Array = field(default_factory=lambda: np.empty(0, RECORD))
    origins: Array = field(default_factory=lambda: np.empty(0, ORIGIN))
    masks: Array = field(default_factory=lambda: np.empty(0, RECORD))
    mask_classes: list[list[int]] = field(default_factory=list)
    shards: tuple[File, ...] = ()
    bad: dict[int, str] = field(default_factory=dict)
    next_shard_number: int = 0


class Index:
    """`fresh` are the positions of the items that `receipts` hold, in the order of both.

    `fields` and `notes` are whole once `columns` has run.
    """

    def __init__(self, listing: Listing, kept: Kept, fresh: Sequence[int], receipts: Sequence[Receipt]) -> None:
        self._listing, self._kept, self._fresh, self._receipts = listing, kept, fresh, receipts
        self.fields = [labels.field for labels in listing.labels]
        self.notes: list[str] = []
        positions = np.fromiter(chain(kept.positions, fresh), np.int64)
        ranks = np.fromiter((listing.splits[item.split] for item in listing.items), np.int32)[positions]
        counts = np.bincount(ranks, minlength=len(listing.splits)).tolist()
        self.splits = tuple(Split(name, count) for name, count in zip(listing.splits, counts, strict=True) if count)
        # Samples are in the source's order within each split, whichever order they were read in.
        self._order = np.lexsort((positions, ranks)) if kept.positions or listing.source.sequential else slice(None)
        self._positions = fresh if isinstance(self._order, slice) else positions[self._order].tolist()

    def columns(self, recipe: Recipe) -> Iterator[tuple[str, Array]]:
        """One at a time, so that each can be written and freed before the next is made."""
        yield "records", self._records(self._kept.records, "rows")
        yield "origins", self._origins()
        yield from Ragged.of_texts(item.path for item in self._items()).columns("paths").items()
        for number, labels in enumerate(self._listing.labels):
            if isinstance(labels, MaskLabels):
                yield from self._masks(number, labels, recipe).items()
                continue
            values = [labels.values[i] for i in self._positions]
            is_boxes = labels.field.kind == "boxes"
            yield from (
                self._boxes(number, values, recipe) if is_boxes else label_columns(labels.field, number, values)
            ).items()

    def _masks(self, number: int, labels: MaskLabels, recipe: Recipe) -> dict[str, Array]:
        values = [own for receipt in self._receipts for own in receipt.mask_values]
        colours = (pair for receipt in self._receipts for pair in receipt.mask_colours)
        check_masks(labels, values, colours, lambda i: self._listing.items[self._fresh[i]].path)
        self.fields[number], fresh, notes = settle_masks(labels, values, recipe.ignore_index)
        self.notes += notes
        classes = self._kept.mask_classes + fresh
        columns = label_columns(self.fields[number], number, [classes[i] for i in np.arange(len(classes))[self._order]])
        return {"masks": self._records(self._kept.masks, "mask_rows"), **columns}

    def _boxes(self, number: int, objects: list[Objects], recipe: Recipe) -> dict[str, Array]:
        placed = place_boxes(objects, self._origins(), self.fields[number], recipe)
        counts = {
            "kept": len(placed.boxes.data),
            "dropped for being empty": placed.empty,
            "cut off by --fit crop": placed.cut_off,
        }
        bare = np.count_nonzero(np.diff(placed.boxes.bounds) == 0)
        self.notes.append(f"Boxes: {counts_text(counts) or 'none'}. Images with no objects: {bare:,}.")
        return placed.boxes.columns(f"field{number}") | placed.image_ids.columns(f"field{number}-ids")

    def _items(self) -> Iterator[Item]:
        return map(self._listing.items.__getitem__, self._positions)

    def _records(self, kept: Array, table: str) -> Array:
        """In a shard, each image's key is followed by its mask's."""
        records, parts = self._after(kept, table)
        step = 1 + any(len(receipt.mask_rows) for receipt in self._receipts)
        for shard, (part, rows) in enumerate(parts, len(self._kept.shards)):
            part["shard"], part["key"] = shard, np.arange(len(rows)) * step + (table == "mask_rows")
            for name in ("offset", "length", "height", "width", "checksum"):
                part[name] = rows[name]
        return records[self._order]

    def _origins(self) -> Array:
        origins, parts = self._after(self._kept.origins, "rows")
        for part, rows in parts:
            part["height"], part["width"], part["changes"] = (
                rows["source_height"],
                rows["source_width"],
                rows["changes"],
            )
        origins = origins[self._order]
        origins["size_bytes"] = np.fromiter((item.size_bytes for item in self._items()), np.int64)
        origins["stamp"] = np.fromiter((item.stamp for item in self._items()), np.int64)
        return origins

    def _after(self, kept: Array, table: str) -> tuple[Array, list[tuple[Array, Array]]]:
        """A column that starts with `kept`, and for each receipt its part of the rest, with its rows."""
        rows = [getattr(receipt, table) for receipt in self._receipts]
        column = np.empty(len(self._positions), kept.dtype)
        column[: len(kept)] = kept
        return column, list(
            zip(np.split(column[len(kept) :], np.cumsum(list(map(len, rows)), dtype=int)), rows, strict=False)
        )
