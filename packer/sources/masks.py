"""--masks: pairs each of a source's images with the mask of its name."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from packer.errors import BuildError
from packer.options import Options
from packer.sources.folder import scan
from packer.sources.names import IMAGE_SUFFIXES, spelling_key
from packer.sources.pairing import Pairing
from packer.sources.places import MASK_WORDS
from packer.sources.source import Annotation, Item, Source
from packer.sources.tree import Folder

_USUAL_SUFFIX = re.compile(rf"[-_. ]({MASK_WORDS})([-_. ]?\d+)?\Z")
_MASK_FOLDER = re.compile(rf"(.*[-_ ]|train|val|test)?({MASK_WORDS})")


def pair_masks(source: Source, options: Options, masks: Path, empty_image_folders: Collection[str]) -> Source:
    tree = scan(masks, [options.out, options.root or options.source], options.on_listed)
    files, empty_folders = tree.items(""), tree.empty_folders()
    if (
        options.root or options.source
    ).resolve() == masks.resolve() or options.source.parent.resolve() == masks.resolve():
        files, source = _apart(files, source)
        empty_folders = [folder for folder in empty_folders if _is_mask_folder(folder)]
    notes = []
    if options.mask_suffix:
        ending = spelling_key(options.mask_suffix)
        if others := [file.path for file in files if not _stem(file.path).endswith(ending)]:
            notes.append(f"Masks ignored for not ending in {options.mask_suffix}: {len(others):,}, such as {others[0]}")
        files = [file for file in files if _stem(file.path).endswith(ending)]
    # Inside the source, the folders on the way to the masks help to tell whose they are.
    way, home = "", options.source.resolve()
    if home in masks.resolve().parents:
        way = f"{masks.resolve().relative_to(home).as_posix()}/"
    by_path = {way + file.path: file for file in files}
    empty_folders = [way + folder for folder in empty_folders]
    paths = {item.path for item in source.items}
    found = _pairs({path: _stem(path) for path in paths}, by_path, empty_image_folders, empty_folders)
    if not found and len({_stem(path).rpartition("_")[2] for path in paths}) == 1:  # 1_sat.jpg with 1_mask.png
        stems = {path: _stem(path).rpartition("_")[0] for path in paths}
        found = _pairs(stems, by_path, empty_image_folders, empty_folders)
    if not found:
        example = f"such as {files[0].path}" if files else "which holds none"
        raise BuildError(
            f"No image, such as {min(paths, default='')}, has a mask of its name in {masks}, {example}. "
            "Give each mask its image's name, and put it in folders named as its image's are."
        )
    root = masks.resolve()

    def paired(item: Item) -> Item:
        annotation = item.annotation or Annotation()
        if mask := found.get(item.path):
            return item.annotated(annotation._replace(mask=(str(root / mask.path), mask.size_bytes)), mask.stamp)
        return item.annotated(annotation._replace(problem=annotation.problem or "it has no mask"))

    unused = sorted({file.path for file in files} - {mask.path for mask in found.values()})
    notes += [f"Masks ignored for having no image: {len(unused):,}, such as {unused[0]}"] if unused else []
    # The mask is the target, unless more is asked for.
    labels = source.labels if "boxes" in source.columns else ()
    columns = source.columns if options.label_names or options.group or "boxes" in source.columns else {}
    notes += source.notes_but_on_labels()
    return replace(source, items=list(map(paired, source.items)), columns=columns, labels=labels, notes=notes)


def drop_mask_folders(tree: Folder) -> None:
    """So that train_labels beside train is taken for neither a split nor a class."""
    for folder in tree.walk():
        folder.children = {name: c for name, c in folder.children.items() if not _MASK_FOLDER.fullmatch(name.lower())}


def _apart(files: list[Item], source: Source) -> tuple[list[Item], Source]:
    """Where masks lie among the images: the masks, and the source without them."""
    photos = {posixpath.splitext(f.path)[0] for f in files if f.path.lower().endswith((".jpg", ".jpeg"))}
    masks = [
        file
        for file in files
        if _USUAL_SUFFIX.search(_stem(file.path))
        or _is_mask_folder(posixpath.dirname(file.path))
        or (file.path.lower().endswith(".png") and file.path[:-4] in photos)
    ]
    taken = {mask.path for mask in masks}
    return masks, source.subset([i for i, item in enumerate(source.items) if item.path not in taken])


def _is_mask_folder(folder: str) -> bool:
    return any(map(_MASK_FOLDER.fullmatch, folder.lower().split("/")))


def _pairs(
    stems: dict[str, str],
    files: dict[str, Item],
    empty_image_folders: Collection[str],
    empty_mask_folders: Collection[str],
) -> dict[str, Item]:
    """Returns the mask of each image that has one. `stems` has the images' stems, and `files` the masks, by path."""
    known = set(stems.values())
    cuts = {path: cut for path in files for cut in _cuts(_stem(path), known)}
    # Any suffix will do if most images have it. A rare one more likely marks another picture's mask, or an old one.
    uses = Counter(suffix for _, suffix in cuts.values())
    common = {suffix for suffix, count in uses.items() if 2 * count > len(stems) and not suffix[1:].isdecimal()}
    wanted = {
        path: stem
        for path, (stem, suffix) in cuts.items()
        if not suffix or _USUAL_SUFFIX.match(suffix) or suffix in common
    }
    pairing = Pairing(stems, dict.fromkeys(files, "") | wanted, empty_image_folders, empty_mask_folders)
    claims = defaultdict(list)
    for mask, images in pairing.images_of(wanted, {}).items():
        if len(set(map(posixpath.dirname, images))) == 1:  # a.jpg and a.tif may share a mask, but two folders may not
            for image in images:
                claims[image].append(mask)
    found = {}
    for image, masks in claims.items():
        closest = [files[mask] for mask in pairing.closest_labels(image, masks)]
        if len(closest) > 1:
            names = ", ".join(mask.path for mask in closest[:5])
            raise BuildError(f"The mask of {image} could be any of {names}. Choose one kind with --mask-suffix.")
        found[image] = closest[0]
    is_one_to_one = len(wanted) == len(set(wanted.values())) == len(known) == len(stems)
    if not found and is_one_to_one and not pairing.has_counterparts:  # so there is no namesake to mistake
        by_stem = {stem: files[mask] for mask, stem in wanted.items()}
        return {image: by_stem[stem] for image, stem in stems.items()}
    return found


def _cuts(stem: str, known: Collection[str]) -> Iterator[tuple[str, str]]:
    """The longest image stem that `stem` starts with, if any, and the rest."""
    for end in reversed([match.start() for match in re.finditer(r"[-_. ]|\Z", stem)]):
        if stem[:end] in known:
            yield stem[:end], stem[end:]
            return


def _stem(path: str) -> str:
    """Returns the name without its image suffixes, of which a mask such as a.jpg.png has two."""
    name = spelling_key(posixpath.basename(path))
    while name.endswith(IMAGE_SUFFIXES):
        name = name.rpartition(".")[0]
    return name
