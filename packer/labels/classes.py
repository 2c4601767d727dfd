"""Gives each class its id."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from packer.errors import BuildError
from packer.labels import values as cells
from packer.labels.labels import Labels
from packer.sources.names import spelled_twice, spelling_key
from packer.sources.source import Column
from readers.format.fields import NO_LABEL, Field
from readers.format.fields.boxes import BACKGROUND

_MAX_CLASS_ID = 1_000_000


@dataclass(frozen=True)
class ClassList:
    """Classes that an option has fixed, in the order of their ids."""

    names: tuple[str, ...]
    option: str  # "--classes" or "--like"


def find_classes(names: Collection[str], classes: Sequence[str], *, are_distinct: bool) -> dict[str, int]:
    """Returns the id of each of `names` that is in `classes`, also in another letter case or spelling.

    Another spelling does not count for single letters, such as a and A, or where it fits two classes. If the names
    `are_distinct` classes, it does not count where another of them could be the same class either.
    """
    exact = {name: i for i, name in enumerate(classes)}
    by_spelling = {spelling_key(name): i for i, name in enumerate(classes)}
    spellings, rivals = Counter(map(spelling_key, classes)), Counter(map(spelling_key, names))
    ids = {}
    for name in names:
        key = spelling_key(name)
        if name in exact:
            ids[name] = exact[name]
        elif len(key) > 1 and spellings[key] == 1 and not (are_distinct and rivals[key] > 1):
            ids[name] = by_spelling[key]
    return ids


def box_field(name: str, column: Column, fixed: ClassList | None) -> tuple[Field, list[Any]]:
    """Returns the field, and each image's objects with its class names.

    Class 0 is the background, as in torchvision.
    """
    source_ids = dict(zip(column.classes or (), column.category_ids, strict=True))
    classes = tuple(c for c in (fixed.names if fixed else source_ids) if c != BACKGROUND)
    ids = find_classes(source_ids, classes, are_distinct=True)
    used = {box.name for objects in column.values for box in objects.boxes}
    if unknown := [c for c in source_ids if c in used and c not in ids]:
        raise BuildError(
            f"{fixed.option if fixed else 'The source'} has no class {', '.join(map(repr, unknown[:10]))}."
        )
    category_ids = {i: source_ids[c] for c, i in ids.items()}
    field = Field(name, "boxes", (BACKGROUND, *classes), (None, *map(category_ids.get, range(len(classes)))))
    if all(classes[ids[c]] == c for c in used):
        return field, list(column.values)
    return field, [
        objects._replace(boxes=[box._replace(name=classes[ids[box.name]]) for box in objects.boxes])
        for objects in column.values
    ]


def class_field(
    name: str, kind: str, column: Column, fixed: ClassList | None, numeric: bool
) -> tuple[Field, list[Any]]:
    """Returns the field, and each item's class id or list of them."""
    if kind == "class":
        single: Sequence[Any] = column.values if column.classes else cells.names(column.values)
        used = set(single) - {None}
    else:
        lists = cells.name_lists(column.values)
        used = {entry for entries in lists for entry in entries}
    is_two_class = not fixed or (len(fixed.names) == 2 and not used & set(fixed.names))
    if kind == "class" and not column.classes and is_two_class and cells.are_signs(used):
        classes = fixed.names if fixed else ("-1", "1")
        ids = {value: int(cells.as_integer(value) == 1) for value in used}
    elif fixed:
        classes, ids = fixed.names, _ids_among(fixed, name, used, column, numeric)
    elif column.classes and not (numeric and kind == "class"):
        classes, ids = column.classes, _ids_among(ClassList(column.classes, "The source"), name, used, column, False)
    else:
        classes, ids = _ids_from_values(name, used, numeric)
    if kind == "class":
        return Field(name, kind, classes), [ids.get(value, NO_LABEL) for value in single]
    return Field(name, kind, classes), [sorted({ids[e] for e in entries} - {NO_LABEL}) for entries in lists]


def with_earlier_ids(earlier: Field, labels: Labels) -> tuple[Field, list[int]]:
    """Returns a pack's field with any new classes after its own, and the id there of each of the labels' classes."""
    classes_by_id = dict(enumerate(earlier.classes))
    known = find_classes(labels.field.classes, earlier.classes, are_distinct=True)
    ids = []
    for name in labels.field.classes:
        ids.append(known.get(name, len(classes_by_id)))
        classes_by_id[ids[-1]] = name
    _check_ids_are_as_promised(earlier, labels, ids)
    return replace(earlier, classes=tuple(classes_by_id.values())), ids


def _check_ids_are_as_promised(earlier: Field, labels: Labels, ids: list[int]) -> None:
    """Integer labels keep their values, and listed classes their order. Neither may give way to the pack's ids."""
    fresh = labels.field
    moved = [name for position, name in enumerate(fresh.classes) if ids[position] != position]
    if moved and labels.fixed_ids:
        raise BuildError(
            f"The class {moved[0]!r} of {fresh.name!r} must have the id {fresh.classes.index(moved[0])}, but the "
            f"pack's classes, whose ids never shift, are: {', '.join(earlier.classes[:10])}. Mend the source, or pass "
            "--classes FILE with those first."
        )
    were_integers = earlier.classes == tuple(map(str, range(len(earlier.classes))))
    if were_integers and labels.from_cells and (names := [name for name in fresh.classes if not name.isdecimal()]):
        raise BuildError(f"The pack's classes are numbers that keep their values, but {names[0]!r} is none. Mend it.")


def _ids_among(fixed: ClassList, name: str, used: Collection[str], column: Column, numeric: bool) -> dict[str, int]:
    classes, integers = fixed.names, _integers(used)
    # Only --classes is the user's word that two spellings in a column are one class.
    ids = find_classes(used, classes, are_distinct=bool(column.classes) or fixed.option == "--like")
    # Integers are positions in a list of names, but a list of other numbers cannot be told from a wrong one.
    misplaced = [c for i, c in enumerate(classes) if cells.as_integer(c) not in (None, i)]
    if numeric and misplaced:
        raise BuildError(
            f"--numeric-classes would give the class {misplaced[0]} that number as its id, but {fixed.option} gives "
            f"it {classes.index(misplaced[0])}. Leave out --numeric-classes, or build both packs with it."
        )
    if numeric:
        _check_all_integers(name, used, integers)
    elif len(ids) == len(used):
        return ids
    all_integers = len(integers) == len(used)
    if all_integers and not misplaced and all(NO_LABEL <= i < len(classes) for i in integers.values()):
        return integers
    unknown = sorted(set(used) - set(ids))
    if not misplaced:  # name only the cells that keep the rest from being positions
        unknown = [value for value in unknown if not NO_LABEL <= integers.get(value, -2) < len(classes)] or unknown
    raise BuildError(
        f"{fixed.option} has no class {', '.join(map(repr, unknown[:10]))}. "
        f"It has: {', '.join(map(repr, classes[:10]))}{', ...' if len(classes) > 10 else ''}."
        + (" Integer labels count from 0." if all_integers else "")
        + " Mend the label, or list every class in a file and pass --classes FILE."
    )


def _ids_from_values(name: str, used: Collection[str], numeric: bool) -> tuple[tuple[str, ...], dict[str, int]]:
    """Returns the classes, and the id of each value in `used`."""
    integers = _integers(used)
    if len(integers) == len(used):
        if invalid := [value for value, number in integers.items() if not NO_LABEL <= number <= _MAX_CLASS_ID]:
            raise BuildError(
                f"Integer classes keep their values, but {name!r} holds {invalid[0]}, outside 0..{_MAX_CLASS_ID:,}. "
                f"List the classes with --classes FILE, or pass --label {name}:number."
            )
        return tuple(map(str, range(max(integers.values(), default=-1) + 1))), integers
    if numeric or (len(integers) > 2 and len(used) - len(integers) == 1):
        _check_all_integers(name, used, integers)
    if twins := spelled_twice(sorted(used)):
        raise BuildError(
            f"{name!r} has both {twins[0]!r} and {twins[1]!r}. Mend it, or list the classes with --classes FILE."
        )
    return tuple(sorted(used)), {value: i for i, value in enumerate(sorted(used))}


def _integers(values: Collection[str]) -> dict[str, int]:
    return {value: number for value in values if (number := cells.as_integer(value)) is not None}


def _check_all_integers(name: str, used: Collection[str], integers: dict[str, int]) -> None:
    if others := set(used) - set(integers):
        raise BuildError(
            f"The classes of {name!r} are numbers, but {min(others)!r} is none. "
            "Mend it, or list the classes with --classes FILE."
        )
