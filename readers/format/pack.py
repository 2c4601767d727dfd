"""An open pack: checked access to its index and records."""

import json
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from readers.format.errors import RESTORE, PackError
from readers.format.files import checksum
from readers.format.handles import Handles
from readers.format.header import Header, read_header
from readers.format.index import Array, Ragged, map_column


class Pack:
    """Samples are numbered across all splits. Columns and shards are opened and checked on first use."""

    def __init__(self, root: str | os.PathLike[str], header: Header | None = None) -> None:
        self.root = Path(root).expanduser().absolute()
        self.header = header or read_header(self.root)
        self.handles = Handles(self.root, self.header.shards)
        self._columns: dict[str, Array] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # The header travels too: a copy reads the same samples or fails, even if the pack is replaced meanwhile.
        return Pack, (self.root, self.header)

    def column(self, name: str) -> Array:
        if name not in self._columns:
            try:
                self._columns[name] = map_column(self.root, self.header.index[name])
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

    def read(self, sample: int) -> tuple[Array, int, int]:
        """A record's checked bytes (uint8, the caller's own), and its image's height and width."""
        shard, _, offset, length, height, width, expected = self.records.item(sample)
        data = np.empty(length, np.uint8)
        try:
            self.handles[shard].read_into(data, offset)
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
