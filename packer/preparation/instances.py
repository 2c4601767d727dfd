"""Polygons, RLE masks or an image of instance ids, to instances that lie on their image's stored pixels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from packer.errors import BadFile
from packer.preparation.mask import nearest, read_ids
from packer.sources.boxes.objects import Rle, Segmentations
from readers.format.fields.instances import MOST_REGIONS, Instances
from readers.format.geometry import Geometry
from readers.format.index import Array
from readers.format.recipe import Recipe

# pycocotools walks along each edge, at a cost in time and memory for every pixel of its length.
_MOST_OVERHANG = 10


def prepare_instances(content: Any, geometry: Geometry, recipe: Recipe) -> tuple[Instances, list[Any]]:
    """Returns the record, with the instances' extents in the source if they came without boxes. Raises BadFile."""
    if isinstance(content, Instances):
        return content._replace(regions=_on_canvas(nearest(content.regions, geometry), geometry)), []
    if not isinstance(content, Segmentations):
        return _from_ids(content, geometry, recipe)
    try:
        return Instances.of_masks(_masks(content, geometry), geometry.canvas), []
    except ValueError as error:
        raise BadFile(f"its annotation is malformed ({error})") from None


def _on_canvas(values: Array, geometry: Geometry) -> Array:
    if geometry.content == geometry.canvas:
        return values
    canvas = np.zeros(geometry.canvas, values.dtype)
    canvas[geometry.window] = values
    return canvas


def _masks(segmentations: Segmentations, geometry: Geometry) -> Iterator[Array]:
    """Polygons are scaled first, and filled at the stored size."""
    from pycocotools import mask as coco  # which most builds do without

    sides, (scale, shift) = np.array(geometry.source[::-1]), geometry.scale_and_shift()
    for shape in segmentations.shapes:
        if isinstance(shape, Rle):
            yield _on_canvas(nearest(_decoded(coco, shape, geometry), geometry), geometry)
            continue
        polygons = [np.frombuffer(data).reshape(-1, 2) * (sides if segmentations.relative else 1) for data in shape]
        if not all((abs(polygon) < _MOST_OVERHANG * sides).all() for polygon in polygons):
            raise ValueError("a polygon has a corner that is far outside the image, or no number")
        placed = [(polygon * scale + shift).ravel().tolist() for polygon in polygons]
        yield _on_canvas(coco.decode(coco.merge(coco.frPyObjects(placed, *geometry.canvas)))[geometry.window], geometry)


def _decoded(coco: Any, rle: Rle, geometry: Geometry) -> Array:
    if rle[:2] != geometry.source:
        raise ValueError("an RLE mask is {}x{}, but the image is {}x{}".format(*rle[:2], *geometry.source))
    encoded = {"size": list(geometry.source), "counts": rle.counts}
    if not isinstance(rle.counts, str):
        if min(rle.counts, default=-1) < 0 or sum(rle.counts) != rle.height * rle.width:
            raise ValueError("the runs of an RLE mask do not add up to its size")
        encoded = coco.frPyObjects(encoded | {"counts": list(rle.counts)}, *geometry.source)
    mask = coco.decode(encoded)
    if mask.max() > 1 or np.count_nonzero(mask) != coco.area(encoded):
        raise ValueError("the runs of an RLE mask do not add up to its size")
    return mask


def _from_ids(data: bytes, geometry: Geometry, recipe: Recipe) -> tuple[Instances, list[Any]]:
    """Each value is an instance, but for 0 and the ignore index. One that the resize loses has an empty extent."""
    ids = read_ids(data, geometry, recipe)
    values = np.unique(ids)
    values = values[values != 0]
    others = values[values != recipe.ignore_index]
    is_passed = recipe.ignore_index == 255 and (others >= 254).any()  # so 255 is just one more id, or blue
    values = others if len(others) and not is_passed else values
    if len(values) >= MOST_REGIONS:
        raise BadFile(f"its mask has {len(values):,} different values, which cannot be instance ids")
    ids = nearest(ids, geometry)
    regions = _on_canvas(np.where(np.isin(ids, values), values.searchsorted(ids) + 1, 0).astype(np.uint16), geometry)
    members = np.column_stack([np.arange(len(values)) + 1, np.arange(len(values))]).astype(np.uint16)
    return Instances(regions, members), _extents(regions, len(values), geometry)


def _extents(regions: Array, count: int, geometry: Geometry) -> list[Any]:
    rows, columns = np.nonzero(regions)
    owners, (scale, shift) = regions[rows, columns] - 1, geometry.scale_and_shift()
    lows, highs = np.full((2, count), max(regions.shape)), np.zeros((2, count), np.int64)
    for axis, places in enumerate((columns, rows)):
        np.minimum.at(lows[axis], owners, places)
        np.maximum.at(highs[axis], owners, places + 1)
    corners = np.concatenate([(np.minimum(lows, highs).T - shift) / scale, (highs.T - shift) / scale], 1)
    return corners.astype(np.float32).tolist()
