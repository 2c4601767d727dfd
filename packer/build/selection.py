"""Which items and labels to take from where, and how the header remembers that for `packer update`."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from packer.labels import values as cells
from packer.labels.choose import LabelOptions
from packer.sources.source import Source
from readers.format.fields import Field, read_labels
from readers.format.header import Header
from readers.format.pack import Pack
from readers.format.recipe import Recipe

_PLAIN_OPTIONS = ("path_column", "split_column", "val_fraction", "mask_suffix")


@dataclass(frozen=True)
class MaxBad:
    amount: float
    percent: bool = False


@dataclass(frozen=True, kw_only=True)
class Selection:
    source: Path
    labels: LabelOptions
    root: Path | None = None
    path_column: str | None = None
    split_column: str | None = None
    val_fraction: float | None = None
    masks: Path | None = None
    mask_suffix: str | None = None
    max_bad: MaxBad | None = None

    def remembered(self) -> dict[str, Any]:
        return {
            "path": str(self.source.resolve()),
            "root": self.root and str(self.root.resolve()),
            "masks": self.masks and str(self.masks.resolve()),
            "numeric_classes": self.labels.numeric_classes,
            **{name: getattr(self, name) for name in _PLAIN_OPTIONS},
            "max_bad": self.max_bad and asdict(self.max_bad),
            "label_options": asdict(self.labels),
        }

    @classmethod
    def recall(cls, header: Header) -> "Selection":
        known = header.source
        if given := known.get("label_options"):
            labels = LabelOptions(**{**given, "like": tuple(Field(**field) for field in given["like"])})
        else:
            labels = _options_from_fields(header)
        return cls(
            source=Path(known["path"]),
            root=known["root"] and Path(known["root"]),
            masks=known["masks"] and Path(known["masks"]),
            labels=labels,
            max_bad=MaxBad(**known["max_bad"]) if known.get("max_bad") else None,
            **{name: known[name] for name in _PLAIN_OPTIONS},
        )


def recover_options(selection: Selection, pack: Pack, source: Source) -> Selection:
    """For a header without `label_options`: adds those that the pack's own labels show to have been given."""
    if "label_options" in pack.header.source:
        return selection
    if pack.header.has_masks and _ignores_white_alone(pack):
        selection = replace(selection, labels=replace(selection.labels, ignore_index_given=True))
    return _recover_classes(selection, pack.header, source)


def _ignores_white_alone(pack: Pack) -> bool:
    """Whether a mask of only 0 and 255 is packed among masks of class ids."""
    number = len(pack.header.fields) - 1
    if pack.header.fields[number].binary:
        return False
    class_ids = read_labels(pack, number, range(pack.header.samples))
    plain = (sample for sample, ids in enumerate(class_ids) if not ids.any())
    return any((pack.mask(sample)[pack.geometry(sample).window] == 255).any() for sample in plain)


def _recover_classes(selection: Selection, header: Header, source: Source) -> Selection:
    """Integers that did not keep their values were given --classes."""
    field = next((field for field in header.fields if field.classes), None)
    if selection.labels.classes or not field or field.name not in source.columns:
        return selection
    column = source.columns[field.name]
    if field.kind not in ("class", "multi-label") or field.classes == tuple(map(str, range(len(field.classes)))):
        return selection
    if column.classes and any(cells.as_integer(name) is not None for name in field.classes):  # numbered folders
        return selection
    names = [name for names in cells.name_lists(column.values) for name in names]
    if 2 * sum(cells.as_integer(name) is not None for name in names) <= len(names):
        return selection
    return replace(selection, labels=replace(selection.labels, classes=field.classes))


def _options_from_fields(header: Header) -> LabelOptions:
    """For a header without `label_options`: the options that give its fields."""
    columns = tuple((field.name, field.kind) for field in header.fields if field.kind != "mask")
    return LabelOptions(
        columns=columns or (("none", None),),
        numeric_classes=header.source["numeric_classes"],
        masks=header.has_masks,
        ignore_index_given=header.recipe.ignore_index != Recipe().ignore_index,
        mask_classes=header.fields[-1].classes if header.recipe.mask_colours else (),
    )
