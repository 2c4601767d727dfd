"""An open pack: checked access to its index and records."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from readers.format.codecs import make_codec
from readers.format.errors import RESTORE, PackError, Unreachable
from readers.format.fields import KINDS
from readers.format.fields.boxes import BoxesKind
from readers.format.files import checksum
from readers.format.geometry import Geometry, Size, plan_geometry
from readers.format.header import Header
from readers.format.index import Array, Ragged, decode_column
from readers.format.read_ahead import Fetched, ReadAhead, Wanted
from readers.format.stores.background import Background
from readers.format.stores.opening import open_store
from readers.format.stores.store import Store


class Pack:
    """Samples are numbered across all splits. Columns and records are checked when they are used."""

    def __init__(self, header: Header, store: Store) -> None:
        self.header, self.store, self.root = header, store, store.root
        self.codec = make_codec(header.recipe, header.statistics)
        self._columns: dict[str, Array] = {}
        self._held: dict[object, Fetched] = {}

    @classmethod
    def open(cls, location: str | os.PathLike[str], **store_options: Any) -> "Pack":
        """Takes a path or a URL, and the options of `open_store`."""
        return cls(*open_store(location, **store_options))

    def __reduce__(self) -> tuple[Any, ...]:
        # The header travels too: a copy reads the same samples or fails, even if the pack is replaced meanwhile.
        return Pack, (self.header, self.store)

    @property
    def directory(self) -> Path:
        """The pack's path, for the commands that need it on a disk."""
        return Path(self.root)

    def contains(self, path: Path) -> bool:
        """Whether that path on this machine lies inside the pack."""
        return not self.store.is_remote and path.resolve().is_relative_to(self.directory.resolve())

    def column(self, name: str) -> Array:
        if name not in self._columns:
            try:
                file, content = self.header.index[name], self.store.column(name)
                file.confirm(self.root, checksum(content.data))
                self._columns[name] = decode_column(content)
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
        """Returns each bad file's `path`, `reason`, `size_bytes` and `stamp`."""
        file = self.header.skipped
        with self.store.on_disk(file) as path:
            content = path.read_bytes()
        file.confirm(self.root, checksum(content))
        return list(map(json.loads, content.splitlines()))

    def split_names(self) -> list[str]:
        """Returns each sample's split."""
        return [split.name for split in self.header.splits for _ in range(split.samples)]

    def split(self, name: str | None) -> range:
        """Returns the samples of a split, named in any letter case. A pack with one split needs no name."""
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

    def shapes(self, samples: Array | list[int]) -> Array:
        """Returns int64 [N, 2]: the stored images' heights and widths."""
        shapes = np.empty((len(samples), 2), np.int64)
        shapes[:, 0], shapes[:, 1] = self.records["height"][samples], self.records["width"][samples]
        return shapes

    def geometry(self, sample: int) -> Geometry:
        recipe = self.header.recipe
        return plan_geometry(_shape_of(self.column("origins"), sample), recipe.size, recipe.fit)

    def image_id(self, sample: int) -> int | str:
        """Returns the sample's id in the source, for a pack with boxes."""
        return BoxesKind.image_id(self, f"field{self.header.field_of_kind('boxes')}", sample)

    def source_geometry(self, sample: int) -> Geometry:
        """Returns `geometry` for those who need the original file's pixels, which a pack of a pack has lost."""
        if self.header.source["kind"] == "pack":
            raise ValueError(f"{self.root} was built from another pack, so it does not know the originals' sizes.")
        return self.geometry(sample)

    def labels(self, number: int, samples: Iterable[int]) -> list[Any]:
        """Returns what the index has of field `number` for those samples."""
        return KINDS[self.header.fields[number].kind].read(self, f"field{number}", samples)

    def records_of(self, number: int) -> Array:
        """Returns the RECORDs of a field that has one for each sample."""
        return self.column(KINDS[self.header.fields[number].kind].records_column(number))

    def load(self, number: int, sample: int) -> Any:
        """Returns what that field's record holds, as the caller's own."""
        try:
            return self.decode_field(number, sample, *self.read(sample, self.records_of(number)))
        except ValueError as error:
            raise self.undecodable(sample, error) from error

    def decode_field(self, number: int, sample: int, record: Array, shape: Size) -> Any:
        field, canvas = self.header.fields[number], _shape_of(self.records, sample)
        return KINDS[field.kind].decode(field, record, shape, canvas, self.header.recipe)

    def read(self, sample: int, records: Array | None = None) -> tuple[Array, Size]:
        """Returns a record's checked bytes (uint8, the caller's own) and its shape. By default it is the image's."""
        shard, _, offset, length, height, width, expected = (self.records if records is None else records).item(sample)
        if self._held and (found := self._find([expected])):
            return np.frombuffer(bytearray(found[0]), np.uint8), (height, width)
        data = np.empty(length, np.uint8)
        try:
            self.store.read_into(data, shard, offset, expected)
        except Unreachable:
            raise
        except PackError as error:
            raise self.failure(sample, str(error)) from None
        if checksum(data) != expected:  # type: ignore[arg-type]
            raise self.damaged(sample)
        return data, (height, width)

    def wanted(self, samples: Array, positions: Array, columns: Iterable[str]) -> list[Wanted]:
        """Returns the records that those columns have of these samples, for `ReadAhead`."""
        return [Wanted(self.store, i, positions, self.column(name).take(samples)) for i, name in enumerate(columns)]

    @contextmanager
    def holding(self, fetched: Fetched) -> Iterator[None]:
        """Meanwhile, any thread's reads take these records from memory."""
        self._held[key := object()] = fetched
        try:
            yield
        finally:
            del self._held[key]

    @contextmanager
    def preloaded(self, samples: Sequence[int] | Array) -> Iterator[None]:
        """Fetches all records of these samples of a remote pack at once, and holds them meanwhile."""
        fetched, columns = {}, self.header.record_columns
        if self.store.is_remote and len(samples):
            with Background(self.store.concurrency) as background:
                reader = ReadAhead(
                    np.asarray(samples),
                    lambda part: self.wanted(part, np.arange(len(part)), columns),
                    len(columns),
                    window_bytes=1 << 40,
                    background=background,
                )
                fetched = reader.take(len(samples))
        with self.holding(fetched) if fetched else nullcontext():
            yield

    def fetched_images(self, samples: Array) -> list[bytes] | None:
        """Returns the images' records, if all are being held."""
        return self._find(self.records["checksum"][samples].tolist()) if self._held else None

    def _find(self, checksums: list[int]) -> list[bytes] | None:
        for fetched in list(self._held.values()):
            with suppress(KeyError):
                return list(map(fetched.__getitem__, checksums))
        return None

    def damaged(self, sample: int) -> PackError:
        shard = self.header.shards[self.records["shard"][sample]]
        return self.failure(
            sample, f"its record in {shard.name} is damaged. `packer verify` lists all damage. {RESTORE}"
        )

    def undecodable(self, sample: int, error: Exception) -> PackError:
        return self.failure(sample, f"it does not decode ({error}). Run `packer verify --deep`.")

    def failure(self, sample: int, problem: str) -> PackError:
        return PackError(f"Cannot read sample {sample} ({self.path(sample)}) of {self.root}: {problem}")


def _shape_of(table: Array, row: int) -> Size:
    return table["height"].item(row), table["width"].item(row)
