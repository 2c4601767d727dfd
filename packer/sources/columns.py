"""A source's columns, and which of them are labels and splits, going by their names."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from packer.errors import BuildError
from packer.sources.names import column_key, spelling_key
from packer.sources.source import Column

CLASS_NAMES = frozenset(
    {"label", "labels", "class", "classes", "classname", "classid", "cls", "category", "target", "tags"}
)
TEXT_NAMES = frozenset({"caption", "text", "txt", "prompt", "description", "transcription"})
SPLIT_NAMES = frozenset({"split", "subset", "set", "partition"})
NO_LABEL_NAMES = frozenset({"id", "index", "imageid", "unnamed0", "indexlevel0", "width", "height", "url"})
_CLASS_AND_BOXES = re.compile(r"([^\d\s.+-]\S*)(?: +[\d.]+){4}(?: +\1(?: +[\d.]+){4})* *")


def find_column(columns: Collection[str], wanted: str) -> str:
    for name in columns:
        if column_key(name) == column_key(wanted):
            return name
    others = f"It has: {', '.join(columns)}." if columns else "It has nothing that could be a label."
    if "boxes" in columns:
        others += " --label instances and --label keypoints add those to the boxes."
    raise BuildError(f"The source has no column {wanted!r}. {others}")


def labels_by_name(columns: Collection[str]) -> list[str]:
    """Returns the columns that are the likeliest to be the label. Only if it is one is the choice obvious."""
    others = [name for name in columns if column_key(name) not in NO_LABEL_NAMES]
    classes, texts = ([name for name in others if column_key(name) in names] for names in (CLASS_NAMES, TEXT_NAMES))
    return classes or texts or others


def classes_before_boxes(values: Sequence[Any]) -> list[str] | None:
    """Returns each cell's class, if all are written as Kaggle does it: the class and four numbers, for each box."""
    classes = []
    for value in values:
        if not (isinstance(value, str) and (match := _CLASS_AND_BOXES.fullmatch(value))):
            return None
        classes.append(match[1])
    return classes


def columns_of(table: Mapping[str, list[Any]], classes: Mapping[str, tuple[str, ...]]) -> dict[str, Column]:
    """Makes columns of typed values. `classes` has the names for the columns that hold class ids."""
    return {
        name: _named(name, values, classes[name]) if name in classes else Column(values, may_indicate=True)
        for name, values in table.items()
    }


def _named(column: str, values: list[Any], classes: tuple[str, ...]) -> Column:
    """Ids stay ids if names repeat, as ImageNet's two cranes do."""
    uses = Counter(classes)
    classes = tuple(f"{name} ({i})" if uses[name] > 1 else name for i, name in enumerate(classes))
    lists = [value for value in values if isinstance(value, list)]
    if lists and all(len(row) == len(classes) > 1 and all(entry in (0, 1) for entry in row) for row in lists):
        return Column(values, classes=classes, may_indicate=True)
    if all(value is None or (isinstance(value, str) and value in uses) for value in values) and len(uses) == len(
        classes
    ):
        return Column(values, "class", classes)
    if not all(type(id_) is int for value in values for id_ in (value if isinstance(value, list) else [value or 0])):
        return Column(values, may_indicate=True)

    def name(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(name, value))
        if value is not None and value >= len(classes):
            raise BuildError(f"The column {column!r} holds {value}, but names only {len(classes)} classes.")
        return None if value is None or value < 0 else classes[value]

    return Column(list(map(name, values)), "multi-label" if lists else "class", classes)


def take_splits(table: dict[str, list[Any]], wanted: str | None) -> list[str] | None:
    """Removes the split column from `table`, and returns it with one spelling for each split."""
    names = [find_column(table, wanted)] if wanted else [name for name in table if column_key(name) in SPLIT_NAMES]
    if len(names) > 1:
        raise BuildError(f"The split could be any of: {', '.join(names)}. Choose with --split-column.")
    if not names:
        return None
    texts = ["" if value is None else str(value).strip() for value in table.pop(names[0])]
    if any(texts) and not all(texts):
        raise BuildError(f"Data row {texts.index('') + 1} has nothing in the split column {names[0]!r}. Fill it in.")
    spellings: dict[str, str] = {}
    return [spellings.setdefault(spelling_key(text), text) for text in texts]
