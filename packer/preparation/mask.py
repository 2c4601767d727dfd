"""A mask file's bytes to class ids that lie on its image's stored pixels."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from packer.errors import BadFile, Unsupported
from packer.preparation.pillow import MALFORMED, read_image
from readers.format.fields.mask import NO_COLOUR
from readers.format.geometry import Geometry
from readers.format.index import Array
from readers.format.recipe import Recipe

_THRESHOLD = "If it is black and white, pass --mask-threshold 128"
_SOFT_EDGE_LEVELS = 16
_MOST_PLAIN_IDS = 40
_JPEG_FORMATS = ("JPEG", "MPO")


class Mask(NamedTuple):
    ids: Array  # in the shape of its image's content
    values: list[tuple[int, int]]  # each value that occurs, ascending, with its palette colour or NO_COLOUR


def prepare_mask(data: bytes | Array, geometry: Geometry, recipe: Recipe) -> Mask:
    """Takes a file's bytes, or [H, W] ids. Raises BadFile if they are no mask for an image of that geometry."""
    if not isinstance(data, bytes):
        ids = nearest(data, geometry)
        return Mask(ids, [(value, NO_COLOUR) for value in np.flatnonzero(np.bincount(ids.ravel())).tolist()])
    image = _open(data, geometry, recipe)
    is_jpeg = image.format in _JPEG_FORMATS
    by_colour = recipe.mask_colours or recipe.mask_threshold
    # An optimizer may store black and white as a palette in either order.
    if image.mode == "1" or set(_palette(image).values()) in ({0xFFFFFF}, {0, 0xFFFFFF}):
        image = image.convert("L")
    elif image.mode not in ("L", "RGB", "RGBA", "F", "I", "I;16", "I;16B", "P") or (image.mode == "P" and by_colour):
        image = image.convert("RGBA")
    pixels = nearest(np.asarray(image), geometry)
    ids = _ids(pixels, recipe)
    if recipe.mask_threshold and not (is_jpeg or ids.any()):
        highest = (pixels[..., :3] if pixels.ndim == 3 else pixels).max()
        if 0 < highest <= _MOST_PLAIN_IDS:
            raise BadFile(
                f"its mask holds values up to {highest}, which look like class ids, and which the mask threshold of "
                f"{recipe.mask_threshold} would erase. Save it as 0 and 255, or build with --mask-threshold 1"
            )
    counts = np.bincount(ids.ravel(), minlength=256)
    if image.mode != "P" and not by_colour:
        _check_edges(counts)
    palette = _palette(image)
    return Mask(ids, [(value, palette.get(value, NO_COLOUR)) for value in np.flatnonzero(counts).tolist()])


def _check_edges(counts: Array) -> None:
    fades_to_white = len(counts) == 256 and counts[200:255].any() and counts[255] > counts[1:255].max()
    if fades_to_white and (levels := np.count_nonzero(counts)) > _SOFT_EDGE_LEVELS:
        raise BadFile(f"its mask has soft edges, which would become {levels} classes. {_THRESHOLD}")


def read_ids(data: bytes, geometry: Geometry, recipe: Recipe) -> Array:
    """Returns the [H, W] values of a mask of instances, at the source's size. A colour becomes 0xRRGGBB."""
    image = _open(data, geometry, recipe)
    pixels = np.asarray(image.convert("L") if image.mode in ("1", "LA") else image)
    if recipe.mask_threshold:
        return _ids(pixels, recipe)
    if pixels.ndim == 3 and np.ptp(pixels[..., :3], axis=2).any():
        return pixels[..., :3].astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    ids = _ids(pixels, recipe)
    if image.mode != "P":
        _check_edges(np.bincount(ids.ravel(), minlength=256))
    return ids


def nearest(values: Array, geometry: Geometry) -> Array:
    """Takes [H, W] or [H, W, C] at the source's size, and returns the nearest neighbours for the content."""
    return values.take(_nearest(geometry, 0), 0).take(_nearest(geometry, 1), 1)


def _palette(image: Image.Image) -> dict[int, int]:
    levels = np.array((image.mode == "P" and image.getpalette()) or [], np.int64).reshape(-1, 3)
    return dict(enumerate((levels @ (1 << 16, 1 << 8, 1)).tolist()))


def _open(data: bytes, geometry: Geometry, recipe: Recipe) -> Image.Image:
    def load(image: Image.Image) -> Image.Image:
        if image.format in _JPEG_FORMATS and not recipe.mask_threshold:
            raise BadFile(f"its mask is a JPEG, whose compression changes class ids. {_THRESHOLD}")
        if sorted(image.size) == sorted(geometry.source):  # else it is not worth decoding
            image.load()
            if not recipe.ignore_exif:
                ImageOps.exif_transpose(image, in_place=True)
        return image

    try:
        image = read_image(data, load)
    except UnidentifiedImageError:
        raise BadFile("its mask is not an image in a known format") from None
    except MALFORMED as error:
        raise BadFile(f"its mask is truncated or corrupt ({error})") from None
    check_shape("mask is", (image.height, image.width), geometry)
    return image


def check_shape(what: str, shape: tuple[int, int], geometry: Geometry) -> None:
    if shape != geometry.source:
        turned = ""
        if shape[::-1] == geometry.source:
            turned = ", so it was made for the image on its side; see --ignore-exif"
        raise BadFile("its {} {}x{}, but the image is {}x{}{}".format(what, *shape, *geometry.source, turned))


@lru_cache(maxsize=64)
def _nearest(geometry: Geometry, axis: int) -> Array:
    """Which source row or column each stored one takes. Pillow resizes a ramp, so the rounding is its own."""
    length, count = geometry.source[axis], geometry.content[axis]
    first, last = geometry.box[1 - axis], geometry.box[3 - axis]
    scale = count / (last - first)
    ramp = Image.fromarray(np.arange(length, dtype=np.int32)[None])
    if abs(first * scale - round(first * scale)) + abs(length * scale - round(length * scale)) > 1e-6:  # as for a pair
        return np.asarray(ramp.resize((count, 1), Image.Resampling.NEAREST, (first, 0, last, 1)))[0]
    resized = np.asarray(ramp.resize((round(length * scale), 1), Image.Resampling.NEAREST))
    return resized[0, round(first * scale) :][:count]


def _ids(pixels: Array, recipe: Recipe) -> Array:
    if pixels.ndim == 3 and pixels.shape[2] == 4:
        pixels, clear = pixels[..., :3], pixels[..., 3] < 255
        if clear.any() and (pixels[pixels.any(2) & clear].size or not (clear.all() or pixels.any())):
            raise BadFile("its mask is drawn in transparency. Save it with one grey level or colour for each class")
    if recipe.mask_threshold:
        return ((pixels.max(2) if pixels.ndim == 3 else pixels) >= recipe.mask_threshold).astype(np.uint8)
    if recipe.mask_colours:
        return _look_up(pixels if pixels.ndim == 3 else pixels[..., None], recipe.mask_colours)
    if pixels.ndim == 3:
        if (pixels[..., 0] != pixels[..., 1]).any() or (pixels[..., 0] != pixels[..., 2]).any():
            raise Unsupported(
                "its mask is in colour, which needs a colour table. Pass --mask-colours FILE, with a line such as "
                "`road,128,64,128` for each class."
            )
        pixels = pixels[..., 0]
    ids = pixels if pixels.dtype == np.uint8 else np.nan_to_num(pixels).clip(0, 65535).astype(np.uint16)
    if ids is not pixels and (ids != pixels).any():
        raise BadFile(f"its mask holds {pixels[ids != pixels][0]}, but class ids are whole numbers from 0 to 65535")
    return ids


def _look_up(pixels: Array, colours: tuple[int, ...]) -> Array:
    red, green, blue = np.moveaxis(np.broadcast_to(pixels, (*pixels.shape[:2], 3)), 2, 0).astype(np.int32)
    found, table, order = red << 16 | green << 8 | blue, np.array(colours), np.argsort(colours)
    ids = order.take(table[order].searchsorted(found), mode="clip")
    if len(unknown := found[table[ids] != found]):
        raise BadFile(f"its mask has the colour #{unknown[0]:06x}, which --mask-colours does not list")
    return ids.astype(np.uint16)
