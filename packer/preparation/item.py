"""An item with its annotation: read, identified by its content, and made a sample."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from packer.errors import BadFile
from packer.preparation.decode import Reserve
from packer.preparation.mask import check_shape, prepare_mask
from packer.preparation.sample import Sample, prepare_sample
from packer.sources.folder import read_file
from packer.sources.source import Annotation, Cells, Content, Item, Labelled, Missing, Read
from readers.format.files import checksum
from readers.format.index import Change
from readers.format.recipe import Recipe


class ItemFiles(NamedTuple):
    image: Content
    mask: bytes = b""
    annotation: Annotation | None = None
    cells: Cells | None = None  # if its labels came with it

    def checksums(self) -> tuple[int, int]:
        """Returns that of the image, and that of all else that was read for it."""
        image = checksum(self.image) if isinstance(self.image, bytes) else _checksum_of_pixels(self.image)
        if self.annotation is None:
            return image, checksum(ascii(self.cells).encode()) if self.cells else 0
        facts = checksum(self.mask), self.annotation.shape, self.annotation.problem
        return image, checksum(ascii((facts, self.cells) if self.cells else facts).encode())


def _checksum_of_pixels(pixels: np.ndarray | Image.Image) -> int:
    if isinstance(pixels, np.ndarray):
        return checksum(pixels.tobytes(), hash((*pixels.shape, pixels.dtype.num)) & 0xFFFFFFFF)
    facts = (
        pixels.size,
        pixels.mode,
        pixels.getpalette(),
        pixels.info.get("icc_profile"),
        pixels.info.get("transparency"),
    )
    return checksum(pixels.tobytes(), checksum(ascii(facts).encode()))


def read_item(read: Read, item: Item) -> ItemFiles:
    """`read` is the source's. Raises BadFile if the item has no content."""
    if isinstance(item.where, Missing):
        raise BadFile(item.where)
    found, annotation, mask = read(item.path, item.size_bytes, item.where), item.annotation, b""
    if annotation and annotation.mask and annotation.mask[1]:
        mask = read_file("", *annotation.mask, None)
    if isinstance(found, Labelled):
        return ItemFiles(found.content, mask, annotation, found.cells)
    return ItemFiles(found, mask, annotation)


def prepare_item(files: ItemFiles, recipe: Recipe, reserve: Reserve = lambda pixels: None) -> Sample:
    """Raises BadFile unless the image is usable and its annotation fits it."""
    annotation = files.annotation
    if annotation is None:
        return prepare_sample(files.image, recipe, reserve)
    if annotation.problem:
        raise BadFile(annotation.problem)
    sample = prepare_sample(files.image, recipe, reserve)
    height, width = sample.geometry.source
    if annotation.shape:
        check_shape("annotation says", annotation.shape, sample.geometry)
    if annotation.mask:
        reserve(height * width)
        sample = sample._replace(mask=prepare_mask(files.mask, sample.geometry, recipe))
    # Orientations from 5 up swap the sides, so there the annotation's own shape shows which image it was drawn on.
    shape_tells = sample.orientation >= 5 and height != width and (annotation.shape or annotation.mask)
    if sample.orientation != 1 and not shape_tells:
        sample = sample._replace(changes=sample.changes | Change.AMBIGUOUS_ORIENTATION)
    return sample
