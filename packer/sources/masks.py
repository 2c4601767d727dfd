"""--masks and --pair: gives each of a source's images the file of its name in another folder."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from packer.errors import BuildError
from packer.options import Options
from packer.sources.boxes.objects import Objects
from packer.sources.folder import scan
from packer.sources.names import ARRAY_SUFFIXES, IMAGE_SUFFIXES, spelling_key
from packer.sources.pairing import Pairing
from packer.sources.places import MASK_WORDS
from packer.sources.source import Column, Item, Part, Source
from packer.sources.tree import Folder

_USUAL_SUFFIX = re.compile(rf"[-_. ]({MASK_WORDS})([-_. ]?\d+)?\Z")
_LAST_WORD = re.compile(r"(_[^_]*|x\d+)\Z")  # 1_sat.jpg goes with 1_mask.png, and 1x4.png with 1.png
_MASK_FOLDER = re.compile(rf"(.*[-_ ]|train|val|test)?({MASK_WORDS})")


def with_masks(source: Source, options: Options, masks: Path, empty_image_folders: Collection[str]) -> Source:
    tree = scan(masks, [options.out, options.root or options.source], options.on_listed)
    files, empty_folders = tree.items(""), tree.empty_folders()
    if masks.resolve() in ((options.root or options.source).resolve(), options.source.parent.resolve()):
        files, source = _apart(files, source)
        empty_folders = [folder for folder in empty_folders if _is_mask_folder(folder)]
    if options.mask_suffix:
        ending = spelling_key(options.mask_suffix)
        if others := [file.path for file in files if not _stem(file.path).endswith(ending)]:
            note = f"Masks ignored for not ending in {options.mask_suffix}: {len(others):,}, such as {others[0]}"
            source = source.with_notes(note)
        files = [file for file in files if _stem(file.path).endswith(ending)]
    parts, notes = _parts(source, options, "mask", masks, files, (empty_image_folders, empty_folders))
    # The mask is the target, unless more is asked for.
    if "boxes" not in source.columns:
        source = replace(source, columns=source.columns if options.label_names or options.group else {}, labels=())
    source = replace(source, notes=notes + source.notes_but_on_labels())
    if not options.asks_for("instances") or "instances" in source.columns:
        return _attached(source, options, "mask", Column(parts, "mask"))
    objects = [Objects(posixpath.splitext(posixpath.basename(item.path))[0]) for item in source.items]
    classes = options.known_classes[-1:] or ("object",)
    boxes = Column(objects, "boxes", classes, (1,), is_from_records=True)
    source = replace(source, columns=source.columns | {"boxes": boxes, "instances": Column(parts, "instances")})
    return source.with_notes(f"Each value in a mask is an instance of the one class {classes[0]!r}.")


def with_pair(
    source: Source, options: Options, name: str, folder: Path, empty_image_folders: Collection[str]
) -> Source:
    tree = scan(folder, [options.out, options.root or options.source], options.on_listed)
    files = [*tree.items(""), *(array for inner in tree.walk() for array in inner.arrays)]
    if folder.resolve() == (options.root or options.source).resolve():
        image_paths = {item.path for item in source.items}
        files = [file for file in files if file.path not in image_paths]
        if not files:
            raise BuildError(
                f"{folder} holds both the images and their {name!r} files. Choose the images with a --pattern such as "
                "'*_rgb.png'."
            )
    parts, notes = _parts(source, options, f"{name!r} file", folder, files, (empty_image_folders, tree.empty_folders()))
    if source.kind in ("folder", "archive") and source.labels == ("label",) and source.columns["label"].classes:
        source = replace(source, labels=())  # such folders more likely are scenes than classes
    source = replace(source, notes=notes + source.notes_but_on_labels())
    return _attached(source, options, name, Column(parts, "pair"))


def _attached(source: Source, options: Options, name: str, column: Column) -> Source:
    if name in (*source.attached, *options.label_names, *(source.labels or ())) and source.kind != "pack":
        raise BuildError(f"The name {name!r} cannot be that of a column and of --masks or --pair too. Rename one.")
    return replace(source, columns=source.columns | {name: column}, attached=(*source.attached, name))


def _parts(
    source: Source,
    options: Options,
    what: str,
    folder: Path,
    files: list[Item],
    empty: tuple[Collection[str], list[str]],
) -> tuple[list[Part], list[str]]:
    """Returns each item's file among `files`, and notes. `empty` has the empty folders of the images, and of those."""
    # Inside the source, the folders on the way to the files help to tell whose they are.
    way, home, root = "", options.source.resolve(), folder.resolve()
    if home in root.parents:
        way = f"{root.relative_to(home).as_posix()}/"
    by_path, empty_folders = {way + file.path: file for file in files}, [way + path for path in empty[1]]
    paths = {item.path for item in source.items}
    stems = {path: _stem(path) for path in paths}
    found = _pairs(stems, by_path, empty[0], empty_folders)
    shortened = {path: _LAST_WORD.sub("", stem) for path, stem in stems.items()}
    if not found and len({stems[path].removeprefix(stem) for path, stem in shortened.items()}) == 1:
        found = _pairs(shortened, by_path, empty[0], empty_folders)
    if not found:
        example = f"such as {files[0].path}" if files else "which holds none"
        raise BuildError(
            f"No image, such as {min(paths, default='')}, has a {what} of its name in {folder}, {example}. "
            f"Give each {what} its image's name, and put it in folders named as its image's are."
        )
    lacking = Part.lacking(f"it has no {what}")
    parts = [
        Part(file.size_bytes, file.stamp, str(root / file.path)) if (file := found.get(item.path)) else lacking
        for item in source.items
    ]
    unused = sorted({file.path for file in files} - {file.path for file in found.values()})
    plural = "Masks" if what == "mask" else f"Files in {folder}"
    return parts, [f"{plural} ignored for having no image: {len(unused):,}, such as {unused[0]}"] if unused else []


def drop_mask_folders(tree: Folder) -> None:
    """Removes the masks' folders, so that train_labels beside train is taken for neither a split nor a class."""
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
    common = {
        suffix
        for suffix, count in uses.items()
        if 2 * count > len(stems) and (suffix[:1] == "x" or not suffix[1:].isdecimal())
    }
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
            raise BuildError(
                f"The file for {image} could be any of {names}. "
                "Give the folder of one kind or, for masks, --mask-suffix."
            )
        found[image] = closest[0]
    is_one_to_one = len(wanted) == len(set(wanted.values())) == len(known) == len(stems)
    if not found and is_one_to_one and not pairing.has_counterparts:  # so there is no namesake to mistake
        by_stem = {stem: files[mask] for mask, stem in wanted.items()}
        return {image: by_stem[stem] for image, stem in stems.items()}
    return found


def _cuts(stem: str, known: Collection[str]) -> Iterator[tuple[str, str]]:
    """Finds the longest image stem that `stem` starts with, if any, and the rest."""
    for end in reversed([match.start() for match in re.finditer(r"[-_. ]|x\d+\Z|\Z", stem)]):  # 1x4 is 1 at a scale
        if stem[:end] in known:
            yield stem[:end], stem[end:]
            return


def _stem(path: str) -> str:
    """Returns the name without its image suffixes, of which a mask such as a.jpg.png has two."""
    name = spelling_key(posixpath.basename(path))
    while name.endswith((*IMAGE_SUFFIXES, *ARRAY_SUFFIXES)):
        name = name.rpartition(".")[0]
    return name
