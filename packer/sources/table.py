"""CSV, TSV and JSONL files as columns, however a spreadsheet or a person has saved them."""

import csv
import json
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from packer.errors import BuildError
from packer.sources.names import IMAGE_SUFFIXES, column_key

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")

_SEPARATORS = ",\t;| "
_HEAD_LINES = 100
_MAX_CELL_BYTES = 1 << 24

Table = dict[str, list[Any]]


def read_table(path: Path, path_names: Collection[str]) -> Table:
    """CSV cells stay text. `path_names` are the keys of the columns by which a header row is known."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            if path.suffix.lower() in (".jsonl", ".ndjson"):
                return _from_json(path, file)
            separator, header_line, names = _find_header(path, list(islice(file, _HEAD_LINES)), path_names)
            file.seek(0)
            return _from_csv(path, islice(file, header_line, None), separator, header_line, names)
    except UnicodeDecodeError:
        raise BuildError(f"{path} is not UTF-8 text. Save it again as UTF-8 (in Excel: CSV UTF-8).") from None


def _from_json(path: Path, lines: Iterable[str]) -> Table:
    table: Table = {}
    spellings: dict[str, str] = {}
    count = 0
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line).items()
        except (ValueError, AttributeError):
            raise BuildError(
                f"{path}, line {number}, is not a JSON object. JSONL has one object on each line."
            ) from None
        for name, value in row:
            values = table.setdefault(spellings.setdefault(column_key(name), name), [])
            values[count:] = [*[None] * (count - len(values)), value]
        count += 1
    return {name: values + [None] * (count - len(values)) for name, values in table.items()}


def _rows(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    csv.field_size_limit(_MAX_CELL_BYTES)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(path: Path, head: list[str], path_names: Collection[str]) -> tuple[str, int, list[str]]:
    """The separator, the number of lines before the data, and the column names: 1, 2, ... if there are none."""
    if any("\0" in line for line in head):
        raise UnicodeDecodeError("utf-8", b"", 0, 0, "")
    names = [name for name in path_names if not name.isdecimal()]
    found = [header for separator in _SEPARATORS for header in islice(_headers(head, separator, names), 1)]
    if not found and not names:  # the user numbered the column, so there is no header
        first = [line for line in head if line.strip()][:1]
        widths = {separator: len(next(_rows(first, separator), [])) for separator in _SEPARATORS}
        found = [(separator, 0, [str(i + 1) for i in range(width)]) for separator, width in widths.items() if width]
    if not found:
        raise BuildError(
            f"{path} has no column of image paths that can be recognised. Give its name or number with --path-column."
        )
    # A title or a file name may hold spaces, so the space separates only if nothing else does.
    return max(
        found, key=lambda header: (header[0] != " " and len(header[2]) > 1, not header[2][0].isdigit(), len(header[2]))
    )


def _headers(head: list[str], separator: str, path_names: Collection[str]) -> Iterator[tuple[str, int, list[str]]]:
    above: list[str] = []
    named: tuple[str, int, list[str]] | None = None
    for number, line in enumerate(head):
        cells = [cell.strip() for cell in next(_rows([line], separator), [])]
        if any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells):
            has_header = len(above) == len(cells) and sum(map(bool, above)) >= sum(map(bool, cells)) - 1
            if named and not (has_header and len(named[2]) < len(cells)):  # else that was a title
                yield named
            yield separator, number, above if has_header else [str(i + 1) for i in range(len(cells))]
        if any(column_key(cell) in path_names for cell in cells) and (
            not named or sum(map(bool, cells)) > sum(map(bool, named[2]))
        ):
            named = separator, number + 1, cells
        above = cells if any(cells) else above
    if named:
        yield named


def _from_csv(path: Path, lines: Iterable[str], separator: str, skipped: int, names: list[str]) -> Table:
    keys = [column_key(name) for name in names if name]
    if len(set(keys)) < len(keys):
        raise BuildError(f"{path} has two columns named {max(keys, key=keys.count)!r}. Rename one.")
    columns: list[list[str]] = [[] for _ in names]
    rows = _rows(lines, separator, strict=True)
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            if not any(cells) or cells == names or (cells[0].startswith("# ") and not any(cells[1:])):
                continue
            if any(cells[len(names) :]):
                raise csv.Error(f"{len(cells)} cells for {len(names)} columns; quote cells that hold a {separator!r}")
            for column, cell in zip(columns, cells + [""] * len(names), strict=False):
                column.append(cell)
    except csv.Error as error:
        raise BuildError(f"{path}, line {skipped + rows.line_num}: {error}.") from None
    # A column without a name is a spreadsheet's margin, or pandas's row numbers.
    return {name: column for name, column in zip(names, columns, strict=True) if name}
