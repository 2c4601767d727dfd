"""Parquet files and Arrow streams, behind one small interface."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from packer.errors import BuildError
from packer.sources.limits import HEAD_BYTES, check_regular
from packer.sources.table import Table

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ModuleNotFoundError:
    raise BuildError("Reading Parquet needs the `parquet` extra: in the clone, pip install '.[parquet]'") from None

_ROWS_AT_ONCE = 32


class ParquetFile:
    """A column within a struct is named as in "image.bytes"."""

    def __init__(self, path: str) -> None:
        self._file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        self.schema, self.close = self._file.schema_arrow, self._file.close
        self._groups = list(map(self._file.metadata.row_group, range(self._file.num_row_groups)))
        self._group, self._first = -1, 0
        self._rows: Any = ()
        self._batches: Iterator[Any] = iter(())

    def groups(self) -> list[tuple[int, int]]:
        """Returns the number of rows and of bytes in each group of rows."""
        return [(group.num_rows, group.total_byte_size) for group in self._groups]

    def read(self, columns: list[str]) -> Any:
        return self._file.read(columns)

    def is_null(self, column: str) -> list[bool]:
        """Reads the values only where the file's statistics do not tell."""
        found: list[bool] = []
        for number, group in enumerate(self._groups):
            chunk = next(c for c in map(group.column, range(group.num_columns)) if c.path_in_schema == column)
            nulls = chunk.statistics.null_count if chunk.is_stats_set else None
            if nulls in (0, group.num_rows):
                found += [bool(nulls)] * group.num_rows
            else:
                found += [self.value(column, number, row) is None for row in range(group.num_rows)]
        return found

    def value(self, column: str, group: int, row: int) -> bytes | None:
        """Streams the group, which may be larger than memory allows each worker. Ask in the order of the rows."""
        if group != self._group or row < self._first:
            self._batches = self._file.iter_batches(_ROWS_AT_ONCE, [group], [column], use_threads=False)
            self._group, self._first, self._rows = group, 0, ()
        while row >= self._first + len(self._rows):
            self._first += len(self._rows)
            rows = next(self._batches).column(0)
            self._rows = rows.flatten()[0] if pa.types.is_struct(rows.type) else rows
        return self._rows[row - self._first].as_py()


class ArrowStream:
    """What Hugging Face's `save_to_disk` writes. It is mapped, and not read."""

    def __init__(self, path: str) -> None:
        mapped = pa.memory_map(path)
        self._table, self.close = pa.ipc.open_stream(mapped).read_all(), mapped.close
        self.schema, self._leaves = self._table.schema, self._table.flatten()

    def groups(self) -> list[tuple[int, int]]:
        return [(self._table.num_rows, self._table.nbytes)]

    def read(self, columns: list[str]) -> Any:
        return (self._table if set(columns) <= set(self.schema.names) else self._leaves).select(columns)

    def is_null(self, column: str) -> list[bool]:
        return self._leaves[column].is_null().to_pylist()

    def value(self, column: str, group: int, row: int) -> bytes | None:
        return self._leaves[column][row].as_py()


def open_table(path: str) -> ParquetFile | ArrowStream:
    return ArrowStream(path) if path.lower().endswith(".arrow") else ParquetFile(path)


@contextmanager
def damage_as_message(path: Path | str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise BuildError(f"{path} is not a whole Parquet or Arrow file ({error}). Download it again.") from None


def holds_bytes(field: Any) -> bool:
    if pa.types.is_struct(field.type):
        return any(child.name == "bytes" for child in field.type)
    return pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type)


def plain_columns(schema: Any) -> list[str]:
    return [field.name for field in schema if not holds_bytes(field)]


def read_plain_columns(path: Path) -> Table:
    check_regular(path)
    with damage_as_message(path), closing(open_table(str(path))) as file:
        return file.read(plain_columns(file.schema)).to_pydict()


def first_rows_as_jsonl(path: Path) -> bytes:
    """Returns as much as would be read of a text file that the build may not need."""
    with suppress(pa.ArrowException, OSError, StopIteration), pq.ParquetFile(path) as file:
        rows = next(file.iter_batches(_ROWS_AT_ONCE, columns=plain_columns(file.schema_arrow))).to_pylist()
        return "".join(json.dumps(row, default=str, ensure_ascii=False) + "\n" for row in rows).encode()[:HEAD_BYTES]
    return b""
