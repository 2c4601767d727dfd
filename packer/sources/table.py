"""CSV, TSV and JSONL files as columns, however a spreadsheet or a person has saved them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from packer.errors import BuildError, NoImageColumn
from packer.sources.limits import MAX_CELL_CHARACTERS, MAX_JSONL_KEYS, check_regular, lines_of, parse_json
from packer.sources.lists import is_comment
from packer.sources.names import IMAGE_SUFFIXES, column_key
from packer.sources.progress import counted

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")

_SEPARATORS = ",\t;| "
_HEAD_LINES = 100
_END_OF_IMAGE_NAME = re.compile(rf"(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))})(?=\s|\Z)", re.IGNORECASE)
_LONGEST_PATH = 4096

Table = dict[str, list[Any]]
# The separator, the number of lines before the data, and the column names: 1, 2, ... if there are none
_Header = tuple[str, int, list[str]]
IsFile = Callable[[str], bool]


def read_table(path: Path, path_names: Collection[str], is_file: IsFile, on_listed: Callable[[int], None]) -> Table:
    """CSV cells stay text. `path_names` are the keys of the columns by which a header row is known.

    `is_file` tells whether a cell names one of the images, which its look alone cannot always show.
    """
    check_regular(path)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = counted(lines_of(path, file), on_listed)
            if path.suffix.lower() in (".jsonl", ".ndjson"):
                return _from_json(path, lines)
            head = list(islice(lines, _HEAD_LINES))
            if not "".join(head).strip():
                return {}
            quote_path = _path_quoting(head, is_file)
            separator, skipped, names = header = _find_header(path, head, path_names, is_file, quote_path)
            rows = chain(head[skipped:], lines)
            columns = _from_csv(path, map(quote_path, rows) if separator == " " else rows, header, is_file)
    except UnicodeDecodeError:
        raise BuildError(f"{path} is not UTF-8 text. Save it again as UTF-8 (in Excel: CSV UTF-8).") from None
    _check_alignment(path, names, columns, path_names)
    # A column without a name is a spreadsheet's margin, or pandas's row numbers.
    return {name: column for name, column in zip(names, columns, strict=True) if name}


def _from_json(path: Path, lines: Iterable[str]) -> Table:
    table: Table = {}
    spellings: dict[str, str] = {}
    count = 0
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            row = parse_json(line)
            if not isinstance(row, dict):
                raise ValueError("it is another kind of value")
        except ValueError as error:
            found = getattr(error, "msg", error)  # without a position, which would call every line the first
            raise BuildError(
                f"{path}, line {number}, is not a usable JSON object ({found}). JSONL has one object on each line."
            ) from None
        for name, value in row.items():
            values = table.setdefault(spellings.setdefault(column_key(name), name), [])
            values[count:] = [*[None] * (count - len(values)), value]
        if len(table) > MAX_JSONL_KEYS:
            raise BuildError(
                f"{path} has more than {MAX_JSONL_KEYS:,} different keys by line {number}. "
                'Give every row the same keys, as in {"path": "a.jpg", "label": "cat"}.'
            )
        count += 1
    return {name: values + [None] * (count - len(values)) for name, values in table.items()}


def _rows(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":  # a space at the end of a line starts no further cell
        line = line.replace("\u00a0", " ").strip()
    # Cutting the line leaves a cell that is too long to _from_csv, which knows the separator and the line's number.
    return [cell.strip() for cell in next(_rows([line[:MAX_CELL_CHARACTERS]], separator), [])]


def _is_image_name(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES)


def _path_quoting(head: list[str], is_file: IsFile) -> Callable[[str], str]:
    """Returns a function that puts quotes around a line's image path, so that its spaces separate no cells."""
    ends = ((line, _END_OF_IMAGE_NAME.search(line, 0, _LONGEST_PATH)) for line in head)
    starts = [line[: end.end()] for line, end in ends if end]
    is_first = any(is_file(start) or re.match(r"\S*[/\\]", start) for start in starts)
    return partial(_quote_path, is_file=is_file, is_first=is_first)


def _quote_path(line: str, *, is_file: IsFile, is_first: bool) -> str:
    end = _END_OF_IMAGE_NAME.search(line, 0, _LONGEST_PATH)
    before = line[: end.end()] if end else ""
    if " " not in before.strip() or '"' in before or is_comment(line):
        return line
    starts = (word.start() for word in re.finditer(r"\S+", before))
    start = next((start for start in starts if is_first or is_file(before[start:])), None)
    return line if start is None else f'{before[:start]}"{before[start:]}"{line[len(before) :]}'


def _is_comment_row(cells: list[str], is_file: IsFile) -> bool:
    """A row may start with a label such as #ff0000, but then it names an image too."""
    if not (cells and cells[0].startswith("#")):
        return False
    return not any((_is_image_name(cell) or is_file(cell)) and not cell.startswith("# ") for cell in cells)


def _find_header(
    path: Path, head: list[str], path_names: Collection[str], is_file: IsFile, quote_path: Callable[[str], str]
) -> _Header:
    if any("\0" in line for line in head):
        raise UnicodeDecodeError("utf-8", b"", 0, 0, "")
    names = [name for name in path_names if not name.isdecimal()]
    found: list[_Header] = []
    for is_image in (_is_image_name, is_file):  # names without a suffix are known only by their files
        for separator in _SEPARATORS if not found else ():
            rows = [_cells(quote_path(line) if separator == " " else line, separator) for line in head]
            found += islice(_headers(rows, separator, names, is_image, is_file), 1)
    if not found and not names:  # the user numbered the column, so there is no header
        first = next((line for line in head if line.strip() and not is_comment(line)), "")
        widths = {separator: len(_cells(first, separator)) for separator in _SEPARATORS}
        found = [(separator, 0, [str(i + 1) for i in range(width)]) for separator, width in widths.items() if width]
    if not found:
        raise NoImageColumn(
            f"{path} has no column of image paths that can be recognised. Give its name or number with --path-column, "
            "and the images' folder with --root if it is another."
        )
    # A title or a file name may hold spaces, so the space separates only if nothing else does.
    return max(
        found, key=lambda header: (header[0] != " " and len(header[2]) > 1, not header[2][0].isdigit(), len(header[2]))
    )


def _headers(
    rows: list[list[str]], separator: str, path_names: Collection[str], is_image: IsFile, is_file: IsFile
) -> Iterator[_Header]:
    above: list[str] = []
    named: _Header | None = None
    commented: dict[int, list[str]] = {}  # comments that may be the header, by their number of cells
    for number, cells in enumerate(rows):
        if _is_comment_row(cells, is_file) or (separator == " " and cells[:1] == ["#"]):
            first = cells[0].lstrip("# ")
            words = [first, *cells[1:]] if first or separator != " " else cells[1:]
            are_names = all(re.fullmatch(r"[\w -]*", word) for word in words)
            if are_names and any(column_key(word) in path_names for word in words):
                commented[len(words)] = words
            continue
        if any(map(is_image, cells)):
            has_header = len(above) == len(cells) and sum(map(bool, above)) >= sum(map(bool, cells)) - 1
            if named and not (has_header and len(named[2]) < len(cells)):  # else that was a title
                yield named
            if has_header:
                yield separator, number, above
            elif _lacks_first_name(above, rows[number:]):
                yield separator, number, ["1", *above]
            else:
                yield separator, number, commented.get(len(cells)) or [str(i + 1) for i in range(len(cells))]
        if any(column_key(cell) in path_names for cell in cells) and (
            not named or sum(map(bool, cells)) > sum(map(bool, named[2]))
        ):
            named = separator, number + 1, cells
        above = cells if any(cells) else above
    if named:
        yield named


def _lacks_first_name(header: list[str], rows: list[list[str]]) -> bool:
    """Returns whether `header` names all columns but a first one of images, as R and many attribute lists write it."""
    count = sum(map(bool, header))
    if count < 2 or not all(header[:count]):  # one cell may well be a title
        return False
    # A row or two with a cell too many more likely have a separator in their text.
    with_images = [row for row in rows if any(map(_is_image_name, row))]
    return all(
        _is_image_name(row[0]) and len(row) == len(header) + 1 and not any(row[count + 1 :]) for row in with_images
    )


def _check_alignment(path: Path, names: list[str], columns: list[list[str]], path_names: Collection[str]) -> None:
    """Raises BuildError if the last column has no name, and each name may instead belong one column further right."""
    filled = [number for number, column in enumerate(columns) if any(column)]
    if len(filled) < 2:
        return
    first, last = filled[0], filled[-1]
    is_in_doubt = names[first] and column_key(names[first]) not in path_names and _is_image_name(columns[first][0])
    if is_in_doubt and not names[last] and all(columns[last]):
        raise BuildError(
            f"The header of {path} has {names[first]!r} above the images and no name above column {last + 1}, so "
            f"its names may all be one column off. Name every column, or pass --path-column {names[first]!r}."
        )


def _from_csv(path: Path, lines: Iterable[str], header: _Header, is_file: IsFile) -> list[list[str]]:
    """Returns the cells under each of the header's names. `lines` are those after it."""
    separator, skipped, names = header
    for key, count in Counter(column_key(name) for name in names if name).items():
        if count > 1:
            raise BuildError(f"{path} has two columns named {key!r}. Rename one.")
    columns: list[list[str]] = [[] for _ in names]
    has_header = not names[-1].isdecimal()
    if separator == " ":
        lines = (line.rstrip() + "\n" for line in lines)
    rows = _rows(lines, separator, strict=True)
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            if not any(cells) or cells == names or _is_comment_row(cells, is_file):
                continue
            if separator == " " and cells[0] == "#":  # a row that is commented out
                continue
            if any(cells[len(names) :]):
                raise csv.Error(f"{len(cells)} cells for {len(names)} columns; quote cells that hold a {separator!r}")
            # Spaces cannot show which cell is empty, and the cells after it would move to the left.
            if separator == " " and has_header and 1 < len(row) < len(names):
                raise csv.Error(f'too few cells for {len(names)} columns; write "" for an empty one')
            for column, cell in zip(columns, cells + [""] * len(names), strict=False):
                column.append(cell)
    except csv.Error as error:
        problem = str(error)
        if "field limit" in problem:
            problem = f"a cell is over the limit of {MAX_CELL_CHARACTERS:,} characters; shorten it or close its quote"
        raise BuildError(f"{path}, line {skipped + rows.line_num}: {problem}.") from None
    return columns
