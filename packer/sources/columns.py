"""Which columns are labels and splits, going by their names."""

from collections.abc import Collection
from typing import Any

from packer.errors import BuildError
from packer.sources.names import column_key, spelling_key

CLASS_NAMES = frozenset(
    {"label", "labels", "class", "classes", "classname", "classid", "cls", "category", "target", "tags"}
)
TEXT_NAMES = frozenset({"caption", "text", "txt", "prompt", "description", "transcription"})
_SPLIT_NAMES = frozenset({"split", "subset", "set", "partition"})
_NO_LABEL_NAMES = frozenset({"id", "index", "imageid", "unnamed0", "width", "height", "url"})


def find_column(columns: Collection[str], wanted: str) -> str:
    for name in columns:
        if column_key(name) == column_key(wanted):
            return name
    others = f"It has: {', '.join(columns)}." if columns else "It has nothing that could be a label."
    raise BuildError(f"The source has no column {wanted!r}. {others}")


def obvious_labels(columns: Collection[str]) -> tuple[str, ...]:
    """One column or none. Raises BuildError if it is not obvious which."""
    others = [name for name in columns if column_key(name) not in _NO_LABEL_NAMES]
    classes, texts = ([name for name in others if column_key(name) in names] for names in (CLASS_NAMES, TEXT_NAMES))
    found = classes or texts or others
    if len(found) > 1:
        raise BuildError(f"The label could be any of: {', '.join(found)}. Choose with --label COLUMN, or --label none.")
    return tuple(found)


def take_splits(table: dict[str, list[Any]], wanted: str | None) -> list[str] | None:
    """Removes the split column from `table`, and returns it with one spelling for each split."""
    names = [find_column(table, wanted)] if wanted else [name for name in table if column_key(name) in _SPLIT_NAMES]
    if len(names) > 1:
        raise BuildError(f"The split could be any of: {', '.join(names)}. Choose with --split-column.")
    if not names:
        return None
    texts = ["" if value is None else str(value).strip() for value in table.pop(names[0])]
    if any(texts) and not all(texts):
        raise BuildError(f"Data row {texts.index('') + 1} has nothing in the split column {names[0]!r}. Fill it in.")
    spellings: dict[str, str] = {}
    return [spellings.setdefault(spelling_key(text), text) for text in texts]
