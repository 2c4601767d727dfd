"""Rows of numbers, one for each class, as a label: a one-hot class, a multi-label or a vector."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from packer.errors import BuildError
from packer.labels import values as cells
from packer.options import LabelSpec
from packer.sources.columns import find_column
from packer.sources.source import Column

_WORDS = {"true": 1, "false": 0, "yes": 1, "no": 0}


def columns_in(label: LabelSpec, columns: dict[str, Column]) -> list[str]:
    """Returns those of --label NAME=COLUMN,COLUMN. FIRST..LAST stands for those and all between."""
    order, names = list(columns), list[str]()
    for entry in label.columns:
        first, dots, last = entry.partition("..") if entry not in columns else (entry, "", "")
        start, end = (order.index(find_column(columns, name)) for name in (first, last if dots else first))
        names += order[min(start, end) : max(start, end) + 1]
    if len(set(names)) < len(names):
        raise BuildError(f"--label {label.name} names a column twice.")
    return names


def combined(label: LabelSpec, columns: dict[str, Column]) -> Column:
    """Returns `columns` as the one column of that label."""
    numbers = []
    for name in columns:
        try:
            numbers.append(_numbers(columns[name].values))
        except cells.BadValue as error:
            cell = columns[name].values[error.position]
            raise BuildError(
                f"The column {name!r} of --label {label.name} holds {cell!r}, which is no number."
            ) from None
    return from_rows(label.name, np.array(numbers).T, tuple(columns), label.kind)


def one_hot(columns: dict[str, Column]) -> Column | None:
    """Returns a class column, if exactly one of the columns is 1 in each row that has any, and the others are 0."""
    try:
        rows = np.array([_numbers(column.values) for column in columns.values()]).T
    except cells.BadValue:
        return None
    filled = rows[~np.isnan(rows).all(1)]
    is_one_hot = len(filled) and np.isin(filled, (0, 1)).all() and (filled.sum(1) == 1).all()
    return from_rows("label", rows, tuple(columns), "class") if is_one_hot else None


def of_arrays(name: str, column: Column, kind: str | None) -> Column:
    """Returns a column of Python's or NumPy's lists of 0 and 1 as what they indicate, and any other as it is."""
    lists = [value for value in column.values if value is not None]
    length = len(lists[0]) if lists and isinstance(lists[0], list) else 0
    if length < 2 or not all(
        isinstance(row, list) and len(row) == length and all(e in (0, 1) for e in row) for row in lists
    ):
        return column
    rows = np.array([value or [np.nan] * length for value in column.values], float)
    classes = column.classes if column.classes and len(column.classes) == length else tuple(map(str, range(length)))
    return from_rows(name, rows, classes, kind)


def from_rows(name: str, rows: np.ndarray, classes: tuple[str, ...], kind: str | None) -> Column:
    """`rows` is float [N, classes], with NaN for an empty cell. "No" is 0, -1 or an empty cell, but one throughout."""
    is_yes, is_filled = rows == 1, ~np.isnan(rows).all(1)
    others = np.unique(rows[is_filled][~is_yes[is_filled]])
    is_binary = len(others) <= 1 and all(value in (0, -1) or np.isnan(value) for value in others)
    counts = is_yes.sum(1)
    if kind == "vector" or (kind is None and not is_binary):
        return Column(rows.tolist(), "vector")
    if kind not in (None, "class", "multi-label"):
        raise BuildError(f"Several columns make a class, a multi-label or a vector, but not the {kind} {name!r}.")
    if not is_binary:
        found = ", ".join("empty cells" if np.isnan(value) else f"{value:g}" for value in others[:4])
        raise BuildError(f"The label {name!r} has {found} beside 1, so not every cell says yes or no. Use :vector.")
    if kind == "class" and counts.max() > 1:
        raise BuildError(f"Row {counts.argmax() + 1} has {counts.max()} classes of {name!r}. Use :multi-label.")
    if kind is None and counts.max() <= 1 and not counts[is_filled].all():
        raise BuildError(
            f"Each row has one class of {name!r} or none. Add :class to give those -1, or :multi-label for all zeros."
        )
    if kind == "multi-label" or counts.max() > 1:
        return Column([[classes[i] for i in np.flatnonzero(row)] for row in is_yes], "multi-label", classes)
    ids = is_yes.argmax(1).tolist()
    return Column(
        [classes[i] if count else None for i, count in zip(ids, counts.tolist(), strict=True)], "class", classes
    )


def _numbers(values: Sequence[Any]) -> list[float]:
    return cells.numbers([_WORDS.get(str(value).strip().lower(), value) for value in values])
