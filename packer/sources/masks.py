"""--masks: pairs each of a source's images with the mask of its name."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from packer.errors import BuildError
from packer.sources.folder import scan
from packer.sources.layout import Folder
from packer.sources.names import IMAGE_SUFFIXES, spelling_key
from packer.sources.source import Annotation, Item, Request, Source
from packer.sources.splits import split_in

_MASK_WORDS = r"masks?|seg|segs|segmentations?|labels?|gt|annotations?|annot|anno?|trimaps?"
_USUAL_SUFFIX = re.compile(rf"[-_. ]({_MASK_WORDS})\Z")
_MASK_FOLDER = re.compile(rf"(.*[-_ ]|train|val|test)?({_MASK_WORDS})")
_IMAGE_FOLDER = re.compile("images?|imgs?")
_ROLE = re.compile(rf"[-_ ]?(images?|imgs?|{_MASK_WORDS})[-_ ]?")


def pair_masks(source: Source, request: Request, masks: Path) -> Source:
    files = scan(masks, [request.out, request.root or request.path]).items("")
    if (request.root or request.path).resolve() == masks.resolve() or request.path.parent.resolve() == masks.resolve():
        files, source = _apart(files, source)
    if request.mask_suffix:
        files = [file for file in files if _stem(file.path).endswith(spelling_key(request.mask_suffix))]
    # Inside the source, the folders on the way to the masks help to tell whose they are.
    way = (
        masks.resolve().relative_to(home).as_posix()
        if masks.resolve().is_relative_to(home := request.path.resolve())
        else ""
    )
    paths = {item.path for item in source.items}
    found = _pairs({path: _stem(path) for path in paths}, files, way)
    if not found and len({_stem(path).rpartition("_")[2] for path in paths}) == 1:  # 1_sat.jpg with 1_mask.png
        found = _pairs({path: _stem(path).rpartition("_")[0] for path in paths}, files, way)
    if not found:
        example = f"such as {files[0].path}" if files else "which holds none"
        raise BuildError(f"No image, such as {min(paths, default='')}, has a mask of its name in {masks}, {example}.")
    root = masks.resolve()

    def paired(item: Item) -> Item:
        annotation = item.annotation or Annotation()
        if mask := found.get(item.path):
            return item.annotated(annotation._replace(mask=(str(root / mask.path), mask.size_bytes)), mask.stamp)
        return item.annotated(annotation._replace(problem=annotation.problem or "it has no mask"))

    unused = sorted({file.path for file in files} - {mask.path for mask in found.values()})
    notes = [f"Masks ignored for having no image: {len(unused):,}, such as {unused[0]}"] if unused else []
    # The mask is the target, unless more is asked for.
    labels = source.labels if "boxes" in source.columns else ()
    columns = source.columns if request.labels or "boxes" in source.columns else {}
    notes += [note for note in source.notes if not note.endswith("have no labels.")]
    return replace(source, items=list(map(paired, source.items)), columns=columns, labels=labels, notes=notes)


def drop_mask_folders(tree: Folder) -> None:
    """So that train_labels beside train is taken for neither a split nor a class."""
    for folder in tree.walk():
        folder.children = {name: c for name, c in folder.children.items() if not _MASK_FOLDER.fullmatch(name.lower())}


def mask_folder_beside_images(tree: Folder) -> str | None:
    for folder in (tree, *tree.children.values()):
        filled = sorted(
            (name for name, c in folder.children.items() if c.count()),
            key=lambda name: not _IMAGE_FOLDER.fullmatch(name.lower()),
        )
        if (
            len(filled) == 2
            and _IMAGE_FOLDER.fullmatch(filled[0].lower())
            and _MASK_FOLDER.fullmatch(filled[1].lower())
        ):
            return folder.children[filled[1]].prefix
    return None


def _apart(files: list[Item], source: Source) -> tuple[list[Item], Source]:
    """Where masks lie among the images: the masks, and the source without them."""
    photos = {posixpath.splitext(f.path)[0] for f in files if f.path.lower().endswith((".jpg", ".jpeg"))}
    masks = [
        file
        for file in files
        if _USUAL_SUFFIX.search(_stem(file.path))
        or any(map(_MASK_FOLDER.fullmatch, file.path.lower().split("/")[:-1]))
        or (file.path.lower().endswith(".png") and file.path[:-4] in photos)
    ]
    taken = {mask.path for mask in masks}
    kept = [i for i, item in enumerate(source.items) if item.path not in taken]
    columns = {name: replace(c, values=[c.values[i] for i in kept]) for name, c in source.columns.items()}
    return masks, replace(source, items=[source.items[i] for i in kept], columns=columns)


def _pairs(stems: dict[str, str], files: list[Item], way: str) -> dict[str, Item]:
    """`stems` has each image's path and stem."""
    uses = Counter(stems.values())
    named = [(file, *parts) for file in files for parts in _cuts(_stem(file.path), uses)]
    # Any suffix will do if most images have it. A rare one more likely marks another picture's mask, or an old one.
    common = {suffix for suffix, count in Counter(entry[2] for entry in named).items() if 2 * count > len(stems)}
    by_stem, by_place = defaultdict(list), defaultdict(list)
    for file, stem, suffix in named:
        if not suffix or _USUAL_SUFFIX.match(suffix) or (suffix in common and not suffix[1:].isdecimal()):
            by_stem[stem].append(file)
            by_place[stem, _place(f"{way}/{file.path}")].append(file)
    found = {}
    for path, stem in stems.items():
        masks = by_place.get((stem, _place(path)), [])
        if not masks and uses[stem] == 1:
            split = split_in(posixpath.dirname(path))[:3]
            masks = [m for m in by_stem[stem] if not split or split_in(posixpath.dirname(m.path))[:3] in ("", split)]
        if len(masks) > 1:
            names = ", ".join(mask.path for mask in masks[:5])
            raise BuildError(f"The mask of {path} could be any of {names}. Choose one kind with --mask-suffix.")
        if masks:
            found[path] = masks[0]
    return found


def _cuts(stem: str, known: Collection[str]) -> Iterator[tuple[str, str]]:
    """The longest image stem that `stem` starts with, if any, and the rest."""
    for end in reversed([match.start() for match in re.finditer(r"[-_. ]|\Z", stem)]):
        if stem[:end] in known:
            yield stem[:end], stem[end:]
            return


def _stem(path: str) -> str:
    """Also of a.jpg.png."""
    name = spelling_key(posixpath.basename(path))
    while name.endswith(IMAGE_SUFFIXES):
        name = name.rpartition(".")[0]
    return name


def _place(path: str) -> tuple[str, ...]:
    """Equal for train/images/a.jpg, train_masks/a.png and masks/train/a.png."""
    return tuple(filter(None, (_ROLE.sub("", spelling_key(part)) for part in path.split("/")[:-1])))
