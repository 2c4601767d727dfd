"""An open pack: checked access to its index and records."""

import json
import mmap
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from readers.format.annotations import decode_mask, finish_mask
from readers.format.errors import RESTORE, PackError
from readers.format.files import checksum
from readers.format.geometry import Geometry, plan_geometry
from readers.format.handles import Handles
from readers.format.header import Header, read_header
from readers.format.index import Array, Ragged, decode_column, hold_file
from readers.format.successor import Successor


class Pack:
    """Samples are numbered across all splits. Columns are checked, and shards opened, on first use.

    An open pack outlives an update: it holds on to its own index, and follows records that move to other shards.
    """

    def __init__(
        self, root: str | os.PathLike[str], header: Header | None = None, index: dict[str, bytes] | None = None
    ) -> None:
        """`index` has the bytes of any columns whose files an update has replaced."""
        self.root = Path(root).expanduser().absolute()
        self.header = header or read_header(self.root)
        self.handles = Handles(self.root, self.header.shards)
        self._successor = Successor(self.root, self.header)
        self._columns: dict[str, Array] = {}
        self._held: dict[str, bytes | mmap.mmap] = dict(index or {})
        for name in self.header.index.keys() - self._held.keys():
            with suppress(PackError):  # it is raised if the column is used
                self._held[name] = hold_file(self.root, self.header.index[name])

    def __reduce__(self) -> tuple[Any, ...]:
        # The header travels too: a copy reads the same samples or fails, even if the pack is replaced meanwhile.
        retired = self._successor.retired_columns() & self._held.keys()
        return Pack, (self.root, self.header, {name: bytes(self._held[name]) for name in retired})

    def column(self, name: str) -> Array:
        if name not in self._columns:
            try:
                file = self.header.index[name]
                if name not in self._held:
                    self._successor.check_not_replaced()
                    self._held[name] = hold_file(self.root, file)
                file.confirm(self.root, checksum(self._held[name]))
                self._columns[name] = decode_column(self._held[name])
            except (KeyError, ValueError) as error:
                raise PackError(f"{self.root} has no valid index column {name!r}. {RESTORE}") from error
        return self._columns[name]

    def ragged(self, name: str) -> Ragged:
        return Ragged(self.column(f"{name}-bounds"), self.column(name))

    @cached_property
    def records(self) -> Array:
        records = self.column("records")
        if len(records) != self.header.samples:
            raise PackError(
                f"{self.root} indexes {len(records):,} samples, but its header lists {self.header.samples:,}. {RESTORE}"
            )
        return records

    def path(self, sample: int) -> str:
        return self.ragged("paths").text(sample)

    def skipped(self) -> list[dict[str, Any]]:
        """Each bad file's `path`, `reason`, `size_bytes` and `stamp`."""
        file = self.header.skipped
        with open(file.open(self.root), "rb") as stream:
            content = stream.read()
        file.confirm(self.root, checksum(content))
        return list(map(json.loads, content.splitlines()))

    def split_names(self) -> list[str]:
        """Each sample's split."""
        return [split.name for split in self.header.splits for _ in range(split.samples)]

    def split(self, name: str | None) -> range:
        """The samples of a split, named in any letter case. A pack with one split needs no name."""
        splits = self.header.splits
        start = 0
        for split in splits:
            if len(splits) == 1 if name is None else split.name.casefold() == name.casefold():
                return range(start, start + split.samples)
            start += split.samples
        if not splits[0].name:
            raise PackError(f"{self.root} has no splits. Leave out split={name!r}.")
        found = "several splits" if name is None else f"no split {name!r}"
        raise PackError(f"{self.root} has {found}. Pass split= one of: {', '.join(repr(s.name) for s in splits)}.")

    def geometry(self, sample: int) -> Geometry:
        recipe = self.header.recipe
        return plan_geometry(self.column("origins").item(sample)[2:4], recipe.size, recipe.fit)

    def image_id(self, sample: int) -> int | str:
        """The source's own, in a pack with boxes."""
        return json.loads(self.ragged(f"field{self.header.field_of_kind('boxes')}-ids").text(sample))

    def mask(self, sample: int) -> Array:
        """[H, W] class ids, in the narrowest integer type that holds them."""
        try:
            ids = decode_mask(*self.read(sample, self.column("masks")))
        except ValueError as error:
            raise self.undecodable(sample, error) from error
        binary, canvas = bool(self.header.fields[-1].binary), self.records.item(sample)[4:6]
        return finish_mask(ids, canvas, binary=binary, ignore_index=self.header.recipe.ignore_index)

    def read(self, sample: int, records: Array | None = None) -> tuple[Array, int, int]:
        """A record's checked bytes (uint8, the caller's own), height and width. By default it is the image's."""
        shard, _, offset, length, height, width, expected = (self.records if records is None else records).item(sample)
        data = np.empty(length, np.uint8)
        try:
            try:
                self.handles[shard].read_into(data, offset)
            except (PackError, OSError):
                if not self._successor.read_into(data, expected):
                    raise
        except PackError as error:
            raise self.failure(sample, str(error)) from None
        except OSError as error:
            raise self.failure(sample, str(self.header.shards[shard].unreadable(self.root, error))) from error
        if checksum(data) != expected:  # type: ignore[arg-type]
            raise self.damaged(sample)
        return data, height, width

    def damaged(self, sample: int) -> PackError:
        shard = self.header.shards[self.records["shard"][sample]]
        return self.failure(
            sample, f"its record in {shard.name} is damaged. `packer verify` lists all damage. {RESTORE}"
        )

    def undecodable(self, sample: int, error: Exception) -> PackError:
        return self.failure(sample, f"it does not decode ({error}). Run `packer verify --deep`.")

    def failure(self, sample: int, problem: str) -> PackError:
        return PackError(f"Cannot read sample {sample} ({self.path(sample)}) of {self.root}: {problem}")
