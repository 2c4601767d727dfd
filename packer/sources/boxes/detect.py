"""Whether a folder or an archive holds boxes. Packing it without them, in silence, would lose its labels."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from packer.errors import BuildError
from packer.options import Options
from packer.sources.boxes.coco import CAPTIONS_NAME, COCO_NAME, KEYPOINTS_NAME, open_coco, starts_as_coco
from packer.sources.boxes.voc import SEGMENTATION_LIST, annotation_files, open_voc
from packer.sources.layout import has_classes
from packer.sources.limits import HEAD_BYTES, read_head
from packer.sources.pattern import named_parts
from packer.sources.source import Source
from packer.sources.splits import role_of, split_in
from packer.sources.tree import Folder

_YOLO_FILES = ("data.yaml", "dataset.yaml")
_YOLO_ROW = re.compile(rb"\s*\d+(\s+[01]?\.\d+|\s+[01]){4,}\s*")
_FILES_TO_TRY = 20


def open_boxes(options: Options, tree: Folder, others: list[str]) -> Source | None:
    """With --masks, boxes must be asked for, but VOC's lists still give the splits."""
    if options.asks_for("keypoints") and (files := sorted(filter(KEYPOINTS_NAME.fullmatch, others))):
        return open_coco(options, files)
    wanted = any(map(options.asks_for, ("boxes", "keypoints"))) or (options.asks_for("instances") and not options.masks)
    wanted = wanted or not (options.labels or options.masks or "label" in named_parts(options))
    if wanted and (files := sorted(filter(COCO_NAME.fullmatch, others)) or _coco_by_content(options, tree, others)):
        return open_coco(options, files)
    if options.label_names == ("caption",) and (files := sorted(filter(CAPTIONS_NAME.fullmatch, others))):
        return open_coco(options, files)
    has_lists = options.masks and any(map(SEGMENTATION_LIST.fullmatch, others))
    if (wanted or has_lists) and (files := annotation_files(options.source, tree)):
        source = open_voc(options, tree, files)
        return source if wanted else replace(source, labels=())
    if wanted and (named := [name for name in others if name.lower() in _YOLO_FILES]):
        raise BuildError(
            f"This looks like a YOLO dataset. Give {options.source / named[0]} as the source, or --label none."
        )
    if wanted and any(_is_yolo_file(read_head(options.source / name)) for name in texts_to_try(others)):
        raise BuildError(
            f"{options.source} has YOLO's label files. Give the dataset's YAML file as the source, or pass "
            "--label none. Two lines make one: `train: images` and `names: [cat, dog]`."
        )
    return None


def _coco_by_content(options: Options, tree: Folder, others: Sequence[str]) -> list[str]:
    """Returns the COCO files under other names, if there is one, or one for each split, and no class folders."""
    names = sorted((name for name in others if name.lower().endswith(".json")), key=lambda name: name.count("/"))
    files = sorted(name for name in names[:_FILES_TO_TRY] if starts_as_coco(read_head(options.source / name)))
    is_clear = len(files) == 1 or len({role_of(split_in(name)) for name in files} - {""}) == len(files)
    return files if files and is_clear and (options.labels or not has_classes(options, tree)) else []


def refuse_archived_boxes(options: Options, others: Sequence[str], images: int, heads: Iterable[bytes]) -> None:
    """`others` are the archive's files that are no images, and `heads` the starts of its `texts_to_try`."""
    named = [name for name in others if COCO_NAME.fullmatch(name) or posixpath.basename(name).lower() in _YOLO_FILES]
    has_xml = 2 * sum(name.lower().endswith(".xml") for name in others) > images
    if not options.label_names and (named or has_xml or any(map(_is_yolo_file, heads))):
        raise BuildError(
            f"{options.source} seems to hold boxes, which are not read from archives. Unpack it first, or choose "
            "other labels with --label COLUMN or --label none."
        )


def texts_to_try(others: Sequence[str]) -> list[str]:
    """Returns a few evenly spaced text files, which are enough to tell whether they are YOLO's."""
    texts = [name for name in others if name.lower().endswith(".txt")]
    return texts[:: max(1, len(texts) // _FILES_TO_TRY)]


def _is_yolo_file(head: bytes) -> bool:
    line, newline, _ = head.partition(b"\n")
    if not newline and len(head) == HEAD_BYTES:  # a long polygon, cut within a number
        line = line.rpartition(b" ")[0]
    return b"." in line and bool(_YOLO_ROW.fullmatch(line))
