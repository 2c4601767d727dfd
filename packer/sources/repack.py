"""One of our own packs, to be packed again at another size or codec."""

from functools import partial
from typing import Any

import numpy as np

from packer.kinds import BUILDERS
from packer.options import Options
from packer.sources.source import Content, Item, Part, Source, cached_open
from packer.stored import read_pixels
from readers.format.files import checksum
from readers.format.pack import Pack


def open_pack(options: Options) -> Source:
    pack = Pack.open(options.source)
    header, splits = pack.header, pack.split_names()
    sizes, stamps = pack.records["length"].tolist(), pack.records["checksum"].astype(np.int64).tolist()
    items = [Item(pack.path(i), sizes[i], stamps[i], i, splits[i]) for i in range(header.samples)]
    key = (str(pack.root), header.index["records"].checksum, header.statistics)

    def part_of(number: int, sample: int) -> Part:
        record = pack.records_of(number)[sample]
        stamp = checksum(ascii((record["checksum"].item(), header.index.get(f"field{number}"))).encode())
        return Part(int(record["length"]), stamp, value=partial(_read_part, key, number, sample))

    columns = {
        field.name: BUILDERS[field.kind].as_column(pack, number, partial(part_of, number))
        for number, field in enumerate(header.fields)
    }
    is_padded = header.recipe.fit == "pad" and not header.is_spatial
    notes = ["The source's padding now counts as picture."] if is_padded else []
    return Source(
        kind="pack", items=items, columns=columns, labels=tuple(columns), read=partial(_read, key), notes=notes
    )


def _read(key: tuple[Any, ...], path: str, size_bytes: int, sample: int) -> Content:
    """Returns a JPEG as it is, and any other record's pixels. Labels that lie on the pixels know of no padding."""
    pack = cached_open(Pack.open, *key)
    if pack.header.is_spatial and (geometry := pack.geometry(sample)).content != geometry.canvas:
        return read_pixels(pack, sample)[geometry.window]
    return pack.read(sample)[0].tobytes() if pack.codec.file_suffix else read_pixels(pack, sample)


def _read_part(key: tuple[Any, ...], number: int, sample: int) -> Any:
    pack = cached_open(Pack.open, *key)
    return BUILDERS[pack.header.fields[number].kind].content(pack, number, sample)
