"""Items and the workers' receipts to the index's columns."""

from collections.abc import Sequence

import numpy as np

from packer.build.listing import Listing
from packer.build.task import ROW, Receipt
from readers.format.fields import label_columns
from readers.format.header import Split
from readers.format.index import ORIGIN, RECORD, Array, Ragged


def index_columns(
    listing: Listing, good: Sequence[int], receipts: Sequence[Receipt]
) -> tuple[dict[str, Array], tuple[Split, ...]]:
    """`good` are the positions of the items that `receipts` hold, in the order of both."""
    records, origins = np.empty(len(good), RECORD), np.empty(len(good), ORIGIN)
    start = 0
    for shard, receipt in enumerate(receipts):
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
    split_ranks = (
        np.array([ranks[listing.items[i].split] for i in good]) if len(ranks) > 1 else np.zeros(len(good), int)
    )
    if listing.source.sequential:
        order = np.lexsort((np.array(good), split_ranks))
        records, origins, good = records[order], origins[order], np.array(good)[order].tolist()
    items = [listing.items[i] for i in good]
    origins["size_bytes"] = [item.size_bytes for item in items]
    origins["stamp"] = [item.stamp for item in items]
    columns = {"records": records, "origins": origins, **Ragged.of_texts([i.path for i in items]).columns("paths")}
    for number, labels in enumerate(listing.labels):
        columns |= label_columns(labels.field, number, [labels.values[i] for i in good])
    counts = np.bincount(split_ranks, minlength=len(ranks)).tolist()
    return columns, tuple(Split(name, count) for name, count in zip(ranks, counts, strict=True) if count)
