"""Items and the workers' receipts to the index's columns."""

from collections.abc import Sequence

import numpy as np

from packer.build.task import ROW, Receipt
from packer.sources.source import Item
from readers.format.fields import NO_LABEL, Field, column_name
from readers.format.index import ORIGIN, RECORD, Array, Ragged


def index_columns(items: Sequence[Item], receipts: Sequence[Receipt], fields: Sequence[Field]) -> dict[str, Array]:
    """`items` are the good ones, and `receipts` those with a shard, both in order."""
    records, origins = np.empty(len(items), RECORD), np.empty(len(items), ORIGIN)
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
    origins["size_bytes"] = [item.size_bytes for item in items]
    origins["stamp"] = [item.stamp for item in items]
    columns = {"records": records, "origins": origins, **Ragged.of_texts([i.path for i in items]).columns("paths")}
    for number, field in enumerate(fields):
        ids = {None: NO_LABEL} | {name: i for i, name in enumerate(field.classes)}
        columns[column_name(number)] = np.array([ids[item.label] for item in items], "<i8")
    return columns
