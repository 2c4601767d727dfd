"""An item with its annotation: read, identified by its content, and made a sample."""

from collections.abc import Callable
from typing import Any, NamedTuple

from packer.errors import BadFile
from packer.preparation.decode import Reserve
from packer.preparation.mask import check_shape, prepare_mask
from packer.preparation.sample import Sample, prepare_sample
from packer.sources.folder import read_file
from packer.sources.source import Annotation, Item
from readers.format.files import checksum
from readers.format.index import Change
from readers.format.recipe import Recipe


class ItemFiles(NamedTuple):
    image: bytes
    mask: bytes = b""
    annotation: Annotation | None = None

    def checksums(self) -> tuple[int, int]:
        """Returns that of the image, and that of all else that decides the sample."""
        if self.annotation is None:
            return checksum(self.image), 0
        facts = checksum(self.mask), self.annotation.shape, self.annotation.problem
        return checksum(self.image), checksum(ascii(facts).encode())


def read_item(read: Callable[[str, int, Any], bytes], item: Item) -> ItemFiles:
    """`read` is the source's. Raises BadFile if the item has no bytes."""
    image, annotation = read(item.path, item.size_bytes, item.where), item.annotation
    if annotation and annotation.mask:
        path, size_bytes = annotation.mask
        return ItemFiles(image, read_file("", path, size_bytes, None) if size_bytes else b"", annotation)
    return ItemFiles(image, b"", annotation)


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
