"""One of our own packs, to be packed again at another size or codec."""

from functools import partial
from typing import Any

import numpy as np

from packer.sources.source import Column, Item, Request, Source, kept_open
from readers.format import codecs
from readers.format.fields import read_labels
from readers.format.pack import Pack


def open_pack(request: Request) -> Source:
    pack = Pack(request.path)
    header = pack.header
    splits = pack.split_names()
    sizes, stamps = pack.records["length"].tolist(), pack.records["checksum"].astype(np.int64).tolist()
    items = [Item(pack.path(i), sizes[i], stamps[i], i, splits[i]) for i in range(header.samples)]
    columns = {}
    for number, field in enumerate(header.fields):
        values = read_labels(pack, number, range(header.samples))
        names = dict(enumerate(field.classes))
        if field.kind == "class":
            values = list(map(names.get, values))
        elif field.kind == "multi-label":
            values = [[names[i] for i in ids.tolist()] for ids in values]
        elif field.kind == "vector":
            values = [vector.tolist() for vector in values]
        columns[field.name] = Column(values, field.kind, field.classes or None)
    notes = ["The source's padding now counts as picture."] if header.recipe.fit == "pad" else []
    read = partial(_read, (str(pack.root), header.index["records"].checksum, header.statistics))
    return Source(kind="pack", items=items, columns=columns, labels=tuple(columns), read=read, notes=notes)


def _read(key: tuple[Any, ...], path: str, size_bytes: int, sample: int) -> bytes:
    """The record as an image file: a JPEG as it is, and pixels under a PNM header."""
    pack = kept_open(Pack, *key)
    recipe, statistics = pack.header.recipe, pack.header.statistics
    data, height, width = pack.read(sample)
    if recipe.codec == "jpeg":
        return data.tobytes()
    pixels = codecs.decode(data, height, width, recipe)
    if recipe.codec == "float16":
        pixels = np.rint((pixels * np.array(statistics.std) + statistics.mean) * 255).clip(0, 255).astype(np.uint8)
    start = b"P%d %d %d %d\n" % (6 if recipe.channels == 3 else 5, width, height, recipe.full_scale)
    return start + pixels.astype(pixels.dtype.newbyteorder(">"), copy=False).tobytes()
