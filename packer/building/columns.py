"""Items, the workers' receipts and what an update reuses, to the index's columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from packer.building.listing import Listing
from packer.building.task import Receipt
from packer.console import counts_text
from packer.labels.boxes import place_boxes
from packer.labels.choose import MaskLabels
from packer.labels.masks import MaskValues, settle_masks
from packer.sources.boxes.objects import Objects
from packer.sources.source import Item
from readers.format.annotations import MASK_VALUE
from readers.format.fields import label_columns
from readers.format.files import File
from readers.format.header import Split
from readers.format.index import ORIGIN, RECORD, Array, Ragged
from readers.format.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class ReusedSamples:
    """What needs no preparing. Positions are the listing's, and `records` count their shards in `shards`."""

    positions: list[int] = field(default_factory=list)
    records: Array = field(default_factory=lambda: np.empty(0, RECORD))
    origins: Array = field(default_factory=lambda: np.empty(0, ORIGIN))
    masks: Array = field(default_factory=lambda: np.empty(0, RECORD))
    mask_values: list[MaskValues] = field(default_factory=list)
    shards: tuple[File, ...] = ()
    bad: dict[int, str] = field(default_factory=dict)
    next_shard_number: int = 0
    keep_files: tuple[File, ...] = ()  # of the earlier pack, for the jobs that still read it


class Index:
    """`fresh` are the positions of the items that `receipts` hold, in the order of both.

    Making it checks the masks. `fields`, `mask_palette` and `notes` are whole once `columns` has run.
    """

    def __init__(
        self, listing: Listing, reused: ReusedSamples, fresh: Sequence[int], receipts: Sequence[Receipt], recipe: Recipe
    ) -> None:
        self._listing, self._reused, self._receipts, self._recipe = listing, reused, receipts, recipe
        self.fields = [labels.field for labels in listing.labels]
        self.mask_palette: list[tuple[int, int]] = []
        self.notes: list[str] = []
        positions = np.fromiter(chain(reused.positions, fresh), np.int64)
        ranks = np.fromiter((listing.splits[item.split] for item in listing.items), np.int32)[positions]
        counts = np.bincount(ranks, minlength=len(listing.splits)).tolist()
        self.splits = tuple(Split(name, count) for name, count in zip(listing.splits, counts, strict=True) if count)
        # Samples are in the source's order within each split, whichever order they were read in.
        self._order = np.lexsort((positions, ranks)) if reused.positions or listing.source.sequential else slice(None)
        self._positions = fresh if isinstance(self._order, slice) else positions[self._order].tolist()
        self._mask_columns: dict[str, Array] = {}
        for number, labels in enumerate(listing.labels):
            if isinstance(labels, MaskLabels):
                self._mask_columns = self._masks(number, labels)

    def columns(self, contents: Array) -> Iterator[tuple[str, Array]]:
        """Yields one at a time, so that each can be written and freed. `contents` has an entry for each item."""
        yield "records", self._records(self._reused.records, "rows")
        yield "origins", (origins := self._origins())
        yield "contents", contents[self._positions]
        yield from Ragged.of_texts(item.path for item in self._items()).columns("paths").items()
        for number, labels in enumerate(self._listing.labels):
            if isinstance(labels, MaskLabels):
                yield from self._mask_columns.items()
                continue
            values = [labels.values[i] for i in self._positions]
            if labels.field.kind == "boxes":
                yield from self._boxes(number, values, origins).items()
            else:
                yield from label_columns(labels.field, number, values).items()

    def _masks(self, number: int, labels: MaskLabels) -> dict[str, Array]:
        masks = [*self._reused.mask_values, *(own for receipt in self._receipts for own in receipt.mask_values)]
        masks = [masks[i] for i in np.arange(len(masks))[self._order]]
        settled = settle_masks(
            labels, masks, self._recipe.ignore_index, lambda i: self._listing.items[self._positions[i]].path
        )
        self.fields[number], self.mask_palette = settled.field, settled.palette
        self.notes += settled.notes
        values = Ragged(
            np.cumsum([0, *map(len, masks)], dtype="<i8"), np.array(list(map(tuple, chain(*masks))), MASK_VALUE)
        )
        return {
            "masks": self._records(self._reused.masks, "mask_rows"),
            **values.columns("mask-values"),
            **label_columns(settled.field, number, settled.class_ids),
        }

    def _boxes(self, number: int, objects: list[Objects], origins: Array) -> dict[str, Array]:
        placed = place_boxes(objects, origins, self.fields[number], self._recipe)
        counts = {
            "kept": len(placed.boxes.data),
            "of them clipped to their image": placed.clipped,
            "dropped for being empty": placed.empty,
            "cut off by --fit crop": placed.cut_off,
        }
        bare = np.count_nonzero(np.diff(placed.boxes.bounds) == 0)
        self.notes.append(f"Boxes: {counts_text(counts) or 'none'}. Images with no objects: {bare:,}.")
        return placed.boxes.columns(f"field{number}") | placed.image_ids.columns(f"field{number}-ids")

    def _items(self) -> Iterator[Item]:
        return map(self._listing.items.__getitem__, self._positions)

    def _records(self, reused: Array, table: str) -> Array:
        """In a shard, each image's key is followed by its mask's."""
        records, parts = self._after(reused, table)
        step = 1 + any(len(receipt.mask_rows) for receipt in self._receipts)
        for shard, (part, rows) in enumerate(parts, len(self._reused.shards)):
            part["shard"], part["key"] = shard, np.arange(len(rows)) * step + (table == "mask_rows")
            for name in ("offset", "length", "height", "width", "checksum"):
                part[name] = rows[name]
        return records[self._order]

    def _origins(self) -> Array:
        origins, parts = self._after(self._reused.origins, "rows")
        for part, rows in parts:
            part["height"] = rows["source_height"]
            part["width"] = rows["source_width"]
            part["changes"] = rows["changes"]
        origins = origins[self._order]
        origins["size_bytes"] = np.fromiter((item.size_bytes for item in self._items()), np.int64)
        origins["stamp"] = np.fromiter((item.stamp for item in self._items()), np.int64)
        return origins

    def _after(self, reused: Array, table: str) -> tuple[Array, list[tuple[Array, Array]]]:
        """Returns a column that starts with `reused`, and for each receipt its part of the rest, with its rows."""
        rows = [getattr(receipt, table) for receipt in self._receipts]
        column = np.empty(len(self._positions), reused.dtype)
        column[: len(reused)] = reused
        parts = np.split(column[len(reused) :], np.cumsum(list(map(len, rows)), dtype=int))
        return column, list(zip(parts, rows, strict=False))
