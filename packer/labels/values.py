"""Cells as people write them to label values. Each function takes a whole column, and raises `BadValue`."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from packer.sources.columns import TEXT_NAMES
from packer.sources.names import column_key

_INTEGER = re.compile(r"[+-]?\d{1,18}([.,]0{1,2})?")
# Loose on purpose: a column that looks like numbers must be read as numbers or refused, never taken for class names.
_NUMBER = re.compile(r"[-+(]?(\d[\d.,']*|[.,]\d+)([eE][+-]?\d+)?[-%)]?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_NUMBER_TYPES = (int, float, Decimal)
_NO_NUMBER = frozenset({"na", "n/a", "#n/a", "nan", "null", "none"})


class BadValue(Exception):
    def __init__(self, position: int, problem: str) -> None:
        super().__init__(problem)
        self.position = position


def is_missing(value: Any) -> bool:
    """ "NA" and "None" are labels."""
    return value is None or value == "" or value != value


def as_integer(text: str) -> int | None:
    """Reads a cell as an integer, also if it is written as 3.0, as pandas does once a column has a gap."""
    return int(re.split("[.,]", text)[0]) if _INTEGER.fullmatch(text := _plain(text)) else None


def are_signs(values: Iterable[Any]) -> bool:
    """Returns whether the values are -1 and 1, where -1 means "no" and not a missing label."""
    distinct = set(values) - {None, ""}
    return 1 < len(distinct) < 10 and {as_integer(str(value)) for value in distinct} == {-1, 1}


def guess_kind(name: str, values: Sequence[Any]) -> str:
    """Raises BadValue where the cells could mean two things."""
    present = [(i, value) for i, value in enumerate(values) if not is_missing(value)]
    if lists := [(i, value) for i, value in present if isinstance(value, list)]:
        types = {type(entry) for _, value in lists for entry in value}
        if types == {int}:
            raise BadValue(lists[0][0], "could be multi-label or vector")
        return "vector" if float in types else "multi-label"
    if column_key(name) in TEXT_NAMES:
        return "text"
    if column_key(name) == "tags":
        return "multi-label"
    texts = {str(value).strip(): i for i, value in reversed(present)}
    if column_key(name) in ("labels", "classes"):
        for text, position in texts.items():
            if len(words := re.split(r"[\s,]+", text)) > 1 and ("," in text or any(word in texts for word in words)):
                raise BadValue(position, "could be class or multi-label")
    numeric = [text for text in map(_plain, texts) if _NUMBER.fullmatch(text)]
    if any(as_integer(text) is None for text in numeric) and 2 * len(numeric) >= len(texts):
        return "number"
    for text, position in texts.items():
        words = re.split(r"[\s,]+", text)
        if re.search(r"[;|]|^\[", text) or (len(words) > 1 and all(w in texts or _NUMBER.fullmatch(w) for w in words)):
            raise BadValue(position, "could be class, multi-label or vector")
    return "class"


def names(values: Sequence[Any]) -> list[str | None]:
    for position, value in enumerate(values):
        if isinstance(value, list | dict):
            raise BadValue(position, "is not one class")
    return [None if is_missing(value) else _name(value) for value in values]


def name_lists(values: Sequence[Any]) -> list[list[str]]:
    """Text is cut at the first of ; | , that the column has, or else at spaces."""
    whole = "".join(value for value in values if isinstance(value, str))
    separator = next((candidate for candidate in ";|," if candidate in whole), None)
    lists = (value if isinstance(value, list) else _entries(value, separator) for value in values)
    return [[name for entry in entries if (name := _name(entry))] for entries in lists]


def numbers(values: Sequence[Any]) -> list[float]:
    """Reads a column's cells as numbers.

    The column as a whole tells whether a comma is its decimal mark. 1,234 alone does not, and is refused.
    """
    # JSON and Parquet have real numbers, which say nothing of how the text cells beside them are written.
    cells = ["nan" if is_missing(value) or type(value) in _NUMBER_TYPES else _plain(str(value)) for value in values]
    marks = {re.findall("[.,]", cell)[-1] for cell in cells if re.search("[.,]", cell) and not _is_grouped(cell)}
    decimal = marks.pop() if len(marks) == 1 else None
    if not marks and any(map(str.isdecimal, cells)):  # 800 beside 1.200
        for position, cell in enumerate(cells):
            if "." in cell and _is_grouped(cell):
                raise BadValue(position, "is not a plain number here: its point could be a thousands separator")
    grouping = {".": ",", ",": "."}.get(decimal or "", "")
    grouped = re.compile(rf"[+-]?[1-9]\d{{0,2}}([ '{grouping}]\d{{3}})+(\{decimal or '.'}\d*)?")

    def read(position: int, cell: str) -> float:
        if type(values[position]) in _NUMBER_TYPES:
            return _number(position, values[position])
        cell = re.sub(f"[ '{grouping}]", "", cell) if grouped.fullmatch(cell) else cell
        return math.nan if cell.lower() in _NO_NUMBER else _number(position, cell.replace(decimal or ".", "."))

    return [read(position, cell) for position, cell in enumerate(cells)]


def _is_grouped(cell: str) -> bool:
    """Whether its only mark could be a thousands separator."""
    return bool(_MAYBE_THOUSANDS.fullmatch(cell.replace(".", ",")))


def vectors(values: Sequence[Any]) -> list[list[float]]:
    found = [[_number(i, entry) for entry in entries] for i, entries in enumerate(name_lists(values))]
    length = next((len(vector) for vector in found if vector), 0)
    for position, vector in enumerate(found):
        if vector and len(vector) != length:
            raise BadValue(position, f"has {len(vector)} numbers, but the first has {length}")
    return [vector or [math.nan] * length for vector in found]


def texts(values: Sequence[Any]) -> list[str]:
    for position, value in enumerate(values):
        if isinstance(value, list | dict):
            raise BadValue(position, "is not one text")
    return ["" if is_missing(value) else str(value).encode("utf-8", "replace").decode() for value in values]


def _name(value: Any) -> str:
    return unicodedata.normalize("NFC", str(value)).strip()


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\u2212", "-").strip()


def _entries(value: Any, separator: str | None) -> list[str]:
    """Splits a cell into its entries, also if it is a list as JSON, Python or NumPy prints it."""
    text = "" if is_missing(value) else str(value).strip()
    if not (text.startswith("[") and text.endswith("]")):
        return text.split(separator)
    quoted = re.findall(r"\"([^\"]*)\"|'([^']*)'", text)
    return [double or single for double, single in quoted] or text[1:-1].split(separator)


def _number(position: int, value: str | float) -> float:
    try:
        if math.isinf(number := float(value)):
            raise ValueError
    except (ValueError, OverflowError):
        raise BadValue(position, "is not a plain number, such as 1234.5") from None
    return number
