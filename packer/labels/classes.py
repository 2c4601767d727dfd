"""Gives each class its id."""

from collections.abc import Collection, Sequence
from typing import Any

from packer.errors import BuildError
from packer.labels import values as cells
from packer.sources.names import spelled_twice, spelling_key
from packer.sources.source import Column
from readers.format.annotations import BACKGROUND
from readers.format.fields import NO_LABEL, Field

_MAX_CLASS_ID = 1_000_000


def grown(classes: tuple[str, ...], kind: str, column: Column, numeric: bool) -> tuple[str, ...]:
    """`classes`, with those that are new in `column` after them."""
    lists = cells.name_lists(column.values) if kind == "multi-label" else [cells.names(list(set(column.values)))]
    known = set(map(spelling_key, classes))
    named = {name for names in (*lists, column.classes or ()) for name in names if name}
    new = sorted(name for name in named if spelling_key(name) not in known)
    integers = {name: number for name in new if (number := cells.as_integer(name)) is not None}
    if column.classes and not numeric:
        return (*classes, *new)
    if all(cells.as_integer(name) == i for i, name in enumerate(classes)):  # integers keep their values
        if odd := [name for name in new if name not in integers]:
            raise BuildError(f"The pack's classes are numbers that keep their values, but {odd[0]!r} is none. Mend it.")
        return (*classes, *map(str, range(len(classes), min(max(integers.values(), default=0), _MAX_CLASS_ID) + 1)))
    are_positions = len(integers) == len(new) and all(cells.as_integer(name) is None for name in classes)
    return classes if are_positions else (*classes, *new)


def box_field(name: str, column: Column, given: tuple[str, ...] | None, like: Field | None, may_grow: bool) -> Field:
    """Class 0 is the background, as torchvision's detectors have it."""
    own = dict(zip(column.classes or (), column.category_ids, strict=True))
    used = {box.name for objects in column.values for box in objects.boxes}
    classes = tuple(c for c in given or (like.classes if like else own) if c != BACKGROUND)
    known = set(map(spelling_key, classes))
    if new := [c for c in own if spelling_key(c) not in known and (c in used or (may_grow and c != BACKGROUND))]:
        if not may_grow:
            raise BuildError(f"--classes or --like has no class {', '.join(map(repr, new[:10]))}.")
        classes += tuple(new)
    own = {spelling_key(c): category for c, category in own.items()} | own
    ids = tuple(own.get(c, own.get(spelling_key(c))) for c in classes)
    return Field(name, "boxes", (BACKGROUND, *classes), (None, *ids))


def class_field(
    name: str, kind: str, column: Column, fixed: tuple[str, ...] | None, numeric: bool
) -> tuple[Field, list[Any]]:
    """Also each item's class id, or list of them."""
    if kind == "class":
        single: Sequence[Any] = column.values if column.classes else cells.names(column.values)
        classes, ids = _class_ids(name, set(single) - {None}, fixed or (None if numeric else column.classes), numeric)
        return Field(name, kind, classes), [ids.get(value, NO_LABEL) for value in single]
    lists = cells.name_lists(column.values)
    classes, ids = _class_ids(name, {entry for entries in lists for entry in entries}, fixed or column.classes, numeric)
    return Field(name, kind, classes), [sorted({ids[e] for e in entries} - {NO_LABEL}) for entries in lists]


def _class_ids(
    name: str, used: Collection[str], classes: tuple[str, ...] | None, numeric: bool
) -> tuple[tuple[str, ...], dict[str, int]]:
    """The classes, and the id of each value in `used`."""
    integers = {value: number for value in used if (number := cells.as_integer(value)) is not None}
    all_integers = len(integers) == len(used)
    if classes:
        known = {spelling_key(c): i for i, c in enumerate(classes)} | {c: i for i, c in enumerate(classes)}
        ids = {value: known.get(value, known.get(spelling_key(value))) for value in used}
        unknown = sorted(value for value, found in ids.items() if found is None)
        if not unknown:
            return classes, ids  # type: ignore[return-value]
        # Integers are positions in a list of names, but a list of other numbers cannot be told from a wrong one.
        takes_positions = all(cells.as_integer(c) in (None, i) for i, c in enumerate(classes))
        if all_integers and takes_positions and all(NO_LABEL <= i < len(classes) for i in integers.values()):
            return classes, integers
        raise BuildError(
            f"--classes or --like has no class {', '.join(map(repr, unknown[:10]))}. "
            f"It has: {', '.join(map(repr, classes[:10]))}{', ...' * (len(classes) > 10)}."
            + " Integer labels count from 0."
            * all_integers
        )
    if all_integers:
        if odd := [value for value, number in integers.items() if not NO_LABEL <= number <= _MAX_CLASS_ID]:
            raise BuildError(
                f"Integer classes keep their values, but {name!r} holds {odd[0]}, outside 0..{_MAX_CLASS_ID:,}. "
                f"List the classes with --classes FILE, or pass --label {name}:number."
            )
        return tuple(map(str, range(max(integers.values(), default=-1) + 1))), integers
    if numeric or (len(integers) > 2 and len(used) - len(integers) == 1):
        raise BuildError(
            f"The classes of {name!r} are numbers, except {min(set(used) - set(integers))!r}. "
            "Mend it, or list the classes with --classes FILE."
        )
    if twins := spelled_twice(sorted(used)):
        raise BuildError(
            f"{name!r} has both {twins[0]!r} and {twins[1]!r}. Mend it, or list the classes with --classes FILE."
        )
    return tuple(sorted(used)), {value: i for i, value in enumerate(sorted(used))}
