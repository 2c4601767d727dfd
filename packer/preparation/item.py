"""An item with its annotation: read, identified by its content, and made a sample."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from packer.errors import BadFile
from packer.preparation.decode import Reserve
from packer.preparation.mask import check_shape
from packer.preparation.sample import Prepared, Sample, prepare_sample
from packer.sources.folder import read_file
from packer.sources.source import Annotation, Cells, Content, Item, Labelled, Missing, Part, Read
from readers.format.files import checksum
from readers.format.geometry import Geometry
from readers.format.index import Change
from readers.format.recipe import Recipe

# Takes what a part holds, the geometry of its image and the recipe
Prepare = Callable[[Any, Geometry, Recipe], Prepared]


class ItemFiles(NamedTuple):
    image: Content
    parts: tuple[Any, ...] = ()  # what each of its annotation's parts holds
    annotation: Annotation | None = None
    cells: Cells | None = None  # if its labels came with it

    def checksums(self) -> tuple[int, int]:
        """Returns that of the image, and that of all else that was read for it."""
        image = checksum(self.image) if isinstance(self.image, bytes) else _checksum_of_pixels(self.image)
        if self.annotation is None:
            return image, checksum(ascii(self.cells).encode()) if self.cells else 0
        parts = zip(self.annotation.parts, self.parts, strict=True)
        sums = [checksum(content) if part.path else part.stamp for part, content in parts]
        facts = *(sums or [checksum(b"")]), self.annotation.shape, self.annotation.problem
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
    if isinstance(item.locator, Missing):
        raise BadFile(item.locator)
    found, annotation = read(item.path, item.size_bytes, item.locator), item.annotation
    parts = tuple(map(read_part, annotation.parts)) if annotation else ()
    if isinstance(found, Labelled):
        return ItemFiles(found.content, parts, annotation, found.cells)
    return ItemFiles(found, parts, annotation)


def read_part(part: Part) -> Any:
    if part.path:
        return read_file("", part.path, part.size_bytes, None) if part.size_bytes else b""
    return part.value() if callable(part.value) else part.value


def prepare_item(
    files: ItemFiles, recipe: Recipe, preparers: Sequence[Prepare], reserve: Reserve = lambda pixels: None
) -> Sample:
    """Raises BadFile unless the image is usable and its annotation fits it. Each part has one of the `preparers`."""
    annotation = files.annotation
    if annotation is None:
        return prepare_sample(files.image, recipe, reserve)
    if annotation.problem:
        raise BadFile(annotation.problem)
    sample = prepare_sample(files.image, recipe, reserve)
    height, width = sample.geometry.source
    if annotation.shape:
        check_shape("annotation says", annotation.shape, sample.geometry)
    if files.parts:
        reserve(height * width)
        parts = zip(preparers, files.parts, strict=True)
        sample = sample._replace(prepared=tuple(prepare(part, sample.geometry, recipe) for prepare, part in parts))
    # Orientations from 5 up swap the sides, so there the annotation's own shape shows which image it was drawn on.
    shape_tells = (
        sample.orientation >= 5
        and height != width
        and (annotation.shape or any(part.path for part in annotation.parts))
    )
    if sample.orientation != 1 and not shape_tells:
        sample = sample._replace(changes=sample.changes | Change.AMBIGUOUS_ORIENTATION)
    return sample
