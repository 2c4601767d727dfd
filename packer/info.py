"""What a pack holds, read from its header and index alone."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np
import xxhash

from packer.kinds import class_uses
from packer.stored import distinct_shapes
from readers.format.fields import KINDS
from readers.format.index import Array
from readers.format.pack import Pack


def describe(pack: Pack) -> dict[str, Any]:
    header = pack.header
    return {
        "pack": str(pack.root),
        "format_version": header.version,
        "fingerprint": fingerprint(pack),
        "samples": header.samples,
        "splits": {split.name: split.samples for split in header.splits if split.name},
        "labels": [_field(pack, number) for number in range(len(header.fields))],
        "shapes": _shapes(pack.records),
        "source_shapes": _shapes(pack.column("origins")),
        "recipe": asdict(header.recipe),
        **asdict(header.statistics),
        "source": header.source,
        "source_bytes": int(pack.column("origins")["size_bytes"].sum()),
        "pack_bytes": sum(file.size_bytes for file in header.files),
        "shards": len(header.shards),
        "bad_files": [{"path": entry["path"], "reason": entry["reason"]} for entry in pack.skipped()],
    }


def fingerprint(pack: Pack) -> str:
    """Covers all that training sees, in order, and nothing else: not paths, file times or the cut into shards."""
    header: dict[str, Any] = asdict(pack.header) | {"fields": [field.as_json() for field in pack.header.fields]}
    facts = [header[name] for name in ("splits", "fields", "statistics")]
    facts += [header["recipe"]["codec"], header["recipe"]["mode"]]
    facts += [file["checksum"] for name, file in sorted(header["index"].items()) if name.startswith("field")]
    facts += [value for field in pack.header.fields for value in KINDS[field.kind].settings(pack.header.recipe)]
    running = xxhash.xxh3_128(json.dumps(facts).encode())
    for records in map(pack.column, pack.header.record_columns):
        for name in ("checksum", "height", "width"):
            running.update(records[name].tobytes())
    return running.hexdigest()


def _field(pack: Pack, number: int) -> dict[str, Any]:
    field, splits = pack.header.fields[number], pack.header.splits
    if not field.classes:
        return {"name": field.name, "kind": field.kind, **field.details}
    samples, ids = class_uses(pack, number)
    parts = np.split(ids, samples.searchsorted(np.cumsum([split.samples for split in splits])[:-1]))
    counts = np.array([np.bincount(part, minlength=len(field.classes)) for part in parts])
    return {
        **field.as_json(),
        "counts": counts.sum(0).tolist(),
        "split_counts": {split.name: row for split, row in zip(splits, counts.tolist(), strict=True) if split.name},
        "unlabelled": pack.header.samples - len(np.unique(samples)),
    }


def _shapes(table: Array) -> dict[str, Any]:
    shapes, _, counts = distinct_shapes(table)
    areas = shapes.prod(1)
    return {
        "distinct": len(shapes),
        **{
            name: shapes[i].tolist()
            for name, i in (("commonest", counts.argmax()), ("smallest", areas.argmin()), ("largest", areas.argmax()))
        },
    }
