"""Any of Pillow's modes and any colour profile to 8-bit sRGB, as a good viewer shows them."""

import io
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from packer.errors import BadFile, Unsupported
from readers.format.index import Array
from readers.format.recipe import Recipe

if TYPE_CHECKING:
    from PIL.ImageCms import ImageCmsTransform

_GREY_MODES = ("1", "L", "LA")


def to_rgb(image: Image.Image, recipe: Recipe) -> tuple[Image.Image, bytes | None, bool, bool]:
    """Returns the RGB image, the profile still to apply, and whether it was converted and flattened."""
    profile = image.info.get("icc_profile")
    profile = profile if isinstance(profile, bytes) and not recipe.ignore_icc else None
    converted = False
    if image.mode.startswith(("I", "F")):
        image, converted = _deep_grey_to_8_bits(image, recipe), True
    if image.has_transparency_data:
        image = image.convert("LA" if image.mode in _GREY_MODES else "RGBA")
        alpha = image.getchannel("A")
        if alpha.getextrema()[0] != 255:
            # The background is an sRGB colour, so the profile cannot wait until after the resize.
            opaque, converted = apply_profile(np.asarray(image.convert("RGB")), profile)
            flat = Image.new("RGB", image.size, recipe.background)
            flat.paste(Image.fromarray(opaque), mask=alpha)
            return flat, None, converted, True
    if image.mode == "CMYK":
        transform = profile and _transform(profile, "CMYK")
        return transform.apply(image) if transform else image.convert("RGB"), None, True, False
    rgb = image if image.mode == "RGB" else image.convert("RGB")
    return rgb, profile, converted or image.mode == "LAB", False


def apply_profile(pixels: Array, profile: bytes | None) -> tuple[Array, bool]:
    """Returns uint8 [H, W, 3] in sRGB, and whether that changed them. A profile that does not fit them is ignored."""
    if profile is None:
        return pixels, False
    if profile[16:20] == b"GRAY" and (pixels == pixels[..., :1]).all():
        transform, image = _transform(profile, "L"), Image.fromarray(pixels[..., 0])
        return (np.asarray(transform.apply(image)), True) if transform else (pixels, False)
    transform = _transform(profile, "RGB")
    return (np.asarray(transform.apply(Image.fromarray(pixels))), True) if transform else (pixels, False)


@lru_cache(maxsize=64)
def _transform(profile: bytes, mode: str) -> "ImageCmsTransform | None":
    """Returns the transform to sRGB, or None if the profile is broken, is for another mode, or is sRGB already."""
    from PIL import ImageCms, features

    if not features.check("littlecms2"):
        raise Unsupported("This Pillow cannot convert colour profiles. Install it with lcms2, or pass --ignore-icc.")
    try:
        transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
    if mode == "CMYK":
        return transform
    colours = np.indices((18, 18, 18), np.uint8).reshape(3, 18, -1).transpose(1, 2, 0) * np.uint8(15)
    probe = Image.fromarray(colours).convert(mode)
    shift = np.asarray(transform.apply(probe), np.int16) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(shift).max() > 1 else None


def to_gray16(image: Image.Image, recipe: Recipe) -> Array:
    """Returns uint16 [H, W, 1] from a 16-bit or float greyscale image.

    Without --range, 16-bit values stay as they are.
    """
    values = np.asarray(image)
    pixels = rescale(values, 1 if image.mode == "F" else 65535, recipe.range, np.uint16)[..., None]
    if (clear := image.info.get("transparency")) is not None:
        pixels[values == clear] = to_mode(np.array([[recipe.background]], np.uint8), "gray16").item()
    return pixels


def to_mode(pixels: Array, mode: str) -> Array:
    """Converts uint8 RGB pixels to the recipe's mode."""
    if mode == "rgb" or pixels.shape[2] == 1:
        return pixels
    grey = np.asarray(Image.fromarray(pixels).convert("L"))[..., None]
    return grey if mode == "gray" else grey * np.uint16(257)


def rescale(values: Array, usual_white: int, given: tuple[float, float] | None, dtype: Any = np.uint8) -> Array:
    """Black and white are `given`, or 0 and `usual_white`. An image's own range would lose how bright it is."""
    values = np.nan_to_num(values.astype(np.float32), copy=False)
    black, white = given or (0, usual_white)
    low, high = values.min(), values.max()
    too_dark = dtype == np.uint8 and 0 < high < white / 15
    if not given and (too_dark or low < -0.01 * white or high > 1.01 * white):
        raise BadFile(
            f"its values span {low:g}..{high:g} of 0..{white}, so it would come out nearly black or clipped; "
            "give the values of black and white with --range LO HI"
        )
    return np.rint((values.clip(black, white) - black) * (np.iinfo(dtype).max / (white - black))).astype(dtype)


def _deep_grey_to_8_bits(image: Image.Image, recipe: Recipe) -> Image.Image:
    values = np.asarray(image)
    grey = Image.fromarray(rescale(values, 1 if image.mode == "F" else 65535, recipe.range))
    if (clear := image.info.get("transparency")) is not None:
        grey.putalpha(Image.fromarray(values != clear))
    return grey
