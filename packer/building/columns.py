"""Items, the workers' receipts and what an update reuses, to the index's columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from packer.building.listing import Listing
from packer.building.task import IMAGE, Receipt
from packer.kinds import BUILDERS
from packer.kinds.builder import Packed, Settled
from packer.sources.source import Item
from readers.format.fields import KINDS
from readers.format.files import File
from readers.format.header import Split
from readers.format.index import ORIGIN, RECORD, Array, Ragged
from readers.format.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class ReusedSamples:
    """What needs no preparing. Positions are the listing's, and `records` count their shards in `shards`."""

    positions: list[int] = field(default_factory=list)
    records: dict[str, Array] = field(default_factory=dict)  # by their field's name, or IMAGE
    facts: dict[str, list[Any]] = field(default_factory=dict)
    origins: Array = field(default_factory=lambda: np.empty(0, ORIGIN))
    shards: tuple[File, ...] = ()
    bad: dict[int, str] = field(default_factory=dict)
    next_shard_number: int = 0
    keep_files: tuple[File, ...] = ()  # of the earlier pack, for the jobs that still read it


class Index:
    """`fresh` are the positions of the items that `receipts` hold, in the order of both.

    Making it checks the labels that lie on the pixels. `fields`, `source` and `notes` are whole once `columns` has run.
    """

    def __init__(
        self, listing: Listing, reused: ReusedSamples, fresh: Sequence[int], receipts: Sequence[Receipt], recipe: Recipe
    ) -> None:
        self._listing, self._reused, self._receipts = listing, reused, receipts
        self.fields = [labels.field for labels in listing.labels]
        self.source: dict[str, Any] = {}
        self.notes: list[str] = []
        positions = np.fromiter(chain(reused.positions, fresh), np.int64)
        ranks = np.fromiter((listing.splits[item.split] for item in listing.items), np.int32)[positions]
        counts = np.bincount(ranks, minlength=len(listing.splits)).tolist()
        self.splits = tuple(Split(name, count) for name, count in zip(listing.splits, counts, strict=True) if count)
        # Samples are in the source's order within each split, whichever order they were read in.
        self._order = np.lexsort((positions, ranks)) if reused.positions or listing.source.sequential else slice(None)
        self._positions = fresh if isinstance(self._order, slice) else positions[self._order].tolist()
        self._packed = Packed(
            recipe=recipe,
            origins=self._origins(),
            path=lambda i: listing.items[self._positions[i]].path,
            facts={field.name: self._facts(field.name) for field in self.fields if KINDS[field.kind].has_record},
        )
        self._settled = {n: self._settle(n) for n, field in enumerate(self.fields) if KINDS[field.kind].is_spatial}

    def columns(self, contents: Array) -> Iterator[tuple[str, Array]]:
        """Yields one at a time, so that each can be written and freed. `contents` has an entry for each item."""
        yield "records", self._records(IMAGE)
        yield "origins", self._packed.origins
        yield "contents", contents[self._positions]
        yield from Ragged.of_texts(item.path for item in self._items()).columns("paths").items()
        for number, label_field in enumerate(self.fields):
            kind, settled = KINDS[label_field.kind], self._settled.pop(number, None) or self._settle(number)
            if kind.has_record:
                yield kind.records_column(number), self._records(label_field.name)
            if kind.facts_dtype:
                facts = self._packed.facts[label_field.name]
                rows = np.array(list(map(tuple, chain(*facts))), kind.facts_dtype)
                bounds = np.cumsum([0, *map(len, facts)], dtype="<i8")
                yield from Ragged(bounds, rows).columns(kind.facts_column(number)).items()
            yield from kind.columns(f"field{number}", settled.values).items()

    def _settle(self, number: int) -> Settled:
        labels = self._listing.labels[number]
        in_order = replace(labels, values=[labels.values[i] for i in self._positions])
        settled = BUILDERS[labels.field.kind].settle(in_order, self._packed)
        self.fields[number] = settled.field
        self.notes += settled.notes
        self.source |= settled.source or {}
        return settled

    def _items(self) -> Iterator[Item]:
        return map(self._listing.items.__getitem__, self._positions)

    def _facts(self, name: str) -> list[Any]:
        facts = [
            *self._reused.facts.get(name, ()),
            *(record_facts for receipt in self._receipts for record_facts in receipt.facts[name]),
        ]
        return [facts[i] for i in np.arange(len(facts))[self._order]]

    def _records(self, name: str) -> Array:
        records, parts = self._after(self._reused.records.get(name, np.empty(0, RECORD)), name)
        for shard, (part, rows) in enumerate(parts, len(self._reused.shards)):
            part["shard"] = shard
            for column in ("key", "offset", "length", "height", "width", "checksum"):
                part[column] = rows[column]
        return records[self._order]

    def _origins(self) -> Array:
        origins, parts = self._after(self._reused.origins, IMAGE)
        for part, rows in parts:
            part["height"] = rows["source_height"]
            part["width"] = rows["source_width"]
            part["changes"] = rows["changes"]
        origins = origins[self._order]
        origins["size_bytes"] = np.fromiter((item.size_bytes for item in self._items()), np.int64)
        origins["stamp"] = np.fromiter((item.stamp for item in self._items()), np.int64)
        return origins

    def _after(self, reused: Array, name: str) -> tuple[Array, list[tuple[Array, Array]]]:
        """Returns a column that starts with `reused`, and for each receipt its part of the rest, with its rows."""
        rows = [receipt.rows[name] for receipt in self._receipts]
        column = np.empty(len(self._positions), reused.dtype)
        column[: len(reused)] = reused
        parts = np.split(column[len(reused) :], np.cumsum(list(map(len, rows)), dtype=int))
        return column, list(zip(parts, rows, strict=False))
