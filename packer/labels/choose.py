"""Chooses the label fields, and the kind of each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from packer.errors import BuildError
from packer.labels import values as cells
from packer.labels.classes import ClassList, box_field, class_field
from packer.sources.columns import find_column, obvious_labels
from packer.sources.source import Column, Source
from readers.format.fields import NO_LABEL, Field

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
    like_palette: tuple[tuple[int, int], ...] = ()  # the palette indices in that pack's masks, with their colours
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
    from_cells: bool = False  # whether the classes are just the values that occur in the column
    fixed_ids: bool = False  # whether the ids were promised: by an option, or by integers that keep their values


@dataclass(frozen=True, kw_only=True)
class MaskLabels(Labels):
    """Its values come from the workers."""

    named_by: str | None  # the option that lists every class, if any
    ignore_index_given: bool
    earlier_palette: tuple[tuple[int, int], ...]


def choose_labels(source: Source, options: LabelOptions) -> list[Labels]:
    """Returns the fields with their values."""
    chosen: list[Labels] = []
    wanted, likes = _wanted(source, options), [field for field in options.like if field.kind != "mask"]
    for name, kind in wanted.items():
        column = source.columns[name]
        if all(map(cells.is_missing, column.values)):
            raise BuildError(f"The label column {name!r} is empty. Choose another with --label, or pass --label none.")
        like = next((f for f in likes if f.name == name or len(likes) == len(wanted) == 1), None)
        if like and (like.kind == "boxes") != (column.kind == "boxes"):
            like = None
        try:
            if column.kind == "boxes" or not kind:
                kind = column.kind or (like.kind if like else cells.guess_kind(name, column.values))
            chosen.append(_read_column(name, kind, column, _fixed_classes(options, chosen, like), options))
        except cells.BadValue as error:
            raise BuildError(
                f"The label {name!r} of {source.items[error.position].path}, "
                f"{str(column.values[error.position])[:80]!r}, {error}. "
                f"Mend it, or choose another kind with --label {name}:KIND."
            ) from None
    if options.like and not (chosen or options.columns or options.masks):
        remedy = "Give class folders or a manifest" if likes else "Pass --masks"
        raise BuildError(
            f"The pack of --like has the label {options.like[0].name!r}, but this source has no labels. "
            f"{remedy}, or pass --label none."
        )
    if options.masks:
        chosen.append(_mask_labels(options, chosen))
    if (options.classes or options.numeric_classes) and not any(labels.field.classes for labels in chosen):
        raise BuildError("--classes and --numeric-classes need class labels, but the source gives none.")
    return chosen


def label_notes(chosen: Sequence[Labels], source: Source, options: LabelOptions) -> list[str]:
    """Returns what the user should know about the `chosen` labels."""
    wanted = _wanted(source, options)
    notes = [
        note
        for name, own in zip(wanted, chosen, strict=False)
        for note in _notes(own, source.columns[name], source.kind)
    ]
    if unused := [name for name in source.columns if name not in wanted]:
        notes.append(f"Columns not used, which --label can add: {', '.join(unused)}")
    return notes


def _fixed_classes(options: LabelOptions, chosen: list[Labels], like: Field | None) -> ClassList | None:
    """Returns the classes that the options give to the field after those already `chosen`."""
    if options.classes and not any(labels.field.classes for labels in chosen):
        return ClassList(options.classes, "--classes")
    return ClassList(like.classes, "--like") if like and like.classes else None


def _read_column(name: str, kind: str, column: Column, fixed: ClassList | None, options: LabelOptions) -> Labels:
    if kind in _PLAIN_KINDS:
        return Labels(Field(name, kind), _PLAIN_KINDS[kind](column.values))
    if column.kind == "boxes":
        return Labels(*box_field(name, column, fixed), fixed_ids=bool(fixed))
    field, values = class_field(name, kind, column, fixed, options.numeric_classes)
    from_cells = not fixed and (not column.classes or options.numeric_classes)
    keeps_values = from_cells and field.classes == tuple(map(str, range(len(field.classes))))
    return Labels(field, values, from_cells=from_cells, fixed_ids=bool(fixed) or keeps_values)


def _mask_labels(options: LabelOptions, chosen: list[Labels]) -> MaskLabels:
    like = next((field for field in options.like if field.kind == "mask"), None)
    field = like or Field("mask", "mask")
    if any(labels.field.name == field.name for labels in chosen):
        raise BuildError(f"The column {field.name!r} cannot be a label beside --masks. Rename it.")
    fixed = _fixed_classes(options, chosen, like)
    if options.mask_classes:  # whose ids are the table's lines, whatever another pack's masks held
        field, fixed = replace(field, binary=None), ClassList(options.mask_classes, "--mask-colours")
    return MaskLabels(
        replace(field, classes=fixed.names if fixed else ()),
        [],
        named_by=fixed.option if fixed else None,
        ignore_index_given=options.ignore_index_given,
        earlier_palette=options.like_palette,
    )


def _wanted(source: Source, options: LabelOptions) -> dict[str, str | None]:
    if options.columns == (("none", None),):
        return {}
    if options.columns:
        return {find_column(source.columns, name): kind for name, kind in options.columns}
    if options.like and all(field.name in source.columns for field in options.like if field.kind != "mask"):
        return dict.fromkeys(field.name for field in options.like if field.kind != "mask")
    return dict.fromkeys(obvious_labels(source.columns) if source.labels is None else source.labels)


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
