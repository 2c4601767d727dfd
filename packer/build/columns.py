"""Items, the workers' receipts and what an update keeps, to the index's columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from packer.build.listing import Listing
from packer.build.task import ROW, Receipt
from readers.format.fields import label_columns
from readers.format.files import File
from readers.format.header import Split
from readers.format.index import ORIGIN, RECORD, Array, Ragged


@dataclass(frozen=True, kw_only=True)
class Kept:
    """What needs no preparing. Positions are the listing's, and `records` count their shards in `shards`."""

    positions: list[int] = field(default_factory=list)
    records: Array = field(default_factory=lambda: np.empty(0, RECORD))
    origins: Array = field(default_factory=lambda: np.empty(0, ORIGIN))
    shards: tuple[File, ...] = ()
    bad: dict[int, str] = field(default_factory=dict)
    next_shard_number: int = 0


def index_columns(
    listing: Listing, kept: Kept, fresh: Sequence[int], receipts: Sequence[Receipt]
) -> tuple[dict[str, Array], tuple[Split, ...]]:
    """`fresh` are the positions of the items that `receipts` hold, in the order of both."""
    positions = np.array([*kept.positions, *fresh])
    records, origins = np.empty(len(positions), RECORD), np.empty(len(positions), ORIGIN)
    start = len(kept.positions)
    records[:start], origins[:start] = kept.records, kept.origins
    for shard, receipt in enumerate(receipts, len(kept.shards)):
        rows = dict(zip(ROW, receipt.rows.T, strict=True))
        run = slice(start, start := start + len(receipt.rows))
        records["shard"][run] = shard
        records["key"][run] = np.arange(len(receipt.rows))
        for name in ("offset", "length", "height", "width", "checksum"):
            records[name][run] = rows[name]
        origins["height"][run], origins["width"][run] = rows["source_height"], rows["source_width"]
        origins["changes"][run] = rows["changes"]

    # Samples are in the source's order within each split, whichever order they were read in.
    ranks = listing.splits
    split_ranks = np.fromiter((ranks[item.split] for item in listing.items), np.int32)[positions]
    if kept.positions or listing.source.sequential:
        order = np.lexsort((positions, split_ranks))
        records, origins, fresh = records[order], origins[order], positions[order].tolist()
    items = [listing.items[i] for i in fresh]
    origins["size_bytes"] = [item.size_bytes for item in items]
    origins["stamp"] = [item.stamp for item in items]
    columns = {"records": records, "origins": origins, **Ragged.of_texts([i.path for i in items]).columns("paths")}
    for number, labels in enumerate(listing.labels):
        columns |= label_columns(labels.field, number, [labels.values[i] for i in fresh])
    counts = np.bincount(split_ranks, minlength=len(ranks)).tolist()
    return columns, tuple(Split(name, count) for name, count in zip(ranks, counts, strict=True) if count)
