"""Cells as people write them to label values. Each function takes a whole column, and raises `BadValue`."""

import math
import re
from collections.abc import Sequence
from typing import Any

from packer.labels.naming import TEXT_NAMES
from packer.sources.names import column_key

_INTEGER = re.compile(r"[+-]?\d{1,18}([.,]0{1,2})?")
_NUMBER = re.compile(r"[+-]?(\d[\d.,' \u00a0\u202f]*|[.,]\d+)([eE][+-]?\d+)?%?")
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class BadValue(Exception):
    def __init__(self, position: int, problem: str) -> None:
        super().__init__(problem)
        self.position = position


def is_missing(value: Any) -> bool:
    """ "NA" and "None" are labels."""
    return value is None or value == "" or value != value


def as_integer(text: str) -> int | None:
    """pandas writes 3 as 3.0 once a column has a gap."""
    return int(re.split("[.,]", text)[0]) if _INTEGER.fullmatch(text) else None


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
    if all(map(_NUMBER.fullmatch, texts)) and not any(" " in text for text in texts):
        return "class" if all(as_integer(text) is not None for text in texts) else "number"
    for text, position in texts.items():
        words = re.split(r"[\s,]+", text)
        if re.search(r"[;|]|^\[", text) or (len(words) > 1 and all(w in texts or _NUMBER.fullmatch(w) for w in words)):
            raise BadValue(position, "could be class, multi-label or vector")
    return "class"


def names(values: Sequence[Any]) -> list[str | None]:
    for position, value in enumerate(values):
        if isinstance(value, list | dict):
            raise BadValue(position, "is not one class")
    return [None if is_missing(value) else str(value).strip() for value in values]


def name_lists(values: Sequence[Any]) -> list[list[str]]:
    """Text is cut at the first of ; | , that the column has, or else at spaces."""
    whole = "".join(value for value in values if isinstance(value, str))
    separator = next((candidate for candidate in ";|," if candidate in whole), None)
    lists = (value if isinstance(value, list) else _entries(value, separator) for value in values)
    return [[name for entry in entries if (name := str(entry).strip())] for entries in lists]


def numbers(values: Sequence[Any]) -> list[float]:
    with_comma = [value for value in values if isinstance(value, str) and "," in value]
    decimal_comma = (
        all(map(_DECIMAL_COMMA.fullmatch, with_comma))
        and not all(map(_MAYBE_THOUSANDS.fullmatch, with_comma))
        and not any(isinstance(value, str) and "." in value for value in values)
    )
    return [
        math.nan if is_missing(value) else _number(i, str(value).replace(",", ".") if decimal_comma else value)
        for i, value in enumerate(values)
    ]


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


def _entries(value: Any, separator: str | None) -> list[str]:
    """Also of a list as JSON, Python or numpy prints it."""
    text = "" if is_missing(value) else str(value).strip()
    if not (text.startswith("[") and text.endswith("]")):
        return text.split(separator)
    quoted = re.findall(r"\"([^\"]*)\"|'([^']*)'", text)
    return [double or single for double, single in quoted] or text[1:-1].split(separator)


def _number(position: int, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise BadValue(position, "is not a plain number, such as 1234.5") from None
