"""One of our own packs, to be packed again at another size or codec."""

from functools import partial
from typing import Any

import numpy as np

from packer.errors import BuildError
from packer.sources.source import Column, Item, Request, Source, kept_open
from packer.stored import label_values, read_pixels
from readers.format.pack import Pack


def open_pack(request: Request) -> Source:
    pack = Pack(request.path)
    header = pack.header
    if header.is_spatial:
        raise BuildError(
            f"{request.path} has masks or boxes. Build from their originals, or from `packer export`'s files."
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


def _read(key: tuple[Any, ...], path: str, size_bytes: int, sample: int) -> bytes:
    """The record as an image file: a JPEG as it is, and pixels under a PNM header."""
    pack = kept_open(Pack, *key)
    recipe = pack.header.recipe
    if pack.codec.file_suffix:
        return pack.read(sample)[0].tobytes()
    pixels = read_pixels(pack, sample)
    start = b"P%d %d %d %d\n" % (6 if recipe.channels == 3 else 5, pixels.shape[1], len(pixels), recipe.full_scale)
    return start + pixels.astype(pixels.dtype.newbyteorder(">"), copy=False).tobytes()
