"""Whether a folder or an archive holds boxes. Packing it without them, in silence, would lose its labels."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from packer.errors import BuildError
from packer.sources.boxes.coco import COCO_NAME, open_coco
from packer.sources.boxes.voc import SEGMENTATION_LIST, annotation_files, open_voc
from packer.sources.layout import Folder
from packer.sources.source import Request, Source

_YOLO_FILES = ("data.yaml", "dataset.yaml")
_YOLO_ROW = re.compile(rb"\s*\d+(\s+[01]?\.\d+|\s+[01]){4,}\s*")
_FILES_TO_TRY = 20


def open_boxes(request: Request, tree: Folder, others: list[str]) -> Source | None:
    """With --masks, boxes must be asked for, but VOC's lists still give the splits."""
    wanted = request.labels == ("boxes",) or not (request.labels or request.masks)
    if wanted and (files := sorted(filter(COCO_NAME.fullmatch, others))):
        return open_coco(request, files)
    has_lists = request.masks and any(map(SEGMENTATION_LIST.fullmatch, others))
    if (wanted or has_lists) and (files := annotation_files(request.path, tree)):
        source = open_voc(request, tree, files)
        return source if wanted else replace(source, labels=())
    if wanted and (named := [name for name in others if name.lower() in _YOLO_FILES]):
        raise BuildError(
            f"This looks like a YOLO dataset. Give {request.path / named[0]} as the source, or --label none."
        )
    if wanted and _has_yolo_rows(others, lambda name: (request.path / name).read_bytes()):
        raise BuildError(
            f"{request.path} has YOLO's label files. Give the dataset's YAML file as the source, or pass --label none. "
            "Two lines make one: `train: images` and `names: [cat, dog]`."
        )
    return None


def refuse_archived_boxes(request: Request, others: Sequence[str], images: int, read: Callable[[str], bytes]) -> None:
    """`others` are the archive's files that are no images."""
    named = [name for name in others if COCO_NAME.fullmatch(name) or posixpath.basename(name).lower() in _YOLO_FILES]
    has_xml = 2 * sum(name.lower().endswith(".xml") for name in others) > images
    if not request.labels and (named or has_xml or _has_yolo_rows(others, read)):
        raise BuildError(
            f"{request.path} seems to hold boxes, which are not read from archives. Unpack it first, or choose "
            "other labels with --label COLUMN or --label none."
        )


def _has_yolo_rows(others: Sequence[str], read: Callable[[str], bytes]) -> bool:
    texts = [name for name in others if name.lower().endswith(".txt")]
    lines = (read(name).partition(b"\n")[0] for name in texts[:: max(1, len(texts) // _FILES_TO_TRY)])
    return any(b"." in line and _YOLO_ROW.fullmatch(line) for line in lines)
