"""An update labels its source as a fresh build would. This gives those labels the ids that the pack already has."""

from collections.abc import Sequence
from dataclasses import replace

from packer.errors import BuildError
from packer.labels.choose import Labels, MaskLabels
from packer.labels.classes import find_classes
from readers.format.fields import NO_LABEL, Field
from readers.format.header import Header


def keep_ids(fresh: Sequence[Labels], header: Header) -> list[Labels]:
    """New classes come after the pack's own. Raises BuildError if the labels are no longer the pack's."""
    found = [labels.field for labels in fresh]
    if [field.kind for field in found] != [field.kind for field in header.fields] or (
        len(found) > 1 and [field.name for field in found] != [field.name for field in header.fields]
    ):
        options = " ".join(f"--label {_as_option(field)}" for field in header.fields if field.kind != "mask")
        raise BuildError(
            f"The pack has {_described(header.fields)}, but its source now gives {_described(found)}. "
            f"Mend the source, or pass {options or '--label none'} to read it as before."
        )
    return [_with_ids_of(field, labels, header) for field, labels in zip(header.fields, fresh, strict=True)]


def _with_ids_of(earlier: Field, labels: Labels, header: Header) -> Labels:
    fresh = labels.field
    if isinstance(labels, MaskLabels):
        classes = fresh.classes if labels.named_by else earlier.classes
        palette = header.source.get("mask_palette", ())
        return replace(labels, field=replace(earlier, classes=classes), earlier_palette=palette)
    if not earlier.classes:
        return replace(labels, field=replace(fresh, name=earlier.name))
    classes_by_id = dict(enumerate(earlier.classes))
    known = find_classes(fresh.classes, earlier.classes, are_distinct=True)
    ids = []
    for name in fresh.classes:
        ids.append(known.get(name, len(classes_by_id)))
        classes_by_id[ids[-1]] = name
    classes = tuple(classes_by_id.values())
    _check_ids_are_as_promised(earlier, labels, ids)
    field = replace(earlier, classes=classes)
    if field.kind == "boxes":  # whose values name their classes
        category_ids = dict(zip(ids, fresh.category_ids, strict=True))
        return replace(labels, field=replace(field, category_ids=tuple(map(category_ids.get, range(len(classes))))))
    if ids == list(range(len(ids))):
        return replace(labels, field=field)
    if field.kind == "class":
        return replace(labels, field=field, values=[NO_LABEL if i == NO_LABEL else ids[i] for i in labels.values])
    return replace(labels, field=field, values=[sorted(ids[i] for i in own) for own in labels.values])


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


def _described(fields: Sequence[Field]) -> str:
    return " and ".join(f"the label {field.name} ({field.kind})" for field in fields) or "no labels"


def _as_option(field: Field) -> str:
    return field.name if field.kind == "boxes" else f"{field.name}:{field.kind}"
