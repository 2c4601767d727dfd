"""What in a tree of files speaks against taking its folders for classes and splits.

Each check raises AmbiguousSource with the likely meanings. They run only while the user has not said what is meant.
"""

import io
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image

from packer.errors import AmbiguousSource, BadFile, Meaning
from packer.options import Options
from packer.sources.places import MASK_WORDS
from packer.sources.source import Item, Source
from packer.sources.splits import are_splits, is_training, role_of

_SPLIT_WORD = re.compile(
    r"(?<![A-Za-z])((?i:train(?:ing)?|val(?:idation|id)?|test(?:ing)?))(?![a-z])"
)  # which the A of trainA may follow
_MASK_SUFFIX = re.compile(rf"[-_. ](?:{MASK_WORDS})(?=([-_. ]?\d+)?\.\w+$)", re.IGNORECASE | re.MULTILINE)
_MASK_FOLDER = re.compile(rf"(?<![A-Za-z])(?i:{MASK_WORDS}|ground[-_ ]?truths?)(?![a-z])")
_LEAST_MASK_SHARE = 0.1
_MASKS_TO_TRY, _MOST_MASK_PIXELS = 6, 50_000_000
_MOST_MEANINGS = 4


def as_guessed(source: Source) -> Meaning:
    classes = source.columns["label"].classes if "label" in source.columns else None
    if classes:
        return Meaning(f"To go ahead, with the classes {_some(classes)}", {"label": "label"})
    if source.labels:
        return Meaning(f"To go ahead, with {_some(source.labels)} as the label", {"label": list(source.labels)})
    return Meaning("To go ahead, without labels", {"label": "none"})


def check_folders(source: Source, options: Options) -> None:
    """`source` is what the folders give by themselves."""
    if options.masks or options.pairs:
        return
    _check_for_masks(source, options)
    folders = class_folders(source)
    _check_for_splits_below(source, options, folders)
    places = sorted({(above, label) for above, label, _ in folders.values()})
    _check_for_splits_in_names(source, options, places or _training_sets(source))


def _training_sets(source: Source) -> list[tuple[str, str]]:
    """Returns the path above each split and its name, if several are for training, as cats_train and dogs_train are."""
    examples = {item.split: item.path for item in source.items}
    if source.columns or sum(map(is_training, examples)) < 2:
        return []
    return sorted((path[: f"/{path}".find(f"/{split}/")], split) for split, path in examples.items())


def class_folders(source: Source) -> dict[str, tuple[str, str, str]]:
    """Returns each folder with labelled images: its path above the class, the class, and its path below that."""
    column, found = source.columns.get("label"), {}
    if column is None or not column.classes:
        return {}
    for folder, label in {
        (item.path.rpartition("/")[0], class_name)
        for item, class_name in zip(source.items, column.values, strict=True)
        if class_name
    }:
        above, _, below = (
            f"/{folder}/".rpartition(f"/{label}/")
            if folder.endswith(f"/{label}")
            else f"/{folder}/".partition(f"/{label}/")
        )
        found[folder] = (f"{above}/".lstrip("/"), label, below.rstrip("/"))
    return dict(sorted(found.items()))


def _check_for_splits_below(source: Source, options: Options, folders: dict[str, tuple[str, str, str]]) -> None:
    children = defaultdict(set)
    for above, label, below in folders.values():
        children[above, label].add(below.partition("/")[0])
    with_splits = {
        place: split_names for place, names in children.items() if len(split_names := _splits_among(names)) > 1
    }
    if not with_splits or 2 * len(with_splits) < len(children):
        return
    (above, label), names = next(iter(with_splits)), "|".join(sorted(set().union(*with_splits.values())))
    meanings = [Meaning("If those are splits within each class", {"pattern": f"{above}{{label}}/{{split:{names}}}/**"})]
    if any("/" in below for _, _, below in folders.values()):
        pattern = f"{above}{label}/{{split:{names}}}/{{label}}/**"
        meanings.append(Meaning(f"If {label} is a dataset of its own", {"pattern": pattern}))
    raise AmbiguousSource(
        f"In {options.source}, {above}{label} would be a class, but its folders "
        f"{names.replace('|', ', ')} look like splits.",
        [*meanings, as_guessed(source)],
    )


def _splits_among(names: set[str]) -> set[str]:
    return {name for name in names if are_splits([name])}


def _check_for_splits_in_names(source: Source, options: Options, places: list[tuple[str, str]]) -> None:
    """bullet_train and blood_test are classes. trainA with trainB or testA are not. `places` has their paths too."""
    matches = [match for _, label in places if (match := _SPLIT_WORD.search(label))]
    if len(places) < 2 or len(matches) < len(places):
        return
    roles_of = defaultdict(set)  # by what is around the split's word
    for match in matches:
        roles_of[match.string[: match.start()], match.string[match.end() :]].add(role_of(match[1]))
    is_like_train_a = all(not before and len(after) == 1 for before, after in roles_of)
    if not is_like_train_a and all(len(roles) == 1 for roles in roles_of.values()):
        return
    above, split = places[0][0], f"{{split:{'|'.join(sorted({match[1] for match in matches}))}}}"
    meanings = []
    for side in (0, 1):  # the names may differ before the split's word, or after it
        same, differing = {rest[1 - side] for rest in roles_of}, {rest[side] for rest in roles_of}
        if len(same) == 1 and len(differing) > 1 and all(differing):
            separator = min(differing)[-1 if side == 0 else 0]
            separator = separator if all(separator in "-_ " and rest.strip("-_ ") for rest in differing) else ""
            name = f"{{label}}{separator}{split}{min(same)}" if side == 0 else f"{min(same)}{split}{separator}{{label}}"
            meanings.append(Meaning("If the rest of each name is the class", {"pattern": f"{above}{name}/**"}))
    for before, after in list(roles_of)[:_MOST_MEANINGS]:
        meanings.append(Meaning(f"For only {before}*{after}", {"pattern": f"{above}{before}{split}{after}/**"}))
    raise AmbiguousSource(
        f"In {options.source}, the folders {_some([label for _, label in places])} each have a split's name "
        "and more, so they could be splits or classes.",
        [*meanings, as_guessed(source)],
    )


def _check_for_masks(source: Source, options: Options) -> None:
    paths = [item.path for item in source.items]
    folders = {folder for folder in {path.rpartition("/")[0] for path in paths} if _MASK_FOLDER.search(folder)}
    if not folders and not _MASK_SUFFIX.search("\n".join(paths)):
        return
    suspects = {path for path in paths if path.rpartition("/")[0] in folders or _MASK_SUFFIX.search(path)}
    others = [path for path in paths if path not in suspects]
    photos = {name: path for path in others for name in _names_of_photo(path)}
    pairs = {item: photo for item in source.items if item.path in suspects and (photo := _photo_of(item.path, photos))}
    if len(pairs) < max(1, _LEAST_MASK_SHARE * len(paths)):
        return
    mask, photo = next(iter(pairs.items()))
    are_named_so = {part.lower() for part in photo.split("/")} & {"image", "images", "img", "imgs"}
    if not (are_named_so or any(_is_flat(source, item) for item in _spread(list(pairs)))):
        return
    raise AmbiguousSource(
        f"In {options.source}, {len(pairs):,} images look like masks: {mask.path} like that of {photo}."
        + ("" if source.kind == "folder" else " To use them with --masks, unpack the archive."),
        [
            *(_mask_meanings(source, options.source, pairs, others) if source.kind == "folder" else ()),
            as_guessed(source)._replace(description="To pack them as images like the others"),
        ],
    )


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def _names_of_photo(path: str) -> set[str]:
    """1_sat.jpg may have the mask 1_mask.png."""
    return {_stem(path), _stem(path).rpartition("_")[0] or _stem(path)}


def _photo_of(path: str, photos: dict[str, str]) -> str | None:
    stem = _stem(path)
    ends = reversed([match.start() for match in re.finditer(r"[-_. ]|\Z", stem)])
    return next((photos[stem[:end]] for end in ends if stem[:end] in photos), None)


def _spread(items: list[Item]) -> list[Item]:
    return items[: _MASKS_TO_TRY // 2] + items[:: max(1, len(items) // (_MASKS_TO_TRY // 2))]


def _is_flat(source: Source, item: Item) -> bool:
    """Whether a few colours cover nearly all of the image. That tells masks from photos of people in masks."""
    try:
        content = source.read(item.path, item.size_bytes, item.locator)
        assert isinstance(content, bytes)
        with Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "BMP", "GIF", "TIFF")) as image:
            if image.width * image.height > _MOST_MASK_PIXELS:
                return True
            counts = Counter(image.resize((64, 64), Image.Resampling.NEAREST).convert("RGB").getcolors(4096) or ())
    except (BadFile, OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return False
    return sum(sorted((count for count, _ in counts), reverse=True)[:16]) > 0.9 * 4096


def _mask_meanings(source: Source, root: Path, pairs: dict[Item, str], photos: list[str]) -> Iterator[Meaning]:
    """`pairs` has one photo of each mask's name, and `photos` has their namesakes too."""
    stems = set(map(_stem, pairs.values()))
    mask_folder = posixpath.commonpath([posixpath.dirname(mask.path) for mask in pairs])
    photo_folder = posixpath.commonpath([posixpath.dirname(photo) for photo in photos if _stem(photo) in stems])
    changes = {"source": root / photo_folder, "masks": root / mask_folder}
    # Of several masks for each photo, the kinds differ in how their names end.
    endings = Counter(
        _stem(mask.path)[len(posixpath.commonprefix([_stem(mask.path), _stem(photo)])) :]
        for mask, photo in pairs.items()
    )
    kinds = [ending for ending, count in endings.most_common(_MOST_MEANINGS) if 2 * count >= len(set(pairs.values()))]
    meanings = [Meaning(f"If the masks are those that end in {e}", changes | {"mask_suffix": e}) for e in kinds]
    if len(endings) == 1 or not kinds:
        meanings = [Meaning("If they are masks", changes)]
    yield from meanings
    if not photo_folder and "label" in source.columns:
        yield Meaning("For the folders' classes too", meanings[0].changes | {"label": "label"})
        inner = {posixpath.basename(posixpath.dirname(photo)) for photo in photos}
        if len(inner) == 1:
            yield Meaning("For only the classes", {"pattern": f"**/{inner.pop()}/*"})


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
