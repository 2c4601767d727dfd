"""Reads classes and splits off a tree of files, whether it lies on disk or in an archive."""

from collections.abc import Collection
from pathlib import Path

from packer.errors import AmbiguousSource, BuildError, Meaning
from packer.options import Options
from packer.sources.names import spelling_key
from packer.sources.pattern import matching, named_parts
from packer.sources.source import Column, Item
from packer.sources.splits import MixedNames, are_splits, is_training
from packer.sources.tree import Folder, tree_of


def arrange(options: Options, top: Folder) -> tuple[list[Item], dict[str, Column], list[str]]:
    """Returns the items, the column "label" if they lie in class folders, and notes for the user."""
    notes: list[str] = []
    if options.patterns:
        images = top.items("")
        positions, notes = matching(images, options)
        top = tree_of([images[position] for position in positions], set())
    parts = named_parts(options)
    while not (splits := _splits(options, top)) and (inner := _wrapped(top, options.known_classes)):
        top = inner
        notes += [] if parts else [f"Looked through the single folder {top.prefix}"]
    if splits:
        notes += _leave_out_loose(options, top)
    if parts & {"label", "split"} or (options.patterns and options.label_names == ("none",)):
        return [item for split, part in (splits or {"": top}).items() for item in part.items(split)], {}, notes
    items, columns, more = _in_classes(options, _class_levels(splits, options.known_classes) if splits else {"": top})
    return items, columns, notes + more


def has_classes(options: Options, top: Folder) -> bool:
    """Returns whether the folders give two classes or more."""
    try:
        return any(len(column.classes or ()) > 1 for column in arrange(options, top)[1].values())
    except BuildError:
        return False


def _in_classes(options: Options, parts: dict[str, Folder]) -> tuple[list[Item], dict[str, Column], list[str]]:
    """`parts` has the folder around the classes of each split."""
    items: list[Item] = []
    labels: list[str | None] = []
    classes: set[str] = set()
    notes = []
    for split, part in parts.items():
        if part.count() == len(part.images):
            items += part.items(split)
            labels += [None] * (len(items) - len(labels))
            notes += [f"The images in {part.prefix} have no labels."] if split else []
            continue
        if options.split_files:  # which may list them
            items += Folder(part.prefix, part.images).items(split)
            labels += [None] * (len(items) - len(labels))
        else:
            notes += _leave_out_loose(options, part, split)
        _check_spelling(options.source, classes, part)
        classes.update(part.children)
        for name, child in part.children.items():
            items += child.items(split)
            labels += [name] * (len(items) - len(labels))
    if empty := sorted(classes - set(labels)):
        notes.append(f"These class folders hold no images, but keep their class ids: {', '.join(empty)}")
    return items, {"label": Column(labels, "class", tuple(sorted(classes)))} if classes else {}, notes


def _splits(options: Options, folder: Folder) -> dict[str, Folder]:
    if "split" in named_parts(options) or any(text.startswith(folder.prefix + "{label") for text in options.patterns):
        return {}
    filled = {name: child for name, child in folder.children.items() if child.count()}
    try:
        return filled if are_splits(filled) else {}
    except MixedNames as mixed:
        is_sorted = all(filled[name].count() > 2 * len(filled[name].images) for name in mixed.splits)
        below = "/{label}/**" if is_sorted else "/**"
        raise AmbiguousSource(
            f"In {options.source / folder.prefix}, {', '.join(mixed.splits)} look like splits, but "
            f"{', '.join(mixed.others[:5])} like classes.",
            [
                Meaning(
                    "For only those splits", {"pattern": f"{folder.prefix}{{split:{'|'.join(mixed.splits)}}}{below}"}
                ),
                Meaning("If all are splits", {"pattern": f"{folder.prefix}{{split}}{below}"}),
                Meaning("If all are classes", {"pattern": f"{folder.prefix}{{label}}/**"}),
            ],
        ) from None


def _only_child(folder: Folder, classes: Collection[str]) -> Folder | None:
    """Returns the folder's one entry, unless that is a class."""
    # A folder of other files, such as meta/ beside images/, is no rival.
    children = {name: child for name, child in folder.children.items() if child.count() or not child.other_files()}
    if folder.images or len(children) != 1:
        return None
    [(name, inner)] = children.items()
    return None if name.casefold() in map(str.casefold, classes) else inner


def _wrapped(folder: Folder, classes: Collection[str]) -> Folder | None:
    """Returns the one folder around the class or split folders, as unpacking an archive leaves it."""
    inner = _only_child(folder, classes)
    return inner if inner and inner.count() > 2 * len(inner.images) else None


def _class_levels(splits: dict[str, Folder], known_classes: Collection[str]) -> dict[str, Folder]:
    """Looks through train/train/CLASS, and through a val/images or test/unknown that names no class."""
    levels: dict[str, Folder] = {}
    classes = set(known_classes)
    for name in sorted(splits, key=is_training, reverse=True):
        folder = splits[name]
        while inner := (_only_child if classes or name in folder.children else _wrapped)(folder, classes):
            folder = inner
        levels[name] = folder
        classes.update(folder.children)
    return {name: levels[name] for name in splits}


def _check_spelling(root: Path, classes: Collection[str], split: Folder) -> None:
    """`classes` are those of the splits before."""
    earlier = {spelling_key(name): name for name in classes if name not in split.children}
    for name in split.children:
        if name not in classes and (twin := earlier.get(spelling_key(name))):
            raise BuildError(
                f"{root / split.prefix} has the class {name!r}, but another split spells it {twin!r}. Rename one."
            )


def _leave_out_loose(options: Options, folder: Folder, split: str = "") -> list[str]:
    """Images beside class folders have no class. A few are strays, as for ImageFolder; more are ambiguous."""
    loose = len(folder.images)
    if 2 * loose >= folder.count():
        above = folder.prefix.replace(f"{split}/", "{split}/", 1) if split else folder.prefix
        holds_splits = not split and _splits(options, folder)
        raise AmbiguousSource(
            f"{options.source / folder.prefix} holds {loose:,} images itself and {folder.count() - loose:,} in folders "
            f"({', '.join(list(folder.children)[:5])}), so it is neither flat nor sorted into classes.",
            [
                Meaning("For only the folders", {"pattern": above + ("*/**" if holds_splits else "{label}/**")}),
                Meaning("For only the loose images", {"pattern": f"{above}*"}),
                *([] if holds_splits else [Meaning("For all, without labels", {"pattern": "**", "label": "none"})]),
            ],
        )
    return [f"Ignored {loose:,} images outside the class folders, such as {folder.images[0].path}"] if loose else []
