"""Chooses the label fields, and the kind of each."""

import shlex
from typing import NamedTuple

from packer.errors import AmbiguousSource, BuildError, Meaning
from packer.kinds import BUILDERS
from packer.kinds.builder import Choice
from packer.labels import indicators
from packer.labels import values as cells
from packer.labels.classes import ClassList
from packer.labels.labels import Labels
from packer.options import ATTACHED_KINDS, LabelSpec, Options
from packer.sources.columns import CLASS_NAMES, classes_before_boxes, find_column, labels_by_name
from packer.sources.names import column_key
from packer.sources.source import Column, Missing, Source
from readers.format.fields import NO_LABEL, Field

_ROWS_TO_DOUBT, _ROWS_TO_DOUBT_A_CLASS_COLUMN = 5, 50


class _Wanted(NamedTuple):
    column: Column
    kind: str | None = None  # if the user gave it


def choose_labels(source: Source, options: Options) -> tuple[list[Labels], list[str]]:
    """Returns the fields with their values, and what the user should know about them."""
    chosen: list[Labels] = []
    wanted, used = _wanted(source, options)
    wanted = _with_needed(wanted, source)
    used, notes = used.union(wanted), []
    for name, (column, kind) in wanted.items():
        is_cell = not column.kind or BUILDERS[column.kind].is_cell
        if is_cell and all(map(cells.is_missing, column.values)):
            raise BuildError(f"The label column {name!r} is empty. Choose another with --label, or pass --label none.")
        like = _like(name, column, wanted, options)
        if column.may_indicate:
            column = indicators.of_arrays(name, column, kind or (like.kind if like else None))
        if not column.kind and kind in (None, "class") and (classes := classes_before_boxes(column.values)):
            column = Column(classes)
            notes.append(f"Each cell of {name!r} is a class and its boxes. Only the class is packed.")
        try:
            if not (is_cell and kind):
                kind = column.kind or (like.kind if like else _guess_kind(name, column))
            labels = BUILDERS[kind].parse(
                Choice(name, kind, column, _fixed_classes(options, chosen, like), like, options)
            )
        except cells.BadValue as error:
            if source.kind == "python" and isinstance(column.values[error.position], dict):
                raise BuildError(
                    f"The target {name!r} is no class, number, vector or text. Pass masks as a folder, with masks=, "
                    "and boxes as a COCO file."
                ) from None
            raise BuildError(
                f"The label {name!r} of {source.items[error.position].path}, "
                f"{str(column.values[error.position])[:80]!r}, {error}. "
                f"Mend it, or choose another kind with --label {name}:KIND."
            ) from None
        if labels.from_cells and kind == "class" and not (options.labels or column.is_from_names or column.classes):
            _check_classes_repeat(labels, [other for other in source.columns if other not in used])
        chosen.append(labels)
        notes += _notes(labels, column, source.kind)
    if unused := [name for name in source.columns if name not in used]:
        notes.append(f"Columns not used, which --label can add: {', '.join(unused)}")
    if options.like and not (chosen or options.labels or source.late_columns):
        option = ATTACHED_KINDS.get(options.like[0].kind)
        remedy = f"Pass {option}" if option else "Give class folders or a manifest"
        raise BuildError(
            f"The pack of --like has the label {options.like[0].name!r}, but this source has no labels. "
            f"{remedy}, or pass --label none."
        )
    if (
        (options.classes or options.numeric_classes)
        and not source.late_columns
        and not any(labels.field.classes for labels in chosen)
    ):
        raise BuildError("--classes and --numeric-classes need class labels, but the source gives none.")
    return chosen, notes


def _guess_kind(name: str, column: Column) -> str:
    is_class = column.is_from_names and column_key(name) in CLASS_NAMES
    return "class" if is_class else cells.guess_kind(name, column.values)


def _check_classes_repeat(labels: Labels, unused: list[str]) -> None:
    """A column with another value in nearly every row holds ids, texts or quantities."""
    name, ids = labels.field.name, [value for value in labels.values if value != NO_LABEL]
    rows_to_tell = _ROWS_TO_DOUBT_A_CLASS_COLUMN if column_key(name) in CLASS_NAMES else _ROWS_TO_DOUBT
    if len(ids) >= rows_to_tell and len(set(ids)) > 0.9 * len(ids):
        other = "number" if labels.fixed_ids else "text"
        raise AmbiguousSource(
            f"The column {name!r} would give {len(set(ids)):,} classes for {len(ids):,} images.",
            [
                *(Meaning(f"If {column} is the label", {"label": column}) for column in unused[:3]),
                Meaning(f"If it is a {other}", {"label": f"{name}:{other}"}),
                Meaning("If it is no label", {"label": "none"}),
                Meaning("To go ahead, with those classes", {"label": f"{name}:class"}),
            ],
        )


def _fixed_classes(options: Options, chosen: list[Labels], like: Field | None) -> ClassList | None:
    """Returns the classes that the options give to the field after those already `chosen`."""
    if options.classes and not any(labels.field.classes for labels in chosen):
        return ClassList(options.classes, "--classes")
    return ClassList(like.classes, "--like") if like and like.classes else None


def _like(name: str, column: Column, wanted: dict[str, "_Wanted"], options: Options) -> Field | None:
    """Returns the field's counterpart in the pack of --like. A pack's only plain label may have any name."""
    if column.kind and not BUILDERS[column.kind].is_cell:
        return next((field for field in options.like if (field.name, field.kind) == (name, column.kind)), None)
    fields = [field for field in options.like if BUILDERS[field.kind].is_cell]
    others = sum(not request.column.kind or BUILDERS[request.column.kind].is_cell for request in wanted.values())
    return next((field for field in fields if field.name == name or len(fields) == others == 1), None)


def _wanted(source: Source, options: Options) -> tuple[dict[str, _Wanted], set[str]]:
    """Returns the labels by name, and the source's columns that they or --group use."""
    columns = source.columns
    used = {find_column(columns, options.group)} if options.group and not source.late_columns else set()
    if options.labels == (LabelSpec("none"),) or source.late_columns:
        return {}, used
    if options.labels:
        wanted = {}
        for label in options.labels:
            names = indicators.columns_in(label, columns) if label.columns else [find_column(columns, label.name)]
            used.update(names)
            if label.columns:
                wanted[label.name] = _Wanted(indicators.combined(label, _of_files(source, names)))
            else:
                wanted[names[0]] = _Wanted(columns[names[0]], label.kind)
        return wanted, used
    names = [field.name for field in options.like if field.kind not in ATTACHED_KINDS or field.name in columns]
    if not (options.like and columns.keys() >= set(names)):
        free = [name for name in columns if name not in used and name not in source.attached]
        names = labels_by_name(free) if source.labels is None else list(source.labels)
        if source.labels is None and len(names) > 1:
            return {"label": _Wanted(_one_hot_class(_of_files(source, names)))}, used.union(names)
    return {name: _Wanted(columns[name]) for name in names}, used.union(names)


def _with_needed(wanted: dict[str, _Wanted], source: Source) -> dict[str, _Wanted]:
    """Puts first the columns that others need, and last those that an option has attached."""
    kinds = [request.column.kind for request in wanted.values() if request.column.kind]
    needed = [name for kind in kinds if (name := BUILDERS[kind].needs)]
    names = [*needed, *(name for name in wanted if name not in source.attached), *source.attached]
    return {name: wanted.get(name) or _Wanted(source.columns[name]) for name in names}


def _of_files(source: Source, names: list[str]) -> dict[str, Column]:
    """Returns those columns without the cells of rows that have no file. A row of totals says nothing of the kind."""
    has_file = [not isinstance(item.locator, Missing) for item in source.items]
    return {
        name: Column([cell if has else None for cell, has in zip(source.columns[name].values, has_file, strict=True)])
        for name in names
    }


def _one_hot_class(columns: dict[str, Column]) -> Column:
    if column := indicators.one_hot(columns):
        return column
    names = list(columns)
    raise BuildError(
        f"The label could be any of: {', '.join(names)}. Choose with --label COLUMN, or --label none. To make one "
        f"label of columns of numbers, pass --label {shlex.quote(f'label={names[0]}..{names[-1]}')}."
    )


def _count_missing(labels: Labels, column: Column) -> int:
    return labels.values.count(NO_LABEL) if labels.field.kind == "class" else sum(map(cells.is_missing, column.values))


def _notes(labels: Labels, column: Column, source_kind: str) -> list[str]:
    field, notes = labels.field, []
    if field.kind == "class" and not column.classes:
        used = set(labels.values)
        if unused := len(field.classes) - len(used - {NO_LABEL}):
            notes.append(
                f"Class ids of {field.name!r} that no item has: {unused:,} of {len(field.classes):,}. If it is a "
                f"quantity or a code, pass --label {field.name}:number or {field.name}:text."
            )
    if (
        field.kind == "class"
        and not column.classes
        and cells.are_signs(column.values)
        and NO_LABEL not in labels.values
    ):
        notes.append(
            f"{field.name!r} holds only -1 and 1, so -1 is taken for the class 0, and not for a missing label."
        )
    stored = {"class": "-1", "number": "NaN", "vector": "NaN", "text": "an empty text"}.get(field.kind)
    if stored and not column.classes and (missing := _count_missing(labels, column)):
        notes.append(f"Items without a value for {field.name!r}, which get {stored}: {missing:,}")
    renumbered = [(i, c) for i, c in enumerate(field.classes) if c.isdecimal() and int(c) != i]
    if (
        renumbered
        and field.classes == column.classes
        and source_kind in ("folder", "archive")
        and all(map(str.isdecimal, field.classes))
    ):
        notes.append(
            f"Class ids are ImageFolder's, in text order: the folder {renumbered[-1][1]} has id {renumbered[-1][0]}. "
            "Pass --numeric-classes to use the numbers themselves."
        )
    return notes
