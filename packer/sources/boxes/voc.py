"""Pascal VOC: an XML file for each image, in an Annotations folder or beside it."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from packer.errors import AmbiguousSource, BuildError, Meaning
from packer.options import Options
from packer.sources.boxes.objects import Box, Objects, box_source, declared_shape, numbers
from packer.sources.finder import as_path
from packer.sources.limits import MAX_LABEL_FILE_BYTES, read_head, read_whole
from packer.sources.lists import read_names
from packer.sources.names import spelled_twice, spelling_key, without_image_suffix
from packer.sources.pairing import Pairing
from packer.sources.places import MASK_WORDS
from packer.sources.progress import counted
from packer.sources.shard_names import splits_of_paths
from packer.sources.source import Item, Missing, Source
from packer.sources.splits import role_of, split_in
from packer.sources.tree import Folder

SEGMENTATION_LIST = re.compile(r"(?:.*/)?imagesets/segmentation/(train|val|test|trainval)\.txt", re.IGNORECASE)
_SPLIT_LIST = re.compile(r"(?:.*/)?imagesets/(?:main/)?(train|val|test|trainval)\.txt", re.IGNORECASE)
_SEGMENTATION_FOLDER = re.compile(r"(^|/)(segmentation\w*|masks?)/", re.IGNORECASE)
_LABEL_FOLDER = re.compile(rf"((train|val|test)[a-z]*[-_ ]?)?({MASK_WORDS})", re.IGNORECASE)
_IMAGES_TO_TELL = 5


def annotation_files(root: Path, tree: Folder) -> list[str]:
    """None of them unless `tree` is a VOC dataset. Class folders with XML beside the images are not."""
    found = [path for path in tree.other_files() if path.lower().endswith(".xml")]
    if not found:
        return []
    apart = [path for path in found if _is_among_annotations(posixpath.dirname(path))]
    folders = {path.partition("/")[0] for path in found if "/" in path}
    found = apart or (found if len(folders) < 2 or all(map(split_in, folders)) else [])
    return found if any(re.search(rb"<annotation[ >]", read_head(root / path)) for path in found[:20]) else []


def open_voc(options: Options, tree: Folder, files: list[str]) -> Source:
    root, photos = options.source, _photos(tree)
    named, annotations = {}, {}
    for path in counted(files, options.on_listed):
        named[path], annotations[path] = _read(root / path)
    images = _pair(photos, named, tree.empty_folders())
    entries = [
        (
            photos[images[path]]
            if path in images
            else Item(path, 0, 0, Missing("no image has this annotation's name")),
            objects,
        )
        for path, objects in annotations.items()
    ]
    unused = sorted(set(photos) - set(images.values()))
    notes = [f"Images ignored for having no XML file: {len(unused):,}, such as {unused[0]}"] if unused else []
    if lists := (options.masks and _split_lists(root, tree, SEGMENTATION_LIST)) or _split_lists(
        root, tree, _SPLIT_LIST
    ):
        by_id = {_stem(path): entry for path, entry in zip(files, entries, strict=True)}
        if len(by_id) < len(files):
            raise BuildError(f"{root} holds several VOC datasets with the same image names. Give one of them.")
        if unlisted := sorted(set(by_id).difference(*lists.values())):
            notes.append(f"Images ignored for being in no list of ImageSets: {len(unlisted):,}, such as {unlisted[0]}")
        entries = [
            (item._replace(split=split), objects)
            for split, ids in lists.items()
            for name in ids
            for item, objects in [
                by_id.get(name)
                or (Item(name, 0, 0, Missing("ImageSets lists it, but it has no XML file")), Objects(name))
            ]
        ]
    else:
        if options.is_guessing and len(unused) >= max(_IMAGES_TO_TELL, len(photos) / 2):
            raise _doubt_on_unused(root, photos, unused, files)
        if splits := _folder_splits(files):
            entries = [
                (item._replace(split=split), objects) for (item, objects), split in zip(entries, splits, strict=True)
            ]
    names = sorted({box.name for _, objects in entries for box in objects.boxes})
    if twins := spelled_twice(names):
        raise BuildError(f"The XML files in {root} have both the classes {twins[0]!r} and {twins[1]!r}. Mend one.")
    return box_source("voc", root, entries, {name: i for i, name in enumerate(names, 1)}, notes, options)


def _doubt_on_unused(root: Path, photos: Collection[str], unused: list[str], files: list[str]) -> AmbiguousSource:
    folder = posixpath.commonpath([posixpath.dirname(path) for path in photos])
    has_xml = any(PurePosixPath(path).is_relative_to(folder) for path in files)
    return AmbiguousSource(
        f"{root} has Pascal VOC boxes, but {len(unused):,} of its {len(photos):,} images, such as {unused[0]}, have no "
        "XML file.",
        [
            Meaning("For only the images with boxes", {"label": "boxes"}),
            Meaning("For all images, without boxes", {"label": "none"} if has_xml else {"source": root / folder}),
        ],
    )


def _is_among_annotations(folder: str) -> bool:
    return bool({"annotations", "annotation"} & set(folder.lower().split("/")))


def _photos(tree: Folder) -> dict[str, Item]:
    """Returns the images by path, without the folders of masks, whose files have the photos' names too."""
    images = [image for image in tree.items("") if not _SEGMENTATION_FOLDER.search(image.path)]
    # By folder: how many of the names in its path speak of labels, as both do in annotations/trimaps
    signs = {
        folder: sum(bool(_LABEL_FOLDER.fullmatch(name)) for name in folder.split("/"))
        for folder in {posixpath.dirname(image.path) for image in images}
    }
    if len(set(signs.values())) == 1:
        return {image.path: image for image in images}
    fewest: dict[str, int] = {}  # by stem
    for image in images:
        stem, count = _stem(image.path), signs[posixpath.dirname(image.path)]
        fewest[stem] = min(count, fewest.get(stem, count))
    sizes = Counter(posixpath.dirname(image.path) for image in images)
    doubles = Counter(
        folder for image in images if signs[folder := posixpath.dirname(image.path)] > fewest[_stem(image.path)]
    )
    masks = {folder for folder, count in doubles.items() if 2 * count >= sizes[folder]}
    return {image.path: image for image in images if posixpath.dirname(image.path) not in masks}


def _pair(photos: Collection[str], named: Mapping[str, str], empty_folders: list[str]) -> dict[str, str]:
    """Returns the image of each XML file that has one. `named` has the file name that each XML file states.

    An XML file's own name comes first, since the one inside it goes stale when files are renamed or copied.
    """
    photo_stems, stems = {path: _stem(path) for path in photos}, {path: _stem(path) for path in named}
    pairing = Pairing(
        photo_stems,
        stems,
        [folder for folder in empty_folders if not _is_among_annotations(folder)],
        [folder for folder in empty_folders if _is_among_annotations(folder)],
    )
    claims = defaultdict(list)
    for path, image in _only_images(pairing.images_of(stems, named)).items():
        claims[image].append(path)
    found = {}
    for image, paths in claims.items():
        closest = pairing.closest_labels(image, paths)
        if len(closest) > 1:
            raise BuildError(f"Both {closest[0]} and {closest[1]} could describe {image}. Move one away.")
        found[closest[0]] = image
    known = set(photo_stems.values())
    stated = {path: stem for path, name in named.items() if (stem := _stem(name)) in known and stem != stems[path]}
    if any(path in found for path in stated):  # one file names another's image, so the stated names are stale
        return found
    by_stated_name = _only_images(pairing.images_of(stated, named))
    uses = Counter([*found.values(), *by_stated_name.values()])
    return found | {path: image for path, image in by_stated_name.items() if uses[image] == 1}


def _only_images(candidates: Mapping[str, list[str]]) -> dict[str, str]:
    for path, images in candidates.items():
        if len(images) > 1:
            raise BuildError(f"{path} could describe {images[0]} or {images[1]}. Move one away.")
    return {path: images[0] for path, images in candidates.items() if images}


def _folder_splits(files: list[str]) -> list[str]:
    """Returns the split of each XML file, or nothing if their folders are not splits."""
    folders = list(dict.fromkeys(map(posixpath.dirname, files)))
    roles = {role_of(split_in(folder)) for folder in folders}
    if "" in roles and not ("train" in roles and len(roles) > 2):  # train beside car and bus is a class
        return []
    splits = dict(zip(folders, splits_of_paths(folders), strict=True))
    return [splits[posixpath.dirname(path)] for path in files]


def _stem(path: str) -> str:
    return without_image_suffix(spelling_key(posixpath.basename(path)).removesuffix(".xml"))


def _read(path: Path) -> tuple[str, Objects]:
    """Returns the file name of the image that the XML states, and its objects."""
    try:
        document = ElementTree.fromstring(read_whole(path, MAX_LABEL_FILE_BYTES).lstrip())
        shape = declared_shape(*(document.findtext(f"size/{side}", "").strip() for side in ("height", "width")))
        boxes = list(map(_box, document.findall("object")))
        return posixpath.basename(as_path(document.findtext("filename"))), Objects(path.stem, boxes, shape)
    except BuildError as error:
        return "", Objects(path.stem, problem=str(error))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        if "encoding" in str(error) and (stated := re.search(rb"encoding=.([\w-]+)", read_head(path))):
            problem = f"{path.name} is in the encoding {stated[1].decode()}, which is not read; save it as UTF-8"
            return "", Objects(path.stem, problem=problem)
        return "", Objects(path.stem, problem=f"{path.name} is malformed ({error})")


def _box(element: ElementTree.Element) -> Box:
    texts = [
        element.findtext(tag, "").strip()
        for tag in ("name", *(f"bndbox/{c}" for c in ("xmin", "ymin", "xmax", "ymax")))
    ]
    if not all(texts):
        raise ValueError("an object lacks its name or a corner of its bndbox")
    left, top, right, bottom = numbers(texts[1:])
    difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return Box(left, top, right, bottom, texts[0], difficult=difficult)


def _split_lists(root: Path, tree: Folder, pattern: re.Pattern[str]) -> dict[str, list[str]]:
    lists: dict[str, list[str]] = defaultdict(list)
    for path in tree.other_files():
        if match := pattern.fullmatch(path):
            lists[match[1].lower()] += [_stem(as_path(line)) for line in read_names(root / path)]
    both = lists.pop("trainval", [])
    if not lists["train"]:
        held_out = set(lists["val"])
        lists["train"] = [name for name in both if name not in held_out]
    return {split: ids for split, ids in lists.items() if ids}
