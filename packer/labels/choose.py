"""Chooses the label fields, and gives each class its id."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from packer.errors import BuildError
from packer.labels import values as cells
from packer.sources.columns import find_column, obvious_labels
from packer.sources.names import spelling_key
from packer.sources.source import Column, Source
from readers.format.annotations import BACKGROUND
from readers.format.fields import NO_LABEL, Field

_MAX_CLASS_ID = 1_000_000
_PLAIN_KINDS: dict[str, Callable[[Sequence[Any]], list[Any]]] = {
    "number": cells.numbers,
    "vector": cells.vectors,
    "text": cells.texts,
}


@dataclass(frozen=True, kw_only=True)
class LabelOptions:
    columns: tuple[tuple[str, str | None], ...] = ()  # each --label's column and kind
    classes: tuple[str, ...] | None = None  # for the first field that has classes
    numeric_classes: bool = False
    like: tuple[Field, ...] = ()
    may_grow: bool = False  # whether classes that `like` lacks are added after its own
    masks: bool = False
    ignore_index_given: bool = False
    mask_classes: tuple[str, ...] = ()  # from a colour table

    @property
    def known_classes(self) -> tuple[str, ...]:
        return self.classes or next((field.classes for field in self.like if field.classes), ())


@dataclass(frozen=True)
class Labels:
    field: Field
    values: list[Any]  # for each item: a class id, a list of ids, a number, a list of numbers, a text or Objects


@dataclass(frozen=True, kw_only=True)
class MaskLabels(Labels):
    """Its values come from the workers."""

    is_named: bool  # whether the user listed every class
    ignore_index_given: bool


def choose_labels(source: Source, options: LabelOptions) -> tuple[list[Labels], list[str]]:
    """The fields with their values, and notes for the user."""
    chosen: list[Labels] = []
    notes = []
    wanted, likes = _wanted(source, options), [field for field in options.like if field.kind != "mask"]
    for name, kind in wanted.items():
        column = source.columns[name]
        if all(map(cells.is_missing, column.values)) and not options.like:
            raise BuildError(f"The label column {name!r} is empty. Choose another with --label, or pass --label none.")
        like = next((f for f in likes if f.name == name or len(likes) == len(wanted) == 1), None)
        if like and (like.kind == "boxes") != (column.kind == "boxes"):
            like = None
        given = None if any(labels.field.classes for labels in chosen) else options.classes
        try:
            kind = (
                (column.kind != "boxes" and kind)
                or column.kind
                or (like and like.kind)
                or cells.guess_kind(name, column.values)
            )
            if kind in _PLAIN_KINDS:
                chosen.append(Labels(Field(name, kind), _PLAIN_KINDS[kind](column.values)))
            elif column.kind == "boxes":
                chosen.append(_with_boxes(name, column, given, like, options.may_grow))
            else:
                fixed = given or (like.classes if like else None)
                if fixed and options.may_grow:
                    fixed = _grown(fixed, kind, column, options.numeric_classes)
                chosen.append(_with_classes(name, kind, column, fixed, options.numeric_classes))
        except cells.BadValue as error:
            raise BuildError(
                f"The label {name!r} of {source.items[error.position].path}, "
                f"{str(column.values[error.position])[:80]!r}, {error}. "
                f"Mend it, or choose another kind with --label {name}:KIND."
            ) from None
        notes += _notes(chosen[-1], column, source.kind)
    if options.masks:
        like = next((field for field in options.like if field.kind == "mask"), Field("mask", "mask"))
        given = options.mask_classes or (() if any(labels.field.classes for labels in chosen) else options.classes)
        if like.name in wanted:
            raise BuildError(f"The column {like.name!r} cannot be a label beside --masks. Rename it.")
        field = replace(like, classes=given or like.classes)
        chosen.append(MaskLabels(field, [], is_named=bool(given), ignore_index_given=options.ignore_index_given))
    if (options.classes or options.numeric_classes) and not any(labels.field.classes for labels in chosen):
        raise BuildError("--classes and --numeric-classes need class labels, but the source gives none.")
    if unused := [name for name in source.columns if name not in wanted]:
        notes.append(f"Columns not used, which --label can add: {', '.join(unused)}")
    return chosen, notes


def _wanted(source: Source, options: LabelOptions) -> dict[str, str | None]:
    if options.columns == (("none", None),):
        return {}
    if options.columns:
        return {find_column(source.columns, name): kind for name, kind in options.columns}
    if options.like and all(field.name in source.columns for field in options.like if field.kind != "mask"):
        return dict.fromkeys(field.name for field in options.like if field.kind != "mask")
    return dict.fromkeys(obvious_labels(source.columns) if source.labels is None else source.labels)


def _grown(classes: tuple[str, ...], kind: str, column: Column, numeric: bool) -> tuple[str, ...]:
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


def _with_boxes(name: str, column: Column, given: tuple[str, ...] | None, like: Field | None, may_grow: bool) -> Labels:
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
    return Labels(Field(name, "boxes", (BACKGROUND, *classes), (None, *ids)), list(column.values))


def _with_classes(name: str, kind: str, column: Column, fixed: tuple[str, ...] | None, numeric: bool) -> Labels:
    if kind == "class":
        single: Sequence[Any] = column.values if column.classes else cells.names(column.values)
        classes, ids = _class_ids(name, set(single) - {None}, fixed or (None if numeric else column.classes), numeric)
        return Labels(Field(name, kind, classes), [ids.get(value, NO_LABEL) for value in single])
    lists = cells.name_lists(column.values)
    classes, ids = _class_ids(name, {entry for entries in lists for entry in entries}, fixed or column.classes, numeric)
    return Labels(Field(name, kind, classes), [sorted({ids[e] for e in entries} - {NO_LABEL}) for entries in lists])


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
    spellings: dict[str, str] = {}
    for value in sorted(used):
        if len(value) > 1 and (twin := spellings.setdefault(spelling_key(value), value)) != value:
            raise BuildError(
                f"{name!r} has both {twin!r} and {value!r}. Mend it, or list the classes with --classes FILE."
            )
    return tuple(sorted(used)), {value: i for i, value in enumerate(sorted(used))}


def _notes(labels: Labels, column: Column, source_kind: str) -> list[str]:
    field, notes = labels.field, []
    if field.kind == "class" and not column.classes:
        used = set(labels.values)
        if unused := len(field.classes) - len(used - {NO_LABEL}):
            notes.append(
                f"Class ids of {field.name!r} that no item has: {unused:,} of {len(field.classes):,}. If it is a "
                f"quantity or a code, pass --label {field.name}:number or {field.name}:text."
            )
    stored = {"class": "-1", "number": "NaN", "vector": "NaN", "text": "an empty text"}.get(field.kind)
    missing = labels.values.count(NO_LABEL) if field.kind == "class" else sum(map(cells.is_missing, column.values))
    if stored and not column.classes and missing:
        notes.append(f"Items without a value for {field.name!r}, which get {stored}: {missing:,}")
    renumbered = [(i, c) for i, c in enumerate(field.classes) if c.isdecimal() and int(c) != i]
    if (
        renumbered
        and field.classes == column.classes
        and source_kind != "parquet"
        and all(map(str.isdecimal, field.classes))
    ):
        notes.append(
            f"Class ids are ImageFolder's, in text order: the folder {renumbered[-1][1]} has id {renumbered[-1][0]}. "
            "Pass --numeric-classes to use the numbers themselves."
        )
    return notes
