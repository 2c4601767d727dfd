"""An item with its annotation to a sample."""

from packer.errors import BadFile
from packer.preparation.decode import Reserve
from packer.preparation.mask import check_shape, prepare_mask
from packer.preparation.sample import Sample, prepare_sample
from packer.sources.folder import read_file
from packer.sources.source import Annotation
from readers.format.recipe import Recipe


def prepare_item(
    data: bytes, annotation: Annotation | None, recipe: Recipe, reserve: Reserve = lambda pixels: None
) -> Sample:
    """Raises BadFile unless `data` is a usable image that its annotation fits."""
    if annotation is None:
        return prepare_sample(data, recipe, reserve)
    if annotation.problem:
        raise BadFile(annotation.problem)
    sample = prepare_sample(data, recipe, reserve)
    if annotation.shape:
        check_shape("annotation says", annotation.shape, sample.geometry)
    if not annotation.mask:
        return sample
    path, size_bytes = annotation.mask
    reserve(sample.geometry.source[0] * sample.geometry.source[1])
    data = read_file("", path, size_bytes, None) if size_bytes else b""
    return sample._replace(mask=prepare_mask(data, sample.geometry, recipe))
