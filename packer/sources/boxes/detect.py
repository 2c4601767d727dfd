"""Whether a folder or an archive holds boxes. Packing it without them, in silence, would lose its labels."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from packer.errors import BuildError
from packer.sources.boxes.coco import COCO_NAME, open_coco
from packer.sources.boxes.voc import SEGMENTATION_LIST, annotation_files, open_voc
from packer.sources.layout import Folder
from packer.sources.limits import HEAD_BYTES, read_head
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
    if wanted and any(_is_yolo_file(read_head(request.path / name)) for name in texts_to_try(others)):
        raise BuildError(
            f"{request.path} has YOLO's label files. Give the dataset's YAML file as the source, or pass --label none. "
            "Two lines make one: `train: images` and `names: [cat, dog]`."
        )
    return None


def refuse_archived_boxes(request: Request, others: Sequence[str], images: int, heads: Iterable[bytes]) -> None:
    """`others` are the archive's files that are no images, and `heads` the starts of its `texts_to_try`."""
    named = [name for name in others if COCO_NAME.fullmatch(name) or posixpath.basename(name).lower() in _YOLO_FILES]
    has_xml = 2 * sum(name.lower().endswith(".xml") for name in others) > images
    if not request.labels and (named or has_xml or any(map(_is_yolo_file, heads))):
        raise BuildError(
            f"{request.path} seems to hold boxes, which are not read from archives. Unpack it first, or choose "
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
