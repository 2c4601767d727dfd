"""An item's bytes to 8-bit RGB pixels: libjpeg-turbo for ordinary JPEGs, Pillow for all else."""

import io
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageFile, TiffImagePlugin, UnidentifiedImageError

from packer.errors import BadFile, Unsupported
from packer.preparation.arrays import NPY_SIGNATURE, as_image, read_npy
from packer.preparation.colour import rescale, to_gray16, to_rgb
from packer.preparation.dicom import read_dicom
from packer.preparation.jpeg import read_metadata
from packer.preparation.pillow import MALFORMED, open_image, read_image
from packer.sources.names import is_dicom, unread_format
from packer.sources.source import Content
from readers.format.codecs.jpeg import decode_reduced
from readers.format.geometry import TURNS, Geometry, Size, plan_geometry
from readers.format.index import Array
from readers.format.recipe import Recipe

# Pillow stretches 2- and 4-bit grey to 8 bits, but not the value that is marked transparent.
_GREY_STEPS = {"L;2": 85, "L;4": 17}
_END_OF_IMAGE = b"\xff\xd9"

# Called with the number of pixels that are about to be held in memory. It may wait.
Reserve = Callable[[int], None]


class Decoded(NamedTuple):
    pixels: Array  # uint8 [H, W, 3], or uint16 [H, W, 1] for gray16; unturned, at 1/`reduction` of the file's size
    geometry: Geometry
    orientation: int
    profile: bytes | None  # an ICC profile that is still to be applied
    reduction: int = 1
    converted: bool = False
    flattened: bool = False
    plain_jpeg: bool = False  # baseline YCbCr without a flaw, which every decoder reads alike


def decode(data: Content, recipe: Recipe, reserve: Reserve) -> Decoded:
    """Raises BadFile unless `data` is a whole image."""
    if not isinstance(data, bytes):
        return _from_pixels(data, recipe)
    if data.startswith(NPY_SIGNATURE):
        return _from_pixels(read_npy(data), recipe)
    if is_dicom(data):
        return _from_pixels(read_dicom(data, recipe), replace(recipe, range=None))
    return (data[:3] == b"\xff\xd8\xff" and _decode_jpeg(data, recipe, reserve)) or _decode_any(data, recipe, reserve)


def _from_pixels(pixels: Array | Image.Image, recipe: Recipe) -> Decoded:
    """Whoever decoded them has turned them as they should be."""
    if isinstance(pixels, np.ndarray):
        if pixels.dtype == np.uint8 and pixels.shape[2:] == (3,) and pixels.size:
            return Decoded(np.ascontiguousarray(pixels), _geometry(pixels.shape[:2], 1, recipe), 1, None)
        pixels, recipe = as_image(pixels, recipe)
    if not all(pixels.size):
        raise BadFile("the image has no pixels")
    try:
        return _from_image(pixels, _geometry((pixels.height, pixels.width), 1, recipe), 1, recipe)
    except ValueError as error:
        raise BadFile(f"an image of the mode {pixels.mode} cannot be converted ({error})") from None


def _decode_jpeg(data: bytes, recipe: Recipe, reserve: Reserve) -> Decoded | None:
    """Decodes with libjpeg-turbo. Returns None for what is better left to Pillow: CMYK, and harmless flaws."""
    try:
        height, width, space, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    if space in ("CMYK", "YCCK"):
        return None
    baseline, exif, profile = read_metadata(data)
    orientation = _orientation(exif, recipe) if exif else 1
    geometry = _geometry((height, width), orientation, recipe)
    # Decoding at a smaller scale is a rougher filter than ours, so leave a factor of two to the resize.
    shrink = geometry.shrink
    reduction = 8 if shrink >= 16 else 4 if shrink >= 8 else 2 if shrink >= 4 else 1
    reserve(height * width // (reduction**2 if baseline else 1))  # a progressive JPEG is held whole
    try:
        pixels = decode_reduced(data, height, width, reduction)
    except ValueError as error:
        if "end of JPEG file" in str(error) and not data.endswith(_END_OF_IMAGE):
            # A missing end marker alone is harmless. With one added, the decoder complains only of missing pixels.
            mended = _decode_jpeg(data + _END_OF_IMAGE, recipe, reserve)
            return mended and mended._replace(plain_jpeg=False)
        if any(sign in str(error).lower() for sign in ("premature end", "bad huffman", "instead of rst")):
            raise BadFile(f"the JPEG is truncated or corrupt ({error})") from None
        return None
    if pixels.shape[:2] != (-(-height // reduction), -(-width // reduction)):
        return None
    return Decoded(pixels, geometry, orientation, profile, reduction, plain_jpeg=baseline and space == "YCbCr")


def _orientation(holder: bytes | Image.Image, recipe: Recipe) -> int:
    """Reads the EXIF orientation from an EXIF block or an image. Broken metadata never costs a good image."""
    if recipe.ignore_exif:
        return 1
    try:
        if isinstance(holder, bytes):
            exif = Image.Exif()
            exif.load(holder)
        else:
            exif = holder.getexif()
        orientation = exif.get(ExifTags.Base.Orientation)
    except MALFORMED:
        return 1
    return orientation if orientation in TURNS else 1


def _decode_any(data: bytes, recipe: Recipe, reserve: Reserve) -> Decoded:
    try:
        return read_image(data, lambda image: _decode_opened(image, data, recipe, reserve))
    except UnidentifiedImageError:
        raise BadFile(_what_it_is(data)) from None
    except MALFORMED as error:
        if str(error).endswith("not available"):
            raise Unsupported(f"This Pillow was built without its format: {error}.") from None
        raise BadFile(f"the image is truncated or corrupt ({error})") from None


def _decode_opened(image: ImageFile.ImageFile, data: bytes, recipe: Recipe, reserve: Reserve) -> Decoded:
    _check_pixel_count(image.height, image.width, recipe)
    reserve(image.height * image.width)
    layout = str(image.tile[0].args) if image.tile else ""
    deep_colour = has_deep_colour(image)
    if layout in _GREY_STEPS and image.info.get("transparency", 255) < 16:
        image.info["transparency"] *= _GREY_STEPS[layout]
    image.load()  # first, since loading turns a TIFF itself and finds a PNG's late metadata
    orientation = _orientation(image, recipe)
    geometry = _geometry((image.height, image.width), orientation, recipe)
    if deep_colour:
        _rescale_deep_colour(image, data, recipe)
    decoded = _from_image(image, geometry, orientation, recipe)
    return decoded._replace(converted=True) if deep_colour else decoded


def has_deep_colour(image: Any) -> bool:
    """Takes an image that is opened, and not yet loaded."""
    return image.mode in ("RGB", "RGBA") and bool(image.tile and re.search(";16[BLN]", str(image.tile[0].args)))


def _from_image(image: Image.Image, geometry: Geometry, orientation: int, recipe: Recipe) -> Decoded:
    if recipe.mode == "gray16" and image.mode.startswith(("I", "F")):
        return Decoded(to_gray16(image, recipe), geometry, orientation, None)
    rgb, profile, converted, flattened = to_rgb(image, recipe)
    return Decoded(np.asarray(rgb), geometry, orientation, profile, converted=converted, flattened=flattened)


def _rescale_deep_colour(image: Image.Image, data: bytes, recipe: Recipe) -> None:
    """Pillow keeps only the high bytes of 16-bit colour. Where those will not do, read the low ones too."""
    high = np.array(image)
    if not recipe.range and high[..., :3].max() > 17:
        return

    def swapped(args: Any) -> Any:
        if isinstance(args, tuple):
            return swapped(args[0]), *args[1:]
        return args[:-1] + ("L" if args.endswith("B") else "B")

    again = open_image(data)
    again.tile = [tile._replace(args=swapped(tile.args)) for tile in again.tile]
    high[..., :3] = rescale((high * np.uint16(256) + np.asarray(again))[..., :3], 65535, recipe.range)
    image.paste(Image.fromarray(high))


def _geometry(stored: Size, orientation: int, recipe: Recipe) -> Geometry:
    _check_pixel_count(*stored, recipe)
    geometry = plan_geometry(stored[::-1] if TURNS[orientation][0] else stored, recipe.size, recipe.fit)
    _check_pixel_count(*geometry.canvas, recipe)
    return geometry


def _check_pixel_count(height: int, width: int, recipe: Recipe) -> None:
    if height * width > recipe.max_megapixels * 10**6:
        raise BadFile(
            f"{height}x{width} is over the limit of {recipe.max_megapixels} megapixels; --max-megapixels raises it"
        )


def _what_it_is(data: bytes) -> str:
    if not data:
        return "the file is empty"
    start = data[:256].lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the image; run `git lfs pull`"
    if b"<html" in start or b"<!doctype html" in start:
        return "a web page, not an image"
    if name := unread_format(data):
        return f"{name}, which is not read"
    if data.startswith((b"II*\0", b"MM\0*")) and (layout := _tiff_layout(data)):
        return f"a TIFF with {layout}, which is not read; choose its bands in Python, and pass them to packer.build"
    return "not an image in a known format, or its start is damaged"


def _tiff_layout(data: bytes) -> str | None:
    try:
        tags, stream = TiffImagePlugin.ImageFileDirectory_v2(data[:8]), io.BytesIO(data)
        stream.seek(tags.next)
        tags.load(stream)
        bands, bits = tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1), tags[TiffImagePlugin.BITSPERSAMPLE][0]
    except MALFORMED:
        return None
    return f"{bands} bands of {bits} bits" if bands > 1 or bits > 32 else None
