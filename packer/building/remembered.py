"""How a pack's header remembers the options that `packer update` needs."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from packer.errors import BuildError
from packer.labels import values as cells
from packer.options import PYTHON_SOURCE, LabelSpec, MaxBad, Options
from packer.sources.source import Source
from readers.format.fields import Field
from readers.format.header import Header
from readers.format.pack import Pack
from readers.format.recipe import Recipe

_PLAIN_OPTIONS = ("path_column", "split_column", "val_fraction", "mask_suffix", "numeric_classes", "patterns", "group")
_PATHS = ("root", "masks", "exclude")
_NAMED_PATHS = ("split_files", "pairs")
_NOT_COPIED = "<not copied>"
_PLAIN_LABEL_OPTIONS = ("classes", "like_palette", "ignore_index_given", "mask_classes")


def remembered(options: Options) -> dict[str, Any]:
    return {
        "path": str(options.source if options.source == PYTHON_SOURCE else options.source.resolve()),
        **{name: (path := getattr(options, name)) and str(path.resolve()) for name in _PATHS},
        **{name: getattr(options, name) for name in _PLAIN_OPTIONS},
        "split_files": [(name, str(path.resolve())) for name, path in options.split_files],
        "pairs": [(name, str(path.resolve())) for name, path in options.pairs],
        "max_bad": options.max_bad and asdict(options.max_bad),
        "label_options": {
            "columns": list(map(tuple, options.labels)),
            "like": [field.as_json() for field in options.like],
            **{name: getattr(options, name) for name in _PLAIN_LABEL_OPTIONS},
        },
    }


def without_paths(source: dict[str, Any]) -> dict[str, Any]:
    """Returns a header's `source` for a copy, which must not tell where its builder keeps things."""
    paths = {name: _NOT_COPIED for name in ("path", *_PATHS) if source.get(name)}
    named = {name: tuple((key, _NOT_COPIED) for key, _ in source[name]) for name in _NAMED_PATHS if name in source}
    return source | paths | named


def is_copy(header: Header) -> bool:
    return header.source.get("path") == _NOT_COPIED


def check_paths_are_known(options: Options) -> None:
    paths = [(name, getattr(options, name)) for name in ("source", *_PATHS)]
    paths += [*(("split", path) for _, path in options.split_files), *(("pair", path) for _, path in options.pairs)]
    if unknown := dict.fromkeys(f"--{name}" for name, path in paths if path == Path(_NOT_COPIED)):
        raise BuildError(
            f"{options.out} was made by `packer copy`, so it does not know where its source is. Use the original pack, "
            f"or `packer update` with {', '.join(unknown)}."
        )


def recall(header: Header, root: Path) -> Options:
    """Returns the options that give the pack at `root` again, with its statistics."""
    known = header.source
    if stored := known.get("label_options"):
        labels = {name: stored[name] for name in _PLAIN_LABEL_OPTIONS}
        labels["labels"] = tuple(LabelSpec(*label) for label in stored["columns"])
        labels["like"] = tuple(Field(**field) for field in stored["like"])
    else:
        labels = _options_from_fields(header)
    given = labels | {name: known[name] for name in _PLAIN_OPTIONS if name in known}
    given |= {name: Path(known[name]) for name in _PATHS if known.get(name)}
    return Options(
        source=Path(known["path"]),
        out=root,
        recipe=header.recipe,
        mean=header.statistics.mean,
        std=header.statistics.std,
        split_files=tuple((name, Path(path)) for name, path in known.get("split_files", ())),
        pairs=tuple((name, Path(path)) for name, path in known.get("pairs", ())),
        max_bad=MaxBad(**known["max_bad"]) if known.get("max_bad") else None,
        **given,
    )


def recover_options(options: Options, pack: Pack, source: Source) -> Options:
    """Adds the options that the pack's labels show to have been given, if its header has no `label_options`."""
    if "label_options" in pack.header.source:
        return options
    if (number := pack.header.field_of_kind("mask")) is not None and _ignores_white_alone(pack, number):
        options = replace(options, ignore_index_given=True)
    return _recover_classes(options, pack.header, source)


def _ignores_white_alone(pack: Pack, number: int) -> bool:
    """Whether a mask of only 0 and 255 is packed among masks of class ids."""
    if pack.header.fields[number].binary:
        return False
    class_ids = pack.labels(number, range(pack.header.samples))
    plain = (sample for sample, ids in enumerate(class_ids) if not ids.any())
    return any((pack.load(number, sample)[pack.geometry(sample).window] == 255).any() for sample in plain)


def _recover_classes(options: Options, header: Header, source: Source) -> Options:
    """Integers that did not keep their values were given --classes."""
    field = next((field for field in header.fields if field.classes), None)
    if options.classes or not field or field.name not in source.columns:
        return options
    column = source.columns[field.name]
    if field.kind not in ("class", "multi-label") or field.classes == tuple(map(str, range(len(field.classes)))):
        return options
    if column.classes and any(cells.as_integer(name) is not None for name in field.classes):  # numbered folders
        return options
    names = [name for names in cells.name_lists(column.values) for name in names]
    if 2 * sum(cells.as_integer(name) is not None for name in names) <= len(names):
        return options
    return replace(options, classes=field.classes)


def _options_from_fields(header: Header) -> dict[str, Any]:
    """Returns the options that give the fields of a header without `label_options`."""
    labels = tuple(LabelSpec(field.name, field.kind) for field in header.fields if field.kind != "mask")
    return {
        "labels": labels or (LabelSpec("none"),),
        "ignore_index_given": header.recipe.ignore_index != Recipe().ignore_index,
        "mask_classes": next((f.classes for f in header.fields if f.kind == "mask" and header.recipe.mask_colours), ()),
    }
