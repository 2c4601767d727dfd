"""Parquet files with the images inside, as Hugging Face writes them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from packer.errors import BadFile, BuildError
from packer.sources.columns import find_column, take_splits
from packer.sources.limits import check_regular, parse_json
from packer.sources.shard_names import splits_of_shards
from packer.sources.source import Column, Item, Request, Source, kept_open
from packer.sources.splits import split_in

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ModuleNotFoundError:
    raise BuildError("Reading Parquet needs the `parquet` extra: in the clone, pip install '.[parquet]'") from None

_ROWS_AT_ONCE = 32


def open_parquet(request: Request, names: Sequence[str]) -> Source:
    """`names` are relative to the source, or [""] if the source is the one file."""
    paths = [request.path / name for name in names]
    items: list[Item] = []
    table: dict[str, list[Any]] = {}
    classes: dict[str, tuple[str, ...]] = {}
    leaves = []
    for number, (path, split) in enumerate(zip(paths, splits_of_shards(names), strict=True)):
        check_regular(path)
        try:
            file = pq.ParquetFile(path)
            schema = file.schema_arrow
            image = _image_column(schema, request)
            is_struct = pa.types.is_struct(schema.field(image).type)
            values = file.read([field.name for field in schema if not _holds_bytes(field)]).to_pydict()
            has_paths = is_struct and schema.field(image).type.get_field_index("path") >= 0
            own_paths = file.read([f"{image}.path"]).flatten()[0].to_pylist() if has_paths else None
        except pa.ArrowInvalid as error:
            raise BuildError(f"{path} is not a whole Parquet file ({error}). Download it again.") from None
        leaves.append((str(path.resolve()), stamp := path.stat().st_mtime_ns, f"{image}.bytes" if is_struct else image))
        try:
            class_names = _class_names(schema)
        except ValueError as error:
            raise BuildError(f"{path} has malformed Hugging Face metadata ({error}). Write it again.") from None
        for name, known in class_names.items():
            if classes.setdefault(name, known) != known:
                raise BuildError(f"{path} lists other classes for {name!r} than the files before it. Pack them apart.")
        for name in {**table, **values}:
            if name not in table:
                table[name] = [None] * len(items)
            table[name].extend(values.get(name, [None] * file.metadata.num_rows))
        first = len(items)
        for group in range(file.num_row_groups):
            facts = file.metadata.row_group(group)
            for row in range(facts.num_rows):
                label = (
                    own_paths and own_paths[len(items) - first]
                ) or f"{names[number] or path.name}#{len(items) - first}"
                items.append(Item(label, facts.total_byte_size // facts.num_rows, stamp, (number, group, row), split))
            request.on_listed(facts.num_rows)
    if not items:
        raise BuildError(f"{request.path} has no rows.")
    if (request.split_column or not any(map(split_in, names))) and (splits := take_splits(table, request.split_column)):
        items = [item._replace(split=split) for item, split in zip(items, splits, strict=True)]
    columns = {name: Column(values) for name, values in table.items()}
    columns |= {name: _named(name, table[name], known) for name, known in classes.items()}
    labels = tuple(classes) if len(classes) == 1 else None
    return Source(kind="parquet", items=items, columns=columns, labels=labels, read=partial(_read, leaves))


def _holds_bytes(field: Any) -> bool:
    if pa.types.is_struct(field.type):
        return any(child.name == "bytes" for child in field.type)
    return pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type)


def _image_column(schema: Any, request: Request) -> str:
    candidates = [field.name for field in schema if _holds_bytes(field)]
    if not candidates:
        raise BuildError(f"{request.path} holds no image bytes. If it lists image files, save it as CSV and pack that.")
    if request.path_column or len(candidates) == 1:
        return find_column(candidates, request.path_column or candidates[0])
    raise BuildError(f"The columns {', '.join(candidates)} all hold images. Choose one with --path-column.")


def _class_names(schema: Any) -> dict[str, tuple[str, ...]]:
    metadata = parse_json((schema.metadata or {}).get(b"huggingface", b"{}").decode())
    features = metadata.get("info", {}).get("features", {})
    # A list of classes is written [feature] or {"feature": feature}.
    inner = {name: f[0] if isinstance(f, list) else f.get("feature", f) for name, f in features.items()}
    return {name: tuple(feature["names"]) for name, feature in inner.items() if feature.get("_type") == "ClassLabel"}


def _named(column: str, values: list[Any], classes: tuple[str, ...]) -> Column:
    """Ids stay ids if names repeat, as ImageNet's two cranes do."""
    if len(set(classes)) < len(classes):
        classes = tuple(f"{name} ({i})" if classes.count(name) > 1 else name for i, name in enumerate(classes))

    def name(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(name, value))
        if value is not None and value >= len(classes):
            raise BuildError(f"The column {column!r} holds {value}, but names only {len(classes)} classes.")
        return None if value is None or value < 0 else classes[value]

    several = any(isinstance(value, list) for value in values)
    return Column(list(map(name, values)), "multi-label" if several else "class", classes)


class _Cursor:
    """Streams a row group, which may be larger than memory allows each worker."""

    def __init__(self, path: str) -> None:
        self._file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        self._group, self._first = -1, 0
        self._rows: Any = ()
        self._batches: Iterator[Any] = iter(())
        self.close = self._file.close

    def value(self, leaf: str, group: int, row: int) -> bytes | None:
        if group != self._group or row < self._first:
            self._batches = self._file.iter_batches(_ROWS_AT_ONCE, [group], [leaf], use_threads=False)
            self._group, self._first, self._rows = group, 0, ()
        while row >= self._first + len(self._rows):
            self._first += len(self._rows)
            rows = next(self._batches).column(0)
            self._rows = rows.flatten()[0] if pa.types.is_struct(rows.type) else rows
        return self._rows[row - self._first].as_py()


def _read(leaves: list[tuple[str, int, str]], path: str, size_bytes: int, where: tuple[int, int, int]) -> bytes:
    file, _, leaf = leaves[where[0]]
    try:
        data = kept_open(_Cursor, *leaves[where[0]]).value(leaf, *where[1:])
    except pa.ArrowInvalid as error:
        raise BuildError(f"{file} is damaged ({error}). Download it again.") from None
    if data is None:
        raise BadFile("the row holds no image bytes")
    return data
