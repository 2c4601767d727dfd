"""A second image, to pixels that cover what its first image's sample does, at a size in proportion."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from packer.errors import BadFile
from packer.preparation.arrays import NPY_SIGNATURE, read_npy
from packer.preparation.decode import decode, has_deep_colour
from packer.preparation.mask import nearest
from packer.preparation.pillow import MALFORMED, read_image
from packer.preparation.sample import finish_sample
from readers.format.geometry import Geometry, Size
from readers.format.index import Array
from readers.format.recipe import Recipe


def prepare_pair(content: bytes | Array, details: Mapping[str, Any], geometry: Geometry, recipe: Recipe) -> Array:
    """Returns [h, w, C] as the field's `details` say. Its padding is 0. Raises BadFile."""
    if details["is_picture"]:
        return _picture(content, geometry, replace(recipe, size=None, codec="raw", range=None))
    values = read_values(content, recipe)
    if (values.dtype.name, values.shape[2]) != (details["dtype"], details["channels"]):
        raise BadFile(
            f"it has {values.shape[2]} channels of {values.dtype}, but the others have {details['channels']} of "
            f"{details['dtype']}"
        )
    fitted = _fitted(geometry, values.shape[:2])
    canvas = np.zeros((*fitted.canvas, values.shape[2]), values.dtype)
    canvas[fitted.window] = nearest(values, fitted)
    return canvas


def _picture(content: bytes | Array, geometry: Geometry, recipe: Recipe) -> Array:
    decoded = decode(content, recipe, lambda pixels: None)
    fitted = _fitted(geometry, decoded.geometry.source)
    _check_whole_factor(geometry, fitted)
    return finish_sample(decoded._replace(geometry=fitted), recipe).pixels()


def read_values(content: bytes | Array, recipe: Recipe) -> Array:
    """Returns upright [H, W, C] as uint8, uint16 or float32, with the values that the file holds."""

    def load(image: Image.Image) -> Array:
        if image.width * image.height > recipe.max_megapixels * 10**6:
            raise BadFile(f"it is over the limit of {recipe.max_megapixels} megapixels")
        if has_deep_colour(image):
            raise BadFile("it is 16-bit colour, whose low bits would be lost; save it as .npy")
        image.load()
        image = image if recipe.ignore_exif else ImageOps.exif_transpose(image)
        return np.asarray(image if image.mode.startswith(("I", "F")) or image.mode == "L" else image.convert("RGB"))

    try:
        if isinstance(content, bytes):
            content = read_npy(content) if content.startswith(NPY_SIGNATURE) else read_image(content, load)
    except (UnidentifiedImageError, *MALFORMED) as error:
        raise BadFile(f"it is no image in a known format, or is corrupt ({error})") from None
    values = np.asarray(content)
    if values.ndim not in (2, 3) or not values.size or values.dtype.kind not in "buif":
        raise BadFile(f"an array of the shape {values.shape} and the type {values.dtype} is no image")
    is_unsigned = values.dtype.kind == "u" and values.dtype.itemsize <= 2
    return np.atleast_3d(values.astype(f"<u{values.dtype.itemsize}" if is_unsigned else "<f4", copy=False))


def _fitted(geometry: Geometry, shape: Size) -> Geometry:
    """Returns the geometry for a pair of that shape. Raises BadFile unless it has its image's proportions."""
    (height, width), ratios = geometry.source, np.divide(shape, geometry.source)
    if abs(ratios[0] - ratios[1]) > max(1, ratios.max()) * (1 / height + 1 / width):
        raise BadFile("it is {}x{}, which has other proportions than the image's {}x{}".format(*shape, height, width))
    canvas = np.maximum(1, np.rint(ratios * geometry.canvas)).astype(int).tolist()
    return pair_geometry(geometry, tuple(canvas), shape)


def pair_geometry(geometry: Geometry, canvas: Size, source: Size = (1, 1)) -> Geometry:
    """Returns the geometry that fills the whole pixels of `canvas` that lie on the image's own content."""
    scale, corner = np.divide(canvas, geometry.canvas), np.array(geometry.corner)
    first = np.minimum(np.ceil(corner * scale - 1e-9), np.subtract(canvas, 1))
    end = np.maximum(np.floor((corner + geometry.content) * scale + 1e-9), first + 1)
    left, top, right, bottom = geometry.box
    shares = (np.array([first, end]) / scale - corner) / geometry.content
    (top, left), (bottom, right) = (
        (((top, left) + shares * (bottom - top, right - left)) * np.divide(source, geometry.source))
        .clip(0, source)
        .round(9)
        .tolist()
    )
    content, start = (tuple(values.astype(int).tolist()) for values in (end - first, first))
    return Geometry(source, (left, top, right, bottom), content, canvas, start)


def _check_whole_factor(image: Geometry, pair: Geometry) -> None:
    """A picture that is a whole number of times as small must stay so, or random crops would be out of line."""
    factor = round(image.source[0] / pair.source[0])
    if factor < 2 or np.abs(np.subtract(image.source, np.multiply(pair.source, factor))).max() >= factor:
        return
    if any(side % factor for side in image.source):
        raise BadFile(
            "it is {}x{}, but the image's {}x{} is not exactly {} times that; crop the image to a multiple".format(
                *pair.source, *image.source, factor
            )
        )
    if any(side % factor for side in image.canvas):
        raise BadFile(
            "it is {0} times as small as the image, whose sample of {1}x{2} is no multiple of {0}; leave out --size, "
            "or give a multiple with --fit crop".format(factor, *image.canvas)
        )
