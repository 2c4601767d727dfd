"""One of our own packs, to be packed again at another size or codec."""

from functools import partial
from typing import Any

import numpy as np

from packer.errors import BuildError
from packer.options import Options
from packer.sources.source import Column, Content, Item, Source, kept_open
from packer.stored import label_values, read_pixels
from readers.format.pack import Pack


def open_pack(options: Options) -> Source:
    pack = Pack(options.source)
    header = pack.header
    if header.is_spatial:
        raise BuildError(
            f"{options.source} has masks or boxes. Build from their originals, or from `packer export`'s files."
        )
    splits = pack.split_names()
    sizes, stamps = pack.records["length"].tolist(), pack.records["checksum"].astype(np.int64).tolist()
    items = [Item(pack.path(i), sizes[i], stamps[i], i, splits[i]) for i in range(header.samples)]
    columns = {
        field.name: Column(label_values(pack, number, range(header.samples)), field.kind, field.classes or None)
        for number, field in enumerate(header.fields)
    }
    notes = ["The source's padding now counts as picture."] if header.recipe.fit == "pad" else []
    read = partial(_read, (str(pack.root), header.index["records"].checksum, header.statistics))
    return Source(kind="pack", items=items, columns=columns, labels=tuple(columns), read=read, notes=notes)


def _read(key: tuple[Any, ...], path: str, size_bytes: int, sample: int) -> Content:
    """Returns a JPEG as it is, and any other record's pixels."""
    pack = kept_open(Pack, *key)
    return pack.read(sample)[0].tobytes() if pack.codec.file_suffix else read_pixels(pack, sample)
